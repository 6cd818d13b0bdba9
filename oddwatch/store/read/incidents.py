"""Reads incidents."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import BigInteger, ColumnElement, Connection, exists, literal_column, or_, select

from oddwatch.clock import Clock, to_micros
from oddwatch.errors import NotFound
from oddwatch.records import Incident, StoredIncident
from oddwatch.store import tables
from oddwatch.store.database import Database, is_id, storable
from oddwatch.store.read.filters import (
    EARLIEST,
    LATEST,
    Filters,
    Found,
    IncidentState,
    check_features,
    check_filters,
    find_entities,
    find_monitor,
    ids,
    span,
)
from oddwatch.store.read.paging import PAGE, Place, page_of
from oddwatch.store.write.feedback import FALSE_ALARM
from oddwatch.store.write.incidents import as_records, select_incidents

CANDIDATES = 200  # the latest incidents that are compared with one
LIKENESS = 0.5  # similar incidents have at least this share of their blame in common

_incident, _feedback = tables.incidents.c, tables.feedback.c
_JUDGED = select(_feedback.incident_id, _feedback.name).where(_feedback.undone_at.is_(None))
_ZERO = literal_column("0", BigInteger)  # added to a column, it keeps the database off that column's index


def find_incidents(
    database: Database, filters: Filters, newest_first: bool, after: Place | None = None, page: int = PAGE
) -> Iterator[tuple[Place, StoredIncident]]:
    """By their start. An incident lies in a time range if any part of it does."""
    check_filters(filters, IncidentState, "incidents")
    since, until = span(filters.get("since"), filters.get("until"), Clock().now())
    with database.read() as connection:
        query = select_incidents().where(*_incident_conditions(connection, filters))
        column, chosen = _owner_filter(connection, filters)
    by_start = query.where(column.in_(ids(chosen))) if chosen else query, _incident.start_time
    by_end = query.where((column + _ZERO).in_(ids(chosen))) if chosen else query, _incident.start_time + _ZERO
    # Few incidents are open, or were still open at `since`. The index on the end time finds them quickly,
    # while that on the start time would be scanned whole.
    parts = [(*(by_end if filters.get("state") == "open" else by_start), since, until)]
    if since > EARLIEST:
        going = select(_incident.id).where(or_(_incident.end_time.is_(None), _incident.end_time >= since))
        earlier = by_end[0].where(_incident.id.in_(going.correlate(None)))
        parts.insert(int(newest_first), (earlier, by_end[1], EARLIEST, since))

    def pages() -> Iterator[tuple[Place, StoredIncident]]:
        for part, time, first, end in parts:
            place = after
            while True:
                paged = page_of(part, (time, _incident.id), (first, end), place, newest_first, page)
                with database.read() as connection:
                    found = connection.execute(paged).all()
                    records = as_stored(connection, found)
                for row, record in zip(found, records, strict=True):
                    yield (place := (row.start_time, row.id)), record
                if len(found) < page:
                    break

    return pages()


def find_incident(database: Database, incident_id: int) -> StoredIncident:
    with database.read() as connection:
        query = select_incidents().where(_incident.id == incident_id)
        if is_id(incident_id) and (found := connection.execute(query).all()):
            return as_stored(connection, found)[0]
    raise NotFound(f"there is no incident {incident_id}")


def incidents_by_id(database: Database, incident_ids: Iterable[int]) -> dict[int, StoredIncident]:
    with database.read() as connection:
        found = connection.execute(select_incidents().where(_incident.id.in_(ids(incident_ids)))).all()
        return {incident.id: incident for incident in as_stored(connection, found)}


def silenced(database: Database, incident_ids: Iterable[int]) -> set[int]:
    """Those that are open under a silence, and those that began under one and ended unannounced."""
    covers = (
        _feedback.kind == "silence",
        _feedback.monitor_id == _incident.monitor_id,
        or_(_feedback.entity_id.is_(None), _feedback.entity_id == _incident.entity_id),
    )
    in_force = exists().where(*covers, _feedback.undone_at.is_(None), _feedback.time > Clock().now())
    at_start = exists().where(
        *covers,
        _incident.stored_at.between(_feedback.stored_at, _feedback.time),
        or_(_feedback.undone_at.is_(None), _feedback.undone_at > _incident.stored_at),
    )
    announced = exists().where(tables.outbox.c.incident_id == _incident.id)
    held = or_(
        _incident.end_time.is_(None) & in_force, _incident.end_time.is_not(None) & at_start & ~announced
    )
    with database.read() as connection:
        return set(connection.scalars(select(_incident.id).where(_incident.id.in_(ids(incident_ids)), held)))


def check_feature(database: Database, feature: str) -> None:
    """Raise if no entity has this feature, since a filter on it would just match nothing."""
    with database.read() as connection:
        blame = tables.blame.c
        if not connection.scalar(select(blame.rank).where(blame.feature == storable(feature)).limit(1)):
            check_features(connection, [feature])


def find_similar(database: Database, one: StoredIncident, count: int = 5) -> list[StoredIncident]:
    """The monitor's earlier incidents that are most like this one."""
    name, before = one.label or one.looks_like, (to_micros(one.start), one.id)
    with database.read() as connection:
        peers = select_incidents().where(tables.monitors.c.name == one.monitor, _incident.kind == one.kind)
        queries = [peers.where(_blames(one.features[0])) if one.blame else peers]
        if name and name != FALSE_ALARM:
            queries.append(peers.where(_labelled(connection, name)))
        key = _incident.start_time, _incident.id
        pages = (page_of(query, key, (EARLIEST, LATEST), before, True, CANDIDATES) for query in queries)
        found = {row.id: row for paged in pages for row in connection.execute(paged)}
        others = as_stored(connection, list(found.values()))

    def likeness(other: StoredIncident) -> float:
        named = other.label is not None and other.label == name != FALSE_ALARM
        return named + (_common_blame(one, other) if one.blame else other.entity == one.entity)

    ranked = sorted(others, key=lambda other: (round(likeness(other), 1), other.start), reverse=True)
    return [other for other in ranked if likeness(other) >= LIKENESS][:count]


