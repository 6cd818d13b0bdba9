"""Local search over orthonormal W, for when the relaxation's solution is not itself a projection."""

from collections.abc import Sequence

import numpy as np

from oddwatch.detect.methods.wlda.problem import GAP, Problem, Relaxation, orthonormal
from oddwatch.detect.rows import Floats

DRAWS = 200  # random roundings of the relaxation
CLIMBS = 6  # how many of the best roundings are improved by local search


def refine(problem: Problem, relaxation: Relaxation, starts: Sequence[Floats]) -> Floats:
    """The best W found. It is no worse than any of `starts`."""
    enough = relaxation.bound * (1 - 2 * GAP)
    best = max(starts, key=problem.ratio)
    if problem.ratio(best) >= enough:
        return best
    draws = sorted(_roundings(problem, relaxation, best.shape[1]), key=problem.ratio, reverse=True)
    found = [best]
    for W in [*starts, *draws[:CLIMBS]]:
        found.append(_climb(problem, W, sharpness=(10, 100), steps=30))
        if problem.ratio(found[-1]) >= enough:
            break
    leaders = sorted(found, key=problem.ratio, reverse=True)[:2]
    return max(
        (_climb(problem, W, sharpness=(300, 3000, 30_000), steps=60) for W in leaders), key=problem.ratio
    )


def _roundings(problem: Problem, relaxation: Relaxation, rank: int) -> list[Floats]:
    """Subspaces drawn from a Gaussian with covariance M; every other one also strays outside M's range."""
    rng = np.random.default_rng(0)
    values, vectors = np.linalg.eigh(relaxation.root @ relaxation.root.T)
    # The symmetric root is unique, so the draws do not hang on the signs that LAPACK chose.
    root = vectors * np.sqrt(values.clip(0)) @ vectors.T
    noise = problem.whitener() @ problem.pooled[1].T
    noise *= np.sqrt(problem.within(root).max() / problem.within(noise).max())
    draws = rng.standard_normal((DRAWS, problem.dimensions, rank))
    return [orthonormal((noise if i % 2 else root) @ draw) for i, draw in enumerate(draws)]


def _climb(problem: Problem, W: Floats, sharpness: Sequence[float], steps: int) -> Floats:
    """Quasi-Newton ascent on ever sharper smoothings of log J. Never returns worse than W."""
    from scipy.optimize import minimize  # slow to import, and most small problems never get here

    best = W
    for sharp in sharpness:
        spread = problem.within(W).max() / W.shape[1]
        T = problem.whitener(spread) * np.sqrt(spread)
        options = {"maxiter": steps, "ftol": 1e-7}
        result = minimize(_loss, np.zeros(W.size), (problem, W, T, sharp), "L-BFGS-B", True, options=options)
        W = orthonormal(W + T @ result.x.reshape(W.shape))
        best = max(best, W, key=problem.ratio)
    return best


def _loss(move: Floats, problem: Problem, origin: Floats, T: Floats, sharp: float) -> tuple[float, Floats]:
    """Smoothed -log J of the subspace spanned by origin + T move, and its gradient."""
    Z = origin + T @ move.reshape(origin.shape)
    inverse = np.linalg.inv(np.linalg.cholesky(Z.T @ Z))
    W = Z @ inverse.T
    spread = problem.factors @ W
    between = problem.between(W) + 1e-100
    within = np.bincount(problem.owners, np.einsum("ij,ij->i", spread, spread))
    within += problem.ridge * W.shape[1] + 1e-100
    closest, pair_weights = _soft_max(-np.log(between), sharp)
    widest, class_weights = _soft_max(np.log(within), sharp)
    # The ridge adds a multiple of W, which the projection below would remove.
    slope = problem.factors.T @ (spread * (class_weights / within)[problem.owners, None])
    slope -= problem.means.T @ (problem.laplacian(pair_weights / between) @ (problem.means @ W))
    slope -= W @ (W.T @ slope)
    return closest + widest, (2 * T.T @ slope @ inverse).ravel()


def _soft_max(values: Floats, sharp: float) -> tuple[float, Floats]:
    top = values.max()
    weights = np.exp(np.maximum(sharp * (values - top), -100))
    total = weights.sum()
    return float(top + np.log(total) / sharp), weights / total
