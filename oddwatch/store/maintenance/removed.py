"""Cleans up the incidents and notifications of a monitor or sink that was taken out of the config."""

from collections.abc import Collection

from sqlalchemy import Connection, func, or_, select

from oddwatch.clock import SECOND
from oddwatch.records import DETECTED
from oddwatch.store.database import Database
from oddwatch.store.tables import entities, incidents, monitors, outbox
from oddwatch.store.write.incidents import end_incident, update_incident
from oddwatch.store.write.leases import listed_monitors
from oddwatch.store.write.outbox import WAITING, add_resolution

UNCLAIMED = 7 * 86_400 * SECOND  # any daemon may clean up a monitor that has not run for this long
SINK_GRACE = 86_400 * SECOND  # a sink may be put back, or be in another daemon's newer config


def end_removed_monitors(database: Database, home: str, now: int) -> list[str]:
    """Resolve the open incidents of removed monitors, and return those monitors' names.

    Configs may share a store, so a monitor of another config is left alone until it is UNCLAIMED.
    """
    monitor = monitors.c
    ours = or_(monitor.home == home, func.coalesce(monitor.polled_at, monitor.first_run_at) < now - UNCLAIMED)
    troubled = monitor.id.in_(select(incidents.c.monitor_id).where(incidents.c.end_time.is_(None)))
    with database.read() as connection:
        listed = listed_monitors(connection)
        found = connection.execute(select(monitors).where(monitor.owner.is_(None), ours, troubled)).all()
    ended = []
    for row in [row for row in found if row.name not in listed]:
        with database.write() as connection:
            untouched = monitor.id == row.id, monitor.owner.is_(None), monitor.commits == row.commits
            if connection.execute(monitors.update().where(*untouched), {"commits": row.commits + 1}).rowcount:
                _end_incidents(connection, row.id, now)
                ended.append(row.name)
    return ended


def _end_incidents(connection: Connection, monitor_id: int, now: int) -> None:
    going = (
        select(incidents, entities.c.last_time, entities.c.row_count)
        .outerjoin_from(incidents, entities)
        .where(incidents.c.monitor_id == monitor_id, incidents.c.end_time.is_(None))
    )
    for incident in connection.execute(going.order_by(incidents.c.id)).all():
        detected = incident.kind in DETECTED
        end_incident(connection, incident.id, incident.last_time if detected else now, "removed")
        add_resolution(connection, incident.id, now)
        end_position = incident.row_count if detected else None
        update_incident(connection, incident.id, told="all", end_position=end_position)
        if detected:  # else the stream would resume this incident if the monitor came back
            connection.execute(entities.update().where(entities.c.id == incident.entity_id), {"state": None})


def give_up_removed_sinks(database: Database, me: str, home: str, sinks: Collection[str], now: int) -> None:
    """Mark removed sinks' notifications as refused. They would otherwise wait for ever."""
    ours = or_(monitors.c.owner == me, monitors.c.owner.is_(None) & (monitors.c.home == home))
    stranded = (
        WAITING,
        outbox.c.sink.not_in(sinks),
        outbox.c.stored_at < now - SINK_GRACE,
        select(incidents.c.id).join(monitors).where(incidents.c.id == outbox.c.incident_id, ours).exists(),
    )
    with database.read() as connection:
        if connection.scalar(select(outbox.c.id).where(*stranded).limit(1)) is None:
            return
    with database.write() as connection:
        values = {"state": "refused", "error": "the sink is no longer in the config", "tried_at": now}
        connection.execute(outbox.update().where(*stranded).values(values))
