"""Four ways of looking at a run of deviations. Each is judged by a distance of its own.

row     the row by itself
level   a moving average, in which no single row counts for much: small shifts that last
change  a quick moving average of what each feature's last value did not predict: sudden moves
regime  a moving average of how far rows lie from their regime along each WLDA axis, on either side
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from oddwatch.detect import robust
from oddwatch.detect.baseline import Deviations
from oddwatch.detect.history import History
from oddwatch.detect.readings import previous
from oddwatch.detect.rows import Floats

KNEE = 10.0  # deviations grow only logarithmically beyond about this size
LEVEL_CAP = 6.0  # the most that one row's deviation counts in the level
LEVEL_HALF_LIFE = 4  # rows
CHANGE_CAP = 100.0  # so that the echo of an absurd value is short
CHANGE_HALF_LIFE = 2.5
MOST_MEMORY = 0.99
RARE = 0.001  # a feature's reach is what it attains in this share of rows,
RARE_ROWS = 4  # and on at least this many
LEAST_WEIGHT = 0.1
WANDER = 0.1  # a feature counts for less once slow drift makes up this share of its variance
FILL_STEPS = 6


@dataclass(frozen=True, eq=False)
class Trail:
    """What the views keep of earlier rows."""

    deviation: Floats
    anchor: Floats
    level: Floats
    change: Floats
    regime: Floats


@dataclass(frozen=True, eq=False)
class Lens:
    reach: Floats  # how much further than a Gaussian each feature's usual spikes go
    level_reach: Floats
    weight: Floats  # under 1 for a feature that drifts, and so has not shown its range
    memory: Floats  # each feature's correlation with its own last value
    precision: Floats  # of the deviations: fills an empty cell from the rest of its row
    axes: Floats  # features x rank: the WLDA projection
    ordered: bool = True  # unrelated records have the row view alone

    def start(self) -> Trail:
        width, rank = self.axes.shape
        return Trail(np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(rank))

    def single(self) -> "Lens":
        """The same in float32."""
        arrays = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        parts: dict[str, Any] = {name: part.astype("f4") for name, part in arrays.items()}
        return replace(self, **parts)

    def look(self, deviations: Deviations, steps: Floats, trail: Trail) -> tuple[dict[str, Floats], Trail]:
        """The views of each row. `steps` is the time since each cell's predecessor."""
        values = np.asfortranarray(deviations.values, self.reach.dtype)  # numpy is quicker along long axes
        row = compress(values / self.reach)
        if not self.ordered:
            return {"row": complete(row, self.precision)}, trail
        seen = ~np.isnan(row)
        before = previous(row, seen, trail.deviation.astype(row.dtype))
        memory = self.memory
        if not np.abs(steps - 1).max() < 0.5:
            memory = memory ** np.maximum(np.round(np.abs(robust.fill(steps, np.inf))), 1)
        news, anchor = row - memory * before[:-1], deviations.anchors
        if anchor.ndim > 1 or (anchor != trail.anchor).any():
            # When a new level is learnt, the deviation jumps though the feature did not. That is no news.
            anchors = previous(np.broadcast_to(anchor, row.shape), seen, trail.anchor)
            own = news + memory * np.diff(anchors, axis=0) / self.reach
            news, anchor = np.where(np.abs(own) < np.abs(news), own, news), anchors[-1].copy()
        news /= np.sqrt(1 - memory**2)
        if not seen.all():
            row, news = complete(row, self.precision), complete(news, self.precision)
            values = np.where(seen, values, row * self.reach)

        level = _level(values, trail.level)
        change = smooth(news.clip(-CHANGE_CAP, CHANGE_CAP), trail.change, CHANGE_HALF_LIFE)
        points = {
            "row": row * self.weight,
            "level": level * (self.weight / self.level_reach),
            "change": change,
        }
        regime = trail.regime
        if len(regime):
            # Rows between two regimes go now to one and now to the other, so their signs would cancel.
            points["regime"] = _level(np.abs(points["row"] @ self.axes), regime)
            regime = points["regime"][-1].copy()
        return points, Trail(before[-1].copy(), anchor, level[-1].copy(), change[-1].copy(), regime)


