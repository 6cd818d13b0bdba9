"""The health of daemons, monitors, entities and sinks, as the store has it."""

import socket
from datetime import datetime
from typing import Any, Literal

import psutil
from sqlalchemy import Connection, Label, func, select

from oddwatch.clock import SECOND, iso, to_datetime
from oddwatch.records import Record
from oddwatch.store.database import Database
from oddwatch.store.read.entity_states import (
    WORST_FIRST,
    EntityStatus,
    Selection,
    State,
    count_states,
    list_entities,
)
from oddwatch.store.read.filters import Found, find_monitor
from oddwatch.store.tables import bad_rows, daemons, incidents, monitors, outbox
from oddwatch.store.write.leases import LEASE_SECONDS, connected_daemons, store_time
from oddwatch.store.write.outbox import WAITING, lately_refused

_CANNOT_WRITE = "the daemon runs, but cannot write to the store"
_ALL = Selection()


class MonitorStatus(Record):
    name: str
    state: State
    """Its own trouble or its entities' worst; "stopped" while no daemon runs it."""
    running: bool
    incident: int | None
    """The open one that concerns the whole monitor."""
    polled: datetime | None
    last_row: datetime | None
    lag: float | None
    """Of its most recent entity."""
    error: str | None
    bad_rows: int
    last_bad_row: str | None
    """Why the latest bad row was left out."""
    text_columns: list[str]
    """Columns that are not watched, because they hold text."""
    counts: dict[State, int]
    """How many of its entities have each state."""
    entities: list[EntityStatus]
    """Worst first."""


class Undelivered(Record):
    sink: str
    state: Literal["waiting", "refused"]
    """A refused notification is not tried again. It is listed for a week."""
    count: int
    oldest: datetime
    error: str | None


class DaemonStatus(Record):
    host: str
    pid: int | None
    """None for one that has not been able to write since it started."""
    error: str | None
    """Why it stores nothing just now."""


class Status(Record):
    daemons: list[DaemonStatus]
    """Those that are running."""
    monitors: list[MonitorStatus]
    """Worst first."""
    undelivered: list[Undelivered]


def status(database: Database, monitor: str | None = None, chosen: Selection = _ALL) -> Status:
    with database.read() as connection:
        now = store_time(connection)
        live = _running(database, connection, now)
        named = [monitors.c.id == find_monitor(connection, monitor)] if monitor else []
        found = [
            _monitor(connection, row, live.get(row.owner), chosen, now)
            for row in connection.execute(_MONITORS.where(*named)).all()
        ]
        return Status(
            daemons=list(live.values()),
            monitors=sorted(found, key=lambda each: (WORST_FIRST.index(each.state), each.name)),
            undelivered=_undelivered(connection, now),
        )


def entity_status(database: Database, monitor: str, name: str) -> EntityStatus | None:
    """Of the entity with exactly this name. It reads no other."""
    with database.read() as connection:
        now = store_time(connection)
        row = connection.execute(_MONITORS.where(monitors.c.id == find_monitor(connection, monitor))).one()
        trouble = _trouble(row, _running(database, connection, now).get(row.owner))
        return next(iter(list_entities(connection, row.id, trouble, Selection(name), now, None)), None)


def _running(database: Database, connection: Connection, now: int) -> dict[str, DaemonStatus]:
    """The running daemons by id. One that cannot write loses its lease, but keeps its lock or connections."""
    found = connection.execute(select(daemons)).all()
    live = {r.id: DaemonStatus(host=r.host, pid=r.pid, error=r.error) for r in found if r.expires_at >= now}
    if database.path is None:
        present = connected_daemons(connection)
    elif live or not database.claimed():
        return live
    else:
        present = {row.id for row in found if psutil.pid_exists(row.pid)}
        if not present:
            return {"": DaemonStatus(host=socket.gethostname(), pid=None, error=_CANNOT_WRITE)}
    for row in found:
        if row.id in present and row.id not in live:
            last = iso(to_datetime(row.expires_at - LEASE_SECONDS * SECOND).replace(microsecond=0))
            error = f"{_CANNOT_WRITE}, as when its disk is full; it last did at {last}"
            live[row.id] = DaemonStatus(host=row.host, pid=row.pid, error=error)
    return live


def _open_for_monitor(kind: str) -> Label[Any]:
    its = incidents.c
    whole = its.monitor_id == monitors.c.id, its.entity_id.is_(None), its.end_time.is_(None)
    return select(its.id).where(*whole, its.kind == kind).scalar_subquery().label(kind)


_MONITORS = select(
    *monitors.c["id", "name", "owner", "polled_at", "error", "bad_rows", "text_columns"],
    select(bad_rows.c.reason)
    .where(bad_rows.c.monitor_id == monitors.c.id)
    .order_by(bad_rows.c.id.desc())
    .limit(1)
    .scalar_subquery()
    .label("last_bad_row"),
    _open_for_monitor("broken"),
    _open_for_monitor("silence"),
)


def _trouble(row: Found, daemon: DaemonStatus | None) -> State:
    """The monitor's own state. Its entities show that in place of "ok"."""
    if daemon is None:
        return "stopped"
    if daemon.error or row.error or row.broken:
        return "failing"
    return "silent" if row.silence else "ok"


def _monitor(
    connection: Connection, row: Found, daemon: DaemonStatus | None, chosen: Selection, now: int
) -> MonitorStatus:
    trouble = _trouble(row, daemon)
    counts, newest = count_states(connection, row.id, trouble)
    states = {trouble, *(counts.keys() - {"gone"} or {"warming up"})}
    return MonitorStatus(
        name=row.name,
        state=next(state for state in WORST_FIRST if state in states) if daemon else "stopped",
        running=daemon is not None,
        incident=row.broken or row.silence,
        polled=None if row.polled_at is None else to_datetime(row.polled_at),
        last_row=None if newest is None else to_datetime(newest),
        lag=None if newest is None else max(now - newest, 0) / SECOND,
        error=(daemon.error if daemon else None) or row.error,
        bad_rows=row.bad_rows,
        last_bad_row=row.last_bad_row,
        text_columns=row.text_columns or [],
        counts=counts,
        entities=list_entities(connection, row.id, trouble, chosen, now, newest),
    )


def _undelivered(connection: Connection, now: int) -> list[Undelivered]:
    entry, found = outbox.c, []
    conditions: dict[Any, tuple[Any, ...]] = {"waiting": (WAITING,), "refused": lately_refused(now)}
    for state, where in conditions.items():
        sinks = select(entry.sink, func.count(), func.min(entry.stored_at)).where(*where).group_by(entry.sink)
        for sink, count, oldest in connection.execute(sinks.order_by(entry.sink)).all():
            errors = select(entry.error).where(*where, entry.sink == sink, entry.error.is_not(None))
            error = connection.scalar(errors.order_by(entry.tried_at.desc()).limit(1))
            found.append(
                Undelivered(sink=sink, state=state, count=count, oldest=to_datetime(oldest), error=error)
            )
    return found
