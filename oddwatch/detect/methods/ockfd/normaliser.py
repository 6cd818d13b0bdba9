"""The integral of exp(-D(x) / 2) over a box, by importance sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddwatch.detect.rows import Floats

MARGIN = 0.5  # of each feature's range, on either side
WIDTHS = (0.05, 0.15, 0.4)  # of the bumps on single rows, as shares of the data's own deviation
CENTRES = 256


@dataclass(frozen=True, eq=False)
class Sample:
    """Points in a box, each with the log of the volume that it stands for."""

    points: Floats
    log_volumes: Floats

    def log_integral(self, distances: Floats) -> tuple[Floats, Floats]:
        """log Z from D at the points (the last axis), and the effective number of points behind it."""
        terms = self.log_volumes - distances / 2
        total = log_sum_exp(terms)
        return total, np.exp(2 * total - log_sum_exp(2 * terms))


def box(X: Floats) -> tuple[Floats, Floats]:
    low, high = X.min(axis=0), X.max(axis=0)
    return low - MARGIN * (high - low), high + MARGIN * (high - low)


def draw(
    X: Floats, low: Floats, high: Floats, blurs: Sequence[float], count: int, rng: np.random.Generator
) -> Sample:
    """Points from a mix of the shapes that a model of X can take.

    A wide kernel gives nearly the rows' own Gaussian, with one of `blurs` added to its variances. A
    narrow one gives bumps on the rows over a flat floor. Uniform points alone would miss both.
    """
    mean = X.mean(axis=0)
    variances, axes = np.linalg.eigh((X - mean).T @ (X - mean) / len(X))
    variances = variances.clip(0)
    centres = (X[:: -(-len(X) // CENTRES)] - mean) @ axes
    origin = np.zeros((1, len(mean)))
    parts = [(origin, np.sqrt(variances + blur)) for blur in blurs]
    parts += [(origin, share * np.sqrt(variances + min(blurs))) for share in (0.5, 0.75)]
    parts += [(centres, width * np.sqrt(variances + min(blurs))) for width in WIDTHS]
    each = -(-count // (len(parts) + 1))

    shape = (each, len(mean))
    turned = np.vstack([at[np.arange(each) % len(at)] + rng.normal(0, width, shape) for at, width in parts])
    points = np.vstack([turned @ axes.T + mean, rng.uniform(low, high, shape)])
    points = points[((points >= low) & (points <= high)).all(axis=1)]

    turned = (points - mean) @ axes
    densities = [_log_bumps(turned, at, width, each) for at, width in parts]
    densities.append(np.full(len(points), np.log(each) - np.log(high - low).sum()))
    return Sample(points, -log_sum_exp(np.column_stack(densities)))


def _log_bumps(points: Floats, centres: Floats, width: Floats, draws: int) -> Floats:
    """The log density of `draws` points dealt in turn to Gaussians on the centres, times their number."""
    dealt = np.bincount(np.arange(draws) % len(centres))
    points, centres = points / width, centres[: len(dealt)] / width
    squared = (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)
    return np.asarray(
        log_sum_exp(np.log(dealt) - squared.clip(0) / 2) - np.log(np.sqrt(2 * np.pi) * width).sum()
    )


def log_sum_exp(values: Floats) -> Any:
    """Along the last axis."""
    top = values.max(axis=-1, keepdims=True)
    return top[..., 0] + np.log(np.exp(np.maximum(values - top, -100)).sum(axis=-1))
