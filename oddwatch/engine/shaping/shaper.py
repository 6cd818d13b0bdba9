"""The stage between a source and the engine: `pivot`, `every`, `derive` and `only_when`, in that order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from oddwatch.clock import to_span
from oddwatch.config.expression import Expression, Value, parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools
from oddwatch.engine.intake import Admit, Intake, as_bad, latest_limit, take_in, take_tables
from oddwatch.engine.join import MAX_FEATURES
from oddwatch.engine.shaping.assembly import Assembly
from oddwatch.engine.shaping.cells import cells_of, find, with_column
from oddwatch.engine.shaping.interleaving import interleaving
from oddwatch.engine.shaping.memory import Memory, Remembered
from oddwatch.engine.tables import Table, Tables
from oddwatch.plugins import Batch, Row
from oddwatch.plugins.columns import Columns, name_of
from oddwatch.plugins.formats.chunk import no_column
from oddwatch.plugins.patterns import short_names

SAMPLE_ROWS = 200  # small batches are gathered up to this, to look for several series in them

# What follows a batch: "more" rows at once, "live" ones as they happen, "none" in this run, or "never" any.
Waiting = Literal["more", "live", "none", "never"]


class Shaper:
    def __init__(self, settings: MonitorSettings, policy: Policy, stored: Iterable[bytes] = ()) -> None:
        self._settings = settings
        self.memory = Memory(settings, stored)
        self.assembly = Assembly(settings, policy, self.memory) if settings.pivot or settings.every else None
        self._unmet = dict.fromkeys(sorted(settings.columns.inputs))  # names that no row has had
        self._names: dict[str, None] = {}  # those that rows have had meanwhile
        self._sample = Tables([], 0)
        self._kept_any = not settings.only

    def take_in(self, given: Sequence[Row], admit: Admit, now: int, waiting: Waiting) -> Intake:
        """Shape the rows, and split them by entity."""
        settings, refused = self._settings, dict[int, Exception]()
        rows, bad = take_tables(given, settings)
        misfit = self._interleaving(rows) or self._nothing_kept(rows, waiting)
        held = np.zeros(len(rows), bool)
        if self.assembly:
            self.assembly.add(rows, now, refused)
            bad += as_bad(rows, refused, settings)
            if waiting != "more":
                self.assembly.close_complete(everything=waiting == "never")
            if waiting == "live":
                self.assembly.close_overdue(now)
            rows, held = self.assembly.take()
        self._note_names(rows)
        alone = np.zeros(len(rows), bool)  # a state that came by itself
        for order, columns in rows.parts:
            alone[order] = not columns.names and any(find(columns, name) for name in settings.columns.states)
        for name, text in settings.derive.items():
            expression = parse(text)
            cells = {one: cells_of(rows, one) for one in expression.names}
            rows = with_column(rows, name, _evaluate(expression, cells))
        left_out, undecided = self._left_out(rows)
        rows = self._with_label(rows, alone)
        self.memory.forget_oldest()
        kept = np.flatnonzero(left_out | ~alone)
        intake = take_in(rows.select(kept), settings, admit)
        intake.bad[:0], intake.past_limit = bad, intake.past_limit or latest_limit(refused)
        intake.left_out = left_out[kept] if left_out.any() else None
        intake.held = held[kept] if held.any() else None
        intake.undecided, intake.misfit = undecided, misfit
        return intake

    def misfit(self, batch: Batch, intake: Intake) -> str | None:
        """Why the settings plainly do not fit the batch. A table's header shows all of its columns."""
        headed = isinstance(batch.rows, Columns) and intake.undecided[0] > 0 and not self._settings.pivot
        return intake.misfit or next(iter(self.unknown_names("only_when") if headed else ()), None)

    def unknown_names(self, key: str) -> list[str]:
        """Complaints about what `derive` or `only_when` names, and no row has had."""
        texts = (
            self._settings.derive.values() if key == "derive" else filter(None, [self._settings.only_when])
        )
        named = {name for text in texts for name in parse(text).names}
        return [f"{key}: {_why_unknown(name, self._names)}" for name in self._unmet if name in named]

    def _note_names(self, rows: Tables) -> None:
        for _, columns in rows.parts if self._unmet else ():
            self._unmet = {name: None for name in self._unmet if not find(columns, name)}
            if len(self._names) < MAX_FEATURES:
                self._names |= dict.fromkeys(map(str, (*columns.names, *columns.texts)))

    def _entities(self, rows: Tables) -> list[Remembered]:
        keys = rows.keys(self._settings.by)
        return list(map(self.memory.each(keys).__getitem__, keys))

    def _interleaving(self, rows: Tables) -> str | None:
        if 0 < len(rows) < SAMPLE_ROWS and len(self._sample) < SAMPLE_ROWS:
            rows = self._sample = Tables.joined([self._sample, rows])
        return interleaving(rows, self._settings)

    def _nothing_kept(self, rows: Tables, waiting: Waiting) -> str | None:
        if self._kept_any or not len(rows):
            return None
        pivot, names = self._settings.pivot, [name for _, columns in rows.parts for name in columns.names]
        names = list(dict.fromkeys(filter(None, rows.text(pivot.names) if pivot else names)))
        self._kept_any = any(map(self._settings.columns.watches, [*names, *self._settings.derive]))
        if self._kept_any or (pivot and waiting == "more"):
            return None
        return f"only: {no_column(self._settings.only[0], map(str, names))}"

    def _left_out(self, rows: Tables) -> tuple[Bools, tuple[int, str]]:
        """The rows that `only_when` and `settle` leave out; how many of them lack a value, and which."""
        settings, left_out = self._settings, list[bool]()
        if not settings.only_when:
            return np.zeros(len(rows), bool), (0, "")
        condition, entities = parse(settings.only_when), self._entities(rows)
        cells = {name: _hold(name, cells_of(rows, name), entities) for name in sorted(condition.names)}
        met, settle = _evaluate(condition, cells), to_span(settings.settle)
        for entity, time, on in zip(entities, rows.times.tolist(), met, strict=True):
            if on and entity.off:
                entity.started = time
            entity.off = not on
            settling = entity.started is not None and 0 <= time - entity.started < settle
            left_out.append(entity.off or settling)
        undecided = [row for row, on in enumerate(met) if on is None]
        count, name = max((sum(own[row] is None for row in undecided), name) for name, own in cells.items())
        why = f'only_when: "{name}" has had no value yet'
        return np.array(left_out, bool), (count, next(iter(self.unknown_names("only_when")), why))

    def _with_label(self, rows: Tables, alone: Bools) -> Tables:
        """A label that comes apart from the readings holds until the next. One among them does not."""
        if not (label := self._settings.label):
            return rows
        found, apart = [find(columns, label) or label for _, columns in rows.parts], alone.copy()
        for (order, _), name in zip(rows.parts, found, strict=True):
            apart[order] |= name != label or bool(self._settings.pivot)
        if not apart.any() and not self.memory.entities:
            return rows
        labels = []
        for cell, entity, lone in zip(
            cells_of(rows, label), self._entities(rows), apart.tolist(), strict=True
        ):
            if lone and cell is not None:
                entity.label = cell
            labels.append(entity.label if cell is None else cell)
        rest = [Table(order, own.without(name)) for (order, own), name in zip(rows.parts, found, strict=True)]
        return with_column(Tables(rest, len(rows)), label, labels)


def _hold(name: str, cells: Sequence[Value], entities: Sequence[Remembered]) -> list[Value]:
    """Fill each empty cell with its entity's latest value."""
    held = []
    for cell, entity in zip(cells, entities, strict=True):
        if cell is not None:
            entity.states[name] = cell
        held.append(entity.states.get(name))
    return held


def _evaluate(expression: Expression, columns: Mapping[str, Sequence[Value]]) -> list[Value]:
    typed = {
        (name, text): list(map(name_of if text else _number, columns[name]))
        for name, text in set(expression.inputs)
    }
    return expression.evaluate([typed[one] for one in expression.inputs])


def _number(cell: Value) -> Value:
    return None if isinstance(cell, str) else cell


def _why_unknown(name: str, names: Iterable[str]) -> str:
    if alike := [full for full in names if name in short_names(full)]:
        return f'"{name}" stands for several columns; name one in double quotes, as in "{alike[0]}"'
    return f"{no_column(name, names)} (text goes in single quotes)"
