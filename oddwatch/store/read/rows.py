"""Reads an entity's rows back as arrays, for refits and for feedback."""

from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, Select, Text, bindparam, cast, select

from oddwatch.detect.rows import Ints, Rows, Window
from oddwatch.store.tables import incidents, rows

_ITS = rows.c.entity_id == bindparam("entity")
_WINDOW = (
    select(*rows.c["position", "time", "label", "anomaly"], incidents.c.number, cast(rows.c.features, Text))
    .outerjoin_from(rows, incidents, incidents.c.id == rows.c.incident_id)
    .where(_ITS)
)
_RUN = _WINDOW.where(rows.c.position >= bindparam("first"), rows.c.position < bindparam("end"))
_SCATTERED = _WINDOW.where(rows.c.position.in_(bindparam("positions", expanding=True)))
_CALM = _WINDOW.where(rows.c.position < bindparam("end"), rows.c.incident_id.is_(None))
_EARLIEST = select(rows.c.time, rows.c.position).where(_ITS, rows.c.time >= bindparam("time"))


def earliest_from(connection: Connection, entity_id: int, time: int, count: int) -> list[tuple[int, int]]:
    """Time and position of the `count` earliest rows from `time` on."""
    query = _EARLIEST.order_by(rows.c.time, rows.c.position).limit(count)
    return [(t, p) for t, p in connection.execute(query, {"entity": entity_id, "time": time})]


def between(connection: Connection, entity_id: int, first: int, end: int) -> list[Window]:
    """The rows at positions [first, end), as far as they are still stored."""
    return _parts(connection, _RUN.order_by(rows.c.position), entity=entity_id, first=first, end=end)


def at_positions(connection: Connection, entity_id: int, positions: Ints) -> list[Window]:
    """`positions` are in order, and most of them are in one run at the end."""
    scattered = int(np.flatnonzero(np.diff(positions) > 1).max(initial=-1)) + 1
    parts = between(connection, entity_id, int(positions[scattered]), int(positions[-1]) + 1)
    if not scattered:
        return parts
    query = _SCATTERED.order_by(rows.c.position)
    return _parts(connection, query, entity=entity_id, positions=positions[:scattered].tolist()) + parts


def calm_before(connection: Connection, entity_id: int, end: int, count: int) -> list[Window]:
    """The last rows outside incidents before a position."""
    query = _CALM.order_by(rows.c.position.desc()).limit(count)
    return [part[::-1] for part in _parts(connection, query, entity=entity_id, end=end)]


def _parts(connection: Connection, query: Select[Any], **values: Any) -> list[Window]:
    """A part for each set of feature names."""
    alike: dict[tuple[str, ...], list[Any]] = {}
    for record in connection.execute(query, values):
        features = orjson.loads(record[-1])
        alike.setdefault(tuple(features), []).append((*record[:-1], list(features.values())))
    parts = []
    for names, records in alike.items():
        positions, times, labels, anomaly, numbers, cells = zip(*records, strict=True)
        own = Rows(np.array(times), names, np.array(cells, float), np.array(labels, object))
        parts.append(Window(own, np.array(positions), np.array(anomaly), np.array([n or 0 for n in numbers])))
    return parts
