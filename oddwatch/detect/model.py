"""An entity's model: everything that a refit learns, and the scoring of rows against it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oddwatch.detect import clock, tuning
from oddwatch.detect.expected import readings
from oddwatch.detect.expected.band import Deviations, Expectation, Memory, fit_expectation
from oddwatch.detect.expected.baseline import Baseline
from oddwatch.detect.expected.habits import Cycle, Habit
from oddwatch.detect.expected.level import Level, Range
from oddwatch.detect.expected.presence import count_absent, find_absence, find_stillness
from oddwatch.detect.expected.readings import Last, Readings
from oddwatch.detect.expected.regimes import Regimes
from oddwatch.detect.expected.spread import Spread
from oddwatch.detect.expected.swings import Swings, find_swings
from oddwatch.detect.expected.units import Units
from oddwatch.detect.methods.ockfd.kernel import KernelModel
from oddwatch.detect.packing import pack, unpack
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools, Floats, Ints, Lasting, Rows, Window
from oddwatch.detect.scoring.distance import Distance
from oddwatch.detect.scoring.envelope import Envelope
from oddwatch.detect.scoring.relations import Relation
from oddwatch.detect.scoring.scorer import Scorer, fit_scorer
from oddwatch.detect.summary import summarise
from oddwatch.detect.training import Purpose, prepare

FORMAT = 2
DAEMON = Purpose()


@dataclass(frozen=True, eq=False)
class Carry:
    """What scoring carries from one row to the next."""

    last: Last
    memory: Memory
    evidence: Floats
    absent: Floats
    stays: Floats


@dataclass(frozen=True, eq=False)
class Origin:
    """What a model was fitted on."""

    rows: int
    length: int  # rows that the window spanned, those thinned out included
    end: int  # the position of its last row
    step: int
    accepted: tuple[Lasting, ...]  # incidents whose rows count as normal
    features: tuple[str, ...]  # those that are no reason for an early refit
    labels: tuple[str, ...]  # those met, up to one more than can be regimes
    settings: str
    timezone: str
    churn: bool  # features come and go, so a new one is no reason either
    sample: Floats  # some rows in the projection

    @property
    def patience(self) -> int:
        return patience(self.step, self.length)


def patience(step: int, length: int) -> int:
    """Rows after which a change is accepted: sooner while there is little history to set against it."""
    return max(tuning.LASTING_ROWS, min(tuning.PATIENCE // step, length // 2))


@dataclass(frozen=True, eq=False)
class Scored:
    """A run of rows as a model sees them. Tables are features x rows."""

    model: "Model"
    rows: Rows
    local: Ints
    cells: Floats
    read: Readings
    deviations: Deviations
    absent: Floats  # rows for which each feature has been empty
    frozen: Bools
    parts: Floats  # each feature's part of the distance
    lately: Floats  # its mean deviation over the last few rows
    chi2: Floats
    p_value: Floats
    carry: Carry

    def band(self, rows: Ints) -> Floats:
        """Seen, expected, low and high: rates for declared counters, and else as the source gives them."""
        model, read = self.model, self.read
        band = model.expectation.band(self.deviations, rows, self.rows.times, self.local, self.rows.labels)
        gauge = (model.growth != 0) & ~model.counters
        if gauge.any():
            band = np.where(
                gauge, read.before[:, rows] + band * read.elapsed[:, rows].clip(0) / clock.SECOND, band
            )
        return np.stack([np.where(gauge, self.cells[:, rows], read.values[:, rows]), *band])


@dataclass(frozen=True, eq=False)
class Model:
    names: tuple[str, ...]
    origin: Origin
    counters: Bools  # declared ones, whose users think in rates
    growth: Floats
    stillness: Floats  # the repeats at which a feature is frozen
    absence: Floats  # the empty rows at which it is missing
    swings: Swings
    expectation: Expectation
    scorer: Scorer
    carry: Carry  # as it stood after the window's last row

    @cached_property
    def limit(self) -> float:
        """The chi2 above which a row is an anomaly."""
        return float(self.scorer.envelope.chi2(self.scorer.outside))

    @cached_property
    def page_at(self) -> float:
        """The chi2 at which an incident opens at once."""
        return float(self.scorer.envelope.chi2(self.scorer.page))

    def score(self, rows: Rows, carry: Carry, single: bool = False) -> Scored:
        """Score one or more rows, which follow those that left `carry`. `single` allows float32."""
        cells, local = (
            readings.tidy(rows.columns(self.names).T),
            clock.local(rows.times, self.origin.timezone),
        )
        read = readings.read(cells, rows.times, self.growth, self.origin.step, carry.last)
        found, memory = self.expectation.deviate(read, rows.times, local, rows.labels, carry.memory, single)
        parts, lately, evidence = self.scorer.measure(found, carry.evidence)
        absent, overdue, stays = count_absent(cells, carry.absent), read.repeats / self.stillness, carry.stays
        if len(stays):
            stopped, stays = self.swings.overdue(found.residuals, stays)
            overdue = overdue * np.ones_like(cells)
            overdue[self.swings.features] = np.maximum(overdue[self.swings.features], stopped)
        if (frozen := overdue >= 1).any():
            frozen = frozen & ~np.isnan(cells)
            parts += frozen * self.scorer.page * (tuning.FROZEN + np.log(overdue.clip(1)))
        chi2 = self.scorer.envelope.chi2(parts.sum(axis=0))
        after = Carry(read.last, memory, evidence, absent[:, -1:].copy(), stays)
        return Scored(
            self,
            rows,
            local,
            cells,
            read,
            found,
            absent,
            frozen,
            parts,
            lately,
            chi2,
            self.scorer.envelope.p_value(chi2),
            after,
        )

    def summary(self) -> dict[str, Any]:
        """The model in plain, JSON-safe terms."""
        return summarise(self)

    def to_bytes(self) -> bytes:
        return pack(self, FORMAT)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        parts = (
            Origin,
            Lasting,
            Expectation,
            Units,
            Baseline,
            Regimes,
            Habit,
            Cycle,
            Level,
            Range,
            Spread,
            Swings,
        )
        model = unpack(
            data,
            FORMAT,
            (cls, *parts, Scorer, Relation, Distance, KernelModel, Envelope, Carry, Last, Memory),
        )
        if not isinstance(model, cls):
            raise ValueError("the stored bytes are not a model")
        return model


def settings_of(policy: Policy) -> str:
    """The settings that a model depends on. When they change, it is out of date."""
    rates = (policy.false_alarm_rate, policy.false_incident_every, policy.alert_on)
    return repr(
        (*rates, policy.window, policy.timezone, sorted(policy.counters), policy.selection, policy.seed)
    )


def fit_model(policy: Policy, window: Window, previous: Model | None, purpose: Purpose = DAEMON) -> Model:
    """Learn from a window. The same arguments always give the same model."""
    training = prepare(window, policy.timezone, purpose)
    names, step, count = training.names, training.step, len(training.times)
    if previous and count < min(tuning.FIRST_ROWS, previous.origin.rows) / 2:
        raise ValueError(f"the window holds only {count} rows with values")

    counters = np.array([[policy.is_counter(name)] for name in names])
    growth = np.where(
        counters, 1.0, readings.find_growth(training.cells[:, training.latest]) if purpose.ordered else 0.0
    )
    read = readings.read(training.cells, training.times, growth, step, Last.nothing(len(names)))
    earlier = tuple(
        change
        for change in (previous.origin.accepted if previous else ())
        if change.end > training.positions[0]
    )
    wait = previous.origin.patience if previous else patience(step, training.length)
    expectation, training, found, memory = fit_expectation(
        read, training, earlier, window.lasting, wait, policy.seed
    )

    scorer, evidence = fit_scorer(found, training, policy)
    absent = count_absent(training.cells, np.zeros((len(names), 1), "f4"))
    absence, churn = find_absence(absent, training)
    stillness = find_stillness(read.repeats, training) if purpose.ordered else np.full_like(absence, np.inf)
    swings, stays = find_swings(found.residuals, expectation.level.weights.sum(axis=0), training)
    origin = Origin(
        rows=count,
        length=training.length,
        end=int(window.positions[-1]),
        step=step,
        accepted=training.accepted,
        features=_met(window.rows, names),
        labels=tuple(sorted(set(window.rows.labels.tolist()) - {None})[: tuning.MOST_REGIMES + 1]),
        settings=settings_of(policy),
        timezone=policy.timezone,
        churn=churn,
        sample=expectation.baseline.regimes.plane(found.scaled, found.regime),
    )
    carry = Carry(read.last, memory, evidence, absent[:, -1:].copy(), stays)
    model = Model(names, origin, counters, growth, stillness, absence, swings, expectation, scorer, carry)
    if not expectation.baseline.former.any():
        return model
    # Scoring excuses the way back from an accepted change, so it cannot start from a level that followed it.
    start = replace(carry, last=Last.nothing(len(names)))
    scored = model.score(window.rows[-tuning.SLOW_HALF_LIFE :], start).carry
    return replace(model, carry=replace(carry, memory=scored.memory, evidence=scored.evidence))


def _met(rows: Rows, modelled: tuple[str, ...]) -> tuple[str, ...]:
    """The features that are modelled, or that have long had too few values to be."""
    if len(modelled) == len(rows.names):
        return modelled
    old = np.flatnonzero(np.isfinite(rows.values[: -tuning.FIRST_ROWS]).any(axis=0))
    return tuple(sorted({*modelled, *(rows.names[i] for i in old)}))
