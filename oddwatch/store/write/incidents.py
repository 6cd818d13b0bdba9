"""Opening, updating and resolving incidents, and reading them as records."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import isfinite, nan
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Row, Select, case, select

from oddwatch import records
from oddwatch.clock import to_datetime
from oddwatch.records import DETECTED
from oddwatch.store.tables import blame, entities, identity, incidents, monitors

if TYPE_CHECKING:
    from oddwatch.detect.rows import Incident

IN_LIST = 500  # old SQLite builds bind 999 values at most
READINGS = "seen", "expected", "low", "high"

UnitOf = Callable[[str], str | None]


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


def describe_incident(connection: Connection, incident_id: int, incident: Incident, unit: UnitOf) -> None:
    """Store how odd the incident is by now, and why."""
    update_incident(connection, incident_id, chi2=incident.chi2, p_value=incident.p_value)
    connection.execute(blame.delete().where(blame.c.incident_id == incident_id))
    parts = [
        {"rank": rank, "feature": part.feature, "share": part.share, "time": part.time or None}
        | {"unit": unit(part.feature), "frozen": part.frozen, "long_run": part.long_run}
        | {name: value if isfinite(value := getattr(part, name)) else None for name in READINGS}
        for rank, part in enumerate(incident.blame, 1)
    ]
    if parts:
        connection.execute(blame.insert().values(incident_id=incident_id), parts)


def load_open(connection: Connection, monitor_id: int) -> dict[tuple[int | None, str], int]:
    """The ids of the monitor's open `silence` and `broken` incidents, by entity and kind."""
    query = select(incidents.c.entity_id, incidents.c.kind, incidents.c.id)
    found = connection.execute(query.where(*_open(monitor_id), incidents.c.kind.not_in(DETECTED)))
    return {(entity_id, kind): incident_id for entity_id, kind, incident_id in found}


def load_detected(connection: Connection, monitor_id: int) -> dict[int, dict[int, Incident]]:
    """The open `anomaly` and `missing` incidents, to resume streams from: by entity and id, oldest first."""
    from oddwatch.detect.rows import Blame, Incident  # here, because it loads numpy

    def restored(part: Row[Any]) -> Blame:
        readings: dict[str, Any] = {
            name: nan if (value := getattr(part, name)) is None else value for name in READINGS
        }
        more: dict[str, Any] = {"time": part.time or 0, "frozen": part.frozen, "long_run": part.long_run}
        return Blame(part.feature, share=part.share, **readings, **more)

    query = select(incidents).where(*_open(monitor_id), incidents.c.kind.in_(DETECTED))
    found = connection.execute(query.order_by(incidents.c.number)).all()
    parts = load_blame(connection, [row.id for row in found])
    going: dict[int, dict[int, Incident]] = {}
    for row in found:
        going.setdefault(row.entity_id, {})[row.id] = Incident(
            number=row.number,
            start=row.start_time,
            chi2=row.chi2,
            p_value=row.p_value,
            blame=tuple(map(restored, parts[row.id])),
            kind=row.kind,
            position=row.first_position,
        )
    return going


def _open(monitor_id: int) -> tuple[ColumnElement[bool], ...]:
    return incidents.c.monitor_id == monitor_id, incidents.c.end_time.is_(None)


def load_blame(connection: Connection, incident_ids: Sequence[int]) -> dict[int, list[Row[Any]]]:
    """By incident, most blamed first."""
    parts: dict[int, list[Row[Any]]] = {incident_id: [] for incident_id in incident_ids}
    for ids in chunks(incident_ids):
        query = select(blame).where(blame.c.incident_id.in_(ids))
        for part in connection.execute(query.order_by(blame.c.rank)):
            parts[part.incident_id].append(part)
    return parts


def incident_record(
    fields: Mapping[str, Any], start: int, end: int | None, parts: Iterable[Any], unit: UnitOf | None = None
) -> records.Incident:
    """Build a record from a stored incident, or from a stream's with `unit`. Extra `fields` are ignored."""
    times = {"start": to_datetime(start), "end": None if end is None else to_datetime(end)}
    blamed = tuple(_blame_record(part, unit(part.feature) if unit else part.unit) for part in parts)
    return records.Incident.model_validate({**fields, **times, "blame": blamed})


def _blame_record(part: Any, unit: str | None) -> records.Blame:
    time = to_datetime(part.time) if part.time else None
    readings = {name: getattr(part, name) for name in (*READINGS, "long_run")}
    return records.Blame(
        feature=part.feature, share=part.share, time=time, unit=unit, frozen=part.frozen, **readings
    )


def select_incidents() -> Select[Any]:
    """The query whose results `as_records` takes."""
    return (
        select(incidents, monitors.c.name.label("monitor"), entities.c.labels)
        .join_from(incidents, monitors)
        .outerjoin(entities, entities.c.id == incidents.c.entity_id)
    )


def as_records(connection: Connection, found: Sequence[Row[Any]]) -> list[records.Incident]:
    parts, made = load_blame(connection, [row.id for row in found]), []
    for row in found:
        fields = row._asdict() | {"entity": row.labels or {}}
        made.append(incident_record(fields, row.start_time, row.end_time, parts[row.id]))
    return made


def load_incidents(connection: Connection, ids: Sequence[int]) -> list[records.Incident]:
    query = select_incidents().order_by(incidents.c.id)
    found = [
        row for chunk in chunks(ids) for row in connection.execute(query.where(incidents.c.id.in_(chunk)))
    ]
    return as_records(connection, found)


def chunks(keys: Sequence[Any]) -> Iterable[Sequence[Any]]:
    return (keys[start : start + IN_LIST] for start in range(0, len(keys), IN_LIST))