def _common_blame(one: Incident, other: Incident) -> float:
    """The share of blame that two incidents have in common. A rise and a fall of a feature do not match."""
    mine, theirs = (
        {(part.feature, (part.seen or 0) > (part.expected or 0)): part.share for part in each.blame}
        for each in (one, other)
    )
    return sum(min(share, theirs.get(key, 0)) for key, share in mine.items()) / (sum(mine.values()) or 1)


def _owner_filter(connection: Connection, filters: Filters) -> tuple[ColumnElement[int], list[int]]:
    """The column to filter by entity or monitor, and the ids to match. No ids means no filter."""
    monitor = filters.get("monitor")
    if entity := filters.get("entity"):
        return _incident.entity_id, [row.id for row in find_entities(connection, monitor, entity)]
    return _incident.monitor_id, [find_monitor(connection, monitor)] if monitor else []


def _incident_conditions(connection: Connection, filters: Filters) -> Iterator[ColumnElement[bool]]:
    state = filters.get("state")
    if feature := filters.get("feature"):
        yield _blames(feature)
    if label := filters.get("label"):
        yield _labelled(connection, label)
    if kind := filters.get("kind"):
        yield _incident.kind == kind
    if state == "open":
        yield _incident.end_time.is_(None)
    elif state:
        yield _incident.reason.is_not(None) if state == "resolved" else _incident.reason == state


def _blames(feature: str) -> ColumnElement[bool]:
    blame = tables.blame.c
    return exists().where(blame.incident_id == _incident.id, blame.feature == storable(feature))


def _labelled(connection: Connection, label: str) -> ColumnElement[bool]:
    wanted = " ".join(label.casefold().split())
    judged = connection.execute(_JUDGED.where(_feedback.incident_id.is_not(None)))
    spellings = {wanted, wanted.replace("_", " ").replace("-", " ")}
    return _incident.id.in_(
        ids(i for i, name in judged if (name.casefold() == wanted if name else FALSE_ALARM in spellings))
    )


def as_stored(connection: Connection, found: Sequence[Found]) -> list[StoredIncident]:
    if not found:
        return []
    judged = _JUDGED.where(_feedback.incident_id.in_(ids(row.id for row in found)))
    labels = {incident_id: name or FALSE_ALARM for incident_id, name in connection.execute(judged)}
    return [
        StoredIncident(
            **dict(record), label=labels.get(row.id), excused=row.excused_by is not None, model=row.model_id
        )
        for row, record in zip(found, as_records(connection, found), strict=True)
    ]
