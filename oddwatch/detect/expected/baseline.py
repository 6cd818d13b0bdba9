"""What each feature usually reads: its regime's centre, its trend and its habits."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.habits import find_habits
from oddwatch.detect.expected.profiles import Profiles
from oddwatch.detect.expected.regimes import Regimes, of_regime
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Baseline:
    regimes: Regimes
    centres: Floats  # entities x features x regimes
    slope: Floats  # per microsecond
    span: Ints  # the first and last time fitted; a trend is followed for as long again
    bounds: Floats  # a floor and a ceiling that a feature rests on, such as 0 and 100%
    former: Floats  # the level before an accepted change, less the current one; or 0

    def bounded(self, usual: Floats, level: Floats) -> Floats:
        """Clip the level, so that no expected value lies beyond a floor or a ceiling."""
        if np.isinf(self.bounds).all():
            return level
        return level.clip(self.bounds[0] - usual, self.bounds[1] - usual)

    def with_trend(self, habits: Floats, times: Ints) -> Floats:
        if not self.slope.any():
            return habits
        start, end = self.span
        return np.asarray(habits + (times.clip(start, 2 * end - start) - end).astype("f4") * self.slope)

    def usual(self, regime: Ints, by_time: Floats) -> Floats:
        """`regime` is that of each row, or of each cell. `by_time` is habits and trend."""
        return np.asarray(of_regime(self.centres, regime) + by_time)


def fit_baseline(
    values: Floats, regimes: Regimes, regime: Ints, training: Training
) -> tuple[Baseline, list[Profiles], Floats]:
    """Return the baseline, each entity's habits, and the residuals, with habits fitted on other turns."""
    rest = values - of_regime(regimes.centres, regime)
    slope, profiles = np.zeros_like(rest[..., :1]), [Profiles()] * len(values)
    for entity, own in enumerate(training.each if training.purpose.timed else ()):
        if training.days[0] + 1 >= tuning.TREND_DAYS:
            slope[entity] = _trend(rest[entity], own)
            rest[entity] -= (own.times - own.times[-1]).astype("f4") * slope[entity]
        profiles[entity] = find_habits(rest[entity], own)
    span = np.stack([training.times.min(axis=-1, keepdims=True), training.times[..., -1:]])
    return Baseline(regimes, regimes.centres, slope, span, _bounds(values, slope), 0 * slope), profiles, rest


def _bounds(values: Floats, slope: Floats) -> Floats:
    ends = np.stack([np.fmin.reduce(values, -1, keepdims=True), np.fmax.reduce(values, -1, keepdims=True)])
    inner = robust.quantiles(robust.some(values), tuning.RESTING, 1 - tuning.RESTING)
    rests = np.abs(ends - inner) < tuning.RESTING / tuning.MARGIN * (inner[1] - inner[0])
    return np.where(rests & (slope == 0), ends, np.array([-np.inf, np.inf], "f4").reshape(2, 1, 1, 1))


def _trend(values: Floats, training: Training) -> Floats:
    """The slope of each feature that moves the same way, at much the same pace, all through the window."""
    # Blocks of whole days, so that daily habits cancel.
    days = int(training.days[0]) + 1
    size = max(1, days // tuning.TREND_BLOCKS)
    block = np.minimum(training.days // size, days // size - 1)
    medians = robust.block_medians(values, block, 256)[0]
    gaps = np.diff(robust.block_medians(training.times[None].astype(float), block)[0])
    slopes = np.diff(medians) / np.where(gaps > 0, gaps, np.nan)
    slope = robust.median(slopes)
    agreeing = (np.abs(slopes - slope) < np.abs(slope) / 2).sum(axis=1, keepdims=True)
    steady = agreeing >= max(3, tuning.TREND_SHARE * slopes.shape[1])
    # Most steps may agree by chance while the others undo them, so the total change must agree too.
    steady &= (medians[:, -1:] - medians[:, :1]) * slope > slope**2 * gaps.sum() / 2
    return np.where(steady, slope, 0).astype("f4")
