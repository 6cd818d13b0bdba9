"""Takes a table's rows apart into readings: the names and values of the cells that are not empty."""

from collections.abc import Callable
from math import isfinite

from oddwatch.config.expression import Value
from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import BAD_NAME, is_valid_name
from oddwatch.plugins.columns import Columns
from oddwatch.plugins.source import Pivot

Readings = list[tuple[str, Value]]


def reader(columns: Columns, settings: MonitorSettings) -> Callable[[int], Readings | None]:
    """A function that gives a row's readings, None for an unwanted row, or ValueError for a bad one."""
    if pivot := settings.columns.pivot:
        return _long(columns, pivot, settings)
    return _wide(columns, lambda name: name not in settings.by and settings.columns.wants(name))


def _long(columns: Columns, pivot: Pivot, settings: MonitorSettings) -> Callable[[int], Readings | None]:
    names, numbers, words = (
        columns.text(pivot.names),
        columns.numbers(pivot.values),
        columns.texts.get(pivot.values),
    )
    no_values, wanted = words is None and pivot.values not in columns.names, dict[str, bool]()
    # A state may be a column of its own, beside the names and the values.
    states = settings.columns.states.intersection([*columns.names, *columns.texts]) - {*pivot, *settings.by}
    beside = _wide(columns, states.__contains__)

    def read(row: int) -> Readings | None:
        if (name := names[row]) is None or no_values:
            raise ValueError(f'pivot: it has nothing under "{pivot.values if no_values else pivot.names}"')
        if name not in wanted:
            if not is_valid_name(name):
                raise ValueError(BAD_NAME)
            wanted[name] = name not in settings.by and settings.columns.wants(name)
        if not wanted[name]:
            return None
        number = numbers.item(row)
        value = number if isfinite(number) else words[row] if words else None
        own: Readings = [(name, value)] if value is not None else []
        return own + beside(row) if states else own

    return read


def _wide(columns: Columns, wanted: Callable[[str], bool]) -> Callable[[int], Readings]:
    at = [index for index, name in enumerate(columns.names) if is_valid_name(name) and wanted(name)]
    names, numbers = [columns.names[index] for index in at], columns.values.take(at, axis=1)
    texts = [(name, cells) for name, cells in columns.texts.items() if is_valid_name(name) and wanted(name)]

    def read(row: int) -> Readings:
        pairs = zip(names, numbers[row].tolist(), strict=True)
        readings: Readings = [pair for pair in pairs if isfinite(pair[1])]
        return readings + [(name, cells[row]) for name, cells in texts if cells[row]]

    return read
