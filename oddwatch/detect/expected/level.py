"""The recent level: how far each feature has wandered from its baseline, as earlier rows show.

Only wandering within the feature's usual range is followed, so the level does not chase a fault.
"""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Level:
    range: Floats  # 2 x features x 1: residuals beyond it are not followed
    slow_range: Floats  # the same for the slow average
    weights: Floats  # 2 x features x 1: of the last value and the recent average. The slow one has the rest.

    def follow(self, residuals: Floats, state: Floats) -> tuple[Floats, Floats]:
        """The level before each row, and the state after the last."""
        parts = _averages(residuals, self.range, state)
        return self.mix(*parts), np.hstack([part[:, -1:] for part in parts])

    def mix(self, last: Floats, recent: Floats, slow: Floats) -> Floats:
        level = slow[:, :-1].clip(*self.slow_range)
        level *= 1 - self.weights[0] - self.weights[1]
        level += self.weights[0] * last[:, :-1]
        level += self.weights[1] * recent[:, :-1]
        return level


def _averages(residuals: Floats, limits: Floats, state: Floats) -> tuple[Floats, Floats, Floats]:
    last = robust.hold(residuals, ~((residuals >= limits[0]) & (residuals <= limits[1])), state[:, :1])
    last[:, 0] = state[:, 1]
    recent = robust.average(last, tuning.RECENT_HALF_LIFE)
    last[:, 0] = state[:, 2]
    slow = robust.average(last, tuning.SLOW_HALF_LIFE)
    last[:, 0] = state[:, 0]
    return last, recent, slow


def usual_range(values: Floats, training: Training, least: Floats | float) -> Floats:
    """Where each feature has been, and a margin. `values` end at the window's last row."""
    values, shares = training.masked(values), (tuning.RANGE_SHARE, 1 - tuning.RANGE_SHARE)
    some = values[:, robust.sample(values.shape[1])]
    low, high = robust.fill(robust.quantiles(some, *shares), 0)
    if (
        training.accepted
        and (since := training.rows_of(training.accepted[-1]).start - len(training.times)) < -1
    ):
        lately = robust.quantiles(values[:, since:], *shares)
        low, high = np.fmin(low, lately[0]), np.fmax(high, lately[1])
    # A feature that drifts from one quarter of the window to the next has yet to show its range.
    quarters = np.hstack([robust.mean(part) for part in np.array_split(some.clip(low, high), 4, axis=1)])
    drift = np.ptp(quarters, axis=1, keepdims=True)
    margin = tuning.RANGE_MARGIN * np.maximum(high - low, least) + drift / 2
    margin *= 1 + tuning.YOUTH / training.length
    return np.stack([low - margin, high + margin])


def fit_level(residuals: Floats, quantum: Floats, training: Training) -> tuple[Level, Floats, Floats]:
    """The level, what it was before each of the latest rows, and its state after them."""
    limits, residuals = usual_range(residuals, training, 2 * quantum), residuals[:, training.latest]
    start = robust.fill(robust.median(residuals[:, : tuning.FEWEST_ROWS]), 0).clip(*limits)
    last, recent, slow = _averages(residuals, limits, start.repeat(3, axis=1))
    slow_range = usual_range(slow[:, 1:], training, quantum)

    rows = robust.sample(residuals.shape[1])
    usable = training.normal[:, training.latest][:, rows] & (last[:, rows + 1] == residuals[:, rows])
    a, b, target = (
        (part - slow[:, rows]) * usable for part in (last[:, rows], recent[:, rows], last[:, rows + 1])
    )
    aa, ab, bb, at, bt = (
        np.vecdot(x, y).astype(float) for x, y in ((a, a), (a, b), (b, b), (a, target), (b, target))
    )
    aa, bb = aa * 1.0001 + 1e-12, bb * 1.0001 + 1e-12
    first = ((at * bb - bt * ab) / (aa * bb - ab**2)).clip(0, 1)
    second = ((bt - first * ab) / bb).clip(0, 1 - first)
    # Plain noise is not followed at all, and a feature that plainly wanders is followed in full.
    explained = (first * at + second * bt) / (np.vecdot(target, target) + 1e-12) - tuning.MARGIN / len(rows)
    following = (explained / tuning.WANDERS).clip(0, 1)
    second = following * (second + following * (1 - first - second))
    level = Level(limits, slow_range, np.stack([first, second])[..., None].astype("f4"))
    return level, level.mix(last, recent, slow), np.hstack([part[:, -1:] for part in (last, recent, slow)])
