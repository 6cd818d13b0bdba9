"""From one decoded JSON object to a row."""

from collections.abc import Mapping, Set
from datetime import datetime
from typing import Any

from oddwatch.plugins import Context, Row
from oddwatch.plugins.formats.numbers import as_text, to_number
from oddwatch.plugins.formats.times import parse_time, time_key

MAX_DEPTH = 8
MAX_NAME = 1_000  # a long key is copied into every name below it
MAX_COLUMNS = 10_000

_PLAIN = {float, int, bool, str, type(None)}


def to_row(
    record: object, context: Context, default_time: datetime | None = None, time: str | None = None
) -> Row:
    """The row that a JSON object describes, or a ValueError that says why there is none.

    `time` names the key that holds the time; by default it is `time_key`'s choice.
    """
    cells = flatten(record, context.ignore)
    key = time or time_key(cells)
    stamp = None if key is None else cells.pop(key, None)
    moment = default_time if stamp is None else parse_time(stamp, context.timezone)
    if moment is None:
        raise ValueError(f'no time under "{key or "time"}"')
    return Row(moment, to_values(cells, context))


def flatten(record: object, ignore: Set[str] = frozenset()) -> dict[str, Any]:
    """An object's cells, with `{"disk": {"used": 1}}` as `disk.used`, less those under ignored names."""
    if not isinstance(record, Mapping):
        raise ValueError('expected an object, such as {"time": "2024-03-01T12:00:00Z", "load": 0.4}')
    cells: dict[str, Any] = {}
    if _is_flat(record) and ignore.isdisjoint(record):
        return dict(record)

    def add(prefix: str, members: Mapping[str, Any], depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"objects are nested more than {MAX_DEPTH} deep")
        for key, value in members.items():
            name = f"{prefix}{key}"
            if len(name) > MAX_NAME:
                raise ValueError(f"a name is longer than {MAX_NAME:,} characters")
            if name in ignore:
                continue
            if isinstance(value, dict):
                add(f"{name}.", value, depth + 1)
            elif name in cells:
                raise ValueError(f'two values have the name "{name:.60}"')
            else:
                cells[name] = value
        if len(cells) > MAX_COLUMNS:
            raise ValueError(f"more than {MAX_COLUMNS:,} values")

    add("", record, 1)
    return cells


def _is_flat(record: Mapping[str, Any]) -> bool:
    kinds, names = set(map(type, record.values())), set(map(type, record))
    plain = kinds <= _PLAIN and names == {str} and len(record) <= MAX_COLUMNS
    return plain and max(map(len, record)) <= MAX_NAME


def to_values(cells: Mapping[str, Any], context: Context) -> dict[str, float | str | None]:
    """Flat cells as a row's values."""
    text, values = context.text_columns, dict[str, float | str | None]()
    for name, cell in cells.items():
        if name in text:
            values[name] = as_text(cell)
        elif type(cell) is float and cell - cell == 0:  # most cells are finite floats, and need no call
            values[name] = cell
        else:
            values[name] = to_number(cell, None, name)
    return values
