"""sigma and gamma by two-fold cross-validated likelihood. Needs only numpy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect.methods.ockfd import kernel, normaliser
from oddwatch.detect.rows import Floats

# Times the typical squared distance between rows. Only the widest are a plain Gaussian on thin data.
SIGMAS = 4.0 ** np.array([-2, -1, 0, 1, 2, 3, 5, 7, 10])
# gamma is searched as the variance that it adds to each feature, sigma * gamma / 2n, which means much
# the same at every sigma. These are shares of a feature's typical variance.
BLURS = 10.0 ** np.arange(-3, 0.1, 0.5)
STRAYS = np.array([1e-9, 0.003, 0.01, 0.03, 0.1])  # shares of rows that may come from anywhere in the box
MAX_ROWS = 1000
MAX_LANDMARKS = 256
POINTS = 4000
MIN_EFFECTIVE_POINTS = 10


@dataclass(frozen=True, eq=False)
class Selection:
    """The winner, and every candidate as arrays of sigmas x gammas. Each gamma is for a fit to all rows."""

    sigma: float
    gamma: float
    sigmas: Floats
    gammas: Floats
    log_likelihoods: Floats  # mean over held-out rows; -inf where the normaliser could not be trusted


def select(
    X: Floats,
    *,
    sigma: float | None = None,
    gamma: float | None = None,
    n_landmarks: int | None = None,
    ordered: bool = False,
    seed: int = 0,
) -> Selection:
    """Choose whichever of sigma and gamma is None, for a model of the finite rows X.

    The folds are the earlier and later half of `ordered` rows, else random halves. At most 1,000 rows
    take part, so the cost is bounded. To fit another number of rows, keep gamma / n the same.
    """
    rng = np.random.default_rng(seed)
    rows = X[np.sort(rng.choice(len(X), min(len(X), MAX_ROWS), replace=False))]
    if not ordered:
        # Shuffled from an order of their own, so that the order in which they came does not matter.
        rows = rng.permutation(rows[np.argsort(((rows - rows.mean(axis=0)) ** 2).sum(axis=1))])
    if not np.ptp(rows, axis=0).any():
        sigma, gamma = sigma or 1.0, gamma or 1.0
        return Selection(sigma, gamma, *(np.full((1, 1), value) for value in (sigma, gamma, -np.inf)))

    typical = kernel.typical_distance(rows)
    # A wild row would swamp the axes and stretch the sampler, so these are set without it.
    squared = ((rows - np.median(rows, axis=0)) ** 2).sum(axis=1)
    tame = squared <= 100 * max(np.quantile(squared, 0.9), typical)
    if not np.ptp(rows[tame], axis=0).any():
        tame[:] = True
    rows = _on_principal_axes(rows, tame)
    widths = SIGMAS * typical if sigma is None else np.array([float(sigma)])
    blurs = BLURS * typical / (2 * rows.shape[1])
    gammas = 2 * len(X) * blurs / widths[:, None] if gamma is None else np.full((len(widths), 1), gamma)
    floors = gammas / len(X)

    low, high = normaliser.box(rows)
    halves = np.array_split(np.arange(len(rows)), 2)
    held_out, effective = [], np.full(floors.shape, np.inf)
    for first, second in (halves, halves[::-1]):
        train, held = rows[first], rows[second]
        landmarks = kernel.choose_landmarks(train, min(n_landmarks or MAX_LANDMARKS, MAX_LANDMARKS), rng)
        sample = normaliser.draw(train[tame[first]], low, high, list(blurs), POINTS, rng)
        densities = np.empty((*floors.shape, len(held)))
        for i, width in enumerate(widths):
            model = kernel.fit(train, landmarks, width, 1.0)
            log_z, points = sample.log_integral(model.sweep(sample.points, floors[i]).T)
            densities[i] = (-model.sweep(held, floors[i]) / 2 - log_z).T
            effective[i] = np.minimum(effective[i], points)
        held_out.append(densities)

    by_row = _with_strays(np.concatenate(held_out, axis=-1), -np.log(high - low).sum())
    # An estimate that rests on a few points has probably missed mass, and would flatter its model.
    trusted = effective >= min(MIN_EFFECTIVE_POINTS, effective.max())
    scores = np.where(trusted, by_row.mean(axis=-1), -np.inf)
    i, j = _widest_of_the_best(scores, by_row, effective)
    sigmas = np.broadcast_to(widths[:, None], gammas.shape)
    return Selection(float(widths[i]), float(gammas[i, j]), sigmas, gammas, scores)


def _on_principal_axes(rows: Floats, tame: NDArray[np.bool_]) -> Floats:
    """Without the directions that constant or copied features leave empty, where no density exists."""
    centred = rows - rows[tame][0]
    centred -= centred[tame].mean(axis=0)
    _, values, axes = np.linalg.svd(centred[tame], full_matrices=False)
    turned = centred @ axes[values >= 1e-6 * values[0]].T
    return np.asarray(turned * np.where(turned.max(axis=0) < -turned.min(axis=0), -1, 1))


def _with_strays(log_densities: Floats, log_uniform: float) -> Floats:
    """Each candidate's log densities, mixed with the share of uniform strays that suits it best.

    Without strays, outliers among the held-out rows would elect the model that finds them least odd.
    """
    mixed = np.array([np.logaddexp(log_densities + np.log1p(-s), log_uniform + np.log(s)) for s in STRAYS])
    best = mixed.mean(axis=-1, keepdims=True).argmax(axis=0, keepdims=True)
    return np.asarray(np.take_along_axis(mixed, best, axis=0)[0])


def _widest_of_the_best(scores: Floats, by_row: Floats, effective: Floats) -> tuple[int, int]:
    """The widest kernel within a standard error of the best score, and its best gamma.

    Narrow kernels have the noisiest scores, and their distances level off soonest, so they must win clearly.
    """
    best = np.unravel_index(scores.argmax(), scores.shape)
    error = np.sqrt((by_row - by_row[best]).var(axis=-1) / by_row.shape[-1] + 1 / effective[best])
    i = np.flatnonzero((scores >= scores[best] - error).any(axis=1))[-1]
    return int(i), int(scores[i].argmax())
