"""`only_when`, `settle` and `label`. What they read is a state, which holds until the next one comes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddwatch.clock import to_span
from oddwatch.config.expression import Value, parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Bools
from oddwatch.engine.shaping.cells import cells_of, evaluate, find, with_column
from oddwatch.engine.shaping.memory import Memory, State
from oddwatch.engine.tables import Table, Tables


class Lack(NamedTuple):
    """A name in `only_when` for which an entity has had no value."""

    entity: str
    name: str
    span: int  # by the rows' clock


def alone(rows: Tables, settings: MonitorSettings) -> Bools:
    """The rows that bring a state and no readings."""
    found = np.zeros(len(rows), bool)
    for order, columns in rows.parts:
        found[order] = not columns.names and any(find(columns, name) for name in settings.columns.states)
    return found


def left_out(rows: Tables, settings: MonitorSettings, memory: Memory, now: int) -> tuple[Bools, list[Lack]]:
    """The rows to leave out, and the entities whose latest rows are left out for want of a value."""
    if not settings.only_when:
        return np.zeros(len(rows), bool), []
    condition, entities, times = parse(settings.only_when), memory.of_rows(rows), rows.times.tolist()
    cells = {
        name: _held(
            cells_of(rows, name), [one.states.setdefault(name, State()) for one in entities], times, now
        )
        for name in sorted(condition.names)
    }
    settle, out = to_span(settings.settle), []
    for entity, time, met in zip(entities, times, evaluate(condition, cells), strict=True):
        was_off = entity.on.value == 0
        if entity.on.update(float(bool(met)), time, now):
            entity.started = time if met and was_off else entity.started
            entity.undecided = (entity.undecided or time) if met is None else None
        settling = entity.started is not None and 0 <= time - entity.started < settle
        out.append(not met or settling)
    lacks = [
        Lack(entity.name, name, entity.on.time - entity.undecided)
        for entity in dict.fromkeys(entities)
        if entity.undecided
        for name, state in entity.states.items()
        if state.value is None
    ]
    return np.array(out, bool), lacks


def with_label(rows: Tables, alone: Bools, settings: MonitorSettings, memory: Memory, now: int) -> Tables:
    """A label that comes apart from the readings holds until the next. One among them does not."""
    if not (label := settings.label):
        return rows
    names, apart = [find(columns, label) or label for _, columns in rows.parts], alone.copy()
    for (order, _), name in zip(rows.parts, names, strict=True):
        apart[order] |= name != label or bool(settings.pivot)
    if not apart.any() and not memory.entities:
        return rows
    labels, cells = [], cells_of(rows, label)
    for cell, entity, time, holds in zip(
        cells, memory.of_rows(rows), rows.times.tolist(), apart, strict=True
    ):
        if holds and cell is not None:
            entity.label.update(cell, time, now)
        labels.append(entity.label.value if cell is None else cell)
    rest = [Table(order, own.without(name)) for (order, own), name in zip(rows.parts, names, strict=True)]
    return with_column(Tables(rest, len(rows)), label, labels)


def _held(cells: Sequence[Value], states: Sequence[State], times: Sequence[int], now: int) -> list[Value]:
    """Fill each empty cell with its entity's latest value."""
    held = []
    for cell, state, time in zip(cells, states, times, strict=True):
        if cell is not None:
            state.update(cell, time, now)
        held.append(state.value if cell is None else cell)
    return held
