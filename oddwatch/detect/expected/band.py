"""Puts baseline, level and spread together: each cell's expected value, its band and its deviation."""

from dataclasses import dataclass, replace

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.baseline import (
    SINGLE_RANGE,
    Baseline,
    Units,
    find_units,
    fit_baseline,
    is_moving,
    settle,
    way_back,
)
from oddwatch.detect.expected.level import Level, fit_level
from oddwatch.detect.expected.readings import Readings
from oddwatch.detect.expected.spread import Spread, fit_spread
from oddwatch.detect.rows import Floats, Ints, Labels, Lasting
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Memory:
    """What the last row leaves for the next."""

    level: Floats
    lost: Floats  # how much of the level a gap has made unknown
    regime: int
    back: Floats  # `former`, where a feature has gone back to it


@dataclass(frozen=True, eq=False)
class Deviations:
    """Features x rows, with NaN for an empty cell."""

    spreads: Floats  # from the expected value
    residuals: Floats  # from the baseline
    scaled: Floats  # the readings, on the model's scale
    regime: Ints
    # The rest is for the band, which is worked out only when asked for.
    level: Floats
    added: Floats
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
        switched = np.zeros((1, 1), bool)
        if back.any():
            own = way_back(residuals, back)
            residuals -= own
            back = robust.hold(own, np.isnan(scaled), memory.back)
            switched = np.diff(back) != 0  # after which the recent level is unknown, as after a gap
        level, state = self.level.follow(residuals, memory.level)
        added, lost = self.spread.after_gaps(gaps | switched if switched.any() else gaps, memory.lost)
        added = added + self.baseline.doubt(times, local)
        spreads = self.spread.steady(usual + level, regime, local)
        spreads += added
        np.divide(residuals - level, spreads, out=spreads)
        found = Deviations(spreads, residuals, scaled, regime, level, added * ~switched, back, memory.regime)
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
        if self.baseline.former.any():
            expected += found.back[:, rows]
        return np.asarray(
            self.units.origin + self.units.size * np.stack([expected, *(expected + self.width * spread)])
        )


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
    if still := [change for change in lasting if is_moving(rest, training, change, patience)]:
        lasting = tuple(change for change in lasting if change not in still)
        return fit_expectation(read, training, earlier, lasting, patience, seed)
    baseline, residuals = settle(baseline, rest, regime, training)

    latest = training.latest
    level, levels, state = fit_level(residuals, units.quantum, training)
    if not training.purpose.ordered:
        level, levels = Level(0 * level.range, 0 * level.range, 0 * level.weights), 0 * levels
    scaled, residuals, regime = scaled[:, latest], residuals[:, latest], regime[latest]
    times, local, elapsed = training.times[latest], training.local[latest], read.elapsed[:, latest]
    expected = baseline.usual(regime, times, local) + levels
    spread = fit_spread(residuals - levels, expected, levels, regime, elapsed, units.quantum, training)
    nothing = 0 * baseline.former
    added, lost = spread.after_gaps(elapsed > spread.gap, nothing)
    added = added + baseline.doubt(times, local)
    spreads = (residuals - levels) / (spread.steady(expected, regime, local) + added)
    memory = Memory(state, lost, int(regime[-1]), nothing)
    found = Deviations(spreads.astype("f4"), residuals, scaled, regime, levels, added, nothing, 0)

    some = training.masked(found.spreads)[:, robust.sample(len(times))]
    edges = robust.fill(robust.quantiles(some, 0.002, 0.998), 0) * [[[-1]], [[1]]]
    width = np.maximum(edges, 3) * (1 + 0.2 * tuning.YOUTH / len(times)) * [[[-1]], [[1]]]
    return Expectation(units, baseline, level, spread, width), training, found, memory
