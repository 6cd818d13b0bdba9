"""What each feature usually reads: its regime's centre, its trend, its habits and its level."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.habits import Habit, find_habits
from oddwatch.detect.expected.readings import LARGEST
from oddwatch.detect.expected.regimes import Regimes, find_regimes
from oddwatch.detect.rows import Bools, Floats, Ints, Lasting
from oddwatch.detect.training import Training

ROUNDING = 1e-9  # of a value; a smaller move is none
SINGLE_RANGE = 1e12  # float32 holds the squares of this many units
TREND_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class Units:
    """Puts features on a scale near 1, on which the rest of the model works."""

    origin: Floats
    size: Floats  # 0 for a feature that has never moved
    quantum: Floats  # on that scale: the step of a feature that mostly repeats itself

    def scale(self, values: Floats) -> Floats:
        scaled = values - self.origin
        if len(flat := np.flatnonzero(self.size == 0)):
            moves, size = scaled[flat], np.abs(self.origin[flat])
            growth = moves / np.where(size > 0, np.maximum(size, 1 / LARGEST), np.inf)
            scaled[flat] = (tuning.FIRST_MOVE * np.sign(moves) + growth) * (np.abs(moves) > ROUNDING * size)
        scaled *= 1 / np.where(self.size > 0, self.size, 1)
        return scaled


@dataclass(frozen=True, eq=False)
class Baseline:
    regimes: Regimes
    centres: Floats  # features x regimes
    habits: tuple[Habit, ...]
    slope: Floats  # per microsecond
    span: tuple[int, int]  # of the rows fitted; a trend is followed for as long again
    former: Floats  # the way back to the level before an accepted change, which is no anomaly; or 0

    def usual(self, regime: Ints, times: Ints, local: Ints) -> Floats:
        """`regime` is that of each row, or of each cell."""
        usual = (
            np.take_along_axis(self.centres, np.atleast_2d(regime), 1)
            if regime.any()
            else self.centres[:, :1].repeat(len(times), 1)
        )
        if self.slope.any():
            start, end = self.span
            usual += (times.clip(start, 2 * end - start) - end) * self.slope
        for habit in self.habits:
            usual[habit.features] += habit.profile.take(habit.cycle.place(times, local)[1], axis=1)
        return usual

    def doubt(self, times: Ints, local: Ints) -> Floats:
        """What is added to the spread at the steep parts of cycles that do not keep in step with the rows."""
        doubt = np.zeros((len(self.centres), 1), "f4")
        for habit in self.habits:
            if habit.edges.size:
                doubt = doubt + np.zeros(len(times), "f4")
                doubt[habit.features] += habit.edges.take(habit.cycle.place(times, local)[1], axis=1)
        return doubt


def way_back(residuals: Floats, former: Floats) -> Floats:
    """`former` in the cells that are nearer to it than to 0."""
    return np.asarray(former * (np.abs(residuals - former) < np.abs(residuals)))


def find_units(values: Floats, training: Training) -> Units:
    rows = robust.sample(values.shape[1])
    some = np.where(training.normal[:, rows], values[:, rows], np.nan)
    origin = robust.fill(robust.median(some), 0)
    offsets = np.abs(some - origin)
    size = robust.fill(robust.quantiles(offsets, 0.9)[0], 0)
    size[size <= ROUNDING * np.abs(origin)] = 0
    quantum = np.zeros_like(size)
    ties = (np.diff(np.sort(some, axis=1), axis=1) == 0).mean(axis=1)
    for i in np.flatnonzero((ties > 0.5) | (size[:, 0] == 0)):
        normal = values[i, training.normal[i]]
        # A spike or two that paged do not make a constant a feature that moves.
        paged = training.incident[training.normal[i]]
        paged = paged * ~np.isin(paged, [change.number for change in training.accepted])
        if len(np.unique(paged[normal != origin[i]])) < tuning.RECURRENCES:
            normal = normal[paged == 0]
        steps = np.diff(np.unique(normal[~np.isnan(normal)]))
        if len(steps := steps[steps > ROUNDING * abs(origin[i])]):
            quantum[i] = steps.min() if size[i] or len(steps) < 3 else np.median(steps)
    size = np.maximum(size, quantum)
    size[size > 0] = size[size > 0].clip(1 / LARGEST)
    return Units(
        origin,
        size,
        np.where(size > 0, quantum / np.where(size > 0, size, 1), 1 / tuning.QUANTUM).astype("f4"),
    )


def fit_baseline(values: Floats, training: Training, seed: int) -> tuple[Baseline, Floats, Ints]:
    """The baseline, the residuals that it would have left had the rows been new, and each row's regime."""
    times, regimes = training.times, find_regimes(values, training, seed)
    regime, centres = regimes.assign(values, training.labels), regimes.centres
    rest = values - centres[:, regime] if regime.any() else values - centres[:, :1]
    slope = np.zeros((len(values), 1), "f4")
    habits: tuple[Habit, ...] = ()
    if training.purpose.timed:
        if (slope := _trend(rest, training)).any():
            rest -= (times - times[-1]).astype("f4") * slope
        habits, rest = find_habits(rest, training)
    span = (int(times.min()), int(times[-1]))
    return Baseline(regimes, centres, habits, slope, span, 0 * slope), rest, regime


