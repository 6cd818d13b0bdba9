"""How far off is usual: by load, by regime and by time of day."""

from dataclasses import dataclass, replace

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY
from oddwatch.detect.expected.profiles import Cycle, Profile, look_up, place
from oddwatch.detect.expected.regimes import of_regime
from oddwatch.detect.rows import Bools, Floats, Ints
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Spread:
    line: Floats  # the spread at an expected value of 0, its slope, its least and its most
    regimes: Floats  # entities x features x regimes: factors
    wander: Floats  # extra spread after a gap, while the recent level is unknown
    gap: Floats  # a longer wait for a value counts as a gap

    def steady(self, expected: Floats, regime: Ints, hours: Floats) -> Floats:
        """`hours` is the factor by time of day, less 1."""
        base, slope, least, most = self.line
        spread = np.minimum(np.maximum(expected * slope + base, least), most) if slope.any() else base
        return np.asarray(spread * of_regime(self.regimes, regime) * (1 + hours))

    def after_gaps(self, gaps: Bools, state: Floats) -> tuple[Floats, Floats]:
        """The extra spread after gaps, which fades as the level is learnt again, and the new state."""
        if not (gaps.any() or state.any()):
            return state, state
        keep = 0.5 ** (1 / tuning.RECENT_HALF_LIFE)
        lost = np.concatenate([state, gaps / (1 - keep)], axis=-1)
        lost = robust.average(lost, tuning.RECENT_HALF_LIFE)[..., 1:]
        return np.minimum(lost, 1) * self.wander, lost[..., -1:] * (lost[..., -1:] > 1e-9)


def fit_spread(
    errors: Floats,
    expected: Floats,
    level: Floats,
    regime: Ints,
    regimes: int,
    elapsed: Floats,
    quantum: Floats,
    training: Training,
) -> tuple[Spread, list[tuple[Profile, ...]]]:
    """The spread, and each entity's profile by time of day. The arrays are of the latest rows."""
    floor = np.maximum(tuning.QUANTUM * quantum, 1e-4)
    by_load = training.purpose.ordered & (regime.max(axis=-1, keepdims=True) == 0)
    line = _line(robust.some(training.masked(errors)), robust.some(training.masked(expected)), floor, by_load)
    wait = robust.fill(robust.quantiles(robust.some(elapsed), tuning.GAP_SHARE)[0], np.inf)
    factors = np.ones((*errors.shape[:2], regimes), "f4")
    spread = Spread(line, factors, robust.spread(robust.some(level)), tuning.GAP * wait + 0 * floor)

    least = floor / line[2]
    deviations = errors / spread.steady(expected, regime, np.zeros(1, "f4"))
    if regimes > 1:
        factors[:] = _by_regime(training.masked(deviations), regime, regimes, least)
        deviations /= of_regime(factors, regime)
    local = training.local[..., training.latest]
    hours: list[tuple[Profile, ...]] = [()] * len(errors)
    if training.purpose.timed:
        for entity in np.flatnonzero(np.ptp(local[:, 0], axis=-1) >= 2 * DAY):
            hours[entity] = _by_time_of_day(
                deviations[entity], local[entity, 0], least[entity], training.step
            )

    for change in training.recently_accepted[-1:]:
        # An accepted change may have added noise, and has too few rows to move the overall spread.
        deviations = training.masked(deviations / (1 + look_up(hours, local, local, errors.shape[1])))
        since = deviations[..., training.rows_of(change).start - training.count :]
        lately = robust.spread(since) / np.maximum(robust.spread(robust.some(deviations)), 1)
        spread = replace(spread, line=spread.line * np.where(lately > tuning.NOISIER, lately, 1))
    return spread, hours


def _line(errors: Floats, loads: Floats, floor: Floats, allowed: Bools) -> Floats:
    """A line through the spreads at low and at high load, as far as they differ by more than chance."""
    whole = np.maximum(robust.spread(errors), floor)
    lowest, low, high, highest = robust.quantiles(loads, *tuning.LOADS)
    sides = [side & ~np.isnan(errors) for side in (loads <= low, loads >= high)]
    at_low, at_high = (robust.mean(np.where(side, loads, np.nan)) for side in sides)
    small, large = (np.maximum(robust.spread(np.where(side, errors, np.nan)), floor) for side in sides)
    doubt = 4 / robust.count(errors).clip(1) ** 0.5
    real = (np.abs(np.log(large / small)) > tuning.CONTRAST + doubt) & (at_high > at_low) & allowed
    slope = real * (large - small) / np.where(real, at_high - at_low, 1)
    base = np.where(real, small - slope * at_low, whole)
    least = np.where(real, np.maximum(np.minimum(small, large) * tuning.QUIETEST, floor), whole)
    most = np.fmax(least, np.maximum(base + slope * lowest, base + slope * (2 * highest - lowest)))
    return np.stack([base, slope, least, most]).astype("f4")


def _by_regime(deviations: Floats, regime: Ints, regimes: int, least: Floats) -> Floats:
    factors = []
    for number in range(regimes):
        own = np.where(regime == number, deviations, np.nan)
        factor = np.maximum(robust.spread(own), np.maximum(least, tuning.QUIETEST_REGIME))
        factors.append(np.where(robust.count(own) >= tuning.FEWEST_MOVES, factor, 1))
    return np.concatenate(factors, axis=-1)


def _by_time_of_day(deviations: Floats, local: Ints, least: Floats, step: int) -> tuple[Profile, ...]:
    """A spread profile for one entity's features whose largest errors depend on the time of day."""
    slots = int(DAY // max(tuning.JOB_SLOT, step))
    if slots < 2:
        return ()
    cycle, width = Cycle(DAY, slots, 1000), len(deviations)  # the shift keeps rounding off the slots' edges
    [day], [slot] = place([cycle], local, local)
    day = robust.numbered(day)
    near = robust.tabulate(np.abs(deviations), day * slots + slot, int(day.max() + 1) * slots, largest=True)
    if step <= tuning.JOB_SLOT:  # a job may run a little early or late
        near = np.fmax(near, np.fmax(np.roll(near, 1, 1), np.roll(near, -1, 1)))
    logs = np.log(near + 0.5).reshape(width, -1, slots).swapaxes(1, 2)
    usual, days = robust.median(logs), robust.count(logs)[..., 0]
    noise = robust.spread((logs - usual).reshape(width, -1)) * 1.25
    middle = robust.median(usual[..., 0])
    usual = robust.fill(usual[..., 0] - middle, 0)
    chance = tuning.MARGIN * noise / np.maximum(days - 1.5, 0.25) ** 0.5
    usual *= (np.abs(usual) > np.maximum(chance, tuning.CONTRAST)) & (days >= 2)
    # What has come at the same time on each of the last few days is a new job.
    latest = np.where(np.isnan(logs[..., -1:]), np.roll(logs, 1, axis=2), logs)[..., -tuning.JOB_DAYS :]
    new = robust.fill(latest.min(axis=2) - middle, 0)
    usual = np.where(new > np.maximum(usual, 2 * noise + tuning.CONTRAST), new, usual)
    timed = np.flatnonzero(usual.any(axis=1))
    factors = np.maximum(np.exp(usual[timed]), least[timed]).astype("f4")
    return (Profile(cycle, timed, factors - 1),) if len(timed) else ()
