"""Reads an entity's rows back as arrays, for refits and for feedback."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, Select, Text, bindparam, cast, func, select

from oddwatch.detect.rows import Floats, Ints, Rows, Window
from oddwatch.store.read.filters import ids
from oddwatch.store.tables import feature_names, incidents, rows

_ITS = rows.c.entity_id == bindparam("entity")
_WINDOW = (
    select(*rows.c["position", "time", "label", "anomaly"], incidents.c.number, cast(rows.c.cells, Text))
    .outerjoin_from(rows, incidents, incidents.c.id == rows.c.incident_id)
    .where(_ITS)
)
_RUN = _WINDOW.where(rows.c.position >= bindparam("first"), rows.c.position < bindparam("end"))
_SCORED = rows.c.position >= 0  # the others were left out
_CALM = _WINDOW.where(_SCORED, rows.c.position < bindparam("end"), rows.c.incident_id.is_(None))
# The + 0 keeps SQLite on the index by time.
_EARLIEST = select(rows.c.time, rows.c.position).where(
    _ITS, rows.c.time >= bindparam("time"), rows.c.position + 0 >= 0
)
_FIRST, _ITS_NAMES = feature_names.c.first_position, feature_names.c.entity_id == bindparam("entity")
_IN_FORCE = select(func.max(_FIRST)).where(_ITS_NAMES, bindparam("first") >= _FIRST).correlate(None)
_NAMES = (
    select(_FIRST, feature_names.c.names)
    .where(_ITS_NAMES, _FIRST.between(_IN_FORCE.scalar_subquery(), bindparam("last")))
    .order_by(_FIRST)
)


def earliest_from(connection: Connection, entity_id: int, time: int, count: int) -> list[tuple[int, int]]:
    """Time and position of the `count` earliest rows from `time` on."""
    query = _EARLIEST.order_by(rows.c.time, rows.c.position).limit(count)
    return [(t, p) for t, p in connection.execute(query, {"entity": entity_id, "time": time})]


def between(connection: Connection, entity_id: int, first: int, end: int) -> list[Window]:
    """The rows at positions [first, end), as far as they are still stored."""
    return _parts(connection, _RUN, entity=entity_id, first=first, end=end)


def at_positions(connection: Connection, entity_id: int, positions: Ints) -> list[Window]:
    """`positions` are in order, and most of them are in one run at the end."""
    scattered = int(np.flatnonzero(np.diff(positions) > 1).max(initial=-1)) + 1
    parts = between(connection, entity_id, int(positions[scattered]), int(positions[-1]) + 1)
    if not scattered:
        return parts
    return scattered_rows(connection, entity_id, positions[:scattered].tolist()) + parts


def scattered_rows(connection: Connection, entity_id: int, positions: Sequence[int]) -> list[Window]:
    return _parts(connection, _WINDOW.where(rows.c.position.in_(ids(positions))), entity=entity_id)


def calm_before(connection: Connection, entity_id: int, end: int, count: int) -> list[Window]:
    """The last rows outside incidents before a position."""
    return _parts(connection, _CALM.order_by(rows.c.position.desc()).limit(count), entity=entity_id, end=end)


def name_lists(
    connection: Connection, entity_id: int, first: int, last: int
) -> tuple[list[int], list[list[str]]]:
    """Where each list of feature names begins that holds from position `first` to `last`, and the lists."""
    found = connection.execute(_NAMES, {"entity": entity_id, "first": first, "last": last}).all()
    return [row.first_position for row in found], [row.names for row in found]


def parse_cells(
    connection: Connection, entity_id: int, positions: Sequence[int], cells: Sequence[str]
) -> Iterator[tuple[slice, tuple[str, ...], Floats]]:
    """Splits ascending rows by their feature names. Yields each run, its names and its values."""
    firsts, lists = name_lists(connection, entity_id, positions[0], positions[-1])
    edges = [*np.searchsorted(positions, firsts).tolist(), len(positions)]
    for names, (start, end) in zip(lists, pairwise(edges), strict=True):
        if start < end:
            matrix = np.array(orjson.loads(f"[{','.join(cells[start:end])}]"), float)
            yield slice(start, end), tuple(names), matrix


def _parts(connection: Connection, query: Select[Any], **values: Any) -> list[Window]:
    """A part for each set of feature names."""
    if not (found := sorted(map(tuple, connection.execute(query, values)))):
        return []
    positions, times, labels, anomaly, numbers, cells = zip(*found, strict=True)
    parts = []
    for own, names, matrix in parse_cells(connection, values["entity"], positions, cells):
        part = Rows(np.array(times[own]), names, matrix, np.array(labels[own], object))
        incident = np.array([number or 0 for number in numbers[own]])
        parts.append(Window(part, np.array(positions[own]), np.array(anomaly[own]), incident))
    return parts
