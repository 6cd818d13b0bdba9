"""Statistics of each feature that skip empty cells. Arrays are features x rows, as all through the model."""

from functools import lru_cache
from typing import Any

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.rows import Bools, Floats, Ints

GOLDEN = (5**0.5 - 1) / 2
FADE_ROWS = 32  # that one matrix product averages
HUBER = 1.345 / 0.6745  # median residuals past which one loses weight; 95% efficient on Gaussian noise


def quantiles(values: Floats, *shares: float) -> Floats:
    """Shares x features x 1, along the last axis; NaN where it has no number."""
    ordered = np.sort(values, axis=-1)
    if not np.isnan(ordered[..., -1]).any():
        places = [divmod(share * (values.shape[-1] - 1), 1) for share in shares]
        lows = [ordered[..., int(at), None] for at, _ in places]
        return np.array(
            [
                low + (ordered[..., int(at) + 1, None] - low) * float(part) if part else low
                for low, (at, part) in zip(lows, places, strict=True)
            ]
        )
    count = values.shape[-1] - np.isnan(ordered).sum(axis=-1, keepdims=True, dtype=np.int32)
    place = np.array(shares) * np.maximum(count - 1, 0)
    below = place.astype(int)
    starts = np.arange(0, ordered.size, ordered.shape[-1]).reshape(count.shape)
    low, high = ordered.take(starts + below), ordered.take(starts + below + (place > below))
    found = (low + (high - low) * (place - below)).astype(values.dtype)
    return np.asarray(np.moveaxis(found, -1, 0)[..., None])


def median(values: Floats) -> Floats:
    return np.asarray(quantiles(values, 0.5)[0])


def mean(values: Floats) -> Floats:
    """0 where there is no number."""
    count = (~np.isnan(values)).sum(axis=-1, keepdims=True, dtype=values.dtype)
    return np.asarray(fill(values, 0).sum(axis=-1, keepdims=True) / np.maximum(count, 1))


def spread(errors: Floats) -> Floats:
    """The root mean square, with the wildest few reined in."""
    size = np.abs(errors)
    return np.sqrt(mean(np.minimum(size, 2 * quantiles(size, 0.95)[0]) ** 2))


def huber_line(x: Floats, y: Floats, rounds: int = 100) -> tuple[float, float]:
    """Intercept and slope by reweighted least squares, with the median absolute residual as the scale."""
    # A start through the quartiles, because outliers sit at the end where they would tilt a plain fit.
    (x0, y0), (x1, y1) = quantiles(np.stack([x, y]), 0.25, 0.75)[..., 0]
    slope = (y1 - y0) / (x1 - x0) if x1 > x0 else 0.0
    intercept = median(y - slope * x).item()
    for _ in range(rounds):
        residuals = np.abs(y - intercept - slope * x)
        if (knee := HUBER * median(residuals).item()) == 0:
            break
        weights = 1 / np.maximum(residuals / knee, 1)
        weights /= weights.sum()
        centred, previous = x - weights @ x, slope
        slope = (weights * centred) @ y / ((weights * centred) @ centred)
        intercept = float(weights @ (y - slope * x))
        if abs(slope - previous) <= 1e-9 * abs(slope):
            break
    return float(intercept), max(float(slope), 0.0)


def sample(count: int, most: int = 0) -> Ints:
    """Some of `count` rows, in order. Evenly spaced ones could all fall on the same part of a cycle."""
    most = most or tuning.SAMPLE
    picks = np.arange(min(count, most))
    return picks if count <= most else ((picks + picks * GOLDEN % 1) * (count / most)).astype(np.int64)


def fill(values: Floats, default: Any) -> Floats:
    empty = np.isnan(values)
    return np.where(empty, default, values) if empty.any() else values


def hold(values: Floats, skip: Bools, first: Floats) -> Floats:
    """A column longer than `values`: `first`, then the latest value that was not skipped."""
    held = np.concatenate([first, values], axis=1, dtype=values.dtype)
    holes = np.flatnonzero(skip)
    if len(holes):
        holes += holes // values.shape[1] + 1
        sources = np.maximum.accumulate((holes - 1) * (np.diff(holes, prepend=-1) > 1))
        held.put(holes, held.take(sources))
    return held


def streak(amounts: Floats, goes_on: Bools, first: Floats) -> Floats:
    """The sum of `amounts`, none negative, since the last row at which the streak did not go on."""
    sums = np.cumsum(amounts, axis=1, dtype=float)  # float32 would lose the small difference below
    sums += first
    sums -= np.maximum.accumulate(sums * ~goes_on, axis=1)
    return sums.astype(amounts.dtype, copy=False)


def average(values: Floats, half_life: float) -> Floats:
    """An exponential moving average. The first column is the average so far, and is returned as it is."""
    width, count = values.shape
    weights, tails = _fading(half_life, values.dtype)
    size = min(count, FADE_ROWS)
    blocks = np.zeros((width, -(-count // size), size), values.dtype)
    blocks.reshape(width, -1)[:, :count] = values
    blocks[:, 0, 0] /= weights[0, 0]
    if count > size:
        # What each block ends on feeds the next. Each pass doubles the blocks that a sum spans.
        ends, span, keep = blocks @ weights[:, -1], 1, float(tails[-1])
        while span < ends.shape[1] and keep**span > np.finfo(values.dtype).eps:
            ends[:, span:] += keep**span * ends[:, :-span]
            span *= 2
        blocks[:, 1:, 0] += ends[:, :-1] * (tails[0] / weights[0, 0])
    return np.asarray((blocks.reshape(-1, size) @ weights[:size, :size]).reshape(width, -1)[:, :count])


@lru_cache
def _fading(half_life: float, dtype: np.dtype[Any]) -> tuple[Floats, Floats]:
    keep, rows = 0.5 ** (1 / half_life), np.arange(FADE_ROWS)
    weights = np.triu((1 - keep) * keep ** np.abs(rows - rows[:, None]))
    return weights.astype(dtype), (keep ** (rows + 1)).astype(dtype)


def tabulate(values: Floats, cells: Ints, size: int, largest: bool = False) -> Floats:
    """Features x `size`: the mean, or the largest, of the rows in each cell. NaN where there are none."""
    if (np.diff(cells) < 0).any():
        order = np.argsort(cells, kind="stable")
        values, cells = values[:, order], cells[order]
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    table = np.full((len(values), size), np.nan, values.dtype)
    if len(starts) == len(cells):
        found = values
    elif largest:
        found = np.fmax.reduceat(values, starts, axis=1)
    elif (empty := np.isnan(values)).any():
        counts = np.add.reduceat(~empty, starts, axis=1, dtype=values.dtype)
        found = np.add.reduceat(np.where(empty, 0, values), starts, axis=1) / np.where(counts, counts, np.nan)
    else:
        found = np.add.reduceat(values, starts, axis=1) / np.diff(starts, append=len(cells))
    table[:, cells[starts]] = found
    return table


def block_medians(values: Floats, blocks: Ints, most: int = 64) -> tuple[Floats, Ints]:
    """Features x runs of equal `blocks`, from `most` rows of each; and each row's run."""
    edges = np.flatnonzero(np.diff(blocks, prepend=blocks[0] - 1, append=blocks[-1] + 1))
    sizes, places = np.diff(edges), np.arange(most)
    picks = edges[:-1, None] + (sizes[:, None] * (places + places * GOLDEN % 1) / most).astype(int)
    return median(values[:, picks])[..., 0], np.repeat(np.arange(len(sizes)), sizes)
