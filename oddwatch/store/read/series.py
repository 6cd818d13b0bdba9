"""Reads every stored reading with its band, an entity at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import select

from oddwatch.clock import Clock
from oddwatch.detect.rows import Ints
from oddwatch.series.values import Part, Series
from oddwatch.store.database import Database
from oddwatch.store.read.bands import load_with_earlier
from oddwatch.store.read.filters import (
    Filters,
    Found,
    VerdictState,
    check_features,
    check_filters,
    find_entities,
    span,
)
from oddwatch.store.read.paging import PAGE, Place, page_of
from oddwatch.store.read.rows import name_lists
from oddwatch.store.read.verdicts import conditions
from oddwatch.store.tables import incidents, rows

CELLS = 200_000  # read at a time


def find_series(database: Database, filters: Filters, features: Sequence[str] = ()) -> Iterator[Part]:
    """By monitor and entity, then by time, then by feature."""
    check_filters(filters, VerdictState, "rows")
    times = span(filters.get("since"), filters.get("until"), Clock().now())
    entities = entities_with(database, filters.get("monitor"), filters.get("entity"), features)
    key = rows.c["time", "position"]
    query = select(*key).outerjoin_from(rows, incidents, incidents.c.id == rows.c.incident_id)

    def parts(entity: Found) -> Iterator[Part]:
        own, place = query.where(rows.c.entity_id == entity.id, *conditions(filters)), Place()
        while True:
            with database.read() as connection:
                page = connection.execute(page_of(own, key, times, place, False, PAGE)).all()
            for series in at_positions(
                database, entity.id, np.array([row.position for row in page]), features
            ):
                yield Part(entity.monitor, entity.name, series)
            if len(page) < PAGE:
                return
            place = tuple(page[-1])

    return (part for entity in entities for part in parts(entity))


def entities_with(
    database: Database, monitor: str | None, entity: str | None, features: Sequence[str]
) -> list[Found]:
    """The entities that match, in order. Raises if none of them has one of the features."""
    with database.read() as connection:
        entities = find_entities(connection, monitor, entity)
        check_features(connection, features, (one.id for one in entities))
    return sorted(entities, key=lambda one: (one.monitor, one.name))


def at_positions(
    database: Database, entity_id: int, positions: Ints, features: Sequence[str]
) -> Iterator[Series]:
    """These rows in this order, in parts that are small enough."""
    if not len(positions):
        return
    with database.read() as connection:
        _, lists = name_lists(connection, entity_id, int(positions.min()), int(positions.max()))
    size = CELLS // (len(set().union(*lists)) + 1) + 1
    for start in range(0, len(positions), size):
        wanted = positions[start : start + size]
        with database.read() as connection:
            found = load_with_earlier(connection, entity_id, wanted).only(features)
        # Retention may have deleted some meanwhile.
        yield found.series(found.positions.searchsorted(wanted[np.isin(wanted, found.positions)]))