def fit_lens(deviations: Deviations, slack: Floats, axes: Floats, history: History) -> Lens:
    normal = np.where(history.normal[:, None], deviations.values, np.nan)
    if not history.purpose.ordered:
        ones, precision = np.ones(len(slack)), _precision(normal.clip(-KNEE, KNEE), slack)
        return Lens(ones, ones, ones, 0 * ones, precision, axes, ordered=False)
    reach = _reach(np.abs(deviations.values[history.normal | history.episodes]))
    level_reach = _reach(np.abs(_level(robust.fill(normal, 0), np.zeros(len(slack)))))

    rows = compress(normal / reach).clip(-KNEE, KNEE)
    rows -= robust.mean(rows)
    variance = np.maximum(robust.mean(rows**2) + slack, 1e-12)
    quarters = [robust.mean(part) for part in np.array_split(rows[history.normal], 4)]
    weight = np.maximum((1 + (np.var(quarters, axis=0) / variance / WANDER) ** 4) ** -0.5, LEAST_WEIGHT)
    # For a drifting feature, only the step from its last value is news.
    fresh = (robust.mean(np.diff(rows, axis=0) ** 2) / 2 + slack) / variance
    memory = np.minimum(1 - np.minimum(fresh, 1) * weight, MOST_MEMORY)
    return Lens(reach, level_reach, weight, memory, _precision(rows, slack), axes)


def _precision(rows: Floats, slack: Floats) -> Floats:
    seen, filled = (~np.isnan(rows)).astype(float), robust.fill(rows, 0)
    values, vectors = np.linalg.eigh(filled.T @ filled / np.maximum(seen.T @ seen, 1) + np.diag(slack))
    return np.asarray(vectors / (values.clip(0) + 0.02) @ vectors.T)


def _level(deviations: Floats, last: Floats) -> Floats:
    return smooth(LEVEL_CAP * np.tanh(deviations / LEVEL_CAP), last, LEVEL_HALF_LIFE)


def _reach(sizes: Floats) -> Floats:
    share = min(0.5, max(RARE, RARE_ROWS / len(sizes)))
    return np.asarray(np.fmax(robust.quantile(sizes, 1 - share) / -special.ndtri(share / 2), 1))


def compress(deviations: Floats) -> Floats:
    if deviations.dtype == np.float64:
        return KNEE * np.arcsinh(deviations / KNEE)
    # The same, from functions that numpy vectorises on more processors.
    size = np.abs(deviations / KNEE)
    size += np.sqrt(size * size + 1)
    return np.asarray(np.copysign(KNEE * np.log(size), deviations))


def smooth(values: Floats, last: Floats, half_life: float) -> Floats:
    """A moving average, scaled so that white noise keeps its variance."""
    keep = 0.5 ** (1 / half_life)
    return _fade((1 - keep**2) ** 0.5 * values, last, keep)


def average(values: Floats, last: Floats, half_life: float) -> Floats:
    keep = 0.5 ** (1 / half_life)
    return _fade((1 - keep) * values, last, keep)


def _fade(sums: Floats, last: Floats, keep: float) -> Floats:
    """Add to each row, in place, a share `keep` of the sum before it."""
    sums[0] += keep * last
    # Each pass doubles the rows that a sum spans, until older ones would be lost in rounding.
    span = 1
    while span < len(sums) and keep**span > np.finfo(sums.dtype).eps:
        sums[span:] += keep**span * sums[:-span]
        span *= 2
    return sums


def complete(values: Floats, precision: Floats) -> Floats:
    """Fill each empty cell with its likeliest value, by conjugate gradients on all rows at once."""
    empty = np.isnan(values)
    if not empty.any():
        return values
    filled = np.where(empty, 0, values)
    rows = np.flatnonzero(empty.any(axis=1))
    free, best = empty[rows], filled[rows]
    direction = residual = -(best @ precision) * free
    size = (residual**2).sum(axis=1, keepdims=True)
    for _ in range(min(FILL_STEPS, free.sum(axis=1).max())):
        pushed = direction @ precision * free
        stride = size / ((direction * pushed).sum(axis=1, keepdims=True) + 1e-30)
        best = best + stride * direction
        residual = residual - stride * pushed
        size, earlier = (residual**2).sum(axis=1, keepdims=True), size
        direction = residual + size / (earlier + 1e-30) * direction
    filled[rows] = best
    return filled
