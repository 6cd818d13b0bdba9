"""Gives, undoes and lists feedback. Any process may write it, and the daemon picks it up from the store."""

from collections.abc import Mapping
from datetime import datetime
from operator import attrgetter
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Table, func, select

from oddwatch.clock import SECOND, Clock, format_duration, iso, to_datetime, to_micros
from oddwatch.errors import NotFound, OddwatchError
from oddwatch.records import DETECTED, Record
from oddwatch.store.database import Database, is_id
from oddwatch.store.read.filters import find_monitor, one_entity
from oddwatch.store.tables import entities, feedback, identity, incidents, models, monitors
from oddwatch.store.write.incidents import chunks

FeedbackKind = Literal["false_alarm", "real", "new_normal", "silence", "rollback"]

HOLD_SECONDS = 7 * 86_400.0
LONGEST_SECONDS = 366 * 86_400.0
FALSE_ALARM = "false alarm"
NAME_CHARACTERS = 80
MOST_NAMES = 50  # for one monitor

_CLOCK = Clock()
_HOLDS = "silence", "rollback"  # these last until a time, and each subject has one of each at most
_STANDS = feedback.c.undone_at.is_(None)


class Feedback(Record):
    """One thing that an operator said."""

    id: int
    kind: FeedbackKind
    monitor: str
    entity: str | None = None
    """As in "host=web1". None where it is for the whole monitor."""
    incident: int | None = None
    """For `false_alarm` and `real`."""
    name: str | None = None
    """For `real`."""
    since: datetime | None = None
    """For `new_normal`, by the rows' clock."""
    until: datetime | None = None
    """For `silence` and `rollback`."""
    model: int | None = None
    """For `rollback`."""
    given: datetime
    undone: datetime | None = None
    state: Literal["active", "expired", "undone"]


def false_alarm(database: Database, incident: int, *, clock: Clock = _CLOCK) -> Feedback:
    """The incident's rows join normal, and its pattern pages no more. This replaces a name given to it."""
    with database.write() as connection:
        return _judge(connection, _detected(connection, incident), "false_alarm", None, clock.now())


def real(database: Database, incident: int, name: str, *, clock: Clock = _CLOCK) -> Feedback:
    """The incident's rows stay out of refits, and teach diagnosis. This replaces earlier feedback on it."""
    name = " ".join(name.split())
    if not 0 < len(name) <= NAME_CHARACTERS or not name.isprintable():
        raise OddwatchError(f'a name is 1 to {NAME_CHARACTERS} printable characters, such as "disk full"')
    if name.casefold() == FALSE_ALARM:  # history would list it as a false alarm, which it is not
        raise OddwatchError("that is not the name of a fault; mark the incident as a false alarm instead")
    with database.write() as connection:
        found = _detected(connection, incident)
        others = _names(
            connection, feedback.c.monitor_id == found.monitor_id, feedback.c.incident_id != incident
        )
        # "Disk full" and "disk full" are one fault.
        name = next((other for other in others if other.casefold() == name.casefold()), name)
        if name not in others and len(others) >= MOST_NAMES:
            raise OddwatchError(f"a monitor takes {MOST_NAMES} names at most; use one again, or undo some")
        return _judge(connection, found, "real", name, clock.now())


def new_normal(
    database: Database, monitor: str, since: datetime, entity: str | None = None, *, clock: Clock = _CLOCK
) -> Feedback:
    """Relearn from the rows since then, for one entity or for all of the monitor's."""
    if since.utcoffset() is None:
        raise OddwatchError("the time needs an offset from UTC, as in 2026-03-01T14:00Z")
    with database.write() as connection:
        subject, now = _subject(connection, monitor, entity), clock.now()
        newest = select(func.max(entities.c.last_time)).where(entities.c.monitor_id == subject["monitor_id"])
        if (time := to_micros(since)) > max(now, connection.scalar(newest) or 0):
            raise OddwatchError("that time is in the future; give the time at which the new normal began")
        if time < 0:
            raise OddwatchError(f"the time must not be before {iso(to_datetime(0))}")
        last = connection.scalar(select(identity.c.last_incident))
        return _add(connection, now, kind="new_normal", time=time, last_incident=last, **subject)


def new_normal_from(database: Database, incident: int, *, clock: Clock = _CLOCK) -> Feedback:
    """A new normal for the incident's entity, since its start."""
    with database.write() as connection:
        found, last = _detected(connection, incident), connection.scalar(select(identity.c.last_incident))
        subject = {"monitor_id": found.monitor_id, "entity_id": found.entity_id}
        return _add(
            connection, clock.now(), kind="new_normal", time=found.start_time, last_incident=last, **subject
        )


def silence(
    database: Database, monitor: str, seconds: float, entity: str | None = None, *, clock: Clock = _CLOCK
) -> Feedback:
    """Announce no new incident of the entity, or of the whole monitor, for this long.

    This replaces an earlier silence of the same.
    """
    now = clock.now()
    until = _until(now, seconds)
    with database.write() as connection:
        return _hold(connection, now, kind="silence", time=until, **_subject(connection, monitor, entity))


