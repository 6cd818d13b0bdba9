"""Decides which incidents the sinks hear of, and when."""

from math import inf
from typing import Any, Literal

from sqlalchemy import Connection, Row

from oddwatch.clock import SECOND, Clock
from oddwatch.config.load import MonitorConfig
from oddwatch.records import DETECTED
from oddwatch.store.write import outbox
from oddwatch.store.write.incidents import update_incident

LONG_OVER = 86_400 * SECOND  # an incident that ended this long before the newest row is only summarised
HISTORY_SPAN = 600 * SECOND  # a batch that spans more time than this may be one part of a backfill
NEXT_PART_SECONDS = 5.0  # how long to wait for the next part of a backfill
# Pages and summaries wait for the source to catch up, but only this long, since it may never do so.
LONGEST_PAGE_WAIT, LONGEST_SUMMARY_WAIT = 300 * SECOND, 3_600 * SECOND

Decision = Literal["tell", "summarise", "wait", "skip"]


class Announcer:
    """Skips incidents that ended in the backlog: the rows that were waiting when the monitor first ran."""

    def __init__(self, config: MonitorConfig, clock: Clock, first_run_at: int, past_backlog: bool) -> None:
        self._sinks = config.sinks
        self._tell_all = config.settings.notify_backlog
        self._clock = clock
        self._first_run_at = first_run_at
        self._started = self._read_at = clock.now()
        self._caught_up = False
        self._next_part_by = -inf  # ticks
        self._newest = 0
        self._holding = False
        self.past_backlog = past_backlog

    @property
    def ends_backlog(self) -> bool:
        return self._caught_up and not self.past_backlog

    @property
    def due(self) -> bool:
        """Whether incidents were held back while rows arrived, and can be decided now."""
        return self._holding and self._settled

    @property
    def _settled(self) -> bool:
        return self._caught_up and self._clock.ticks() >= self._next_part_by

    def read(self, caught_up: bool) -> None:
        self._caught_up, self._read_at = caught_up, self._clock.now()

    def scored(self, span: int) -> None:
        """Note a batch's time span. A long one hints at a backfill, as pushed rows cannot set `more`."""
        if span > HISTORY_SPAN and self.past_backlog:
            self._next_part_by = self._clock.ticks() + NEXT_PART_SECONDS

    def announce(self, connection: Connection, monitor_id: int, newest: int, now: int) -> bool:
        """Put into the outbox what is due. Returns whether anything was.

        `newest` is the time of the monitor's latest row.
        """
        self._newest = max(self._newest, newest)  # a backfill can move `newest` back
        untold = outbox.untold(connection, monitor_id, now)
        decisions = {found.id: self._decide(found, now) for found in untold if found.told == "nothing"}
        long_over = [found for found in untold if decisions.get(found.id) == "summarise"]
        if long_over and not self._settled and self._waited(long_over[0], now) < LONGEST_SUMMARY_WAIT:
            decisions |= {found.id: "wait" for found in long_over}
        self._holding = not self._settled and "wait" in decisions.values()
        added = False
        for incident in untold:
            decision = decisions.get(incident.id)
            if decision == "skip":
                update_incident(connection, incident.id, told="all")
            if decision in ("wait", "skip"):
                continue
            if decision:
                summary = decision == "summarise" and len(long_over) > 1
                outbox.add_opening(connection, incident.id, self._sinks, now, summary)
            if incident.end_time is not None:
                outbox.add_resolution(connection, incident.id, now)
            update_incident(connection, incident.id, told="opening" if incident.end_time is None else "all")
            added = True
        return added

    def _decide(self, incident: Row[Any], now: int) -> Decision:
        ended = incident.end_time is not None
        if incident.silenced or incident.excused_by:
            return "skip" if ended else "wait"
        if incident.kind not in DETECTED or self._tell_all:
            return "tell"
        time = incident.end_time if ended else incident.last_time
        # Rows that arrived while the backlog was being read are not backlog. Only a duration is taken from
        # the daemon's clock, so it does not matter how far the rows' clock is off.
        reading = max(0, self._read_at - self._first_run_at)
        if ended and not self.past_backlog and time <= self._newest - reading:
            return "skip"
        if ended and time < min(self._newest, now) - LONG_OVER:
            return "summarise"
        # Wait if rows that are still unread could show that the incident is long over.
        current = self.past_backlog and time >= now - LONG_OVER
        overdue = self._waited(incident, now) >= LONGEST_PAGE_WAIT and time >= self._newest - LONG_OVER
        return "tell" if current or overdue or self._settled else "wait"

    def _waited(self, incident: Row[Any], now: int) -> int:
        return now - max(int(incident.stored_at), self._started)
