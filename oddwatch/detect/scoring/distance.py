"""How far a row's deviations lie from normal together: OC-KFD, and a linear distance beside it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.methods.ockfd import kernel
from oddwatch.detect.methods.ockfd.kernel import KernelModel
from oddwatch.detect.rows import Floats
from oddwatch.detect.tuning import Shape


@dataclass(frozen=True, eq=False)
class Distance:
    centre: Floats
    whitener: Floats  # a single column where features are taken one by one
    model: KernelModel | None
    linear: float

    def __call__(self, points: Floats) -> Floats:
        white = _whiten(points - self.centre, self.whitener)
        straight: Floats = np.einsum("ij,ij->j", white, white)
        if (model := self._single if white.dtype == np.float32 else self.model) is None:
            return straight
        return (1 - self.linear) * model.mahalanobis(white.T) + self.linear * straight

    @cached_property
    def _single(self) -> KernelModel | None:
        return self.model and self.model.single()


def _whiten(points: Floats, whitener: Floats) -> Floats:
    return whitener * points if whitener.shape[1] == 1 else whitener @ points


def fit_distance(points: Floats, shape: Shape, select: bool, seed: int) -> tuple[Distance, Floats]:
    """The distance, and each row's distance under a fit that left out the row and its neighbours in time.

    With `select`, likelihood picks the kernel's settings.
    """
    count = points.shape[1]
    rows = robust.sample(count, shape.rows)
    # A wild row would swamp a covariance.
    tame = np.abs(points[:, rows]).max(axis=0) < tuning.WILD
    rows = np.random.default_rng(seed).permutation(rows[tame] if tame.mean() > 0.5 else rows)
    if select:
        shape = _selected(points[:, np.sort(rows)], shape, seed)
    whole = _fit(points[:, rows], shape)
    if count > shape.rows > tuning.YOUTH / 4 * max(shape.landmarks, len(points)):
        return whole, whole(
            points
        )  # with so many rows for each thing fitted, leaving some out changes nothing
    held_out = np.empty(count)
    for start, end in pairwise(
        [0, *np.sort(rows)[np.arange(1, tuning.FOLDS) * len(rows) // tuning.FOLDS], count]
    ):
        held_out[start:end] = _fit(points[:, rows[(rows < start) | (rows >= end)]], shape)(
            points[:, start:end]
        )
    return whole, held_out


def _fit(points: Floats, shape: Shape) -> Distance:
    (width, count), centre = points.shape, points.mean(axis=1, keepdims=True)
    centred = (points - centre).astype(float)
    variances = np.vecdot(centred, centred) / count
    if width > tuning.MOST_JOINT:
        whitener = (variances + shape.ridge)[:, None] ** -0.5
    else:
        # Few rows for many features give chance correlations, which the last term drowns.
        floor = shape.ridge + variances * min(1, width / count) * (width > 2)
        whitener = np.linalg.inv(np.linalg.cholesky(centred @ centred.T / count + np.diag(floor)))
    whitener *= max(1, shape.ridge) ** 0.5  # so that a large ridge leaves distances in spreads
    model = None
    if shape.landmarks:
        white = _whiten(centred, whitener).T
        sigma = shape.width * _typical(white)
        model = kernel.fit(white, white[: shape.landmarks], sigma, 2 * count * shape.blur / sigma)
    return Distance(centre, whitener.astype("f4"), model, shape.linear)


def _typical(white: Floats) -> float:
    return 2 * max(float(np.vecdot(white, white).mean()), 1.0)


def _selected(points: Floats, shape: Shape, seed: int) -> Shape:
    from oddwatch.detect.methods.ockfd.selection import select

    linear = _fit(points, shape._replace(landmarks=0))
    white = _whiten(points - linear.centre, linear.whitener).T.astype(float)
    best = select(white, n_landmarks=shape.landmarks, ordered=True, seed=seed)
    return shape._replace(width=best.sigma / _typical(white), blur=best.sigma * best.gamma / (2 * len(white)))