def rollback(
    database: Database, model: int, seconds: float = HOLD_SECONDS, *, clock: Clock = _CLOCK
) -> Feedback:
    """Score the model's entity with it, and refit nothing, for this long. This replaces another rollback."""
    now = clock.now()
    until = _until(now, seconds)
    _check_format(database, model)
    with database.write() as connection:
        entity = _by_id(connection, entities, _by_id(connection, models, model, "model").entity_id, "entity")
        subject = {"monitor_id": entity.monitor_id, "entity_id": entity.id}
        return _hold(connection, now, kind="rollback", model_id=model, time=until, **subject)


def undo(database: Database, feedback_id: int, *, clock: Clock = _CLOCK) -> Feedback:
    """Undo feedback, and restore the judgement that it replaced.

    A silence or a rollback just ends. The record stays, and undoing it again changes nothing.
    """
    with database.write() as connection:
        found, now = _by_id(connection, feedback, feedback_id, "feedback"), clock.now()
        if found.incident_id:
            _lock_incident(connection, found.incident_id)
        if not _withdraw(connection, now, feedback.c.id == found.id):
            _unlink_replaced(connection, found)
        elif found.kind in _HOLDS and found.time > now:  # 0.1.0 may have stored several
            _end_holds(connection, now, found._mapping)
        elif found.replaced:
            _bring_back(connection, found.replaced["feedback"], found.replaced["alike"])
        _forget_names(connection, found.monitor_id)
        return _records(connection, now, feedback.c.id == found.id)[0]


def listed(
    database: Database,
    monitor: str | None = None,
    incident: int | None = None,
    *,
    everything: bool = False,
    clock: Clock = _CLOCK,
) -> list[Feedback]:
    """Oldest first. What has expired or been undone is left out, unless `everything` is asked for."""
    with database.read() as connection:
        filters = []
        if monitor is not None:
            filters.append(feedback.c.monitor_id == find_monitor(connection, monitor))
        if incident is not None:
            filters.append(feedback.c.incident_id == _by_id(connection, incidents, incident, "incident").id)
        found = _records(connection, clock.now(), *filters)
    return found if everything else _in_force(found)


def names(database: Database, monitor: str) -> list[str]:
    """The names that the monitor's real incidents have."""
    with database.read() as connection:
        return _names(connection, feedback.c.monitor_id == find_monitor(connection, monitor))


def _in_force(found: list[Feedback]) -> list[Feedback]:
    """0.1.0 may have stored several silences of one subject. The one that ends last is in force."""
    active = [one for one in found if one.state == "active"]
    silences = sorted((one for one in active if one.kind == "silence"), key=attrgetter("until"))
    last = {(one.monitor, one.entity): one for one in silences}
    return [one for one in active if one.kind != "silence" or last[one.monitor, one.entity] is one]


def _names(connection: Connection, *filters: ColumnElement[bool]) -> list[str]:
    query = select(feedback.c.name).where(feedback.c.kind == "real", _STANDS, *filters).distinct()
    return sorted(connection.scalars(query))


def _by_id(connection: Connection, table: Table, number: int, what: str) -> Row[Any]:
    query = select(table).where(table.c.id == number)
    if not is_id(number) or (found := connection.execute(query).first()) is None:
        raise NotFound(f"there is no {what} {number}")
    return found


def _detected(connection: Connection, incident: int) -> Row[Any]:
    found = _by_id(connection, incidents, incident, "incident")
    if found.kind not in DETECTED:
        what = "a silence" if found.kind == "silence" else "a monitor that could not work"
        raise OddwatchError(f"incident {incident} is about {what}, so it has no rows to learn from")
    return found


def _check_format(database: Database, model: int) -> None:
    from oddwatch.detect.model import Model  # imports scipy, which is slow
    from oddwatch.detect.packing import OldFormat

    with database.read() as connection:
        arrays = _by_id(connection, models, model, "model").arrays
    try:
        Model.from_bytes(arrays)
    except OldFormat:
        raise OddwatchError(
            f"model {model} was fitted by an earlier release, and this one cannot score with it; "
            "choose one that was fitted since the upgrade"
        ) from None
    except ValueError:
        pass  # the daemon reports a damaged model when it loads it


def _subject(connection: Connection, monitor: str, entity: str | None) -> dict[str, Any]:
    entity_id = one_entity(connection, monitor, entity).id if entity else None
    return {"monitor_id": find_monitor(connection, monitor), "entity_id": entity_id}


def _until(now: int, seconds: float) -> int:
    if not 1 <= seconds <= LONGEST_SECONDS:
        raise OddwatchError(f"the duration must be from 1s to {format_duration(LONGEST_SECONDS)}")
    return now + round(seconds * SECOND)


