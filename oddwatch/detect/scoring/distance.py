"""How far a view of a row lies from normal: a linear distance, and OC-KFD on the same whitened rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from oddwatch.detect import kernel
from oddwatch.detect.kernel import KernelModel
from oddwatch.detect.rows import Bools, Floats

FOLDS = 4
WILD = 12.0  # a row with a deviation this large would swamp a covariance


@dataclass(frozen=True)
class Shape:
    """A distance's settings. The kernel's are relative to the whitened rows."""

    ridge: float  # added to each feature's variance before whitening
    rows: int = 6000  # fitted at most
    landmarks: int = 0  # 0 is the linear distance alone
    width: float = 1.0  # sigma over the typical squared distance between rows
    blur: float = 1.0  # gamma as the variance that it adds to each axis: sigma * gamma / 2n
    linear: float = 0.5  # the linear term's weight: it keeps growing where the kernel's levels off


@dataclass(frozen=True, eq=False)
class Distance:
    centre: Floats
    whitener: Floats
    model: KernelModel | None
    linear: float

    def __call__(self, points: Floats) -> Floats:
        white = np.matmul(points - self.centre, self.whitener, order="F")
        straight: Floats = np.einsum("ij,ij->i", white, white)
        if self.model is None:
            return straight
        return (1 - self.linear) * self.model.mahalanobis(white) + self.linear * straight

    def discord(self, offsets: Floats) -> Floats:
        """What broken relations add to the features' own distances, shared among the features in them."""
        parts = offsets * (offsets @ self.whitener @ self.whitener.T)
        added = (parts - offsets**2 / self._variances).sum(axis=1, keepdims=True)
        parts = parts.clip(0)
        return np.asarray(added.clip(0) * parts / (parts.sum(axis=1, keepdims=True) + 1e-12))

    @cached_property
    def _variances(self) -> Floats:
        return np.asarray((np.linalg.inv(self.whitener) ** 2).sum(axis=0))

    def single(self) -> "Distance":
        """The same in float32."""
        model = self.model and self.model.single()
        return Distance(self.centre.astype("f4"), self.whitener.astype("f4"), model, self.linear)


def fit_distance(
    points: Floats, slack: Floats | float, usable: Bools, shape: Shape, select: bool, seed: int
) -> tuple[Distance, Floats]:
    """The distance, and each row's distance under a fit that left out the row and its neighbours in time.

    With `select`, likelihood picks the kernel's settings.
    """
    tame = usable & (np.abs(points - np.median(points[usable][::16], axis=0)).max(axis=1) < WILD)
    rows = np.flatnonzero(tame if tame.sum() >= max(FOLDS, usable.sum() / 2) else usable)
    chosen = np.random.default_rng(seed).permutation(rows)[: max(shape.rows, 8 * points.shape[1])]
    if select and shape.landmarks:
        shape = _selected(points[np.sort(chosen)], slack, shape, seed)
    whole = _fit(points[chosen], slack, shape)

    edges = [0, *rows[np.arange(1, FOLDS) * len(rows) // FOLDS], len(points)]
    held_out = np.empty(len(points))
    for start, end in pairwise(edges):
        others = chosen[(chosen < start) | (chosen >= end)]
        held_out[start:end] = _fit(points[others], slack, shape)(points[start:end])
    return whole, held_out


def _fit(points: Floats, slack: Floats | float, shape: Shape) -> Distance:
    count, width = points.shape
    centre = points.mean(axis=0)
    centred = points - centre
    covariance = centred.T @ centred / count
    # Few rows for many features give chance correlations, which the last term drowns.
    covariance += np.diag(shape.ridge + slack + np.diag(covariance) * min(1, width / count))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
    model = None
    if shape.landmarks:
        white = centred @ whitener
        sigma = shape.width * _typical(white)
        model = kernel.fit(white, white[: shape.landmarks], sigma, 2 * count * shape.blur / sigma)
    return Distance(centre, np.ascontiguousarray(whitener), model, shape.linear)


def _typical(white: Floats) -> float:
    return 2 * max(float(np.vecdot(white, white).mean()), 0.1)


def _selected(points: Floats, slack: Floats | float, shape: Shape, seed: int) -> Shape:
    from oddwatch.detect.kfd.selection import select

    linear = _fit(points, slack, replace(shape, landmarks=0))
    white = (points - linear.centre) @ linear.whitener
    best = select(white, n_landmarks=shape.landmarks, ordered=True, seed=seed)
    return replace(shape, width=best.sigma / _typical(white), blur=best.sigma * best.gamma / (2 * len(white)))
