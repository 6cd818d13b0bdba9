"""How far off is usual: by load, by regime and by time of day."""

from dataclasses import dataclass, replace

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY
from oddwatch.detect.rows import Bools, Floats, Ints
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Spread:
    line: Floats  # 4 x features x 1: the spread at an expected value of 0, its slope, its least and its most
    regimes: Floats  # features x regimes: factors
    timed: Ints  # the features that have
    hours: Floats  # a factor for each part of the day
    wander: Floats  # what is added after a gap, when the recent level is unknown
    gap: Floats  # a longer wait for a value is one

    def steady(self, expected: Floats, regime: Ints, local: Ints) -> Floats:
        base, slope, least, most = self.line
        spread: Floats = expected * slope
        spread += base
        spread.clip(least, most, out=spread)
        if self.regimes.shape[1] > 1:
            spread *= np.take_along_axis(self.regimes, np.atleast_2d(regime), 1)
        if len(self.timed):
            spread[self.timed] *= self.hours.take(_slot(local, self.hours.shape[1]), axis=1)
        return spread

    def after_gaps(self, gaps: Bools, state: Floats) -> tuple[Floats, Floats]:
        """What gaps add to the spread, until the recent level is known again. Then the state."""
        if not (gaps.any() or state.any()):
            return state, state
        keep = 0.5 ** (1 / tuning.RECENT_HALF_LIFE)
        lost = robust.average(np.hstack([state, gaps / (1 - keep)]), tuning.RECENT_HALF_LIFE)[:, 1:]
        return np.minimum(lost, 1) * self.wander, lost[:, -1:] * (lost[:, -1:] > 1e-9)


def _slot(local: Ints, slots: int) -> Ints:
    return np.asarray(local % DAY * slots // DAY)


def fit_spread(
    errors: Floats,
    expected: Floats,
    level: Floats,
    regime: Ints,
    elapsed: Floats,
    quantum: Floats,
    training: Training,
) -> Spread:
    """All arguments are of the latest rows."""
    every, errors, rows = errors, training.masked(errors), robust.sample(errors.shape[1])
    local, width = training.local[training.latest], len(errors)
    some, loads = errors[:, rows], training.masked(expected)[:, rows]
    floor = np.maximum(tuning.QUANTUM * quantum, 1e-4)
    whole = np.maximum(robust.spread(some), floor)

    # A line through the spreads at low and at high load, as far as they differ by more than chance.
    lowest, low, high, highest = robust.quantiles(loads, *tuning.LOADS)
    ends = [np.where(side, some, np.nan) for side in (loads <= low, loads >= high)]
    at_low, at_high = (robust.mean(np.where(np.isnan(end), np.nan, loads)) for end in ends)
    small, large = (np.maximum(robust.spread(end), floor) for end in ends)
    doubt = 4 / (~np.isnan(some)).sum(axis=1, keepdims=True).clip(1) ** 0.5
    real = (
        (np.abs(np.log(large / small)) > tuning.CONTRAST + doubt)
        & (at_high > at_low)
        & training.purpose.ordered
        & ~regime.any()
    )
    slope = real * (large - small) / np.where(real, at_high - at_low, 1)
    base = np.where(real, small - slope * at_low, whole)
    least = np.where(real, np.maximum(np.minimum(small, large) * tuning.QUIETEST, floor), whole)
    most = np.maximum(least, np.maximum(base + slope * lowest, base + slope * (2 * highest - lowest)))
    ones = np.ones((width, 1), "f4")
    gap = tuning.GAP * robust.fill(robust.quantiles(elapsed[:, rows], tuning.GAP_SHARE)[0], np.inf) * ones
    spread = Spread(
        np.stack([base, slope, least, most]).astype("f4"),
        ones,
        np.zeros(0, int),
        ones[:0],
        robust.spread(level[:, rows]),
        gap,
    )

    deviations = every / spread.steady(expected, regime, local)
    if regime.any():
        factors = np.ones((width, tuning.MOST_REGIMES), "f4")
        for k in np.flatnonzero(
            np.bincount(regime, training.normal[:, training.latest].all(axis=0)) >= tuning.FEWEST_MOVES
        ):
            own = np.flatnonzero(regime == k)
            factors[:, k, None] = np.maximum(
                robust.spread(training.masked(deviations)[:, own[robust.sample(len(own))]]),
                np.maximum(floor / least, tuning.QUIETEST_REGIME),
            )
        spread = replace(spread, regimes=factors)
        deviations /= factors[:, regime]
    if training.purpose.timed:
        timed, hours = _by_time_of_day(np.abs(deviations), local, training.step)
        spread = replace(spread, timed=timed, hours=np.maximum(hours, (floor / least)[timed]).astype("f4"))
        deviations[timed] /= spread.hours.take(_slot(local, hours.shape[1]), axis=1)

    deviations = training.masked(deviations)
    for change in training.recently_accepted[-1:]:
        # It may have brought more noise, and is too small a part of the rows to show that.
        since = deviations[:, training.rows_of(change).start - len(training.times) :]
        lately = robust.spread(since) / np.maximum(robust.spread(deviations[:, rows]), 1)
        spread = replace(spread, line=spread.line * np.where(lately > tuning.NOISIER, lately, 1))
    return spread


def _by_time_of_day(sizes: Floats, local: Ints, step: int) -> tuple[Ints, Floats]:
    """The features whose largest errors differ by time of day on most days, and their factors."""
    slots = int(DAY // max(tuning.JOB_SLOT, step))
    day = np.unique(local // DAY, return_inverse=True)[1]
    if slots < 2 or np.ptp(local) < 2 * DAY:
        return np.zeros(0, int), np.ones((0, 1), "f4")
    table = robust.tabulate(sizes, day * slots + _slot(local, slots), (day.max() + 1) * slots, largest=True)
    # A job may run a little early or late.
    near = (
        np.fmax(table, np.fmax(np.roll(table, 1, 1), np.roll(table, -1, 1)))
        if step <= tuning.JOB_SLOT
        else table
    )
    logs = np.log(near + 0.5).reshape(len(sizes), -1, slots).swapaxes(1, 2)
    usual = robust.median(logs)
    days = (~np.isnan(logs)).sum(axis=2)
    noise = robust.spread((logs - usual).reshape(len(sizes), -1)) * 1.25
    middle = robust.median(usual[..., 0])
    usual = robust.fill(usual[..., 0] - middle, 0)
    usual *= (
        np.abs(usual)
        > np.maximum(tuning.MARGIN * noise / np.maximum(days - 1.5, 0.25) ** 0.5, tuning.CONTRAST)
    ) & (days >= 2)
    # What has come at the same time on each of the last few days is a new job.
    latest = np.where(np.isnan(logs[..., -1:]), np.roll(logs, 1, axis=2), logs)[..., -tuning.JOB_DAYS :]
    new = robust.fill(latest.min(axis=2) - middle, 0)
    usual = np.where(new > np.maximum(usual, 2 * noise + tuning.CONTRAST), new, usual)
    timed = np.flatnonzero(usual.any(axis=1))
    return timed, np.exp(usual[timed])
