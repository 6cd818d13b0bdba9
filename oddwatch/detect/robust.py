"""Statistics along the last axis, which is that of the rows. They skip empty cells."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from oddwatch.detect import tuning
from oddwatch.detect.rows import Bools, Floats, Ints

GOLDEN = (5**0.5 - 1) / 2
FADE_ROWS = 32  # `average` handles this many rows in one matrix product
HUBER = 1.345 / 0.6745  # median residuals past which one loses weight; 95% efficient on Gaussian noise


def quantiles(values: Floats, *shares: float) -> Floats:
    """Shares x ... x 1; NaN where there is no number."""
    return in_order(np.sort(values), np.array(shares))[None].swapaxes(0, -1)


def in_order(ordered: Floats, shares: Floats) -> Floats:
    """... x shares: the quantiles of values that are already sorted."""
    if np.isnan(ordered[..., -1]).any():
        place = shares * np.maximum(count(ordered) - 1, 0)
        starts = np.arange(0, ordered.size, ordered.shape[-1]).reshape(*ordered.shape[:-1], 1)
        low, high = (ordered.take(starts + end(place).astype(int)) for end in (np.floor, np.ceil))
    else:
        place = shares * (ordered.shape[-1] - 1)
        low, high = (ordered.take(end(place).astype(int), axis=-1) for end in (np.floor, np.ceil))
    return np.asarray(low + (high - low) * (place % 1).astype(ordered.dtype))


def median(values: Floats) -> Floats:
    return in_order(np.sort(values), np.array([0.5]))


def count(values: Floats) -> Ints:
    """How many cells are not empty."""
    return np.asarray(values.shape[-1] - np.isnan(values).sum(axis=-1, keepdims=True, dtype=np.int32))


def mean(values: Floats) -> Floats:
    """0 where there is no number."""
    if not np.isnan(total := values.sum(axis=-1, keepdims=True)).any():
        return np.asarray(total / max(1, values.shape[-1]))
    total = fill(values, 0).sum(axis=-1, keepdims=True)
    return np.asarray(total / np.maximum(count(values), 1).astype(total.dtype))


def spread(errors: Floats) -> Floats:
    """The root mean square, with errors capped at twice their 95% quantile."""
    size = np.abs(errors)
    return np.sqrt(mean(np.minimum(size, 2 * quantiles(size, 0.95)[0]) ** 2))


def huber_line(x: Floats, y: Floats, rounds: int = 100) -> tuple[Floats, Floats]:
    """Intercept and slope by reweighted least squares, with the median absolute residual as the scale."""
    # A start through the quartiles, because outliers sit at the end where they would tilt a plain fit.
    (x0, x1), (y0, y1) = quantiles(x, 0.25, 0.75), quantiles(y, 0.25, 0.75)
    slope = (y1 - y0) / np.where(x1 > x0, x1 - x0, np.inf)
    intercept = median(y - slope * x)
    for _ in range(rounds):
        residuals = np.abs(y - intercept - slope * x)
        exact = (knee := HUBER * median(residuals)) == 0
        if exact.all():
            break
        weights = 1 / np.maximum(residuals / np.where(exact, 1, knee), 1)
        weights /= weights.sum(axis=-1, keepdims=True)
        centred, previous = x - _dot(weights, x), slope
        slope = np.where(exact, slope, _dot(weights * centred, y) / _dot(weights * centred, centred))
        intercept = np.where(exact, intercept, _dot(weights, y - slope * x))
        if (np.abs(slope - previous) <= 1e-9 * np.abs(slope)).all():
            break
    return intercept, slope.clip(0)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.vecdot(a, b)[..., None])


def interp(x: Floats, xs: Floats, ys: Floats) -> Floats:
    """np.interp with each entity's own line. All three are entities x 1 x points."""
    found = np.empty(x.shape)
    for entity, line in enumerate(zip(x[:, 0], xs[:, 0], ys[:, 0], strict=True)):
        found[entity, 0] = np.interp(*line)
    return found


@lru_cache(64)
def sample(count: int, most: int = 0) -> Ints:
    """Some of `count` rows, in order. Evenly spaced ones could all fall on the same part of a cycle."""
    most = most or tuning.SAMPLE
    picks = np.arange(min(count, most))
    picks = picks if count <= most else ((picks + picks * GOLDEN % 1) * (count / most)).astype(np.int64)
    picks.flags.writeable = False
    return picks


def some(values: NDArray[Any], most: int = 0) -> NDArray[Any]:
    """A sample of the rows."""
    rows = sample(values.shape[-1], most)
    return values if len(rows) == values.shape[-1] else take(values, rows)


