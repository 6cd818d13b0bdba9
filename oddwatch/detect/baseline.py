"""What each feature is expected to read, and how far from that it usually strays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect import clock, robust
from oddwatch.detect.habits import Habit, find_habits
from oddwatch.detect.history import History, blocks
from oddwatch.detect.readings import LARGEST
from oddwatch.detect.regimes import Regimes
from oddwatch.detect.rows import Floats, Ints

FIRST_MOVE = 5.0  # the deviation of any move by a feature that has never moved
QUANTUM = 0.35  # the least spread of a feature that moves in rare steps, in steps
ROUNDING = 1e-9
SHIFT = 4.0  # spreads between a level and the one before it, for both to count as normal
WAY_BACK = 7  # stretches for which they both do
TREND_BLOCKS = 8
REGIME_ROWS = 30  # for a regime to have scales of its own


@dataclass(frozen=True, eq=False)
class Deviations:
    values: Floats  # rows x features, in spreads; NaN for an empty cell
    anchors: Floats  # the levels that they are measured from, in spreads; one row if all rows share them


@dataclass(frozen=True, eq=False)
class Baseline:
    regimes: Regimes
    centres: Floats  # regimes x features
    habits: tuple[Habit, ...]
    timezone: str
    slope: Floats  # per microsecond
    span: tuple[int, int]  # of the rows fitted; a trend is followed for as long again
    level: Floats
    former: Floats  # the level before a recent shift: going back to it is no anomaly
    scales: Floats  # regimes x features; 0 for a feature that has never moved

    def expect(self, values: Floats, times: Ints, labels: NDArray[np.object_]) -> tuple[Floats, Deviations]:
        """Each cell's expected value, and its deviation from that."""
        regime = self.regimes.assign(values, labels)
        expected = self.centres[regime]
        if self.slope.any():
            start, end = self.span
            expected += (times.clip(start, 2 * end - start) - end)[:, None] * self.slope
        if self.habits:
            local = clock.local(times, self.timezone)
            for habit in self.habits:
                expected[:, habit.features] += habit.at(local)
        levels = self.level
        if self._shifted:
            levels = _nearer(values - expected, self.level, self.former)
        expected += levels
        return expected, self.deviate(values, expected, regime, levels)

    def deviate(self, values: Floats, expected: Floats, regime: Ints, levels: Floats) -> Deviations:
        residuals = values - expected
        z = residuals * (self._gains[regime] if len(self._gains) > 1 else self._gains)
        if len(flat := self._flat):
            moves, size = residuals[:, flat], np.abs(expected[:, flat])
            growth = moves / np.where(size > 0, np.maximum(size, 1 / LARGEST), np.inf)
            z[:, flat] = (FIRST_MOVE * np.sign(moves) + growth) * (np.abs(moves) > ROUNDING * size)
        return Deviations(z, levels * self._gains[0])

    @cached_property
    def _shifted(self) -> bool:
        return bool((self.level != self.former).any())

    @cached_property
    def _flat(self) -> Ints:
        return np.flatnonzero(self.scales[0] == 0)

    @cached_property
    def _gains(self) -> Floats:
        return 1 / np.where(self.scales > 0, np.maximum(self.scales, 1 / LARGEST), np.inf)


def _nearer(values: Floats, level: Floats, former: Floats) -> Floats:
    return np.where(np.abs(values - former) < np.abs(values - level), former, level)


def fit_baseline(
    history: History, values: Floats, regimes: Regimes, timezone: str
) -> tuple[Baseline, Deviations, Floats]:
    """The baseline; the deviations that it would have given the rows had they been new; and the variance
    to allow each feature's deviation beyond what those show."""
    times = history.times
    regime = regimes.assign(values, history.labels)
    centres, slope = regimes.centres, np.zeros(values.shape[1])
    expected = centres[regime]
    habits: tuple[Habit, ...] = ()
    level = former = forecast = slope
    if history.purpose.timed:
        slope = _trend(values - expected, history)
        flat = values - (times - times[-1])[:, None] * slope
        local, days = clock.local(times, timezone), blocks(history.positions, history.day)
        habits, explained = find_habits(flat - centres[regime], local, days, history.step)
        if len(centres) > 1 and (habits or slope.any()):
            # A regime's centre depends on the times at which it was seen, until those are allowed for.
            found = [robust.median((flat - explained)[regime == k]) for k in range(len(centres))]
            centres = robust.fill(np.array(found), centres)
            habits, explained = find_habits(flat - centres[regime], local, days, history.step)
        expected = centres[regime] + (times - times[-1])[:, None] * slope + explained
    if history.purpose.ordered:
        level, former, forecast = _levels(values - expected, history)
        expected += forecast

    scales, slack = _scales(values, values - expected, regime, len(regimes.centres), history)
    span = (int(times.min()), int(times[-1]))
    baseline = Baseline(regimes, centres, habits, timezone, slope, span, level, former, scales)
    return baseline, baseline.deviate(values, expected, regime, forecast), slack


