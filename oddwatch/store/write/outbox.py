"""The outbox: one entry for each incident, sink and event, kept until the sink has taken it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, exists, func, or_, select, text

from oddwatch.clock import SECOND
from oddwatch.store.tables import entities, feedback, identity, incidents, monitors, outbox
from oddwatch.store.write.incidents import chunks

# These are literal SQL, because a bound parameter does not match a partial index.
WAITING = text("outbox.state = 'waiting'")
REFUSED = text("outbox.state = 'refused'")
UNTOLD = text("incidents.told <> 'all'")

REFUSALS_SHOWN = 7 * 86_400 * SECOND


def untold(connection: Connection, monitor_id: int, now: int) -> Sequence[Row[Any]]:
    """The monitor's incidents whose opening or resolution is not in the outbox yet."""
    silenced = exists().where(
        feedback.c.monitor_id == monitor_id,
        feedback.c.kind == "silence",
        feedback.c.undone_at.is_(None),
        feedback.c.time > now,
        or_(feedback.c.entity_id.is_(None), feedback.c.entity_id == incidents.c.entity_id),
    )
    return connection.execute(
        select(incidents, entities.c.last_time, silenced.label("silenced"))
        .outerjoin_from(incidents, entities)
        .where(incidents.c.monitor_id == monitor_id, UNTOLD)
        .where(or_(incidents.c.told == "nothing", incidents.c.end_time.is_not(None)))
        .order_by(incidents.c.id)
    ).all()


def add_opening(
    connection: Connection, incident_id: int, sinks: Sequence[str], now: int, summary: bool
) -> None:
    _add(connection, incident_id, "opened", [(sink, summary) for sink in sinks], now)


def add_resolution(connection: Connection, incident_id: int, now: int) -> None:
    """Add the resolution for the sinks that got the opening, even if the config has changed since."""
    openings = select(outbox.c.sink, outbox.c.summary).where(outbox.c.incident_id == incident_id)
    _add(connection, incident_id, "resolved", connection.execute(openings).all(), now)


def _add(connection: Connection, incident_id: int, event: str, sinks: Sequence[Any], now: int) -> None:
    entry = {"incident_id": incident_id, "event": event, "stored_at": now}
    for sink, summary in sinks:
        connection.execute(outbox.insert(), {**entry, "sink": sink, "summary": summary})


def store_uuid(connection: Connection) -> str:
    return str(connection.scalar(select(identity.c.uuid)))


def _ours(owner: str) -> ColumnElement[bool]:
    return or_(monitors.c.owner == owner, monitors.c.owner.is_(None))


def waiting(connection: Connection, sink: str, owner: str, after: int, limit: int) -> Sequence[Row[Any]]:
    """Waiting entries, oldest first. A resolution is held back until its opening has gone."""
    opening = outbox.alias("opening")
    its_opening = (
        opening.c.incident_id == outbox.c.incident_id,
        opening.c.sink == sink,
        opening.c.event == "opened",
    )
    return connection.execute(
        select(outbox, incidents.c.monitor_id, incidents.c.kind, entities.c.name.label("entity"))
        .add_columns(incidents.c.start_time, incidents.c.end_time, opening.c.key.label("opening_key"))
        .select_from(
            outbox.join(incidents).join(monitors).outerjoin(entities, entities.c.id == incidents.c.entity_id)
        )
        .where(outbox.c.sink == sink, WAITING, outbox.c.id > after, _ours(owner), *its_opening)
        .where(or_(outbox.c.event == "opened", opening.c.state != "waiting"))
        .order_by(outbox.c.id)
        .limit(limit)
    ).all()


def seal(connection: Connection, entry_ids: Sequence[int], notification: str, key: str) -> None:
    """Fix which entries go together and under what id, so that every retry is the same."""
    for ids in chunks(entry_ids):
        unsealed = outbox.update().where(outbox.c.id.in_(ids), outbox.c.notification.is_(None))
        connection.execute(unsealed.values(notification=notification, key=key))


def sealed(connection: Connection, sink: str, key: str) -> Sequence[Row[Any]]:
    """The entries of an opening, and those of its resolutions so far."""
    return connection.execute(select(outbox).where(outbox.c.key == key, outbox.c.sink == sink)).all()


def record_attempt(
    connection: Connection, sink: str, key: str, notification: str, state: str, error: str | None, now: int
) -> None:
    entries = (outbox.c.key == key, outbox.c.sink == sink, outbox.c.notification == notification)
    values = {"state": state, "error": error, "tried_at": now, "attempts": outbox.c.attempts + 1}
    connection.execute(outbox.update().where(*entries, outbox.c.state == "waiting").values(values))


def standing(connection: Connection, sink: str, owner: str, resolved_since: int) -> Sequence[Row[Any]]:
    """Sent openings of open incidents, and resolutions sent since the given time."""
    still_open = (outbox.c.event == "opened") & incidents.c.end_time.is_(None)
    lately = (outbox.c.event == "resolved") & (outbox.c.tried_at >= resolved_since)
    return connection.execute(
        select(outbox)
        .select_from(outbox.join(incidents).join(monitors))
        .where(
            outbox.c.sink == sink,
            outbox.c.state == "sent",
            monitors.c.owner == owner,
            or_(still_open, lately),
        )
        .order_by(outbox.c.id)
    ).all()


def lately_refused(now: int) -> tuple[Any, ...]:
    return REFUSED, outbox.c.tried_at > now - REFUSALS_SHOWN


def depth(connection: Connection) -> dict[str, int]:
    """How many entries wait for each sink."""
    return count_by_sink(connection, WAITING)


def count_by_sink(connection: Connection, *where: Any) -> dict[str, int]:
    found = connection.execute(select(outbox.c.sink, func.count()).where(*where).group_by(outbox.c.sink))
    return {sink: count for sink, count in found}  # noqa: C416
