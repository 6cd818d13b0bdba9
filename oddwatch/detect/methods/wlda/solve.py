"""Worst-case LDA as one function, without scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect.methods.wlda import classic, two_class
from oddwatch.detect.methods.wlda.problem import GAP, Problem, Relaxation, SolverError, pose
from oddwatch.detect.methods.wlda.refine import refine
from oddwatch.detect.rows import Floats

__all__ = ["RIDGE", "SOLVERS", "Projection", "SolverError", "solve"]

RIDGE = 1e-6
SOLVERS = ("auto", "lp", "sdp", "greedy", "two_class")


@dataclass(frozen=True, eq=False)
class Projection:
    components: Floats  # rank x features, orthonormal rows
    ratio: float  # J of `components`
    bound: float  # the relaxation's optimum, from above and to within 0.1%
    solver: str
    steps: int


def solve(
    X: Floats, y: NDArray[Any], n_components: int | None = None, solver: str = "auto", ridge: float = RIDGE
) -> Projection:
    """The projection of the finite rows X that keeps the closest two of the classes y furthest apart.

    Deterministic. Raises ValueError, naming the cause, where the data has no such projection (one class,
    two classes with the same mean, no spread in any class), and SolverError where a solver fails.
    """
    _check_settings(n_components, solver, ridge)
    problem, axes, shares = pose(np.asarray(X, dtype=np.float64), y, ridge)
    rank = _rank(problem, n_components)
    simple = problem.classes == 2 and rank == 1
    if solver == "auto":
        solver = "two_class" if simple else "lp"
    if solver == "two_class" and not simple:
        raise ValueError("solver='two_class' needs two classes and one component.")

    average = classic.pair_shares(problem, shares)
    starts = [
        classic.lda(problem, shares, rank),
        classic.trace_ratio(problem, average / average.sum(), shares, rank)[1],
    ]
    relaxation = _relax(problem, rank, solver, max(starts, key=problem.ratio))
    if solver == "greedy":
        from oddwatch.detect.methods.wlda import convex

        first = convex.greedy(problem, rank, np.hstack(starts))
    else:
        first = relaxation.top(rank)
    W = refine(problem, relaxation, [first, *starts])

    ratio = problem.ratio(W)
    if not 0 < ratio <= relaxation.bound * (1 + GAP):
        raise SolverError(
            f"Rounding error has spoilt the result (ratio {ratio:.6g}, bound {relaxation.bound:.6g}). "
            "Scale the features, or raise ridge."
        )
    return Projection(_tidy(problem, W, axes), ratio, max(relaxation.bound, ratio), solver, relaxation.steps)


def _check_settings(n_components: object, solver: object, ridge: object) -> None:
    if solver not in SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}.")
    if n_components is not None and not (isinstance(n_components, int | np.integer) and n_components >= 1):
        raise ValueError(f"n_components must be a positive integer or None, not {n_components!r}.")
    if not (isinstance(ridge, int | float | np.integer | np.floating) and 0 <= ridge < np.inf):
        raise ValueError(f"ridge must be a finite number, 0 or more, not {ridge!r}.")


def _rank(problem: Problem, n_components: int | None) -> int:
    rank = int(n_components or min(problem.classes - 1, problem.dimensions))
    if rank > problem.dimensions:
        raise ValueError(
            f"n_components={rank}, but the rows vary in only {problem.dimensions} direction(s). "
            "Constant or copied features add none, and n rows span at most n - 1."
        )
    if not problem.ridge:
        # Each axis is judged against its own size, so that a feature in small units is not taken for flat.
        sizes = np.linalg.norm(np.vstack([problem.factors, problem.means]), axis=0)
        flat = problem.dimensions - np.linalg.matrix_rank(problem.factors / sizes, tol=1e-10)
        if flat >= rank:
            raise ValueError(
                f"With ridge=0 the ratio is unbounded: no class has any spread in {flat} direction(s), "
                "as happens with fewer rows than features. Use a positive ridge."
            )
    return rank


def _relax(problem: Problem, rank: int, solver: str, start: Floats) -> Relaxation:
    # cvxpy and HiGHS are slow to import, so each loads only when it is needed.
    if solver == "two_class":
        return two_class.relax(problem)
    if solver == "sdp":
        from oddwatch.detect.methods.wlda import convex

        return convex.relax(problem, rank, start)
    from oddwatch.detect.methods.wlda import lp

    return lp.relax(problem, rank)


def _tidy(problem: Problem, W: Floats, axes: Floats) -> Floats:
    """J depends on the subspace alone. Order its axes by the spread of the means, and fix their signs."""
    means = (problem.means - problem.means.mean(axis=0)) @ W
    components = (axes @ W @ np.linalg.eigh(means.T @ means)[1][:, ::-1]).T
    largest = components[np.arange(len(components)), np.abs(components).argmax(axis=1)]
    return np.asarray(components * np.sign(largest)[:, None])
