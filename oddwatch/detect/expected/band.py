"""Puts baseline, level and spread together: each cell's expected value, its band and its deviation."""

from dataclasses import dataclass, replace

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.baseline import Baseline, fit_baseline
from oddwatch.detect.expected.changes import is_moving, settle, way_back
from oddwatch.detect.expected.level import Level, fit_level
from oddwatch.detect.expected.readings import Readings
from oddwatch.detect.expected.spread import Spread, fit_spread
from oddwatch.detect.expected.units import SINGLE_RANGE, Units, find_units
from oddwatch.detect.rows import Floats, Ints, Labels, Lasting
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Memory:
    """What the last row leaves for the next."""

    level: Floats
    lost: Floats  # how much of the level a gap has made unknown
    regime: int
    back: Floats  # how far a feature has gone back on an accepted change


@dataclass(frozen=True, eq=False)
class Deviations:
    """Features x rows, with NaN for an empty cell."""

    spreads: Floats  # from the expected value
    residuals: Floats  # from the baseline
    scaled: Floats  # the readings, on the model's scale
    regime: Ints
    sides: Floats  # see Regimes.sides
    # The rest is for the band, which is worked out only when asked for.
    level: Floats
    home: Floats
    added: Floats  # to the spread
    back: Floats  # as Memory has it before each row
    before: int  # the regime before the first row


@dataclass(frozen=True, eq=False)
class Expectation:
    units: Units
    baseline: Baseline
    level: Level
    spread: Spread
    width: Floats  # 2 x features x 1: the band's edges, in spreads

    def deviate(
        self, read: Readings, times: Ints, local: Ints, labels: Labels, memory: Memory, single: bool
    ) -> tuple[Deviations, Memory]:
        """`single` allows float32."""
        scaled = self.units.scale(read.values)
        if single and np.fmax.reduce(np.abs(scaled), None, initial=0) < SINGLE_RANGE**1.5:
            scaled = scaled.astype("f4")
        regime = self.baseline.regimes.assign(scaled, labels)
        usual = self.baseline.usual(regime, times, local)
        residuals, back, gaps = scaled - usual, self.baseline.former, read.elapsed > self.spread.gap
        leapt = np.zeros((1, 1), bool)
        if back.any():
            own = way_back(residuals, back)
            residuals -= own
            back = robust.hold(own, np.isnan(scaled), memory.back)
            # After a leap back the recent level is unknown, as after a gap.
            leapt = np.abs(np.diff(back)) > np.abs(self.baseline.former) / tuning.MARGIN
            gaps = gaps | leapt
        level, doubt, home, state = self.level.follow(residuals, memory.level)
        level = self.baseline.bounded(usual, level)
        added, lost = self.spread.after_gaps(gaps, memory.lost)
        added = added + doubt + self.baseline.doubt(times, local)
        spreads = self.spread.steady(usual + level, regime, local)
        spreads += added
        np.divide(_beyond(residuals - level, home), spreads, out=spreads)
        sides = self.baseline.regimes.sides(regime)
        found = Deviations(
            spreads, residuals, scaled, regime, sides, level, home, added * ~leapt, back, memory.regime
        )
        return found, Memory(state, lost, int(regime[-1]), back[:, -1:].copy())

    def band(self, found: Deviations, rows: Ints, times: Ints, local: Ints, labels: Labels) -> Floats:
        """Expected, low and high at `rows`, as readings. None of them uses the cell that it is for."""
        regime = found.regime[rows]
        if self.baseline.centres.shape[1] > 1:
            before = np.append(found.before, found.regime)[rows]
            regime = self.baseline.regimes.foresee(found.scaled[:, rows], labels[rows], before)
        expected = self.baseline.usual(regime, times[rows], local[rows]) + found.level[:, rows]
        spread = self.spread.steady(expected, regime, local[rows])
        spread += np.broadcast_to(found.added, found.level.shape)[:, rows]
        if (former := self.baseline.former).any():
            # Near either level, how far back the last row was is mere noise.
            back, near = found.back[:, rows], tuning.LEAST_WIDTH * spread
            expected += np.select([np.abs(back) < near, np.abs(back - former) < near], [0, former], back)
        home = np.broadcast_to(found.home, found.level.shape)[:, rows]
        low, high = expected + self.width * spread
        band = np.stack([expected, low + np.minimum(home, 0), high + np.maximum(home, 0)])
        return np.asarray(self.units.origin + self.units.size * band)


def _beyond(errors: Floats, home: Floats) -> Floats:
    return errors - way_back(errors, home) if home.any() else errors


def fit_expectation(
    read: Readings,
    training: Training,
    earlier: tuple[Lasting, ...],
    lasting: tuple[Lasting, ...],
    patience: int,
    seed: int,
) -> tuple[Expectation, Training, Deviations, Memory]:
    """Also the training rows with the changes that were accepted, and the deviations of the latest ones."""
    accepted = {change.number: change for change in (*earlier, *lasting)}
    training = replace(training, accepted=tuple(accepted.values()))
    units = find_units(read.values, training)
    scaled = units.scale(read.values).clip(-SINGLE_RANGE, SINGLE_RANGE).astype("f4")
    baseline, rest, regime = fit_baseline(scaled, training, seed)
    if moving := [change for change in lasting if is_moving(rest, training, change, patience)]:
        # Their rows were taken as normal, so the fit starts again without them.
        lasting = tuple(change for change in lasting if change not in moving)
        return fit_expectation(read, training, earlier, lasting, patience, seed)
    baseline, residuals = settle(baseline, rest, regime, training)
    level, (levels, doubt, home, state) = fit_level(residuals, units.quantum, training)

    latest = training.latest
    scaled, residuals, regime = scaled[:, latest], residuals[:, latest], regime[latest]
    times, local, elapsed = training.times[latest], training.local[latest], read.elapsed[:, latest]
    usual = baseline.usual(regime, times, local)
    levels = baseline.bounded(usual, levels)
    expected, errors = usual + levels, _beyond(residuals - levels, home)
    spread = fit_spread(errors, expected, levels, regime, elapsed, units.quantum, training)
    nothing = 0 * baseline.former
    added, lost = spread.after_gaps(elapsed > spread.gap, nothing)
    added = added + doubt + baseline.doubt(times, local)
    errors /= spread.steady(expected, regime, local) + added
    sides = baseline.regimes.sides(regime)
    found = Deviations(errors, residuals, scaled, regime, sides, levels, home, added, nothing, 0)
    expectation = Expectation(units, baseline, level, spread, _width(training.masked(errors)))
    return expectation, training, found, Memory(state, lost, int(regime[-1]), nothing)


def _width(deviations: Floats) -> Floats:
    count, signs = deviations.shape[1], np.array([[[-1]], [[1]]])
    edges = robust.quantiles(deviations[:, robust.sample(count)], tuning.BAND_SHARE, 1 - tuning.BAND_SHARE)
    return np.asarray(signs * np.fmax(signs * edges, tuning.LEAST_WIDTH) * (1 + tuning.YOUTH / 5 / count))
