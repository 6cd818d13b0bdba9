"""Reads and replaces the columns that an expression or `label` names."""

from collections.abc import Mapping, Sequence

import numpy as np

from oddwatch.config.expression import Expression, Value
from oddwatch.engine.tables import Table, Tables
from oddwatch.plugins.columns import Columns, name_of
from oddwatch.plugins.patterns import short_names


def find(columns: Columns, name: str) -> str | None:
    """The column of this name, or else the only one that has it as a short name."""
    if name in columns.texts or name in columns.names:
        return name
    found = {full for full in (*columns.names, *columns.texts) if name in short_names(full)}
    return found.pop() if len(found) == 1 else None


def cells_of(rows: Tables, name: str) -> list[Value]:
    cells = np.full(len(rows), None)
    for order, columns in rows.parts:
        if full := find(columns, name):
            numbers = columns.numbers(full)
            cells[order] = np.where(np.isfinite(numbers), numbers, np.array(columns.texts.get(full), object))
    return list(cells)


def with_column(rows: Tables, name: str, cells: Sequence[Value]) -> Tables:
    numbers = np.array([None if isinstance(cell, str) else cell for cell in cells], float)
    words = np.array([cell if isinstance(cell, str) else None for cell in cells], object)
    parts = []
    for order, columns in rows.parts:
        rest, own = columns.without(name), words[order].tolist()
        values = np.column_stack([rest.values, numbers[order]])
        texts = {**rest.texts, name: own} if any(own) else rest.texts
        parts.append(Table(order, Columns(rest.times, (*rest.names, name), values, texts)))
    return Tables(parts, len(rows))


def evaluate(expression: Expression, cells: Mapping[str, Sequence[Value]]) -> list[Value]:
    """The expression's value for each row, from the cells of the columns that it names."""
    typed = {
        one: list(map(name_of if one.text else _number, cells[one.name])) for one in set(expression.inputs)
    }
    return expression.evaluate([typed[one] for one in expression.inputs])


def _number(cell: Value) -> Value:
    return None if isinstance(cell, str) else cell
