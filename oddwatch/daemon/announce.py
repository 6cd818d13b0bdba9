"""Decides which incidents the sinks hear of, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, Row

from oddwatch.clock import SECOND
from oddwatch.store import outbox
from oddwatch.store.incidents import update_incident

# History can hold entities that ended long ago in mid-incident.
STALE = 86_400 * SECOND


@dataclass(frozen=True)
class Audience:
    sinks: Sequence[str]
    news_from: int | None  # incidents that ended before this are history; None makes all of them news
    caught_up: bool
    newest_time: int  # among the monitor's entities


def announce(connection: Connection, monitor_id: int, audience: Audience, now: int) -> bool:
    """Put into the outbox what is due. Returns whether anything was."""
    added = False
    for incident in outbox.untold(connection, monitor_id, now):
        if incident.told == "nothing":
            decision = _decide(incident, audience)
            if decision == "wait":
                continue
            if decision == "skip":
                update_incident(connection, incident.id, told="all")
                continue
            outbox.add_opening(connection, incident.id, audience.sinks, now)
        if incident.end_time is not None:
            outbox.add_resolution(connection, incident.id, now)
        update_incident(connection, incident.id, told="opening" if incident.end_time is None else "all")
        added = True
    return added


def _decide(incident: Row[Any], audience: Audience) -> Literal["tell", "wait", "skip"]:
    ended = incident.end_time is not None
    if incident.silenced or incident.excused_by:
        return "skip" if ended else "wait"
    if incident.kind != "anomaly" or audience.news_from is None:
        return "tell"
    if ended:
        return "tell" if incident.end_time >= audience.news_from else "skip"
    if incident.last_time >= audience.news_from:
        return "tell"
    # Rows that are still waiting may yet resolve it.
    return "tell" if audience.caught_up and incident.last_time > audience.newest_time - STALE else "wait"
