"""Puts baseline, level and spread together: each cell's expected value, its band and its deviation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.baseline import Baseline
from oddwatch.detect.expected.changes import way_back
from oddwatch.detect.expected.level import Level, fit_level
from oddwatch.detect.expected.profiles import Profiles, look_up
from oddwatch.detect.expected.readings import Readings
from oddwatch.detect.expected.regimes import of_regime
from oddwatch.detect.expected.spread import Spread, fit_spread
from oddwatch.detect.expected.units import SINGLE_RANGE, Units
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Memory:
    """The band's state, carried from one row to the next."""

    level: Floats
    lost: Floats  # how far the level is unknown after a gap; it fades to 0
    regime: Ints
    back: Floats  # how far a feature has returned towards its level before an accepted change


@dataclass(frozen=True, eq=False)
class Setting:
    """The inputs that depend only on the rows' times and labels."""

    times: Ints
    labelled: Ints  # the regime that a row's label names, or -1
    habits: Floats  # this and the next two are looked up in the entity's Profiles
    edges: Floats
    hours: Floats

    @classmethod
    def of(
        cls, profiles: Sequence[Profiles], times: Ints, local: Ints, labelled: Ints, width: int
    ) -> Setting:
        kinds = zip(*profiles, strict=True)
        return cls(times, labelled, *(look_up(kind, times, local, width) for kind in kinds))


@dataclass(frozen=True, eq=False)
class Deviations:
    """Entities x features x rows, with NaN for an empty cell."""

    spreads: Floats  # distance from the expected value, in spreads
    residuals: Floats  # distance from the baseline
    scaled: Floats  # the readings, on the model's scale
    sides: Floats  # see Regimes


@dataclass(frozen=True, eq=False)
class Workings:
    """Intermediate results of scoring, kept so that the band can be computed if it is asked for."""

    regimes: Ints  # before the first row, and then at each
    labelled: Ints
    by_time: Floats
    hours: Floats
    level: Floats
    home: Floats  # see Followed
    added: Floats  # extra spread, from gaps, a held-back level and the edges of habits
    back: Floats  # `Memory.back` before each row


@dataclass(frozen=True, eq=False)
class Expectation:
    units: Units
    baseline: Baseline
    level: Level
    spread: Spread
    width: Floats  # the band's two edges, in spreads

    def deviate(
        self, read: Readings, setting: Setting, memory: Memory, single: bool
    ) -> tuple[Deviations, Workings, Memory]:
        """Compare the readings with their expected values. `single` allows float32."""
        baseline, scaled = self.baseline, self.units.scale(read.values)
        if single and max(-np.fmin.reduce(scaled, None), np.fmax.reduce(scaled, None)) < SINGLE_RANGE**1.5:
            scaled = scaled.astype("f4")
        regime = baseline.regimes.assign(scaled, setting.labelled)
        by_time = baseline.with_trend(setting.habits, setting.times)
        usual = baseline.usual(regime, by_time)
        residuals, back, gaps = scaled - usual, baseline.former, read.elapsed > self.spread.gap
        leapt = None
        if back.any():
            own = way_back(residuals, back)
            residuals -= own
            back = robust.hold(own, np.isnan(scaled), memory.back)
            # After a jump between the old level and the new, the recent level is unknown, as after a gap.
            leapt = np.abs(np.diff(back)) > np.abs(baseline.former) / tuning.MARGIN
            gaps = gaps | leapt
        level, doubt, home, state = self.level.follow(residuals, memory.level)
        level = baseline.bounded(usual, level)
        added, lost = self.spread.after_gaps(gaps, memory.lost)
        added = added + doubt + setting.edges
        spreads = _beyond(residuals - level, home)
        spreads /= self.spread.steady(usual + level, regime, setting.hours) + added
        regimes = np.concatenate([memory.regime, regime], axis=-1)
        added = added if leapt is None else added * ~leapt
        return (
            Deviations(spreads, residuals, scaled, of_regime(baseline.regimes.sides, regime)),
            Workings(regimes, setting.labelled, by_time, setting.hours, level, home, added, back),
            Memory(state, lost, regime[..., -1:], back[..., -1:]),
        )

    def band(self, scaled: Floats, workings: Workings, rows: Ints | slice) -> Floats:
        """Expected, low and high at `rows`, as readings. None of them uses the cell that it is for."""

        def at(values: Floats | Ints) -> Floats:
            return np.asarray(values if values.shape[-1] == 1 else values[..., rows])

        before = workings.regimes[..., rows]
        regime = self.baseline.regimes.assign_cells(at(scaled), workings.labelled[..., rows], before)
        expected = self.baseline.usual(regime, at(workings.by_time)) + at(workings.level)
        spread = self.spread.steady(expected, regime, at(workings.hours)) + at(workings.added)
        if (former := self.baseline.former).any():
            # A last row close to the old or the new level counts as on it, since the rest is noise.
            back, near = at(workings.back), tuning.LEAST_WIDTH * spread
            expected += np.select([np.abs(back) < near, np.abs(back - former) < near], [0, former], back)
        home, (low, high) = at(workings.home), expected + self.width * spread
        band = np.stack([expected, low + np.minimum(home, 0), high + np.maximum(home, 0)])
        return np.asarray(self.units.origin + self.units.size * band)


