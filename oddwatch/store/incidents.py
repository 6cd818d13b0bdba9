"""Opening, updating and resolving incidents, and reading them as records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Row, Select, case, select

from oddwatch.clock import to_datetime
from oddwatch.records import Blame, Incident
from oddwatch.store.tables import blame, entities, identity, incidents, monitors

if TYPE_CHECKING:
    from oddwatch.detect import rows as detected

IN_LIST = 500  # old SQLite builds bind 999 values at most


def open_incident(connection: Connection, **values: Any) -> int:
    connection.execute(identity.update().values(last_incident=identity.c.last_incident + 1))
    incident_id: int = connection.execute(select(identity.c.last_incident)).scalar_one()
    connection.execute(incidents.insert(), {"id": incident_id, **values})
    return incident_id


def update_incident(connection: Connection, incident_id: int, **values: Any) -> None:
    connection.execute(incidents.update().where(incidents.c.id == incident_id), values)


def end_incident(connection: Connection, incident_id: int, time: int, reason: str) -> None:
    """End it at that time, though never before it began."""
    end = case((incidents.c.start_time > time, incidents.c.start_time), else_=time)
    connection.execute(
        incidents.update().where(incidents.c.id == incident_id).values(end_time=end, reason=reason)
    )


def describe_incident(connection: Connection, incident_id: int, incident: "detected.Incident") -> None:
    """Store how odd the incident is by now, and why."""
    update_incident(connection, incident_id, chi2=incident.chi2, p_value=incident.p_value)
    connection.execute(blame.delete().where(blame.c.incident_id == incident_id))
    parts = [
        {"rank": rank, **Blame.model_validate(part, from_attributes=True).model_dump()}
        for rank, part in enumerate(incident.blame, 1)
    ]
    if parts:
        connection.execute(blame.insert().values(incident_id=incident_id), parts)


def load_open(connection: Connection, monitor_id: int) -> dict[tuple[int | None, str], int]:
    """The ids of the monitor's open incidents, by entity and kind."""
    query = select(incidents.c.entity_id, incidents.c.kind, incidents.c.id)
    found = connection.execute(
        query.where(incidents.c.monitor_id == monitor_id, incidents.c.end_time.is_(None))
    )
    return {(entity_id, kind): incident_id for entity_id, kind, incident_id in found}


def select_incidents() -> Select[Any]:
    """The query whose results `as_records` takes."""
    return (
        select(incidents, monitors.c.name.label("monitor"), entities.c.labels)
        .join_from(incidents, monitors)
        .outerjoin(entities, entities.c.id == incidents.c.entity_id)
    )


def as_records(connection: Connection, found: Sequence[Row[Any]]) -> list[Incident]:
    parts = defaultdict(list)
    for ids in chunks([row.id for row in found]):
        for part in connection.execute(
            select(blame).where(blame.c.incident_id.in_(ids)).order_by(blame.c.rank)
        ):
            parts[part.incident_id].append(Blame.model_validate(part, from_attributes=True))
    return [
        Incident(
            id=row.id,
            monitor=row.monitor,
            entity=row.labels or {},
            kind=row.kind,
            start=to_datetime(row.start_time),
            end=None if row.end_time is None else to_datetime(row.end_time),
            reason=row.reason,
            chi2=row.chi2,
            p_value=row.p_value,
            blame=tuple(parts[row.id]),
            detail=row.detail,
            looks_like=row.looks_like,
        )
        for row in found
    ]


def load_incidents(connection: Connection, ids: Sequence[int]) -> list[Incident]:
    query = select_incidents().order_by(incidents.c.id)
    found = [
        row for chunk in chunks(ids) for row in connection.execute(query.where(incidents.c.id.in_(chunk)))
    ]
    return as_records(connection, found)


def chunks(ids: Sequence[int]) -> Iterable[Sequence[int]]:
    return (ids[start : start + IN_LIST] for start in range(0, len(ids), IN_LIST))
