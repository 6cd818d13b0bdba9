"""Scores rows against models. Entities whose models have the same layout share each array operation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddwatch.detect import clock, tuning
from oddwatch.detect.expected import readings
from oddwatch.detect.expected.band import Deviations, Setting, Workings
from oddwatch.detect.expected.presence import count_absent
from oddwatch.detect.expected.readings import Readings
from oddwatch.detect.expected.regimes import named_regimes
from oddwatch.detect.expected.swings import count_stays
from oddwatch.detect.model import Carry, Model, Parameters
from oddwatch.detect.rows import Bools, Floats, Ints, Rows
from oddwatch.detect.scoring.envelope import p_value
from oddwatch.detect.stacking import alike, pick, split, stack, stack_arrays

CELLS = 50_000  # scored at a time, which keeps the work in cache
MODEL_CELLS = 200  # a model's own arrays take about as much room as this many cells


@dataclass(frozen=True, eq=False)
class Scoring:
    """Rows as their models see them. Most arrays are entities x features x rows."""

    parameters: Parameters
    cells: Floats
    read: Readings
    deviations: Deviations
    workings: Workings
    absent: Floats  # rows for which each feature has been empty
    frozen: Bools
    parts: Floats  # each feature's part of the distance
    lately: Floats  # its mean deviation over the last few rows, times its side
    chi2: Floats
    p_value: Floats
    carry: Carry

    def band(self, rows: Ints | slice) -> Floats:
        """Seen, expected, low and high: rates for declared counters, and else as the source gives them."""
        own, read = self.parameters, self.read
        band = own.expectation.band(self.deviations.scaled, self.workings, rows)
        gauge = own.gauges
        if gauge.any():
            seconds = read.elapsed[..., rows].clip(0) / clock.SECOND
            band = np.where(gauge, read.before[..., rows] + band * seconds, band)
        # Nobody expects a negative count. A feature that has just been negative may be so again.
        unsigned = own.counters | (own.unsigned & ~(read.before[..., rows] < 0))
        band = np.where(unsigned & (band < 0), 0, band)
        return np.stack([np.where(gauge, self.cells[..., rows], read.values[..., rows]), *band])


class Scored:
    """One entity's share of a scoring. Tables are features x rows."""

    def __init__(self, scoring: Scoring, entity: int, model: Model, rows: Rows) -> None:
        self._scoring, self._entity, self.model, self.rows = scoring, entity, model, rows
        self.cells, self.spreads = scoring.cells[entity], scoring.deviations.spreads[entity]
        self.absent, self.absence = scoring.absent[entity], scoring.parameters.absence[entity]
        self.frozen: Bools = scoring.frozen[entity]
        self.parts: Floats = scoring.parts[entity]
        self.lately = scoring.lately[entity] * scoring.deviations.sides[entity]
        self.chi2, self.envelope = scoring.chi2[entity, 0], scoring.parameters.scorer.envelope(entity)

    @cached_property
    def _alone(self) -> Scoring:
        return pick(self._scoring, [self._entity]) if len(self._scoring.chi2) > 1 else self._scoring

    def band(self, rows: Ints) -> Floats:
        return self._alone.band(rows)[:, 0]

    @property
    def gauges(self) -> Bools:
        return np.asarray(self._alone.parameters.gauges[0])

    def from_baseline(self, rows: Ints, otherwise: Floats) -> tuple[Floats, Bools]:
        """Each cell's offset in its own units, and whether that is further than the feature usually goes.

        A feature that has never moved has no scale, and gets `otherwise`.
        """
        expectation, entity = self._scoring.parameters.expectation, self._entity
        size, (lowest, highest) = expectation.units.size[entity], expectation.level.range.usual[:, entity]
        residuals = self._scoring.deviations.residuals[entity][:, rows]
        return np.where(size > 0, residuals * size, otherwise), (residuals < lowest) | (residuals > highest)


def score(
    parameters: Parameters, carry: Carry, models: Sequence[Model], rows: Sequence[Rows], single: bool = False
) -> Scoring:
    """Score each model's rows, starting from `carry`. All models must have the same number of rows.

    `parameters` are those of `models`, stacked. `single` allows float32.
    """
    cells = stack_arrays([own.columns(model.names) for model, own in zip(models, rows, strict=True)])
    cells, times = readings.tidy(cells.mT), stack_arrays([own.times for own in rows])[:, None]
    local, width = clock.local(times, models[0].origin.timezone), cells.shape[1]
    labelled = named_regimes([model.origin.regimes for model in models], [own.labels for own in rows])
    setting = Setting.of([model.profiles for model in models], times, local, labelled, width)

    read = readings.read(cells, times, parameters.growth, parameters.step, carry.last, parameters.rate_gap)
    found, workings, memory = parameters.expectation.deviate(read, setting, carry.memory, single)
    parts, lately, evidence = parameters.scorer.measure(found, carry.evidence)
    stopped, stays = count_stays(found.residuals, parameters.swings, carry.stays)
    overdue = np.maximum(read.repeats / parameters.stillness, stopped)
    if (frozen := overdue >= 1).any():
        frozen = frozen & ~np.isnan(cells)
        parts += frozen * parameters.scorer.page * (tuning.FROZEN + np.log(overdue.clip(1)))
    chi2 = parts.sum(axis=1, keepdims=True).astype(float)
    for entity, distances in enumerate(chi2):
        chi2[entity] = parameters.scorer.envelope(entity).chi2(distances)

    absent = count_absent(cells, carry.absent)
    after = Carry(read.last, memory, evidence, absent[..., -1:], stays)
    p = p_value(chi2, width)
    return Scoring(parameters, cells, read, found, workings, absent, frozen, parts, lately, chi2, p, after)


def score_all(
    models: Sequence[Model], rows: Sequence[Rows]
) -> Iterator[tuple[list[int], Scoring, list[Model]]]:
    """Score in groups of equal shape. Yields each group's indices, scoring and updated models."""
    keys = ((m.parameters.layout, m.origin.timezone, len(own)) for m, own in zip(models, rows, strict=True))
    for group in alike(keys):
        size = max(1, CELLS // (len(rows[group[0]]) * len(models[group[0]].names) + MODEL_CELLS))
        for start in range(0, len(group), size):
            indices = group[start : start + size]
            some = [models[i] for i in indices]
            parameters = stack(Parameters, [model.parameters for model in some])
            carry = stack(Carry, [model.carry for model in some])
            scoring = score(parameters, carry, some, [rows[i] for i in indices])
            carries = split(scoring.carry, some[0].carry.layout)
            yield indices, scoring, list(map(Model.with_carry, some, carries, strict=True))


def rows_at_once(model: Model) -> int:
    """How many rows to score in one call, so that memory stays small."""
    return max(64, CELLS // len(model.names))


def carry_through(models: Sequence[Model], rows: Sequence[Rows]) -> list[Model]:
    """Score each model's rows, if any, only to update its carry. Returns the updated models."""
    after, left = list(models), {i: own for i, own in enumerate(rows) if len(own)}
    while left:
        which, sizes = list(left), [rows_at_once(models[i]) for i in left]
        heads = [left[i][:size] for i, size in zip(which, sizes, strict=True)]
        for some, _, carried in score_all([after[i] for i in which], heads):
            for at, model in zip(some, carried, strict=True):
                after[which[at]] = model
        left = {i: left[i][size:] for i, size in zip(which, sizes, strict=True) if len(left[i]) > size}
    return after
