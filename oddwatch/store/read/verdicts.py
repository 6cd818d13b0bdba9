"""Reads verdicts in time order.

Rows are indexed by entity first, so time order needs a sort. Reading in short spans keeps each sort small.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

from oddwatch.clock import SECOND, Clock, to_datetime
from oddwatch.records import Verdict
from oddwatch.store import tables
from oddwatch.store.database import Database, storable
from oddwatch.store.read.filters import Filters, Found, VerdictState, check_filters, find_entities, ids, span
from oddwatch.store.read.paging import PAGE, Place, narrowed, page_of

SEEK_ROWS = 10  # rows per entity added to a span's size, since each entity costs a seek of about that many
GROWTH = 16  # a span is at most this many times as wide as the last

Limits = dict[int | None, tuple[float | None, float | None]]  # envelope and page_at, by model

_row = tables.rows.c
_KEY = _row["time", "entity_id", "position"]
_VERDICTS = (
    select(*_KEY, *_row["chi2", "p_value", "anomaly", "incident_id", "model_id"])
    .add_columns(cast(_row.blamed, Text), tables.incidents.c.kind)
    .outerjoin_from(tables.rows, tables.incidents, tables.incidents.c.id == _row.incident_id)
)


def find_verdicts(
    database: Database, filters: Filters, newest_first: bool, after: Place | None = None, page: int = PAGE
) -> Iterator[tuple[Place, Verdict]]:
    """Rows of one time go by entity, then by arrival. `page` is how many are likely to be wanted."""
    check_filters(filters, VerdictState, "verdicts")
    times = narrowed(span(filters.get("since"), filters.get("until"), Clock().now()), after, newest_first)
    with database.read() as connection:
        entities = find_entities(connection, filters.get("monitor"), filters.get("entity"))
    whose = {entity.id: (entity.monitor, entity.name) for entity in entities}
    query = _VERDICTS.where(_row.entity_id.in_(ids(whose)), *conditions(filters))
    feature, most = filters.get("feature"), PAGE + SEEK_ROWS * len(whose)

    def pages(place: Place | None, size: int) -> Iterator[tuple[Place, Verdict]]:
        limits: Limits = {}
        for within in _spans(database, list(whose), times, newest_first, min(most, page + len(whose)), most):
            while True:
                with database.read() as connection:
                    found = connection.execute(page_of(query, _KEY, within, place, newest_first, size)).all()
                    limits = model_limits(connection, {row[7] for row in found}, limits)
                for time, entity, position, chi2, p_value, anomaly, incident, model, names, kind in found:
                    place, blamed = (time, entity, position), tuple(orjson.loads(names)) if names else ()
                    if not feature or feature in blamed:
                        judged = to_datetime(time), chi2, p_value, anomaly, incident, blamed
                        yield place, Verdict(*judged, *whose[entity], *limits[model], kind)
                if len(found) < size:
                    break
                size = most

    return pages(after, page)


def _spans(
    database: Database, entities: Sequence[int], times: tuple[int, int], backwards: bool, size: int, most: int
) -> Iterator[tuple[int, int]]:
    """Spans of time that cover the entities' rows. Each has under `size` rows, which grows to `most`.

    A span holds more only if they all have the same time.
    """
    (since, until), width = times, SECOND
    while True:
        with database.read() as connection:
            if (start := _next_time(connection, entities, since, until, backwards)) is None:
                return
            while True:
                within = (start + 1 - width, start + 1) if backwards else (start, start + width)
                within = max(since, within[0]), min(until, within[1])
                count, latest = _count(connection, entities, within, size)
                if count < size or width == 1:
                    break
                width = max(1, width // GROWTH)
        if latest is not None:  # rows that are stored meanwhile must fall into a later span
            within = within[0], latest + 1
        yield within
        since, until = (since, within[0]) if backwards else (within[1], until)
        size = min(2 * size, most)
        width = max(1, min(GROWTH * width, width * size * 3 // (4 * max(count, 1))))


def _next_time(
    connection: Connection, entities: Sequence[int], since: int, until: int, backwards: bool
) -> int | None:
    entity, nearest = tables.entities.c.id, func.max if backwards else func.min
    own = select(nearest(_row.time)).where(_row.entity_id == entity, _row.time >= since, _row.time < until)
    time: int | None = connection.scalar(
        select(nearest(own.scalar_subquery())).where(entity.in_(ids(entities)))
    )
    return time


def _count(connection: Connection, entities: Sequence[int], times: tuple[int, int], most: int) -> Found:
    """How many rows lie within `times`, up to `most`, and the latest time among those."""
    within = _row.entity_id.in_(ids(entities)), _row.time >= times[0], _row.time < times[1]
    some = select(_row.time).where(*within).limit(most).subquery()
    return connection.execute(select(func.count(), func.max(some.c.time))).one()


def model_limits(connection: Connection, models: set[Any], known: Limits) -> Limits:
    """Each model's limits. They are read once and not joined to each row, which would be slow."""
    limits = {model_id: known.get(model_id, (None, None)) for model_id in models}
    if new := models - {None, *known}:
        model = tables.models.c
        query = select(model.id, model.chi2_limit, model.page_at).where(model.id.in_(ids(new)))
        limits |= {row.id: (row.chi2_limit, row.page_at) for row in connection.execute(query)}
    return limits


def conditions(filters: Filters) -> Iterator[ColumnElement[bool]]:
    if kind := filters.get("kind"):
        yield tables.incidents.c.kind == kind
    if filters.get("feature"):
        yield _row.blamed.is_not(None)
    if label := filters.get("label"):
        yield _row.label == storable(label)
    if state := filters.get("state"):
        yield {
            "anomaly": _row.anomaly,
            "normal": _row.chi2.is_not(None) & ~_row.anomaly & _row.incident_id.is_(None),
            "incident": _row.incident_id.is_not(None),
            "warm-up": _row.chi2.is_(None),
        }[state]