def settle(baseline: Baseline, rest: Floats, regime: Ints, training: Training) -> tuple[Baseline, Floats]:
    """Both measured from the level that holds now, as if accepted changes had always been so."""
    rest, former = rest.copy(), np.zeros_like(baseline.former)
    for change in training.accepted:
        rows = training.rows_of(change)
        middle = max(
            (rows.start + rows.stop) // 2,
            rows.stop - max(tuning.LASTING_ROWS, tuning.PATIENCE // training.step // 2),
        )
        if rows.start < tuning.FEWEST_ROWS or rows.stop - middle < 2:
            continue
        earlier = robust.sample(rows.start)
        low, usual, high = robust.quantiles(
            np.where(training.normal[:, earlier], rest[:, earlier], np.nan), 0.05, 0.5, 0.95
        )
        shift = robust.median(np.where(training.normal, rest, np.nan)[:, middle : rows.stop]) - usual
        shift = np.where(np.abs(shift) > high - low, shift, 0)
        moved = np.flatnonzero(shift)
        if not len(moved):
            continue
        # Each later row is at the new level, or has gone back.
        later = way_back(rest[moved, rows.start :] - usual[moved], shift[moved])
        later[:, : middle - rows.start] = np.nan
        rest[moved, rows.start :] -= later
        later[np.isnan(rest[moved, rows.start :])] = np.nan
        stays = robust.mean(later[:, -tuning.LASTING_ROWS :] / shift[moved]) >= 0.5
        rest[moved] += shift[moved] * stays
        if training.times[-1] - training.times[rows.stop - 1] < tuning.WAY_BACK:
            former[moved] = np.where(stays, -shift[moved], shift[moved])
    levels = np.zeros_like(baseline.centres)
    for k in np.unique(regime):
        rows_k = np.flatnonzero(regime == k)
        rows_k = rows_k[robust.sample(len(rows_k))]
        levels[:, k, None] = robust.fill(
            robust.median(np.where(training.normal[:, rows_k], rest[:, rows_k], np.nan)), 0
        )
    rest -= levels[:, regime] if regime.any() else levels[:, :1]
    return replace(baseline, centres=baseline.centres + levels, former=former), rest


def is_moving(rest: Floats, training: Training, change: Lasting, patience: int) -> bool:
    """Whether a lasting departure is still under way, at a quarter of its pace so far or more."""
    age, start = change.end - change.first, training.rows_of(change).start
    part = max(patience, age // 3) // 4
    edges = np.searchsorted(training.positions, change.end - part * np.arange(4, -1, -1))
    own = rest[np.isin(training.names, change.features)]
    if start < tuning.FEWEST_ROWS or not np.diff(edges).all() or not len(own):
        return False
    low, usual, high = robust.quantiles(own[:, robust.sample(start)], 0.25, 0.5, 0.75)
    levels = np.hstack([robust.median(own[:, a:b]) for a, b in pairwise(edges)]) - usual
    levels *= np.sign(levels[:, -1:])
    far, early, late = levels[:, -1:], levels[:, :2], levels[:, 2:]
    onward = (late.min(axis=1, keepdims=True) > early.max(axis=1, keepdims=True)) & (
        far - levels[:, :1] > np.maximum(high - low, far * 3 * part / age / tuning.MARGIN)
    )
    moving: Bools = (far > 2 * (high - low)) & onward
    return bool(moving[np.nan_to_num(far / (high - low + 1e-9)).argmax()].any())


def _trend(values: Floats, training: Training) -> Floats:
    """The slope of each feature that moves the same way, at much the same pace, all through the window."""
    days = int(training.days[0]) + 1
    if days < 4:
        return np.zeros((len(values), 1), "f4")
    # Blocks of whole days, so that daily habits cancel.
    size = max(1, days // TREND_BLOCKS)
    block = np.minimum(training.days // size, days // size - 1)
    medians = robust.block_medians(values, block, 256)[0]
    gaps = np.diff(robust.block_medians(training.times[None].astype(float), block)[0])
    slopes = np.diff(medians) / np.where(gaps > 0, gaps, np.nan)
    slope = robust.median(slopes)
    steady = (np.abs(slopes - slope) < np.abs(slope) / 2).sum(axis=1, keepdims=True) >= max(
        3, 0.7 * slopes.shape[1]
    )
    return np.where(steady, slope, 0).astype("f4")
