"""An entity's scores over any range, as a few hundred rows: the oddest of each stretch of time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Table, func, literal, select
from sqlalchemy.dialects.postgresql import ARRAY, aggregate_order_by

from oddwatch.clock import SECOND, to_datetime, to_micros
from oddwatch.records import Incident, Record
from oddwatch.store.database import Database
from oddwatch.store.read.filters import Found, ids, one_entity
from oddwatch.store.read.rows import scattered_rows
from oddwatch.store.read.verdicts import model_limits
from oddwatch.store.tables import feature_names, incidents, models, peaks, rows
from oddwatch.store.write.rows import PEAK_WIDTHS

POINTS = 600
FEWEST_PEAKS = 128  # a range with fewer stored peaks than this is too short to draw from them alone
MANY_ROWS, FEW_ROWS = 200_000, 5_000  # the most rows to scan in such a short range, and in a longer one
MOST_PEAKS = 8_192  # a range with more peaks than this uses the next wider buckets
CONTEXT_ROWS = 60  # on each side of an incident, at least


class Point(Record):
    """One scored row."""

    time: datetime
    chi2: float
    limit: float | None
    """None once retention has deleted the model."""
    anomaly: bool
    incident: int | None
    model: int | None
    values: dict[str, float] = {}  # noqa: RUF012 (pydantic copies the default)
    """The features that were asked for; per second for a counter."""
    page_at: float | None = None
    """The chi2 at which an incident opens at once."""


class Timeline(Record):
    monitor: str
    entity: str
    first: datetime | None
    """The time of the entity's first stored row, as `last` is of its last."""
    last: datetime | None
    thinned: bool
    """Each point is the oddest of several rows."""
    points: list[Point]


def timeline(
    database: Database, monitor: str, entity: str | None, since: int, until: int, features: Sequence[str] = ()
) -> Timeline:
    with database.read() as connection:
        found = one_entity(connection, monitor, entity)
        first, last = extent(connection, found.id)
        times: list[int] = []
        thinned = False
        if first is not None and last is not None:
            times, thinned = choose(connection, found.id, max(since, first), min(until - 1, last))
        return Timeline(
            monitor=monitor,
            entity=found.name,
            first=None if first is None else to_datetime(first),
            last=None if last is None else to_datetime(last),
            thinned=thinned,
            points=_points(connection, found.id, times, features),
        )


def last_time(database: Database, monitor: str, entity: str | None) -> int | None:
    with database.read() as connection:
        return extent(connection, one_entity(connection, monitor, entity).id)[1]


