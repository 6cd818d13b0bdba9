"""An entity's model: everything that a refit learns, and the scoring of rows against it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oddwatch.detect import clock, readings, regimes, views
from oddwatch.detect.baseline import Baseline, fit_baseline
from oddwatch.detect.distance import Distance
from oddwatch.detect.envelope import Envelope
from oddwatch.detect.episodes import without_episodes
from oddwatch.detect.habits import Habit
from oddwatch.detect.history import History, Purpose, lasting, patience, prepare
from oddwatch.detect.kernel import KernelModel
from oddwatch.detect.packing import pack, unpack
from oddwatch.detect.policy import Policy
from oddwatch.detect.readings import Last, Readings
from oddwatch.detect.regimes import Regimes
from oddwatch.detect.rows import Bools, Floats, Rows, Window
from oddwatch.detect.scorer import Scorer, fit_scorer
from oddwatch.detect.spikes import Spikes, find_spikes
from oddwatch.detect.summary import summarise
from oddwatch.detect.views import Lens, Trail

FORMAT = 2
DAEMON = Purpose()
SINGLE_RANGE = 1e18  # larger deviations need float64
PLOTTED_ROWS = 300
REPLACEMENT_ROWS = 60  # a model is not replaced by one fitted on fewer, as after a long silence


@dataclass(frozen=True, eq=False)
class Carry:
    """What scoring carries from one row to the next."""

    last: Last
    trail: Trail
    unrest: Floats
    urgency: float


@dataclass(frozen=True, eq=False)
class Scored:
    """A run of rows as a model sees them."""

    cells: Floats
    readings: Readings
    expected: Floats
    points: dict[str, Floats]  # by view
    urgency: Floats  # how near each row comes to opening an incident, which 1 does
    rising: Bools  # the urgency is not just an echo of earlier rows
    odd: Bools  # the row is unusual by itself, whatever its moving averages
    frozen: Bools  # rows x features
    chi2: Floats
    p_value: Floats
    carry: Carry


@dataclass(frozen=True, eq=False)
class Origin:
    """What a model was fitted on."""

    rows: int
    length: int  # rows that the window spanned, those thinned out included
    end: int  # the position of its last row
    step: int
    accepted: tuple[int, ...]  # incidents whose rows count as normal
    features: tuple[str, ...]  # those that are no reason for an early refit
    labels: tuple[str, ...]  # those met, up to one more than can be regimes
    settings: str
    rate: float
    sample: Floats  # some rows in the projection: x, y, regime

    @property
    def patience(self) -> int:
        return patience(self.step, self.length)


@dataclass(frozen=True, eq=False)
class Model:
    names: tuple[str, ...]
    origin: Origin
    counters: Bools  # declared ones, whose users think in rates
    growth: Floats
    stillness: Floats
    baseline: Baseline
    lens: Lens
    scorer: Scorer
    spikes: Spikes
    carry: Carry  # as it stood after the window's last row

    def score(self, rows: Rows, carry: Carry, single: bool = False) -> Scored:
        """Score one or more rows, which follow those that left `carry`. `single` allows float32."""
        cells = readings.tidy(rows.columns(self.names))
        read = readings.read(cells, rows.times, self.growth, self.origin.step, carry.last)
        expected, deviations = self.baseline.expect(read.values, rows.times, rows.labels)
        single = single and not (np.abs(deviations.values) > SINGLE_RANGE).any()
        lens, scorer = self._single if single else (self.lens, self.scorer)
        points, trail = lens.look(deviations, read.elapsed / self.origin.step, carry.trail)
        distances = scorer.measure(points)
        frozen = read.repeats >= self.stillness
        overdue = (read.repeats / self.stillness).max(axis=1) if frozen.any() else np.zeros(1)
        chi2, p_value, unrest = scorer.calibrate(distances, overdue, carry.unrest)
        urgency = scorer.urgency(distances)
        rising = (urgency > np.append(carry.urgency, urgency[:-1])) | (distances[:, 0] >= scorer.limits[0])
        after = Carry(read.last, trail, unrest, float(urgency[-1]))
        odd = distances[:, 0] > scorer.units[0]
        return Scored(cells, read, expected, points, urgency, rising, odd, frozen, chi2, p_value, after)

    @cached_property
    def _single(self) -> tuple[Lens, Scorer]:
        return self.lens.single(), self.scorer.single()

    def summary(self) -> dict[str, Any]:
        """The model in plain, JSON-safe terms."""
        return summarise(self)

    def to_bytes(self) -> bytes:
        return pack(self, FORMAT)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        parts = (Origin, Baseline, Regimes, Habit, Lens, Scorer, Distance, KernelModel, Envelope, Spikes)
        model = unpack(data, FORMAT, (cls, *parts, Carry, Last, Trail))
        if not isinstance(model, cls):
            raise ValueError("the stored bytes are not a model")
        return model


def settings_of(policy: Policy) -> str:
    """The settings that a model depends on. When they change, it is out of date."""
    rates = (policy.false_alarm_rate, policy.false_incident_every)
    return repr(
        (*rates, policy.window, policy.timezone, sorted(policy.counters), policy.selection, policy.seed)
    )


def fit_model(policy: Policy, window: Window, previous: Model | None, purpose: Purpose = DAEMON) -> Model:
    """Learn from a window. The same arguments always give the same model."""
    accepted = _accepted(window, previous)
    history = prepare(window, accepted, purpose, ruled=bool(policy.features))
    names, width = history.names, len(history.names)
    if previous and len(history.times) < min(REPLACEMENT_ROWS, previous.origin.rows) / 2:
        raise ValueError(f"the window holds only {len(history.times)} rows with values")

    counters = np.array([policy.is_counter(name) for name in names])
    growth = np.where(counters, 1.0, readings.find_growth(history.cells) if purpose.ordered else 0.0)
    read = readings.read(history.cells, history.times, growth, history.step, Last.nothing(width))
    stillness = np.full(width, np.inf)
    if purpose.ordered:
        stillness = readings.find_stillness(read.repeats, history.normal, history.changed)

    found = regimes.find_regimes(read.values, history, policy.seed)
    baseline, deviations, slack = fit_baseline(history, read.values, found, policy.timezone)
    if purpose.ordered:
        history = without_episodes(history, deviations.values)
    lens = views.fit_lens(deviations, slack, found.projection, history)
    points, trail = lens.look(deviations, read.elapsed / history.step, lens.start())
    scorer, urgency, unrest = fit_scorer(points, slack, history, policy)
    local = clock.local(history.times, policy.timezone)
    spikes = find_spikes(points.get("change", points["row"]), local, urgency, history)

    origin = Origin(
        rows=len(history.times),
        length=history.length,
        end=int(window.positions[-1]),
        step=history.step,
        accepted=accepted,
        features=_met(window.rows, names),
        labels=tuple(sorted(set(window.rows.labels) - {None})[: regimes.MOST_REGIMES + 1]),
        settings=settings_of(policy),
        rate=policy.false_alarm_rate,
        sample=_sample(found, read.values, history),
    )
    carry = Carry(read.last, trail, unrest, float(urgency[-1]))
    return Model(names, origin, counters, growth, stillness, baseline, lens, scorer, spikes, carry)


def _accepted(window: Window, previous: Model | None) -> tuple[int, ...]:
    """The window's incidents that outlasted the patience of the model of their day."""
    if not len(window.rows):
        return ()
    if previous is None:
        length = int(np.ptp(window.positions)) + 1
        return lasting(window, patience(clock.usual_step(window.rows.times), length))
    earlier = set(previous.origin.accepted).intersection(window.incident.tolist())
    return tuple(sorted(earlier.union(lasting(window, previous.origin.patience))))


def _met(rows: Rows, modelled: tuple[str, ...]) -> tuple[str, ...]:
    """The features that are modelled, or that have long had too few values to be."""
    old = np.flatnonzero(np.isfinite(rows.values[:-REPLACEMENT_ROWS]).any(axis=0))
    return tuple(sorted({*modelled, *(rows.names[i] for i in old)}))


def _sample(found: Regimes, values: Floats, history: History) -> Floats:
    if not found.projection.size:
        return np.empty((0, 3))
    rows = np.flatnonzero(history.normal)
    rows = rows[:: len(rows) // PLOTTED_ROWS + 1]
    # A projection with one axis is drawn against time.
    plane = np.column_stack([found.project(values[rows]), np.linspace(0, 1, len(rows))])[:, :2]
    return np.column_stack([plane, found.assign(values[rows], history.labels[rows])])
