"""Fits models: scale, expected values, then the scorer. Entities with like windows are fitted together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.expected import readings
from oddwatch.detect.expected.band import Deviations, Expectation, Memory, fit_band
from oddwatch.detect.expected.baseline import fit_baseline
from oddwatch.detect.expected.changes import is_moving, settle
from oddwatch.detect.expected.presence import count_absent, find_absence, find_stillness
from oddwatch.detect.expected.profiles import Profiles
from oddwatch.detect.expected.readings import Last, Readings
from oddwatch.detect.expected.regimes import Found, Regimes, find_regimes, named_regimes
from oddwatch.detect.expected.swings import count_stays, find_swings
from oddwatch.detect.expected.units import SINGLE_RANGE, Units, find_units
from oddwatch.detect.model import Carry, Model, Origin, Parameters, patience, settings_of
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools, Floats, Ints, Window
from oddwatch.detect.score import score
from oddwatch.detect.scoring.relations import Relation, find_relations
from oddwatch.detect.scoring.scorer import fit_scorer
from oddwatch.detect.stacking import alike, join, pick, split, stack
from oddwatch.detect.summary import summarise
from oddwatch.detect.training import Purpose, Training, prepare, together

DAEMON = Purpose()
CELLS = 250_000  # fitted together at most, which keeps the work in cache


class Job(NamedTuple):
    window: Window
    previous: Origin | None  # of the entity's model so far


class Fitted(NamedTuple):
    model: Model
    summary: dict[str, Any]  # in plain, JSON-safe terms


@dataclass(frozen=True, eq=False)
class _Scaled:
    """The results of `_scale`."""

    counters: Bools
    growth: Floats
    read: Readings
    units: Units
    values: Floats


@dataclass(frozen=True, eq=False)
class _Expected:
    """The results of `_expect`."""

    scaled: _Scaled
    expectation: Expectation
    deviations: Deviations
    regime: Ints
    memory: Memory


def fit_models(policy: Policy, jobs: Sequence[Job], purpose: Purpose = DAEMON) -> list[Fitted | Exception]:
    """Fit a model for each job. Neither a job's model nor its failure depends on the other jobs."""
    results: dict[int, Fitted | Exception] = {}
    ready: dict[Training, int] = {}
    for index, job in enumerate(jobs):
        try:
            ready[_prepare(policy, job, purpose)] = index
        except ValueError as error:
            results[index] = error
    trainings, waiting = list(ready), list[list[Training]]()
    for same in alike(one.shape for one in trainings):
        size = max(1, CELLS // trainings[same[0]].cells.size)
        waiting += [[trainings[i] for i in same[start : start + size]] for start in range(0, len(same), size)]
    while waiting:
        group = waiting.pop()
        try:
            fitted = _fit(policy, together(group), jobs[ready[group[0]]].previous)
            results.update((ready[one], found) for one, found in zip(group, fitted, strict=True))
        except Exception as error:
            results[ready[group[0]]] = error
            waiting += [[one] for one in group if len(group) > 1]
    return [results[index] for index in range(len(jobs))]


def _prepare(policy: Policy, job: Job, purpose: Purpose) -> Training:
    previous = job.previous
    training = prepare(job.window, previous.accepted if previous else (), policy.timezone, purpose)
    if previous and training.count < min(tuning.FIRST_ROWS, previous.rows) / 2:
        raise ValueError(f"the window holds only {training.count} rows with values")
    return training


def _fit(policy: Policy, training: Training, previous: Origin | None) -> list[Fitted]:
    """Fit a group of entities, splitting it where regimes or relations give their arrays other shapes."""
    scaled, results = _scale(policy, training), dict[int, Fitted]()
    found = [find_regimes(*given, policy.seed) for given in zip(scaled.values, training.each, strict=True)]
    for same in alike(one and (one.regimes.centres.shape, one.regimes.projection.shape) for one in found):
        part, regimes = _some(training, same), [found[i] for i in same]
        outcome = _expect(pick(scaled, same), regimes, part, previous)
        if isinstance(outcome, Training):
            return _fit(policy, outcome, previous)
        expected, profiles = outcome
        pairs = zip(expected.deviations.scaled, part.each, strict=True)
        relations = [find_relations(*given, policy.seed) for given in pairs]
        usable = part.normal[..., part.latest].any(axis=1).sum(axis=-1).tolist()
        for fewer in alike(zip(map(len, relations), usable, strict=True)):
            own = [(regimes[i], profiles[i]) for i in fewer]
            joined = join([relations[i] for i in fewer])
            fitted = _finish(policy, pick(expected, fewer), joined, own, _some(part, fewer))
            results.update(zip((same[i] for i in fewer), fitted, strict=True))
    return [results[entity] for entity in range(len(found))]


def _some(training: Training, entities: list[int]) -> Training:
    return training if len(entities) == len(training.each) else together([training.each[i] for i in entities])


def _scale(policy: Policy, training: Training) -> _Scaled:
    """Rates for what accumulates, and every feature on a scale near 1."""
    cells = training.cells
    counters = np.zeros((*cells.shape[:2], 1), bool)
    if policy.counters or policy.declared:
        counters[..., 0] = [list(map(policy.is_counter, one.names)) for one in training.each]
    found = readings.find_growth(cells[..., training.latest]) * training.purpose.ordered
    growth = np.where(counters, 1, found)
    read = readings.read(cells, training.times, growth, training.step, Last.nothing(cells))
    units = find_units(read.values, training)
    values = units.scale(read.values)
    values.clip(-SINGLE_RANGE, SINGLE_RANGE, out=values)
    return _Scaled(counters, growth, read, units, values.astype("f4"))


def _expect(
    scaled: _Scaled, found: list[Found | None], training: Training, previous: Origin | None
) -> tuple[_Expected, list[Profiles]] | Training:
    """What each feature should read: regimes, trends, habits, the recent level and the spread.

    If a change due for acceptance is still moving, returns a training without it, to fit again.
    """
    values, first = scaled.values, training.each[0]
    regimes = join([one.regimes for one in found if one]) if found[0] else Regimes.single(*values.shape[:2])
    labelled = named_regimes([one.labels if one else () for one in found], [t.labels for t in training.each])
    regime = regimes.assign(values, labelled)
    baseline, profiles, rest = fit_baseline(values, regimes, regime, training)
    wait = previous.patience if previous else patience(training.step, training.length)
    lasting = [change for change in first.window.lasting if change in first.accepted]
    if moving := [change for change in lasting if is_moving(rest[0], first, change, wait)]:
        return together([replace(first, accepted=tuple(one for one in first.accepted if one not in moving))])
    baseline = settle(baseline, rest, regime, training)
    expectation, profiles, deviations, memory = fit_band(
        scaled.units, baseline, profiles, values, rest, regime, scaled.read.elapsed, training
    )
    return _Expected(scaled, expectation, deviations, regime[..., training.latest], memory), profiles


def _finish(
    policy: Policy,
    expected: _Expected,
    relations: tuple[Relation, ...],
    own: list[tuple[Found | None, Profiles]],
    training: Training,
) -> Iterator[Fitted]:
    """Fit the scorer and the limits for missing and frozen features, and build each entity's model."""
    scaled, expectation, found = expected.scaled, expected.expectation, expected.deviations
    scorer, evidence, plots = fit_scorer(found, relations, training, policy)
    nothing = np.zeros_like(scaled.growth)
    absent = count_absent(training.cells, nothing)
    absence, churn = find_absence(absent, training)
    stillness = find_stillness(scaled.read.repeats, training).astype("f4")
    swings = find_swings(found.residuals, expectation.level.weights.sum(axis=0), training)
    stays = count_stays(found.residuals, swings, nothing.repeat(2, axis=-1))[1]
    step = np.full((len(own), 1, 1), training.step)
    unsigned = np.fmin.reduce(training.cells, axis=-1, keepdims=True) >= 0
    limits = stillness, absence.astype("f4"), swings
    # A rate across a stop would be far too low.
    rate_gap = np.where(policy.stops, expectation.spread.gap, np.inf).astype("f4")
    parameters = Parameters(
        step, scaled.counters, scaled.growth, rate_gap, unsigned, *limits, expectation, scorer
    )
    carries = split(Carry(scaled.read.last, expected.memory, evidence, absent[..., -1:], stays))
    regimes = expectation.baseline.regimes
    planes = regimes.plane(found.scaled, expected.regime) if regimes.projection.size else None
    for entity, (record, one, (named, profiles)) in enumerate(
        zip(split(parameters), training.each, own, strict=True)
    ):
        origin = _origin(policy, one, named.labels if named else (), bool(churn[entity]))
        distances = np.array([scorer.outside[entity].item(), scorer.page[entity].item()])
        limit, page_at = scorer.envelope(entity).chi2(distances).tolist()
        model = Model(one.names, origin, limit, page_at, record, profiles, carries[entity])
        if one.accepted and expectation.baseline.former.any():
            model = _after_a_change(model, parameters, one.window)
        plane = None if planes is None else planes[entity]
        yield Fitted(model, summarise(model, parameters, entity, plots[entity], plane))


def _origin(policy: Policy, training: Training, regimes: tuple[str, ...], churn: bool) -> Origin:
    rows, sparse = training.window.rows, set[str]()
    if len(rows.names) > len(training.names):
        old = np.isfinite(rows.values[: -tuning.FIRST_ROWS]).any(axis=0)
        sparse = {rows.names[i] for i in np.flatnonzero(old)}.difference(training.names)
    return Origin(
        rows=training.count,
        length=training.length,
        end=int(training.window.positions[-1]),
        step=training.step,
        accepted=training.accepted,
        sparse=tuple(sorted(sparse)),
        labels=tuple(sorted(set(rows.labels.tolist()) - {None})[: tuning.MOST_REGIMES + 1]),
        regimes=regimes,
        settings=settings_of(policy),
        timezone=policy.timezone,
        churn=churn,
    )


def _after_a_change(model: Model, parameters: Parameters, window: Window) -> Model:
    """Rescore the last rows for the carry: unlike the fit, scoring allows a return to the old level."""
    carry = stack(Carry, [model.carry])
    start = replace(carry, last=Last.nothing(carry.absent))
    scored = score(parameters, start, [model], [window.rows[-tuning.SLOW_HALF_LIFE :]]).carry
    carry = replace(carry, memory=scored.memory, evidence=scored.evidence)
    return model.with_carry(split(carry, model.carry.layout)[0])
