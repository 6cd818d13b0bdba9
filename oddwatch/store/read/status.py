"""The health of daemons, monitors, entities and sinks, as the store has it."""

import socket
from collections import defaultdict
from datetime import datetime
from typing import Any, Literal, get_args

import psutil
from sqlalchemy import Connection, func, select

from oddwatch.clock import SECOND, iso, to_datetime
from oddwatch.records import DETECTED, Record
from oddwatch.store.database import Database
from oddwatch.store.read.filters import Found, find_monitor
from oddwatch.store.tables import bad_rows, daemons, entities, incidents, models, monitors, outbox
from oddwatch.store.write.leases import LEASE_SECONDS, connected_daemons, store_time
from oddwatch.store.write.outbox import WAITING, lately_refused

State = Literal["incident", "failing", "silent", "noisy", "excused", "warming up", "ok", "stopped", "gone"]
WORST_FIRST: tuple[State, ...] = get_args(State)

_CANNOT_WRITE = "the daemon runs, but cannot write to the store"


class EntityStatus(Record):
    name: str
    state: State
    incident: int | None
    """The newest open one, of those that give it its state."""
    rows: int
    warm_up: float
    """From 0 to 1."""
    last_row: datetime | None
    lag: float | None
    """Seconds from the last row's own time until now."""
    chi2: float | None
    """Of the last row."""
    limit: float | None
    model: int | None
    flagged: float | None
    """The share of recent rows, incidents aside, that lay outside the envelope."""


class MonitorStatus(Record):
    name: str
    state: State
    """Its own trouble or its entities' worst; "stopped" while no daemon runs it."""
    running: bool
    incident: int | None
    """The open one that concerns the whole monitor."""
    polled: datetime | None
    lag: float | None
    """Of its most recent entity."""
    error: str | None
    bad_rows: int
    last_bad_row: str | None
    """Why the latest bad row was left out."""
    text_columns: list[str]
    """Columns that are not watched, because they hold text."""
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


def status(database: Database, monitor: str | None = None, entity: str | None = None) -> Status:
    """With `entity`, the monitor's other entities are left out."""
    with database.read() as connection:
        now = store_time(connection)
        live = _running(database, connection, now)
        chosen = [monitors.c.id == find_monitor(connection, monitor)] if monitor else []
        going = select(*incidents.c["monitor_id", "entity_id", "kind", "id", "excused_by"]).where(
            incidents.c.end_time.is_(None)
        )
        open_ids: dict[tuple[int, int | None], dict[str, int]] = defaultdict(dict)
        for monitor_id, entity_id, kind, incident_id, excused_by in connection.execute(going):
            sign = "excused" if excused_by else "incident" if kind in DETECTED else kind
            own = open_ids[monitor_id, entity_id]
            own[sign] = max(incident_id, own.get(sign, 0))
        members = defaultdict(list)
        named = [] if entity is None else [entities.c.name == entity]
        for row in connection.execute(_ENTITIES.where(*chosen, *named)):
            members[row.monitor_id].append(_entity(row, open_ids[row.monitor_id, row.id], now))
        found = [
            _monitor(row, live.get(row.owner), open_ids[row.id, None], members[row.id])
            for row in connection.execute(_MONITORS.where(*chosen))
        ]
        return Status(
            daemons=list(live.values()),
            monitors=sorted(found, key=lambda each: (WORST_FIRST.index(each.state), each.name)),
            undelivered=_undelivered(connection, now),
        )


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


_ENTITIES = (
    select(*entities.c["id", "monitor_id", "name", "gone", "model_id", "warm_up", "health"])
    .add_columns((entities.c.row_count + entities.c.left_out).label("row_count"))
    .add_columns(entities.c.last_time, entities.c.last_chi2, models.c.chi2_limit)
    .join_from(entities, monitors)
    .outerjoin(models, models.c.id == entities.c.model_id)
)
_MONITORS = select(
    *monitors.c["id", "name", "owner", "polled_at", "error", "bad_rows", "text_columns"],
    select(bad_rows.c.reason)
    .where(bad_rows.c.monitor_id == monitors.c.id)
    .order_by(bad_rows.c.id.desc())
    .limit(1)
    .scalar_subquery()
    .label("last_bad_row"),
)


def _entity(row: Found, open_ids: dict[str, int], now: int) -> EntityStatus:
    health = row.health or {}
    signs: dict[State, object] = {
        "gone": row.gone,
        "incident": "incident" in open_ids,
        "silent": "silence" in open_ids,
        "excused": "excused" in open_ids,
        "warming up": row.model_id is None,
        "noisy": health.get("state") == "noisy",
        "ok": True,
    }
    return EntityStatus(
        name=row.name,
        state=next(state for state, shown in signs.items() if shown),
        incident=open_ids.get("incident") or open_ids.get("silence") or open_ids.get("excused"),
        rows=row.row_count,
        warm_up=row.warm_up,
        last_row=None if row.last_time is None else to_datetime(row.last_time),
        lag=None if row.last_time is None else max(now - row.last_time, 0) / SECOND,
        chi2=row.last_chi2,
        limit=row.chi2_limit,
        model=row.model_id,
        flagged=health.get("flagged"),
    )


def _monitor(
    row: Found, daemon: DaemonStatus | None, open_ids: dict[str, int], own: list[EntityStatus]
) -> MonitorStatus:
    running, error = daemon is not None, (daemon.error if daemon else None) or row.error
    signs: dict[State, object] = {
        "stopped": not running,
        "failing": error or "broken" in open_ids,
        "silent": "silence" in open_ids,
        "ok": True,
    }
    trouble = next(state for state, shown in signs.items() if shown)
    # While the monitor is stopped, failing or silent, its entities show that instead of "ok".
    own = [e.model_copy(update={"state": trouble}) if e.state == "ok" != trouble else e for e in own]
    # Entities inside the envelope are sorted by name, so that a live page does not keep reordering.
    own.sort(key=lambda e: (WORST_FIRST.index(e.state), -max((e.chi2 or 0) / (e.limit or 1), 1), e.name))
    states = {trouble, *({entity.state for entity in own} - {"gone"} or {"warming up"})}
    return MonitorStatus(
        name=row.name,
        state=next(state for state in WORST_FIRST if state in states) if running else "stopped",
        running=running,
        incident=open_ids.get("broken") or open_ids.get("silence"),
        polled=None if row.polled_at is None else to_datetime(row.polled_at),
        lag=min((entity.lag for entity in own if entity.lag is not None), default=None),
        error=error,
        bad_rows=row.bad_rows,
        last_bad_row=row.last_bad_row,
        text_columns=row.text_columns or [],
        entities=own,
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
