"""Column statistics that skip empty cells, and are quicker than numpy's own nan functions."""

import numpy as np

from oddwatch.detect.rows import Bools, Floats, Ints


def quantile(values: Floats, share: float) -> Floats:
    """Along the first axis; NaN where it has no number."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    ordered = np.sort(values, axis=0)
    place = share * np.maximum((~np.isnan(values)).sum(axis=0, keepdims=True) - 1, 0)
    low = np.take_along_axis(ordered, np.floor(place).astype(int), axis=0)
    high = np.take_along_axis(ordered, np.ceil(place).astype(int), axis=0)
    return np.asarray((low + (high - low) * (place % 1))[0])


def median(values: Floats) -> Floats:
    return quantile(values, 0.5)


def mean(values: Floats) -> Floats:
    """Along the first axis; 0 where it has no number."""
    seen = ~np.isnan(values)
    return np.asarray(np.where(seen, values, 0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1))


def spread(residuals: Floats) -> Floats:
    """The root mean square, with the wildest few values reined in."""
    size = np.abs(residuals)
    return np.sqrt(mean(np.minimum(size, 2 * quantile(size, 0.95)) ** 2))


def block_medians(values: Floats, blocks: Ints) -> tuple[Floats, Ints]:
    """The medians of each run of equal `blocks`, and each row's run."""
    starts = np.diff(blocks, prepend=blocks[0]) != 0
    medians = [median(part) for part in np.split(values, np.flatnonzero(starts))]
    return np.array(medians), np.cumsum(starts)


def latest(seen: Bools) -> Ints:
    """For each cell, the last row up to its own in which its column is `seen`; 0 where there is none."""
    return np.maximum.accumulate(seen * np.arange(len(seen))[:, None], axis=0)


def fill(values: Floats, default: Floats | float) -> Floats:
    return np.where(np.isnan(values), default, values)


def carry_forward(values: Floats, default: Floats | float) -> Floats:
    """Each empty cell takes the last value above it, or `default` where there is none."""
    return fill(np.take_along_axis(values, latest(~np.isnan(values)), axis=0), default)
