"""An entity's features with their bands over any range, thinned out for a chart."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from sqlalchemy import bindparam, select

from oddwatch.clock import Clock
from oddwatch.plugins.units import shown_unit
from oddwatch.series.thinning import POINTS, FeatureSeries, by_feature, keep_extremes
from oddwatch.series.values import Part, Series, join_series
from oddwatch.store.database import Database
from oddwatch.store.read.cover import Cover
from oddwatch.store.read.filters import Filters, Found, check_features, one_entity, span
from oddwatch.store.read.series import CELLS, at_positions, entities_with
from oddwatch.store.read.timeline import extent
from oddwatch.store.tables import entities, monitors, rows

_IN_RANGE = (
    select(rows.c.position)
    .where(
        rows.c.entity_id == bindparam("entity"), rows.c.time.between(bindparam("first"), bindparam("last"))
    )
    .limit(POINTS + 1)
)
_DECLARED = select(monitors.c.declared).join_from(entities, monitors)


def chart_series(
    database: Database, monitor: str, entity: str | None, since: int, until: int, features: Sequence[str] = ()
) -> list[FeatureSeries]:
    """By name. Each has about POINTS readings at most."""
    with database.read() as connection:
        entity_id = one_entity(connection, monitor, entity).id
        check_features(connection, features, [entity_id])
        declared = connection.scalar(_DECLARED.where(entities.c.id == entity_id)) or {}
    unit_of = partial(shown_unit, declared.get("units", {}))
    return by_feature(*_thinned(database, entity_id, since, until, features), unit_of)


def find_thinned(database: Database, filters: Filters, features: Sequence[str] = ()) -> Iterator[Part]:
    """As `find_series`, thinned out. It takes the filters of monitor, entity and time."""
    since, until = span(filters.get("since"), filters.get("until"), Clock().now())

    def part(entity: Found) -> Part:
        series, _ = _thinned(database, entity.id, since, until, features)
        return Part(entity.monitor, entity.name, series[np.lexsort((series.features, series.times))])

    return map(part, entities_with(database, filters.get("monitor"), filters.get("entity"), features))


def _thinned(
    database: Database, entity_id: int, since: int, until: int, features: Sequence[str]
) -> tuple[Series, bool]:
    """The cells in no order, and whether some are left out."""
    with database.read() as connection:
        earliest, latest = extent(connection, entity_id)
        if earliest is None or latest is None:
            return join_series([]), False
        first, last = max(since, earliest), min(until - 1, latest)
        positions = connection.scalars(_IN_RANGE, {"entity": entity_id, "first": first, "last": last}).all()
        cover = Cover(connection, entity_id, first, last) if len(positions) > POINTS else None
        positions = cover.positions if cover else positions
    parts = at_positions(database, entity_id, np.unique(positions), features)
    if not cover:
        return join_series(list(parts)), False
    kept: list[Series] = []
    for part in chain((part.only(features) for part in cover.series()), parts):
        kept.append(part[(first <= part.times) & (part.times <= last)])
        if sum(map(len, kept)) > CELLS + 2 * POINTS * len(part.names):
            kept = [keep_extremes(join_series(kept))]
    return keep_extremes(join_series(kept)), True
