"""The landmark OC-KFD: a Gaussian in the feature space of k(x, y) = exp(-|x - y|^2 / sigma).

A row's image is split into its part within the landmarks' span, where the Gaussian has the rows' own
covariance plus gamma / n, and the rest, where it has gamma / n alone. With every row a landmark this is
the exact model.

Every array may have a further first axis, for many models at once. Then sigma and gamma are models x 1 x 1.
Only numpy is imported, so that commands start quickly. Callers pass finite rows.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from oddwatch.detect.rows import Floats

BLOCK = 2048  # rows at a time: the work stays in cache, and memory does not grow with the rows
CENTRE_ROWS = 9  # their median is near the rows, even if a few are wild
RANK_TOLERANCE = 1e-12  # eigenvalues under this share of the largest are rounding error
SINGLE_GAIN = 1000.0  # float32 will do while distances magnify its rounding by no more than this


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal axes for the span of the landmarks' images."""

    landmarks: Floats  # m x d
    sigma: Any
    axes: Floats  # m x rank: turns kernel values into coordinates

    @classmethod
    def of(cls, landmarks: Floats, sigma: Any) -> Basis:
        """Landmarks in float32 stay so, to save memory. The work on them is done in float64."""
        landmarks, diagonal = np.array(landmarks), np.arange(landmarks.shape[-2])
        gram = Basis(landmarks, sigma, np.empty(0)).kernel(landmarks)
        gram[..., diagonal, diagonal] = 1
        values, vectors = np.linalg.eigh(gram)
        keep = values > RANK_TOLERANCE * values[..., -1:]
        axes = vectors / np.sqrt(np.where(keep, values, np.inf))[..., None, :]
        # Stacked models must all have one shape, so they keep their empty axes.
        return cls(landmarks, sigma, axes[:, keep] if keep.ndim == 1 else axes)

    @cached_property
    def _centre(self) -> Floats:
        # Distances come from a matrix product, which cancels badly far from the origin.
        few = np.sort(self.landmarks[..., :CENTRE_ROWS, :], axis=-2)
        return np.asarray(few[..., few.shape[-2] // 2, :, None])

    @cached_property
    def _anchors(self) -> Floats:
        """Times a padded row, these give minus its squared distance from each landmark."""
        padded = self._padded(self.landmarks)
        anchors = 2 * padded
        anchors[..., -2, :], anchors[..., -1, :] = -1, -padded[..., -2, :]
        return anchors.mT

    def _padded(self, X: Floats) -> Floats:
        """A column for each row: the row in units of the kernel's width, its squared length, and 1."""
        padded = np.empty((*X.shape[:-2], X.shape[-1] + 2, X.shape[-2]), np.result_type(X, self.axes))
        scaled = np.subtract(X.mT, self._centre, out=padded[..., :-2, :], dtype=padded.dtype)
        with np.errstate(over="ignore"):
            scaled *= self.sigma**-0.5
        scaled.clip(-1e15, 1e15, out=scaled)
        padded[..., -2, :], padded[..., -1, :] = np.einsum("...ij,...ij->...j", scaled, scaled), 1
        return padded

    def kernel(self, X: Floats) -> Floats:
        """k(landmark, row), as landmarks x rows."""
        exponent: Floats = self._anchors @ self._padded(X)
        # The floor keeps later products clear of subnormal numbers, which are very slow.
        exponent.clip(-50.0, 0.0, out=exponent)
        return np.exp(exponent, out=exponent)

    def model(self, X: Floats, gamma: Any) -> KernelModel:
        n, total, outer = X.shape[-2], np.zeros(1), np.zeros(1)
        for start in range(0, n, BLOCK):
            coordinates = self.axes.mT @ self.kernel(X[..., start : start + BLOCK, :])
            total = total + coordinates.sum(axis=-1, keepdims=True)
            outer = outer + coordinates @ coordinates.mT
        mean = total / n
        variances, vectors = np.linalg.eigh(outer / n - mean * mean.mT)
        return KernelModel(
            self.landmarks,
            self.sigma,
            self.axes @ vectors,
            mean=vectors.mT @ mean,
            overlap=(self.axes @ mean).mT,
            variances=variances.clip(0)[..., None],
            floor=gamma / n,
        )


@dataclass(frozen=True, eq=False)
class KernelModel(Basis):
    """A fitted model. Its axes are the principal axes of the rows' images."""

    mean: Floats  # rank x 1
    overlap: Floats  # 1 x m: turns kernel values into the inner product with the mean
    variances: Floats  # rank x 1: along each axis, before the floor is added
    floor: Any  # gamma / n

    @property
    def df(self) -> float:
        """Effective degrees of freedom, tr K (K + gamma I)^-1."""
        # K is not centred: the mean adds a rank-one term, which Sherman-Morrison folds in.
        spread = self.variances + self.floor
        lift = self.mean**2 / spread
        return float((self.variances / spread).sum() + self.floor * (lift / spread).sum() / (1 + lift.sum()))

    def mahalanobis(self, X: Floats) -> Floats:
        """Each row's squared distance from the mean, the part outside the landmarks' span included."""
        return self.sweep(X, np.atleast_1d(self.floor))[..., 0]

    def sweep(self, X: Floats, floors: Floats) -> Floats:
        """The distances as they would be under each of several values of gamma / n, as rows x floors."""
        precision = 1 / (self.variances + floors)
        weights = np.concatenate([1 + 0 * self.variances, precision], axis=-1, dtype=self.axes.dtype).mT
        whole, parts = 1 + self.mean.mT @ self.mean, []
        for start in range(0, max(1, X.shape[-2]), BLOCK):
            values = self.kernel(X[..., start : start + BLOCK, :])
            squares = self.axes.mT @ values
            squares -= self.mean
            squares *= squares
            sums = weights @ squares
            # The whole squared distance to the mean, less its part in the span. Taking it as
            # 1 - |coordinates|^2 would lose five digits under a wide kernel.
            outside = whole - 2 * (self.overlap @ values) - sums[..., :1, :]
            parts.append(sums[..., 1:, :].mT + np.maximum(outside, 0).mT / floors)
        return np.concatenate(parts, axis=-2, dtype=float)

    def single(self) -> KernelModel:
        """The same in float32, unless that would cost precision, as under a wide kernel."""
        if np.abs(self.axes / self.floor).max() > SINGLE_GAIN:
            return self
        return KernelModel(*(np.asarray(getattr(self, field.name), "f4") for field in fields(self)))


def choose_landmarks(X: Floats, count: int | None, rng: np.random.Generator) -> Floats:
    """`count` of the rows, drawn evenly; all of them for None."""
    if count is None or count >= len(X):
        return X
    return X[np.sort(rng.choice(len(X), count, replace=False))]


def typical_distance(X: Floats) -> float:
    """The median squared distance between distinct rows, from up to 256 of them; 1 if all are equal."""
    sample = X[np.linspace(0, len(X) - 1, min(len(X), 256)).astype(int)]
    squared = np.concatenate([((sample[i + 1 :] - row) ** 2).sum(axis=1) for i, row in enumerate(sample)])
    return float(np.median(squared[squared > 0])) if squared.any() else 1.0


def fit(X: Floats, landmarks: Floats, sigma: Any, gamma: Any) -> KernelModel:
    return Basis.of(landmarks, sigma).model(X, gamma)
