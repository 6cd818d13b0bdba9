"""What an entity's charts mark on their time axis: its incidents and its refits."""

from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, func, literal, or_, select

from oddwatch.store.database import Database
from oddwatch.store.read.filters import find_monitor, one_entity
from oddwatch.store.tables import incidents, models

MOST_SPANS = 1_000  # more incidents than this are joined where they would share a pixel
MOST_REFITS = 100  # with more, the marks would overlap, so there are none

_incident = incidents.c


class Span(NamedTuple):
    """The time of one incident, or of several that began close together."""

    start: int
    end: int
    incident: int  # the newest
    incidents: int = 1


class Marks(NamedTuple):
    spans: list[Span]  # by their start
    latest: list[int]  # the ids of the last incidents to begin, newest first
    refits: list[int]


def find_marks(database: Database, monitor: str, entity: str, since: int, until: int, listed: int) -> Marks:
    """The incidents are the entity's and its whole monitor's. An open one lasts to `until`."""
    with database.read() as connection:
        entity_id = one_entity(connection, monitor, entity).id
        # The + 0 keeps SQLite on the index by entity.
        whole = _incident.entity_id.is_(None) & (
            _incident.monitor_id + 0 == find_monitor(connection, monitor)
        )
        within = (
            or_(_incident.entity_id == entity_id, whole),
            _incident.start_time < until,
            func.coalesce(_incident.end_time, until) >= since,
        )
        end = func.coalesce(_incident.end_time, until)
        newest_first = (_incident.start_time + 0).desc(), _incident.id.desc()
        query = select(_incident.start_time, end, _incident.id).where(*within).order_by(*newest_first)
        spans = [Span(*row) for row in connection.execute(query.limit(MOST_SPANS + 1))]
        latest = [span.incident for span in spans[:listed]]
        if len(spans) > MOST_SPANS:
            spans = _joined(connection, end, max(spans[0].start - since, 0) // MOST_SPANS + 1, *within)
        return Marks(sorted(spans), latest, _refits(connection, entity_id, since, until))


def _joined(
    connection: Connection, end: ColumnElement[int], step: int, *where: ColumnElement[bool]
) -> list[Span]:
    query = select(func.min(_incident.start_time), func.max(end), func.max(_incident.id), func.count())
    grouped = query.where(*where).group_by(_incident.start_time // literal(step, BigInteger))
    return [Span(*row) for row in connection.execute(grouped)]


def _refits(connection: Connection, entity_id: int, since: int, until: int) -> list[int]:
    """Where each training window ends. The rows would mislead, since a late one has a newer model."""
    ends = models.c.window_end
    query = select(ends).where(models.c.entity_id == entity_id, ends >= since, ends < until)
    found = sorted(connection.scalars(query.limit(MOST_REFITS + 1)))
    return found if len(found) <= MOST_REFITS else []
