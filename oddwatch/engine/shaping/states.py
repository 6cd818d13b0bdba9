"""`only_when`, `settle` and `label`. What they read is a state, which holds until the next one comes."""

from collections.abc import Sequence

import numpy as np

from oddwatch.clock import to_span
from oddwatch.config.expression import Value, parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Bools
from oddwatch.engine.shaping.cells import cells_of, evaluate, find, with_column
from oddwatch.engine.shaping.memory import Memory, Remembered
from oddwatch.engine.tables import Table, Tables


def alone(rows: Tables, settings: MonitorSettings) -> Bools:
    """The rows that bring a state and no readings."""
    found = np.zeros(len(rows), bool)
    for order, columns in rows.parts:
        found[order] = not columns.names and any(find(columns, name) for name in settings.columns.states)
    return found


def left_out(rows: Tables, settings: MonitorSettings, memory: Memory) -> tuple[Bools, int, str]:
    """The rows to leave out; how many of them for want of a value; and the name of that value."""
    if not settings.only_when:
        return np.zeros(len(rows), bool), 0, ""
    condition, entities = parse(settings.only_when), memory.of_rows(rows)
    cells = {name: _held(name, cells_of(rows, name), entities) for name in sorted(condition.names)}
    met, settle, out = evaluate(condition, cells), to_span(settings.settle), []
    for entity, time, on in zip(entities, rows.times.tolist(), met, strict=True):
        if on and entity.off:
            entity.started = time
        entity.off = not on
        settling = entity.started is not None and 0 <= time - entity.started < settle
        out.append(entity.off or settling)
    undecided = [row for row, on in enumerate(met) if on is None]
    count, lacking = max((sum(own[row] is None for row in undecided), name) for name, own in cells.items())
    return np.array(out, bool), count, lacking


def with_label(rows: Tables, alone: Bools, settings: MonitorSettings, memory: Memory) -> Tables:
    """A label that comes apart from the readings holds until the next. One among them does not."""
    if not (label := settings.label):
        return rows
    names, apart = [find(columns, label) or label for _, columns in rows.parts], alone.copy()
    for (order, _), name in zip(rows.parts, names, strict=True):
        apart[order] |= name != label or bool(settings.pivot)
    if not apart.any() and not memory.entities:
        return rows
    labels = []
    for cell, entity, holds in zip(cells_of(rows, label), memory.of_rows(rows), apart.tolist(), strict=True):
        if holds and cell is not None:
            entity.label = cell
        labels.append(entity.label if cell is None else cell)
    rest = [Table(order, own.without(name)) for (order, own), name in zip(rows.parts, names, strict=True)]
    return with_column(Tables(rest, len(rows)), label, labels)


def _held(name: str, cells: Sequence[Value], entities: Sequence[Remembered]) -> list[Value]:
    """Fill each empty cell with its entity's latest value."""
    held = []
    for cell, entity in zip(cells, entities, strict=True):
        if cell is not None:
            entity.states[name] = cell
        held.append(entity.states.get(name))
    return held