def _beyond(errors: Floats, home: Floats) -> Floats:
    return errors - way_back(errors, home) if home.any() else errors


def fit_band(
    units: Units,
    baseline: Baseline,
    profiles: Sequence[Profiles],
    scaled: Floats,
    residuals: Floats,
    regime: Ints,
    elapsed: Floats,
    training: Training,
) -> tuple[Expectation, list[Profiles], Deviations, Memory]:
    """Fit the level and the spread to a baseline's residuals.

    Also returns the profiles with `hours` filled in, the latest rows' deviations, and the state after them.
    """
    level, (levels, doubt, home, state) = fit_level(residuals, units.quantum, training)
    scaled, residuals, elapsed = (part[..., training.latest] for part in (scaled, residuals, elapsed))
    regime, times, local = (part[..., training.latest] for part in (regime, training.times, training.local))
    width, regimes = scaled.shape[1], baseline.centres.shape[-1]
    setting = Setting.of(profiles, times, local, regime, width)
    usual = baseline.usual(regime, baseline.with_trend(setting.habits, times))
    levels = baseline.bounded(usual, levels)
    expected, errors = usual + levels, _beyond(residuals - levels, home)
    spread, hours = fit_spread(errors, expected, levels, regime, regimes, elapsed, units.quantum, training)
    nothing = 0 * baseline.former
    gaps = elapsed > spread.gap
    gaps[..., 0] = False  # thinning removed the rows before it, which is no gap
    added, lost = spread.after_gaps(gaps, nothing)
    steady = spread.steady(expected, regime, look_up(hours, times, local, width))
    errors /= steady + (added + doubt + setting.edges)
    # What has paged is not usual, even where it was short enough to learn from.
    calm = training.calm[..., training.latest]
    calm = calm | (calm.sum(axis=-1, keepdims=True) < tuning.FEWEST_ROWS)
    edges = _width(training.masked(errors if calm.all() else np.where(calm, errors, np.nan)))
    return (
        Expectation(units, baseline, level, spread, edges),
        [own._replace(hours=more) for own, more in zip(profiles, hours, strict=True)],
        Deviations(errors, residuals, scaled, of_regime(baseline.regimes.sides, regime)),
        Memory(state.astype(float), lost.astype(float), regime[..., -1:], nothing.astype(float)),
    )


def _width(deviations: Floats) -> Floats:
    signs, young = np.array([-1, 1], "f4").reshape(2, 1, 1, 1), 1 + tuning.YOUTH / 5 / deviations.shape[-1]
    edges = robust.quantiles(robust.some(deviations), tuning.BAND_SHARE, 1 - tuning.BAND_SHARE)
    return np.asarray(signs * np.fmax(signs * edges, tuning.LEAST_WIDTH) * young)