def first_of_latest(
    database: Database, monitor: str, entity: str | None, cells: int, most_rows: int
) -> int | None:
    """The time from which the entity's latest rows hold this many cells.

    None if it has no more than that, or if they would be more than `most_rows`.
    """
    with database.read() as connection:
        entity_id = one_entity(connection, monitor, entity).id
        lists = select(feature_names.c.names).where(feature_names.c.entity_id == entity_id)
        names = connection.scalar(lists.order_by(feature_names.c.first_position.desc()).limit(1))
        if not names or (count := cells // len(names)) > most_rows:
            return None
        times = select(rows.c.time).where(rows.c.entity_id == entity_id).order_by(rows.c.time.desc())
        first: int | None = connection.scalar(times.offset(count).limit(1))
    return first


def around(database: Database, incident: Incident) -> tuple[int, int]:
    """A range that shows the incident, and as many rows again before and after it."""
    start, end = to_micros(incident.start), to_micros(incident.end or incident.start)
    with database.read() as connection:
        own = connection.execute(select(incidents).where(incidents.c.id == incident.id)).one()
        its = rows.c.entity_id == own.entity_id
        newest = connection.scalar(select(func.max(rows.c.time)).where(its))
        end = end if incident.end else max(end, newest or end)

        def reach(side: ColumnElement[bool], order: Any, otherwise: int) -> int:
            near = connection.scalars(
                select(rows.c.time).where(its, side).order_by(order).limit(CONTEXT_ROWS)
            )
            return int((near.all() or [otherwise])[-1])

        before = reach(rows.c.time < start, rows.c.time.desc(), start)
        after = reach(rows.c.time > end, rows.c.time, end)
    return min(before, start - (end - start)), max(after, end + (end - start)) + 1


def extent(connection: Connection, entity_id: int) -> tuple[int | None, int | None]:
    # As two queries, each is a single index lookup.
    first, last = (
        connection.scalar(select(end(rows.c.time)).where(rows.c.entity_id == entity_id))
        for end in (func.min, func.max)
    )
    return first, last


def choose(connection: Connection, entity_id: int, first: int, last: int) -> tuple[list[int], bool]:
    """The times of the rows to show, from `first` to `last` inclusive, and whether others are left out."""
    within = rows.c.entity_id == entity_id, rows.c.time.between(first, last)

    def more_than(count: int) -> bool:
        return connection.scalar(select(rows.c.time).where(*within).offset(count).limit(1)) is not None

    if not more_than(POINTS):
        return list(connection.scalars(select(rows.c.time).where(*within))), False
    length = last - first + 1
    step = length // POINTS + 1
    if not more_than(MANY_ROWS if length < FEWEST_PEAKS * PEAK_WIDTHS[0] else FEW_ROWS):
        return _oddest(connection, rows, step, *within, rows.c.chi2.is_not(None)), True
    finer = [width for width in PEAK_WIDTHS[:-1] if length > MOST_PEAKS * width]
    width = PEAK_WIDTHS[len(finer)]
    ends = {first // width, last // width}
    inner = peaks.c.entity_id == entity_id, peaks.c.width == width, peaks.c.bucket > min(ends)
    times = _oddest(connection, peaks, step, *inner, peaks.c.bucket < max(ends))
    for bucket in ends:
        times += _edge(connection, entity_id, [*finer, width], *_overlap(bucket, width, first, last))
    # Retention may have deleted a peak's row, and kept an incident's rows beside it.
    stored = select(rows.c.time).where(rows.c.entity_id == entity_id, rows.c.time.in_(ids(times)))
    for time in set(times) - set(connection.scalars(stored)):
        reach = step + width
        times += _edge(connection, entity_id, [], max(first, time - reach), min(last, time + reach))
    return times, True


def _overlap(bucket: int, width: int, first: int, last: int) -> tuple[int, int]:
    return max(first, bucket * width), min(last, (bucket + 1) * width - 1)


def _edge(
    connection: Connection, entity_id: int, widths: Sequence[int], first: int, last: int
) -> Iterator[int]:
    """Peak times in a bucket that the range cuts. If its own peak is outside, look in finer buckets."""
    if not widths:
        scored = rows.c.entity_id == entity_id, rows.c.time.between(first, last), rows.c.chi2.is_not(None)
        yield from connection.scalars(
            select(rows.c.time).where(*scored).order_by(rows.c.chi2.desc()).limit(1)
        )
        return
    *finer, width = widths
    query = select(peaks.c.bucket, peaks.c.time).where(peaks.c.entity_id == entity_id, peaks.c.width == width)
    for bucket, time in connection.execute(
        query.where(peaks.c.bucket.between(first // width, last // width))
    ).all():
        if first <= time <= last:
            yield time
        else:
            yield from _edge(connection, entity_id, finer, *_overlap(bucket, width, first, last))


def _oddest(connection: Connection, table: Table, step: int, *where: ColumnElement[bool]) -> list[int]:
    """The time of the highest chi2 in each `step`."""
    time: Any = table.c.time  # beside max(), SQLite gives the columns of the row that has it
    if connection.dialect.name != "sqlite":
        time = func.array_agg(aggregate_order_by(time, table.c.chi2.desc()), type_=ARRAY(BigInteger))[1]
    query = select(time, func.max(table.c.chi2)).where(*where)
    return list(connection.scalars(query.group_by(table.c.time // literal(step, BigInteger))))


def _points(connection: Connection, entity_id: int, times: list[int], features: Sequence[str]) -> list[Point]:
    if not times:
        return []
    query = select(*rows.c["time", "position", "chi2", "anomaly", "incident_id", "model_id"]).where(
        rows.c.entity_id == entity_id, rows.c.time.in_(ids(times)), rows.c.chi2.is_not(None)
    )
    oddest: dict[int, Found] = {}  # several rows may have one time
    for row in connection.execute(query):
        if row.time not in oddest or row.chi2 > oddest[row.time].chi2:
            oddest[row.time] = row
    found = [oddest[time] for time in sorted(oddest)]
    values = _values(connection, entity_id, found, features) if features and found else [{}] * len(found)
    limits = model_limits(connection, {row.model_id for row in found}, {})
    return [
        Point(
            time=to_datetime(row.time),
            chi2=row.chi2,
            limit=limits[row.model_id][0],
            anomaly=row.anomaly,
            incident=row.incident_id,
            model=row.model_id,
            values=own,
            page_at=limits[row.model_id][1],
        )
        for row, own in zip(found, values, strict=True)
    ]


def _values(
    connection: Connection, entity_id: int, found: Sequence[Found], features: Sequence[str]
) -> list[dict[str, float]]:
    """In the units of blame: a declared counter as its rate, and any other feature as it was read."""
    declared = select(models.c.summary["counters"]).where(
        models.c.id.in_(ids({row.model_id or 0 for row in found}))
    )
    counters = {name for names in connection.scalars(declared) for name in names or ()} & set(features)
    from oddwatch.detect.expected.readings import rates  # here, because it loads scipy

    wanted = {row.position - back for row in found for back in range(1 + bool(counters))}
    read: dict[int, tuple[Any, Any]] = {}  # each row's time and values
    for part in scattered_rows(connection, entity_id, list(wanted)):
        lines = zip(part.rows.times, part.rows.columns(features), strict=True)
        read.update(zip(part.positions.tolist(), lines, strict=True))
    values, rated = [], [name in counters for name in features]
    for row in found:
        time, cells = read[row.position]
        if counters:
            earlier, before = read.get(row.position - 1, (time, cells))
            cells = cells.copy()
            cells[rated] = rates(cells - before, (time - earlier) / SECOND)[rated]
        values.append({name: v for name, v in zip(features, cells.tolist(), strict=True) if v == v})
    return values