def take(values: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """np.take, except on a slice, which np.take would copy whole. The result is contiguous."""
    return (
        values.take(rows, axis=-1) if values.flags.c_contiguous else np.ascontiguousarray(values[..., rows])
    )


def fill(values: Floats, default: Any) -> Floats:
    empty = np.isnan(values)
    return np.where(empty, default, values) if empty.any() else values


def hold(values: Floats, skip: Bools, first: Floats) -> Floats:
    """Forward-fill the skipped cells. The result starts with `first`, so it is one row longer."""
    held = np.concatenate([first, values], axis=-1, dtype=values.dtype)
    holes = skip.ravel().nonzero()[0]
    if len(holes):
        holes += holes // values.shape[-1] + 1
        sources = np.maximum.accumulate((holes - 1) * (np.diff(holes, prepend=-1) > 1))
        held.put(holes, held.take(sources))
    return held


def streak(amounts: Floats, goes_on: Bools, first: Floats) -> Floats:
    """A running sum of `amounts` that starts from `first`, and is reset where `goes_on` is false."""
    sums = np.multiply(amounts, goes_on, order="C")
    sums[..., :1] += first * goes_on[..., :1]
    unbroken = np.array(goes_on, order="C").ravel()
    unbroken[:: sums.shape[-1]] = False
    # Each pass doubles the rows that a sum spans. Most streaks are short, so few passes are needed.
    flat, span = sums.ravel(), 1
    while unbroken.any():
        flat[span:] += flat[:-span] * unbroken[span:]
        unbroken[span:] = unbroken[span:] & unbroken[:-span]
        span *= 2
    return np.asarray(sums)


def average(values: Floats, half_life: float) -> Floats:
    """An exponential moving average. The first row is the average so far, and is returned as it is."""
    length = values.shape[-1]
    lines, (weights, tails) = values.reshape(-1, length), _fading(half_life, values.dtype)
    size = min(length, FADE_ROWS)
    blocks = np.zeros((len(lines), -(-length // size), size), values.dtype)
    blocks.reshape(len(lines), -1)[:, :length] = lines
    blocks[:, 0, 0] /= weights[0, 0]
    if length > size:
        # What each block ends on feeds the next. Each pass doubles the blocks that a sum spans.
        ends = (blocks.reshape(-1, size) @ weights[:, -1].copy()).reshape(len(lines), -1)
        span, keep = 1, float(tails[-1])
        while span < ends.shape[1] and keep**span > np.finfo(values.dtype).eps:
            ends[:, span:] += keep**span * ends[:, :-span]
            span *= 2
        blocks[:, 1:, 0] += ends[:, :-1] * (tails[0] / weights[0, 0])
    averages: Floats = blocks.reshape(-1, size) @ weights[:size, :size]
    return averages.reshape(*values.shape[:-1], -1)[..., :length]


@lru_cache
def _fading(half_life: float, dtype: np.dtype[Any]) -> tuple[Floats, Floats]:
    keep, rows = 0.5 ** (1 / half_life), np.arange(FADE_ROWS)
    weights = np.triu((1 - keep) * keep ** np.abs(rows - rows[:, None]))
    return weights.astype(dtype), (keep ** (rows + 1)).astype(dtype)


def numbered(keys: Ints) -> Ints:
    """Each key's rank among the distinct ones."""
    steps = np.diff(keys, prepend=keys[0])
    return np.asarray((steps > 0).cumsum() if steps.min() >= 0 else np.unique(keys, return_inverse=True)[1])


def tabulate(values: Floats, cells: Ints, size: int, largest: bool = False) -> Floats:
    """Features x `size`: the mean, or the largest, of the rows in each cell. NaN where there are none."""
    if len(cells) == size and (cells[1:] - cells[:-1] == 1).all():
        return values
    if largest:
        order = np.argsort(cells, kind="stable")
        starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        table = np.full((len(values), size), np.nan, values.dtype)
        table[:, cells[order[starts]]] = np.fmax.reduceat(values.take(order, axis=1), starts, axis=1)
        return table
    rows, empty = len(cells), np.isnan(values)
    member = sparse.csc_array((np.ones(rows, values.dtype), cells, np.arange(rows + 1)), (size, rows))
    counts = member @ (~(empty if empty.any() else empty[:1])).T.astype(values.dtype)
    return np.ascontiguousarray((member @ fill(values, 0).T / np.where(counts, counts, np.nan)).T)


def block_medians(values: Floats, blocks: Ints, most: int = 64) -> tuple[Floats, Ints]:
    """The median of each run of equal `blocks`, from `most` of its rows, and each row's run."""
    edges = np.flatnonzero(np.diff(blocks, prepend=blocks[0] - 1, append=blocks[-1] + 1))
    sizes, places = np.diff(edges), np.arange(most)
    picks = edges[:-1, None] + (sizes[:, None] * (places + places * GOLDEN % 1) / most).astype(int)
    return median(values.take(picks, axis=1))[..., 0], np.repeat(np.arange(len(sizes)), sizes)
