"""An entity's model: everything that a refit learns, and the scoring of rows against it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oddwatch.detect import clock, robust, tuning
from oddwatch.detect.expected import readings
from oddwatch.detect.expected.band import Deviations, Expectation, Memory, fit_expectation
from oddwatch.detect.expected.baseline import Baseline, Units
from oddwatch.detect.expected.habits import Cycle, Habit
from oddwatch.detect.expected.level import Level
from oddwatch.detect.expected.readings import Last, Readings
from oddwatch.detect.expected.regimes import Regimes
from oddwatch.detect.expected.spread import Spread
from oddwatch.detect.packing import pack, unpack
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools, Floats, Ints, Lasting, Rows, Window
from oddwatch.detect.scoring.envelope import Envelope, fit_envelope
from oddwatch.detect.scoring.evidence import Evidence, fit_evidence
from oddwatch.detect.scoring.limits import limit, peaks
from oddwatch.detect.training import Purpose, Training, prepare

FORMAT = 2
DAEMON = Purpose()


@dataclass(frozen=True, eq=False)
class Carry:
    """What scoring carries from one row to the next."""

    last: Last
    memory: Memory
    run: Floats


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
    own: Floats  # how odd each cell is by itself
    parts: Floats  # each feature's part of the distance
    distance: Floats
    chi2: Floats
    p_value: Floats
    carry: Carry

    def band(self, rows: Ints) -> Floats:
        """Seen, expected, low and high: rates for declared counters, and else as the source gives them."""
        model, read = self.model, self.read
        band = model.expectation.band(self.deviations, rows, self.rows.times, self.local, self.rows.labels)
        gauge = (model.growth != 0) & ~model.counters
        if gauge.any():
            band = np.where(gauge, read.before[:, rows] + band * read.elapsed[:, rows].clip(0) / clock.SECOND, band)
        return np.stack([np.where(gauge, self.cells[:, rows], read.values[:, rows]), *band])


@dataclass(frozen=True, eq=False)
class Model:
    names: tuple[str, ...]
    origin: Origin
    counters: Bools  # declared ones, whose users think in rates
    growth: Floats
    stillness: Floats  # the repeats at which a feature is frozen
    absence: Floats
    expectation: Expectation
    evidence: Evidence
    envelope: Envelope
    limit: float  # the chi2 above which a row is an anomaly
    page_at: float
    page_distance: float
    carry: Carry  # as it stood after the window's last row

    def score(self, rows: Rows, carry: Carry, single: bool = False) -> Scored:
        """Score one or more rows, which follow those that left `carry`. `single` allows float32."""
        cells, local = readings.tidy(rows.columns(self.names).T), clock.local(rows.times, self.origin.timezone)
        read = readings.read(cells, rows.times, self.growth, self.origin.step, carry.last)
        found, memory = self.expectation.deviate(read, rows.times, local, rows.labels, carry.memory, single)
        odd, own, run = self.evidence.weigh(found.sudden, found.residuals, carry.run)
        parts = _parts(odd)
        if (frozen := (read.repeats >= self.stillness) & ~np.isnan(cells)).any():
            parts += frozen * self.page_distance * (1.5 + np.log((read.repeats / self.stillness).clip(1)))
        distance = parts.sum(axis=0)
        chi2 = self.envelope.chi2(distance)
        p_value = self.envelope.p_value(chi2)
        return Scored(self, rows, local, cells, read, found, own, parts, distance, chi2, p_value, Carry(read.last, memory, run))

    def summary(self) -> dict[str, Any]:
        """The model in plain, JSON-safe terms."""
        return {"limit": self.limit, "page_at": self.page_at}

    def to_bytes(self) -> bytes:
        return pack(self, FORMAT)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        parts = (Origin, Lasting, Expectation, Units, Baseline, Regimes, Habit, Cycle, Level, Spread)
        model = unpack(data, FORMAT, (cls, *parts, Evidence, Envelope, Carry, Last, Memory))
        if not isinstance(model, cls):
            raise ValueError("the stored bytes are not a model")
        return model


def _parts(odd):
    return (tuning.KNEE * np.arcsinh(odd / tuning.KNEE)) ** tuning.POWER * 30 + 1e-9


def settings_of(policy: Policy) -> str:
    """The settings that a model depends on. When they change, it is out of date."""
    rates = (policy.false_alarm_rate, policy.false_incident_every)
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
    growth = np.where(counters, 1.0, readings.find_growth(training.cells[:, training.latest]) if purpose.ordered else 0.0)
    read = readings.read(training.cells, training.times, growth, step, Last.nothing(len(names)))
    earlier = tuple(change for change in (previous.origin.accepted if previous else ()) if change.end > training.positions[0])
    wait = previous.origin.patience if previous else patience(step, training.length)
    expectation, training, found, memory = fit_expectation(read, training, earlier, window.lasting, wait, policy.seed)

    stillness = np.full((len(names), 1), np.inf)
    if purpose.ordered:
        repeats = np.broadcast_to(read.repeats, training.cells.shape)
        still = robust.mean(training.masked((repeats > 0).astype("f4"))[:, robust.sample(count)])
        for change in training.accepted[-1:]:
            still = np.maximum(still, (repeats[:, training.rows_of(change).start :] > 0).mean(axis=1, keepdims=True))
        stillness = np.where(still < tuning.LIVELY, readings.longest_streak(read.repeats, training.normal), np.inf)

    every = policy.false_incident_every
    least = tuning.LEVEL_FLOOR * np.maximum(np.abs(expectation.level.range).max(axis=0), tuning.FLOOR * expectation.spread.line[2])
    evidence, odd, run = fit_evidence(found.sudden, found.residuals, least, training, every)
    normal = training.normal[:, training.latest].all(axis=0)
    if normal.sum() < tuning.FEWEST_ROWS:
        normal[:] = True
    distance = _parts(odd).sum(axis=0)
    calm = normal & ((training.incident[training.latest] == 0) | np.isin(training.incident[training.latest], [c.number for c in training.accepted]))
    usual = float(np.median(distance[normal]))
    size = np.sqrt(np.where(normal, distance - usual, np.nan).clip(0))[None]
    page = max(float(limit(peaks(size, step), len(distance), step, every, tuning.PAGE_A, tuning.PAGE_B)[0, 0]) ** 2, tuning.PAGE_FLOOR * float(_parts(1.0)))
    page = usual + page * (1 + tuning.PAGE_YOUTH / normal.sum())
    rare = (page, min(step / clock.SECOND / every / tuning.RARE, 0.0002)) if purpose.ordered else None
    envelope = fit_envelope(distance[calm if tuning.ENV_CALM and calm.sum() >= 10 else normal], len(names), rare)
    outside = envelope.limit(policy.false_alarm_rate)
    page = max(page, outside * 1.0001)
    outside, page_at = envelope.chi2(np.array([outside, page])).tolist()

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
    )
    absence = np.full((len(names), 1), np.inf)
    return Model(names, origin, counters, growth, stillness, absence, expectation, evidence, envelope, outside, page_at, page, Carry(read.last, memory, run))


def _met(rows: Rows, modelled: tuple[str, ...]) -> tuple[str, ...]:
    """The features that are modelled, or that have long had too few values to be."""
    if len(modelled) == len(rows.names):
        return modelled
    old = np.flatnonzero(np.isfinite(rows.values[: -tuning.FIRST_ROWS]).any(axis=0))
    return tuple(sorted({*modelled, *(rows.names[i] for i in old)}))
