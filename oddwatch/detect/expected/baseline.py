"""What each feature usually reads: its regime's centre, its trend and its habits."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.habits import Habit, find_habits
from oddwatch.detect.expected.regimes import Regimes, find_regimes
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Baseline:
    regimes: Regimes
    centres: Floats  # features x regimes
    habits: tuple[Habit, ...]
    slope: Floats  # per microsecond
    span: tuple[int, int]  # of the rows fitted; a trend is followed for as long again
    bounds: Floats  # 2 x features x 1: a floor or a ceiling that a feature rests on, such as 0 or 100%
    former: Floats  # the way back to the level before an accepted change, which is no anomaly; or 0

    def bounded(self, usual: Floats, level: Floats) -> Floats:
        """The level, as far as it expects nothing beyond a floor or a ceiling."""
        if np.isinf(self.bounds).all():
            return level
        return level.clip(self.bounds[0] - usual, self.bounds[1] - usual)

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
    return Baseline(regimes, centres, habits, slope, span, _bounds(values, slope), 0 * slope), rest, regime


def _bounds(values: Floats, slope: Floats) -> Floats:
    ends = np.stack([np.fmin.reduce(values, 1, keepdims=True), np.fmax.reduce(values, 1, keepdims=True)])
    some = values[:, robust.sample(values.shape[1])]
    inner = robust.quantiles(some, tuning.RESTING, 1 - tuning.RESTING)
    rests = np.abs(ends - inner) < tuning.RESTING / tuning.MARGIN * (inner[1] - inner[0])
    return np.where(rests & (slope == 0), ends, np.array([[[-np.inf]], [[np.inf]]], "f4"))


def _trend(values: Floats, training: Training) -> Floats:
    """The slope of each feature that moves the same way, at much the same pace, all through the window."""
    days = int(training.days[0]) + 1
    if days < tuning.TREND_DAYS:
        return np.zeros((len(values), 1), "f4")
    # Blocks of whole days, so that daily habits cancel.
    size = max(1, days // tuning.TREND_BLOCKS)
    block = np.minimum(training.days // size, days // size - 1)
    medians = robust.block_medians(values, block, 256)[0]
    gaps = np.diff(robust.block_medians(training.times[None].astype(float), block)[0])
    slopes = np.diff(medians) / np.where(gaps > 0, gaps, np.nan)
    slope = robust.median(slopes)
    steady = (np.abs(slopes - slope) < np.abs(slope) / 2).sum(axis=1, keepdims=True) >= max(
        3, tuning.TREND_SHARE * slopes.shape[1]
    )
    # Most steps may agree by chance, while the others undo them.
    steady &= (medians[:, -1:] - medians[:, :1]) * slope > slope**2 * gaps.sum() / 2
    return np.where(steady, slope, 0).astype("f4")
