"""The worst-case LDA problem: class means and spreads, in coordinates that all solvers share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect.rows import Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)
MAX_CLASSES = 200  # the pairs, and so the work, grow as the square
GAP = 1e-3  # a value this close to its bound, relatively, counts as optimal


class SolverError(RuntimeError):
    """A numerical solver failed, or gave an answer that does not stand up to its own bound."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise the least squared gap between class means over the greatest class variance.

    Class k's covariance is F'F + ridge * I, where F is the rows of `factors` that k owns.
    """

    means: Floats  # classes x dimensions
    factors: Floats
    owners: Ints
    ridge: float

    @property
    def classes(self) -> int:
        return len(self.means)

    @property
    def dimensions(self) -> int:
        return int(self.means.shape[1])

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        first, second = np.triu_indices(self.classes, 1)
        return first, second

    @cached_property
    def pooled(self) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors of the mean class covariance."""
        values, vectors = np.linalg.eigh(self.within_matrix(np.full(self.classes, 1 / self.classes)))
        return np.maximum(values, max(self.ridge, EPSILON * values[-1])), vectors

    def whitener(self, shift: float = 0.0) -> Floats:
        """T such that T'(mean class covariance + shift * I)T = I."""
        values, vectors = self.pooled
        return np.asarray(vectors / np.sqrt(values + shift))

    def gaps(self, W: Floats) -> Floats:
        """The difference of each pair of means, projected."""
        projected = self.means @ W
        return np.asarray(projected[self.pairs[0]] - projected[self.pairs[1]])

    def between(self, W: Floats) -> Floats:
        """tr(W' S_ij W) for each pair."""
        return np.asarray((self.gaps(W) ** 2).sum(axis=1))

    def within(self, W: Floats) -> Floats:
        """tr(W' S_k W) for each class."""
        spread = np.bincount(self.owners, ((self.factors @ W) ** 2).sum(axis=1))
        return np.asarray(spread + self.ridge * (W**2).sum())

    def ratio(self, W: Floats) -> float:
        """J(W). For a W that is not orthonormal, J of the matrix M = WW'."""
        return float(self.between(W).min() / self.within(W).max())

    def laplacian(self, pair_weights: Floats) -> Floats:
        """L such that means' L means is the weighted sum of the S_ij."""
        links = np.zeros((self.classes, self.classes))
        links[self.pairs] = pair_weights
        links += links.T
        return np.asarray(np.diag(links.sum(axis=1)) - links)

    def between_matrix(self, pair_weights: Floats) -> Floats:
        return np.asarray(self.means.T @ self.laplacian(pair_weights) @ self.means)

    def within_matrix(self, class_weights: Floats) -> Floats:
        scaled = self.factors * np.sqrt(class_weights)[self.owners, None]
        return np.asarray(scaled.T @ scaled + self.ridge * class_weights.sum() * np.eye(self.dimensions))


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The relaxed problem's solution M = root root', and a value that no M or W can pass."""

    root: Floats
    bound: float
    steps: int

    def top(self, rank: int) -> Floats:
        """M's leading eigenvectors."""
        return np.asarray(np.linalg.svd(self.root, full_matrices=False)[0][:, :rank])


def pose(X: Floats, y: NDArray[Any], ridge: float) -> tuple[Problem, Floats, Floats]:
    """The problem within the rows' span, that span's axes (features x dimensions) and the classes' shares.

    Working in the span is the paper's dual form. Axes, signs and the order of classes depend on the data
    alone, so the solvers take the same path whatever the rotation, row order or class names.
    """
    names, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(names) < 2:
        raise ValueError("Worst-case LDA needs at least two classes, but y has only one class.")
    if len(names) > MAX_CLASSES:
        raise ValueError(f"y has {len(names)} classes; worst-case LDA takes at most {MAX_CLASSES}.")
    centred = X - X[0]  # first, so that a constant feature becomes exactly zero
    rounding = 8 * EPSILON * np.abs(X).max(axis=0) * centred.any(axis=0)
    centred -= centred.mean(axis=0)
    _require_distinct_means(centred, labels, names, rounding)
    size = np.abs(centred).max()
    centred /= size
    axes = _span(centred, rounding / size)
    rows = centred @ axes
    signs = np.where(np.einsum("ij,ij,ij->j", rows, rows, rows) < 0, -1.0, 1.0)
    groups = sorted((rows[labels == k] * signs for k in range(len(names))), key=lambda g: g[:, 0].mean())
    counts = np.array([len(group) for group in groups])

    factors = [np.linalg.qr(group - group.mean(axis=0), mode="r") / np.sqrt(len(group)) for group in groups]
    variance = float(np.mean([(factor**2).sum() for factor in factors]))
    if variance < (100 * EPSILON) ** 2:
        raise ValueError("No class has any spread: each is one row, or copies of one row.")
    # J does not depend on the unit, so choose the one in which the solvers' tolerances mean most.
    unit = np.sqrt(variance / axes.shape[1])
    problem = Problem(
        means=np.array([group.mean(axis=0) for group in groups]) / unit,
        factors=np.vstack(factors) / unit,
        owners=np.repeat(np.arange(len(groups)), [len(factor) for factor in factors]),
        ridge=ridge * axes.shape[1] / X.shape[1],
    )
    return problem, axes * signs, counts / len(X)


def _require_distinct_means(centred: Floats, labels: Ints, names: NDArray[Any], rounding: Floats) -> None:
    means = np.array([centred[labels == k].mean(axis=0) for k in range(len(names))])
    rounding = rounding + 1e-12 * np.abs(centred).max(axis=0)
    for k, mean in enumerate(means):
        same = np.flatnonzero((np.abs(means[k + 1 :] - mean) <= rounding).all(axis=1))
        if len(same):
            first, second = names[[k, k + 1 + int(same[0])]].tolist()
            raise ValueError(
                f"Classes {first!r} and {second!r} have the same mean, so no projection separates them. "
                "Merge them, or add a feature in which they differ."
            )


def _span(centred: Floats, rounding: Floats) -> Floats:
    """The principal axes along which the rows vary by more than each feature's rounding error."""
    reduced = np.linalg.qr(centred, mode="r") if len(centred) > centred.shape[1] else centred
    _, values, axes = np.linalg.svd(reduced, full_matrices=False)
    noise = np.sqrt(len(centred)) * np.abs(axes) @ rounding + 1e-13 * values[0]
    return np.asarray(axes[values >= np.minimum(noise, values[0])].T)


def orthonormal(W: Floats) -> Floats:
    return np.asarray(np.linalg.qr(W)[0])
