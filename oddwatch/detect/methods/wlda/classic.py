"""Fisher's LDA and trace-ratio LDA. They give starting points, and with weights an upper bound on J."""

import numpy as np

from oddwatch.detect.methods.wlda.problem import Problem, SolverError, orthonormal
from oddwatch.detect.rows import Floats


def pair_shares(problem: Problem, shares: Floats) -> Floats:
    """The pair weights under which the S_ij sum to the usual between-class scatter."""
    return shares[problem.pairs[0]] * shares[problem.pairs[1]]


def lda(problem: Problem, shares: Floats, rank: int) -> Floats:
    """An orthonormal basis of Fisher's subspace."""
    values, vectors = np.linalg.eigh(problem.within_matrix(shares))
    whitener = vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
    between = whitener.T @ problem.between_matrix(pair_shares(problem, shares)) @ whitener
    return orthonormal(whitener @ np.linalg.eigh(between)[1][:, ::-1][:, :rank])


def trace_ratio(
    problem: Problem,
    pair_weights: Floats,
    class_weights: Floats,
    rank: int,
    guess: float = 0.0,
    ceiling: float = np.inf,
) -> tuple[float, Floats]:
    """The greatest weighted between-class trace over weighted within-class trace, and the W that has it.

    A weighted mean is at least the minimum and at most the maximum. So when each set of weights sums
    to 1, the value bounds J, and the relaxation too. The search ends early at a W that passes `ceiling`.
    """
    between, within = problem.between_matrix(pair_weights), problem.within_matrix(class_weights)
    value = guess
    for step in range(100):
        W = _top_eigenvectors(between - value * within, rank)
        previous = value
        value = float(pair_weights @ problem.between(W) / (class_weights @ problem.within(W)))
        # Newton's method: after its first step it rises to the root, doubling its digits each time.
        if value >= ceiling or (step and value <= previous * (1 + 1e-5)):
            return max(value, previous), W
    raise SolverError("The trace-ratio iteration did not converge. Scale the features, or raise ridge.")


def _top_eigenvectors(matrix: Floats, count: int) -> Floats:
    size = len(matrix)
    if size >= max(40, 6 * count):
        from scipy.linalg import eigh  # finds a few at a fraction of the cost, but is slow to import

        vectors = eigh(matrix, subset_by_index=(size - count, size - 1), check_finite=False)[1]
        if vectors.shape[1] == count:  # LAPACK may return fewer when eigenvalues tie
            return np.asarray(vectors)
    return np.linalg.eigh(matrix)[1][:, -count:].copy()
