"""An entity's features with their bands over any range, thinned out for a chart.

A long range is read from the largest blocks of extremes that are short enough. Rows fill in the rest.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from sqlalchemy import Connection, bindparam, case, select

from oddwatch.clock import Clock
from oddwatch.plugins.units import shown_unit
from oddwatch.series.extremes import as_series
from oddwatch.series.thinning import POINTS, FeatureSeries, by_feature, keep_extremes
from oddwatch.series.values import Part, Series, join_series
from oddwatch.store.blocks import BLOCK, FAN, block_of, block_start
from oddwatch.store.database import Database
from oddwatch.store.read.filters import Filters, Found, ids, one_entity, span
from oddwatch.store.read.series import at_positions, check_features, entities_with
from oddwatch.store.read.timeline import choose, extent
from oddwatch.store.tables import entities, extremes, monitors, rows
from oddwatch.store.write.rows import FIRST_LEFT_OUT

FEWEST_BLOCKS = 100  # a block serves if this many of its length fit into the range
MOST_ROWS = 16_384  # read where no block serves
PACKED_BYTES = 500_000  # of extremes, unpacked at a time

_extreme, _ITS = extremes.c, rows.c.entity_id == bindparam("entity")
_FIRST, _LAST = bindparam("since", type_=rows.c.time.type), bindparam("last", type_=rows.c.time.type)
_SERVES = (
    (_extreme.first_time >= _FIRST)
    & (_extreme.last_time <= _LAST)
    & (_extreme.last_time - _extreme.first_time <= bindparam("longest"))
)
_OUTSIDE = (_extreme.last_time < _FIRST) | (_extreme.first_time > _LAST)
_SETTLED = (
    select(_extreme.block, case((_SERVES, _extreme.cells)))
    .where(_extreme.entity_id == bindparam("entity"), _extreme.size == bindparam("size"))
    .where(_extreme.block.between(bindparam("low"), bindparam("high")), _SERVES | _OUTSIDE)
    .order_by(_extreme.block)
)
_BY_TIME = select(rows.c.position).where(_ITS, rows.c.time.between(_FIRST, _LAST)).limit(POINTS + 1)
_BY_POSITION = (
    select(rows.c.position, rows.c.time)
    .where(_ITS, rows.c.position >= bindparam("start"), rows.c.position < bindparam("end"))
    .limit(bindparam("most"))
)
_ABOUT = select(*entities.c["row_count", "left_out"], monitors.c.declared).join(monitors)


def chart_series(
    database: Database, monitor: str, entity: str | None, since: int, until: int, features: Sequence[str] = ()
) -> list[FeatureSeries]:
    """By name. Each has about POINTS readings at most."""
    with database.read() as connection:
        entity_id = one_entity(connection, monitor, entity).id
        check_features(connection, [entity_id], features)
        declared = connection.execute(_ABOUT.where(entities.c.id == entity_id)).one().declared or {}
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
        positions = connection.scalars(_BY_TIME, {"entity": entity_id, "since": first, "last": last}).all()
        cover = _Cover(connection, entity_id, first, last) if len(positions) > POINTS else None
        positions = cover.positions() if cover else positions
    parts = at_positions(database, entity_id, np.unique(positions), features)
    if not cover:
        return join_series(list(parts)), False
    kept = [
        keep_extremes(part.only(features), first, last) for some in (cover.series(), parts) for part in some
    ]
    return keep_extremes(join_series(kept), first, last), True


class _Cover:
    """Splits an entity's positions into blocks of extremes that serve for a range of time, and gaps."""

    def __init__(self, connection: Connection, entity_id: int, first: int, last: int) -> None:
        self._connection, self._entity, self._first, self._last = connection, entity_id, first, last
        self._packed: list[bytes] = []
        self._gaps: list[tuple[int, int]] = []
        about = connection.execute(_ABOUT.where(entities.c.id == entity_id)).one()
        for start, count in ((0, about.row_count), (FIRST_LEFT_OUT, about.left_out)):
            size = BLOCK
            while FAN * size <= count + BLOCK:
                size *= FAN
            if count:
                self._split(block_start(entity_id, block_of(entity_id, start)), start + count, size)

    def _split(self, start: int, end: int, size: int) -> None:
        if start >= end:
            return
        if size < BLOCK:
            self._gaps.append((start, end))
            return
        entity, longest = self._entity, (self._last - self._first) // FEWEST_BLOCKS
        blocks = {"low": block_of(entity, start - 1, size) + 1, "high": block_of(entity, end, size) - 1}
        asked = {"entity": entity, "size": size, "since": self._first, "last": self._last, "longest": longest}
        found = self._connection.execute(_SETTLED, asked | blocks).all() if end - start >= size else []
        for block, cells in found:
            self._split(start, block_start(entity, block, size), size // FAN)
            self._packed += [cells] if cells else []
            start = block_start(entity, block + 1, size)
        self._split(start, end, size // FAN)

    def series(self) -> Iterator[Series]:
        count = PACKED_BYTES // max(map(len, self._packed), default=1) + 1
        for start in range(0, len(self._packed), count):
            yield from as_series(self._packed[start : start + count])

    def positions(self) -> list[int]:
        """The gaps' rows. Of rows that 0.1.0 stored, or that came in no order, only the oddest are read."""
        found, left, crowded = [], MOST_ROWS, False
        for start, end in sorted(self._gaps, key=lambda gap: gap[1] - gap[0]):
            asked = {"entity": self._entity, "start": start, "end": end, "most": left + 1}
            own = self._connection.execute(_BY_POSITION, asked).all()
            if len(own) > left:
                crowded = True
            else:
                found += [position for position, time in own if self._first <= time <= self._last]
                left -= len(own)
        if crowded:
            times, _ = choose(self._connection, self._entity, self._first, self._last)
            oddest = select(rows.c.position).where(_ITS, rows.c.time.in_(ids(times)))
            found += self._connection.scalars(oddest, {"entity": self._entity})
        return found
