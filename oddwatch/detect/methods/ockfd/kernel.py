"""The landmark OC-KFD: a Gaussian in the feature space of k(x, y) = exp(-|x - y|^2 / sigma).

A row's image is split into its part within the landmarks' span, where the Gaussian has the rows' own
covariance plus gamma / n, and the rest, where it has gamma / n alone. With every row a landmark this is
the exact model.

Only numpy is imported, so that commands start quickly. Callers pass finite rows.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect.rows import Floats

BLOCK = 2048  # rows at a time: the work stays in cache, and memory does not grow with the rows
RANK_TOLERANCE = 1e-12  # eigenvalues under this share of the largest are rounding error
SINGLE_GAIN = 1000.0  # float32 will do while distances magnify its rounding by no more than this


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal axes for the span of the landmarks' images."""

    landmarks: Floats  # m x d
    sigma: float
    axes: Floats  # m x rank: turns kernel values into coordinates

    @classmethod
    def of(cls, landmarks: Floats, sigma: float) -> "Basis":
        landmarks = np.array(landmarks, dtype=np.float64)
        gram = Basis(landmarks, sigma, np.empty((0, 0))).kernel(landmarks)
        np.fill_diagonal(gram, 1.0)
        values, vectors = np.linalg.eigh(gram)
        keep = values > RANK_TOLERANCE * values[-1]
        return cls(landmarks, float(sigma), vectors[:, keep] / np.sqrt(values[keep]))

    @cached_property
    def _centre(self) -> Floats:
        # Distances come from a matrix product, which cancels badly far from the origin.
        middle = len(self.landmarks) // 2
        return np.asarray(np.sort(self.landmarks, axis=0)[middle])

    @cached_property
    def _anchors(self) -> Floats:
        anchors = self._scaled(self.landmarks)
        return np.vstack([2 * anchors.T, np.full_like(anchors[:, 0], -1), -(anchors**2).sum(axis=1)])

    def _scaled(self, X: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled: Floats = (X - self._centre) / math.sqrt(self.sigma)
        return scaled.clip(-1e15, 1e15, out=scaled)

    def kernel(self, X: Floats) -> Floats:
        """k(row, landmark), as rows x landmarks."""
        scaled = self._scaled(X)
        padded = np.ones((len(X), scaled.shape[1] + 2), scaled.dtype, order="F")
        padded[:, :-2] = scaled
        padded[:, -2] = np.einsum("ij,ij->i", scaled, scaled)
        exponent: Floats = np.matmul(padded, self._anchors, order="F")
        # The floor keeps later products clear of subnormal numbers, which are very slow.
        exponent.clip(-50.0, 0.0, out=exponent)
        return np.exp(exponent, out=exponent)

    def moments(self, X: Floats) -> "Moments":
        rank = self.axes.shape[1]
        total, outer = np.zeros(rank), np.zeros((rank, rank))
        for start in range(0, len(X), BLOCK):
            coordinates = self.kernel(X[start : start + BLOCK]) @ self.axes
            total += coordinates.sum(axis=0)
            outer += coordinates.T @ coordinates
        return Moments(len(X), total, outer)

    def model(self, moments: "Moments", gamma: float) -> "KernelModel":
        """The model of the rows that gave `moments`. Its cost does not depend on their number."""
        n = moments.count
        mean = moments.total / n
        scatter, vectors = np.linalg.eigh(moments.outer - n * np.outer(mean, mean))
        return KernelModel(
            self.landmarks,
            self.sigma,
            self.axes @ vectors,
            mean=mean @ vectors,
            overlap=self.axes @ mean,
            variances=scatter.clip(0) / n,
            gamma=float(gamma),
            count=n,
        )


@dataclass(frozen=True, eq=False)
class Moments:
    """All that a fit needs of some rows."""

    count: int
    total: Floats
    outer: Floats


@dataclass(frozen=True, eq=False)
class KernelModel(Basis):
    """A fitted model. Its axes are the principal axes of the rows' images."""

    mean: Floats
    overlap: Floats  # turns kernel values into the inner product with the mean
    variances: Floats  # along each axis, before gamma / count is added
    gamma: float
    count: int

    @property
    def df(self) -> float:
        """Effective degrees of freedom, tr K (K + gamma I)^-1."""
        # K is not centred: the mean adds a rank-one term, which Sherman-Morrison folds in.
        floor = self.gamma / self.count
        spread = self.variances + floor
        lift = self.mean**2 / spread
        return float((self.variances / spread).sum() + floor * (lift / spread).sum() / (1 + lift.sum()))

    def mahalanobis(self, X: Floats) -> Floats:
        """Each row's squared distance from the mean, the part outside the landmarks' span included."""
        return self.sweep(X, np.array([self.gamma / self.count]))[:, 0]

    def sweep(self, X: Floats, floors: Floats) -> Floats:
        """The distances as they would be under each of several values of gamma / n, as rows x floors."""
        precision = 1 / (self.variances[:, None] + floors)
        distances = np.empty((len(X), len(floors)))
        weights = np.column_stack([np.ones(len(precision)), precision]).astype(self.axes.dtype)
        for start in range(0, len(X), BLOCK):
            values = self.kernel(X[start : start + BLOCK])
            squares = np.matmul(values, self.axes, order="F")
            squares -= self.mean
            squares *= squares
            sums = squares @ weights
            # The whole squared distance to the mean, less its part in the span. Taking it as
            # 1 - |coordinates|^2 would lose five digits under a wide kernel.
            outside = 1 + self.mean @ self.mean - 2 * (values @ self.overlap) - sums[:, 0]
            distances[start : start + BLOCK] = sums[:, 1:] + np.maximum(outside, 0)[:, None] / floors
        return distances

    def single(self) -> "KernelModel":
        """The same in float32, unless that would cost precision, as under a wide kernel."""
        if np.abs(self.axes).max() * self.count / self.gamma > SINGLE_GAIN:
            return self
        parts: dict[str, Any] = {name: part.astype("f4") for name, part in self.arrays().items() if part.ndim}
        return replace(self, **parts)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}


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


def fit(X: Floats, landmarks: Floats, sigma: float, gamma: float) -> KernelModel:
    basis = Basis.of(landmarks, sigma)
    return basis.model(basis.moments(X), gamma)
