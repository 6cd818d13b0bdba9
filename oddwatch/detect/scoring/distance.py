"""How far a row's deviations lie from normal together: OC-KFD, and a linear distance beside it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.methods.ockfd import kernel
from oddwatch.detect.methods.ockfd.kernel import KernelModel
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.tuning import Shape


@dataclass(frozen=True, eq=False)
class Distance:
    centre: Floats
    whitener: Floats  # a single column where features are taken one by one
    model: KernelModel | None
    linear: Floats

    def __call__(self, points: Floats) -> Floats:
        """Entities x 1 x rows."""
        white = _whiten(points - self.centre, self.whitener)
        straight: Floats = np.einsum("efr,efr->er", white, white)[:, None]
        if (model := self._single if white.dtype == np.float32 else self.model) is None:
            return straight
        return (1 - self.linear) * model.mahalanobis(white.mT)[:, None] + self.linear * straight

    @cached_property
    def _single(self) -> KernelModel | None:
        return self.model and self.model.single()


def _whiten(points: Floats, whitener: Floats) -> Floats:
    return whitener * points if whitener.shape[-1] == 1 else whitener @ points


def fit_distance(points: Floats, shape: Shape, select: bool, seed: int) -> tuple[Distance, Floats]:
    """The distance, and each row's distance under a fit that left out the row and its neighbours in time.

    With `select`, likelihood picks the kernel's settings.
    """
    width, count = points.shape[1:]
    rows = _shuffled(count, shape.rows, seed)
    if select:
        shape = _selected(_replace_wild(points.take(np.sort(rows), axis=-1)), shape, seed)
    whole = _fit(points.take(rows, axis=-1), shape)
    # With many rows for each parameter, held-out distances would be no different, so skip the folds.
    if count > shape.rows > tuning.YOUTH / 4 * max(shape.landmarks, width):
        return whole, whole(points)
    held_out = []
    edges = np.sort(rows)[np.arange(1, tuning.FOLDS) * len(rows) // tuning.FOLDS]
    for start, end in pairwise([0, *edges, count]):
        others = points.take(rows[(rows < start) | (rows >= end)], axis=-1)
        held_out.append(_fit(others, shape)(points[..., start:end]))
    return whole, np.concatenate(held_out, axis=-1, dtype=float)


@lru_cache(16)
def _shuffled(count: int, most: int, seed: int) -> Ints:
    return np.random.default_rng(seed).permutation(robust.sample(count, most))


def _replace_wild(points: Floats) -> Floats:
    """Replace the wild rows, which would dominate a covariance, with copies of other rows."""
    wild = np.abs(points).max(axis=1, keepdims=True) >= tuning.WILD
    wild &= wild.mean(axis=-1, keepdims=True) < 0.5
    if not wild.any():
        return points
    places = np.arange(wild.shape[-1]) % (~wild).sum(axis=-1, keepdims=True)
    return np.take_along_axis(points, np.take_along_axis(wild.argsort(kind="stable"), places, -1), -1)


def _fit(points: Floats, shape: Shape) -> Distance:
    points, (width, count) = _replace_wild(points), points.shape[1:]
    centre = points.mean(axis=-1, keepdims=True)
    centred = (points - centre).astype(float)
    variances = np.vecdot(centred, centred)[..., None] / count
    if width > tuning.MOST_JOINT:
        whitener = (variances + shape.ridge) ** -0.5
    else:
        # Few rows for many features give chance correlations. A larger diagonal weakens them.
        floor = shape.ridge + variances * min(1, width / count) * (width > 2)
        whitener = np.linalg.inv(np.linalg.cholesky(centred @ centred.mT / count + floor * np.eye(width)))
    whitener *= max(1, shape.ridge) ** 0.5  # so that a large ridge leaves distances in spreads
    model = None
    if shape.landmarks:
        white = _whiten(centred, whitener).mT
        sigma = shape.width * _typical(white)
        landmarks = white[:, : shape.landmarks].astype("f4")
        model = kernel.fit(white, landmarks, sigma, 2 * count * shape.blur / sigma)
    return Distance(centre, whitener.astype("f4"), model, np.full((len(points), 1, 1), shape.linear))


def _typical(white: Floats) -> Floats:
    """The typical squared distance between two rows, for each entity."""
    squares: Floats = np.einsum("erf,erf->e", white, white) / white.shape[1]
    return 2 * np.maximum(squares, 1)[:, None, None]


def _selected(points: Floats, shape: Shape, seed: int) -> Shape:
    from oddwatch.detect.methods.ockfd.selection import select

    linear = _fit(points, shape._replace(landmarks=0))
    white = _whiten(points - linear.centre, linear.whitener).mT.astype(float)
    best = [select(own, n_landmarks=shape.landmarks, ordered=True, seed=seed) for own in white]
    sigma, gamma = np.array([(one.sigma, one.gamma) for one in best]).T[..., None, None]
    return shape._replace(width=sigma / _typical(white), blur=sigma * gamma / (2 * white.shape[1]))