def _trend(values: Floats, history: History) -> Floats:
    """The slope of each feature that moves the same way, at much the same pace, all through the window."""
    days = history.length // history.day
    if days < 4:
        return np.zeros(values.shape[1])
    # Blocks of whole days, so that daily habits cancel.
    block = blocks(history.positions, max(1, days // TREND_BLOCKS) * history.day)
    medians = robust.block_medians(np.column_stack([history.times, values]), block)[0]
    moves = np.diff(medians, axis=0)
    slopes = moves[:, 1:] / np.where(moves[:, :1] > 0, moves[:, :1], np.nan)
    slope = robust.median(slopes)
    steady = (np.abs(slopes - slope) < np.abs(slope) / 2).sum(axis=0) >= max(3, 0.7 * len(slopes))
    return np.where(steady, slope, 0)


def _levels(values: Floats, history: History) -> tuple[Floats, Floats, Floats]:
    """The level now, the level before it, and for each row the level as it was known beforehand."""
    clean = np.where(history.settled[:, None], values, np.nan)
    usual = robust.fill(robust.median(clean), 0)
    medians, block = robust.block_medians(clean, history.stretches)
    noise = robust.spread(clean - medians[block])
    # Of two levels in one stretch, the later counts: the median of both may be neither.
    sizes = np.bincount(block)
    late = sizes.cumsum()[block] - np.arange(len(block)) <= sizes[block] // 3 + 1
    ends = robust.fill(robust.block_medians(clean[late], block[late])[0], medians)
    near = np.abs(clean - ends[block]) <= SHIFT * noise
    medians = robust.block_medians(np.where(near, clean, np.nan), block)[0]
    medians = robust.carry_forward(medians, usual)
    shifted = np.abs(medians - usual) > SHIFT * noise
    if not history.purpose.refitted:
        # With no refit to come, the last stretch is a poor guide, unless the level has plainly shifted.
        medians = np.where(shifted, medians, usual)
    since = np.arange(len(medians))[:, None] - robust.latest(~shifted)
    formers = np.where(shifted & (since <= WAY_BACK), usual, medians)
    # An accepted change brought a refit of its own, so the stretch that it starts is judged by its own level.
    own = np.isin(block, block[history.accepted])
    known = np.where(own, block, np.abs(block - 1).clip(0, len(medians) - 1))
    return medians[-1], formers[-1], _nearer(values, medians[known], formers[known])


def _scales(
    values: Floats, residuals: Floats, regime: Ints, count: int, history: History
) -> tuple[Floats, Floats]:
    """Each feature's scale in each regime, and the part of its variance that the rows do not show."""
    normal = history.normal
    pooled = robust.spread(residuals[normal])
    spreads = np.tile(pooled, (count, 1))
    for k in range(count if count > 1 else 0):
        if (rows := normal & (regime == k)).sum() >= REGIME_ROWS:
            spreads[k] = np.maximum(robust.spread(residuals[rows]), pooled / 3)

    floor = _resolution(values[normal])
    floor = np.maximum(floor, (pooled > 0) * ROUNDING * robust.spread(values[normal]))
    if history.changed.any():
        floor = np.maximum(floor, robust.spread(residuals[history.changed]) * (count == 1))
    scales = np.maximum(spreads, floor)
    slack = 1 - (spreads / np.where(scales > 0, scales, np.inf)).max(axis=0) ** 2
    # Empty cells are filled with likely values, which vary less than real ones.
    return scales, slack + np.isnan(residuals[normal]).mean(axis=0)


def _resolution(values: Floats) -> Floats:
    """The least spread of features that mostly read the same, such as counts of rare errors."""
    steps = np.abs(values - robust.median(values))
    rare = np.flatnonzero((steps == 0).sum(axis=0) > (steps > 0).sum(axis=0))
    floor = np.zeros(values.shape[1])
    floor[rare] = QUANTUM * robust.fill(robust.median(np.where(steps > 0, steps, np.nan)[:, rare]), 0)
    return floor
