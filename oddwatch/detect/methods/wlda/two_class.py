"""Two classes on one direction, where the relaxation is exact and needs no general solver."""

import numpy as np

from oddwatch.detect.methods.wlda.problem import Problem, Relaxation


def relax(problem: Problem) -> Relaxation:
    """w = (a S_1 + (1 - a) S_2)^-1 (m_1 - m_2), at the a in [0, 1] that best levels their variances."""
    whitener = problem.whitener()
    # On these axes S_1 is diag(first) and S_2 is diag(1 - first).
    first, vectors = np.linalg.eigh(whitener.T @ problem.within_matrix(np.array([0.5, 0.0])) @ whitener)
    first = first.clip(0, 1)
    axes = whitener @ vectors / np.sqrt(2)
    gap = problem.gaps(axes)[0]
    low, high, steps = 0.0, 1.0, 40
    for _ in range(steps):
        a = (low + high) / 2
        w = gap / (a * first + (1 - a) * (1 - first))
        low, high = (a, high) if w**2 @ (2 * first - 1) > 0 else (low, a)
    direction = axes @ w
    return Relaxation(direction[:, None] / np.linalg.norm(direction), float(gap @ w), steps)