def _hold(connection: Connection, now: int, **values: Any) -> Feedback:
    """Store a silence or a rollback, in place of the one that its subject has."""
    # Without the lock, two that are given at once would not see each other.
    its_monitor = select(monitors.c.id).where(monitors.c.id == values["monitor_id"])
    connection.execute(its_monitor.with_for_update(key_share=True))
    _end_holds(connection, now, values)
    return _add(connection, now, **values)


def _end_holds(connection: Connection, now: int, like: Mapping[Any, Any]) -> None:
    same = (feedback.c[name] == like[name] for name in ("kind", "monitor_id", "entity_id"))
    _withdraw(connection, now, feedback.c.time > now, *same)


def _judge(
    connection: Connection, incident: Row[Any], kind: FeedbackKind, name: str | None, now: int
) -> Feedback:
    """Store a `false_alarm` or `real` judgement. It replaces any earlier one on the incident."""
    _lock_incident(connection, incident.id)
    its = feedback.c.incident_id == incident.id
    earlier = next(iter(_records(connection, now, its, _STANDS)), None)
    if earlier and (earlier.kind, earlier.name) == (kind, name):
        return earlier
    _withdraw(connection, now, its)
    subject = {"monitor_id": incident.monitor_id, "entity_id": incident.entity_id}
    added = _add(connection, now, kind=kind, incident_id=incident.id, name=name, **subject)
    if earlier:
        replaced = {"feedback": earlier.id, "alike": _forget_names(connection, incident.monitor_id)}
        connection.execute(feedback.update().where(feedback.c.id == added.id).values(replaced=replaced))
    return added


def _lock_incident(connection: Connection, incident_id: int) -> None:
    """Serialise concurrent feedback. Unlike a plain FOR UPDATE, this lock allows foreign-key checks."""
    connection.execute(select(incidents).where(incidents.c.id == incident_id).with_for_update(key_share=True))


def _bring_back(connection: Connection, feedback_id: int, alike: list[int]) -> None:
    connection.execute(feedback.update().where(feedback.c.id == feedback_id).values(undone_at=None))
    name = _by_id(connection, feedback, feedback_id, "feedback").name
    for ids in chunks(alike):
        unnamed = incidents.c.id.in_(ids), incidents.c.looks_like.is_(None)
        connection.execute(incidents.update().where(*unnamed).values(looks_like=name))


def _unlink_replaced(connection: Connection, undone: Row[Any]) -> None:
    """Make sure that undoing the feedback that replaced `undone` does not restore `undone`."""
    later = select(feedback).where(feedback.c.incident_id == undone.incident_id, feedback.c.id > undone.id)
    for row in connection.execute(later).all():
        if row.replaced and row.replaced["feedback"] == undone.id:
            connection.execute(
                feedback.update().where(feedback.c.id == row.id).values(replaced=undone.replaced)
            )


def _forget_names(connection: Connection, monitor_id: int) -> list[int]:
    """Clear `looks_like` wherever its name was withdrawn. Returns the ids of those incidents."""
    standing = _names(connection, feedback.c.monitor_id == monitor_id)
    stale = incidents.c.looks_like.is_not(None), incidents.c.looks_like.not_in(standing)
    ours = incidents.c.monitor_id == monitor_id
    found = list(connection.scalars(select(incidents.c.id).where(ours, *stale)))
    connection.execute(incidents.update().where(ours, *stale).values(looks_like=None))
    return found


def _withdraw(connection: Connection, now: int, *filters: ColumnElement[bool]) -> bool:
    return connection.execute(feedback.update().where(_STANDS, *filters).values(undone_at=now)).rowcount > 0


def _add(connection: Connection, now: int, **values: Any) -> Feedback:
    key = connection.execute(feedback.insert(), {**values, "stored_at": now}).inserted_primary_key
    assert key is not None
    return _records(connection, now, feedback.c.id == key[0])[0]


def _records(connection: Connection, now: int, *filters: ColumnElement[bool]) -> list[Feedback]:
    query = (
        select(feedback, monitors.c.name.label("monitor"), entities.c.name.label("entity"))
        .join_from(feedback, monitors)
        .outerjoin(entities, entities.c.id == feedback.c.entity_id)
    )
    return [_record(row, now) for row in connection.execute(query.where(*filters).order_by(feedback.c.id))]


def _record(row: Row[Any], now: int) -> Feedback:
    ends = row.kind in _HOLDS
    return Feedback(
        id=row.id,
        kind=row.kind,
        monitor=row.monitor,
        entity=row.entity or None,
        incident=row.incident_id,
        name=row.name,
        since=to_datetime(row.time) if row.kind == "new_normal" else None,
        until=to_datetime(row.time) if ends else None,
        model=row.model_id,
        given=to_datetime(row.stored_at),
        undone=None if row.undone_at is None else to_datetime(row.undone_at),
        state="undone" if row.undone_at is not None else "expired" if ends and row.time <= now else "active",
    )
