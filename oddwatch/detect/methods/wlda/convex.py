"""The paper's two algorithms, in cvxpy: the semidefinite relaxation and the greedy form."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from oddwatch.detect.methods.wlda.classic import trace_ratio
from oddwatch.detect.methods.wlda.problem import GAP, Problem, Relaxation, SolverError
from oddwatch.detect.rows import Floats

MAX_STEPS = 50
MAX_COEFFICIENTS = 25_000_000  # pairs x dimensions^2; cvxpy holds several copies of each
CLARABEL_UP_TO = 60  # dimensions; its cost grows as their sixth power


def relax(problem: Problem, rank: int, start: Floats) -> Relaxation:
    """Solve the relaxation with SCS, which is quicker. If that fails on a small problem, use Clarabel."""
    if len(problem.pairs[0]) * problem.dimensions**2 > MAX_COEFFICIENTS:
        raise ValueError(
            f"{problem.classes} classes in {problem.dimensions} dimensions are too many for solver='sdp'. "
            "Use solver='lp'."
        )
    try:
        return relax_with("SCS", problem, rank, start)
    except SolverError:
        if problem.dimensions > CLARABEL_UP_TO:
            raise
    return relax_with("CLARABEL", problem, rank, start)


def relax_with(backend: str, problem: Problem, rank: int, start: Floats) -> Relaxation:
    """Dinkelbach's iteration from the projection `start`: set a = J(M), then minimise a * s - t."""
    # The variable is M on whitened axes, M = T N T', and s and t are near 1 at the start. Posed in the
    # data's own units, features of unlike scale defeat the solvers.
    spread, value = problem.within(start).max(), problem.ratio(start)
    T = problem.whitener(spread / rank) * np.sqrt(spread / rank)
    lengths = (T**2).sum(axis=0)
    gaps = problem.gaps(T) / np.sqrt(spread)
    sizes = (gaps**2).sum(axis=1)
    covariances = [T.T @ problem.within_matrix(one) @ T / spread for one in np.eye(problem.classes)]

    N = cp.Variable((problem.dimensions,) * 2, PSD=True)
    s, t, a = cp.Variable(), cp.Variable(), cp.Parameter(nonneg=True)
    flat = cp.vec(N, order="C")
    scatters = np.einsum("pi,pj->pij", gaps, gaps).reshape(len(gaps), -1)
    apart = scatters / sizes[:, None] @ flat >= t * (sizes.min() / sizes)
    tight = np.reshape(covariances, (problem.classes, -1)) @ flat <= s
    shrink = np.diag(np.sqrt(lengths))
    fantope = [lengths @ cp.diag(N) == rank, shrink @ N @ shrink << np.eye(problem.dimensions)]
    program = cp.Problem(cp.Minimize(a * s - t), [apart, tight, *fantope])

    root, bound = start, np.inf
    for step in range(1, MAX_STEPS + 1):
        a.value = value / sizes.min()
        _solve(program, backend)
        found = _feasible_root(T @ N.value @ T.T, rank)
        previous = value
        if problem.ratio(found) > value:
            root, value = found, problem.ratio(found)
        # The bound is worked out afresh from the duals, so it holds however inexact they are.
        pairs, classes = np.abs(apart.dual_value) / sizes + 1e-300, np.abs(tight.dual_value) + 1e-12
        bound = min(bound, trace_ratio(problem, pairs / pairs.sum(), classes / classes.sum(), rank, value)[0])
        if value >= bound * (1 - GAP):
            return Relaxation(root, bound, step)
        if value <= previous * (1 + 1e-9):
            break
    raise SolverError(
        f"{backend} stalled with the relaxation between {value:.6g} and {bound:.6g}. "
        "Use solver='lp', scale the features, or raise ridge."
    )


def _feasible_root(M: Floats, rank: int) -> Floats:
    """A root of M, scaled to trace `rank`, without the solver's slightly negative eigenvalues."""
    values, vectors = np.linalg.eigh(M)
    values = values.clip(0, 1)
    if not abs(values.sum() - rank) < 0.01 * rank:
        raise SolverError("The semidefinite solver's answer breaks its constraints. Use solver='lp'.")
    return np.asarray(vectors * np.sqrt(values * rank / values.sum()))


def greedy(problem: Problem, rank: int, hints: Floats) -> Floats:
    """One column at a time, each orthogonal to those before. Each starts from the best column of `hints`."""
    W = np.empty((problem.dimensions, 0))
    for done in range(rank):
        free = np.linalg.qr(W, mode="complete")[0][:, done:]
        starts = free.T @ hints
        lengths = np.linalg.norm(starts, axis=0)
        starts = free @ (starts / np.maximum(lengths, 1e-12))[:, lengths > 1e-6]
        start = max(starts.T, key=lambda w: problem.ratio(np.column_stack([W, w])))
        W = np.column_stack([W, _next_column(problem, W, free, start)])
    return W


def _next_column(problem: Problem, W: Floats, free: Floats, w: Floats) -> Floats:
    """The concave-convex procedure: replace each gap by its tangent, and solve a cone program.

    The earlier columns' traces enter multiplied by |w|^2. That makes J depend on w's direction alone, so
    relaxing |w| = 1 to |w| <= 1 loses nothing.
    """
    between, within = problem.between(W), problem.within(W) + problem.ridge
    spread = problem.within(np.column_stack([W, w])).max()
    factors = problem.factors @ free
    values, vectors = np.linalg.eigh(factors.T @ factors / problem.classes)
    lengths = np.sqrt(spread / (values.clip(0) + spread))
    T = free @ vectors * lengths  # w = T z, so |w| = |lengths * z|
    gaps, factors = problem.gaps(T), problem.factors @ T / np.sqrt(spread)

    z, s, t, length = cp.Variable(len(lengths)), cp.Variable(), cp.Variable(), cp.Variable()
    slopes, levels = cp.Parameter(gaps.shape), cp.Parameter(len(gaps))
    constraints = [
        slopes @ z - 1 >= t * levels,
        cp.norm(cp.multiply(lengths, z)) <= length,
        length <= 1,
    ]
    for k in range(problem.classes):
        parts = cp.hstack([factors[problem.owners == k] @ z, np.sqrt(within[k] / spread) * length])
        constraints.append(cp.sum_squares(parts) <= s)
    program = cp.Problem(cp.Minimize(s - t), constraints)

    value = problem.ratio(np.column_stack([W, w]))
    for _ in range(MAX_STEPS):
        along = problem.gaps(w[:, None])[:, 0]
        # Each tangent is divided by its value at w, so it is 1 there.
        sizes = np.maximum(along**2 + between, 1e-300)
        slopes.value = 2 * (along[:, None] * gaps + np.outer(between, w @ T)) / sizes[:, None]
        levels.value = value * spread / sizes
        _solve(program, "CLARABEL")
        found = T @ z.value
        found /= np.linalg.norm(found)
        gain = problem.ratio(np.column_stack([W, found]))
        if gain > value:
            w = found
        if not gain > value * (1 + GAP):
            break
        value = gain
    return w


def _solve(program: Any, backend: str) -> None:
    options = {"eps": 1e-6, "max_iters": 20_000} if backend == "SCS" else {}
    try:
        with warnings.catch_warnings():
            # Callers judge every answer by J itself.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            program.solve(solver=backend, **options)
    except cp.SolverError as error:
        raise SolverError(
            f"{backend} failed. Use solver='lp', scale the features, or raise ridge."
        ) from error
    if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverError(f"{backend} ended as {program.status!r}. Use solver='lp', or raise ridge.")
