"""Takes one sink's notifications from the outbox to the sink, until each is accepted or refused."""

import logging
import threading
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

from sqlalchemy import Connection, Row

from oddwatch.clock import SECOND, Clock, backoff
from oddwatch.config.load import Config
from oddwatch.daemon.plugin_thread import CLOSE_SECONDS, Interrupted, PluginThread, explain
from oddwatch.plugins import Notification, Sink, SinkError
from oddwatch.store.database import Database, storable
from oddwatch.store.write import outbox
from oddwatch.store.write.incidents import load_incidents

log = logging.getLogger("oddwatch")

SEND_SECONDS = 90.0
LONGEST_BACKOFF = 300.0
LONGEST_REST = 30.0
GROUP_QUIET, GROUP_LONGEST = 10 * SECOND, 60 * SECOND  # how long a group waits for more members
REPEAT_SECONDS, REPEAT_RESOLVED = 60.0, 300 * SECOND
PAGE = 10_000

Entries = Sequence[Row[Any]]


class Delivery:
    def __init__(self, name: str, config: Config, database: Database, owner: str, clock: Clock) -> None:
        self.name = name
        self.config = config
        self._kind = config.sinks[name].cls or Sink
        self._sink = PluginThread(f"sink {name}", config.sinks[name].create)
        self._database = database
        self._owner = owner
        self._clock = clock
        self._failures = 0
        self._rest_until = self._repeat_at = 0.0
        self._stopped = self._tried_plugin = False
        self._sending = threading.Lock()

    def deliver(self) -> None:
        """Send what is due. After a failure, stop and back off."""
        self._try_plugin()
        while self._clock.ticks() >= self._rest_until and not self._stopped:
            now = self._clock.now()
            due = [group for group in self._groups(self._waiting(0)) if self._due(group, now)]
            # Send the least tried first, so that one which keeps failing does not block the others.
            for group in sorted(due, key=lambda group: group[0].attempts):
                if not self._attempt(group) or self._kind.pause or self._stopped:
                    break
            if not due:
                return self._repeat()

    def flush(self) -> None:
        """Try everything once, whatever its backoff."""
        self._try_plugin()
        tried: set[int] = set()
        for _ in ("openings", "the resolutions that they held back"):
            after = 0
            while entries := self._waiting(after):
                after = entries[-1].id
                for group in self._groups([entry for entry in entries if entry.id not in tried]):
                    if self._stopped:
                        return
                    tried.update(entry.id for entry in group)
                    if self._attempt(group):
                        self._clock.sleep(self._kind.pause)
        self._repeat()

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        """Wait briefly for a running attempt to be recorded, or it would be sent again after a restart."""
        self.stop()
        if self._sending.acquire(timeout=CLOSE_SECONDS):
            self._sending.release()
        self._sink.interrupt()
        self._sink.close()

    def _try_plugin(self) -> None:
        """Create the sink now, so that a missing package is reported before the first incident."""
        if not self._tried_plugin:
            self._tried_plugin = True
            try:
                self._sink.call(lambda sink: None, SEND_SECONDS)
            except Interrupted:
                return
            except Exception as error:
                log.error("sink %s: %s", self.name, explain(error))

    def _waiting(self, after: int) -> Entries:
        with self._database.read() as connection:
            return outbox.waiting(connection, self.name, self._owner, after, PAGE)

    def _groups(self, entries: Entries) -> Iterable[Entries]:
        """Group the entries. Each group is sent as one notification."""
        groups: dict[object, list[Row[Any]]] = {}
        lanes: dict[object, list[float]] = {}
        for entry in entries:
            together: object = entry.notification or entry.id
            if not entry.notification and self._kind.groups and entry.summary:
                together = (entry.monitor_id, entry.stored_at, entry.event)
            elif not entry.notification and self._kind.groups and entry.entity:
                alike = entry.monitor_id, entry.kind, entry.event, entry.opening_key
                together = alike, _lane(lanes.setdefault((alike, entry.entity), []), entry)
            groups.setdefault(together, []).append(entry)
        return groups.values()

    def _due(self, group: Entries, now: int) -> bool:
        first, last = group[0], group[-1]
        if first.tried_at is not None:
            waited = (now - first.tried_at) / SECOND  # negative if the clock was set back
            return not 0 <= waited < backoff(first.attempts, LONGEST_BACKOFF)
        if first.notification or first.summary or not (self._kind.groups and first.entity):
            return True
        return not 0 <= now - last.stored_at < GROUP_QUIET or now - first.stored_at >= GROUP_LONGEST

    def _attempt(self, group: Entries) -> bool:
        """Returns whether the sink is taking notifications."""
        with self._sending:
            return not self._stopped and self._send(group)

    def _send(self, group: Entries) -> bool:
        first = group[0]
        with self._database.write() as connection:
            stem = f"{outbox.store_uuid(connection)}-{first.incident_id}"
            key, name = first.opening_key or stem, first.notification or f"{stem}-{first.event}"
            outbox.seal(connection, [entry.id for entry in group], name, key)
            notification = self._notification(connection, name, key)
        state, problem, rest = "sent", None, self._kind.pause
        try:
            if notification:
                self._sink.call(lambda sink: sink.send(notification), SEND_SECONDS)
            self._failures = 0
        except Interrupted:
            return False
        except Exception as error:
            problem = storable(self.config.secrets.hide(explain(error))[:1000])
            failure = error if isinstance(error, SinkError) else SinkError(problem)
            state = "waiting" if failure.retry else "refused"
            if failure.retry:
                self._failures += 1
                rest = max(min(failure.after, 3_600), backoff(self._failures, LONGEST_REST))
            outcome = "will try again" if failure.retry else "refused for good"
            log.warning("sink %s: incident %s: %s (%s)", self.name, first.incident_id, problem, outcome)
        self._rest_until = self._clock.ticks() + rest
        with self._database.write() as connection:
            outbox.record_attempt(connection, self.name, key, name, state, problem, self._clock.now())
        return state != "waiting"

    def _notification(self, connection: Connection, name: str, key: str) -> Notification | None:
        """None if there is nothing to send, or another daemon has grouped these entries differently."""
        related = outbox.sealed(connection, self.name, key)
        entries = [entry for entry in related if entry.notification == name]
        if not entries:
            return None
        event, summary = entries[0].event, entries[0].summary and self._kind.groups
        if summary and event == "resolved" and not self._kind.holds_alerts:
            return None  # the summary has said that they are over
        incidents = load_incidents(connection, sorted(entry.incident_id for entry in entries))
        if event == "opened" and not summary:
            incidents = [incident.model_copy(update={"end": None, "reason": None}) for incident in incidents]
        still_open = (
            sum(1 if entry.event == "opened" else -1 for entry in related) if event == "resolved" else 0
        )
        url = self.config.settings.public_url
        return Notification(name, key, event, tuple(incidents), still_open, url, summary)

    def _repeat(self) -> None:
        if not self._kind.repeats or self._clock.ticks() < self._repeat_at:
            return
        self._repeat_at = self._clock.ticks() + REPEAT_SECONDS
        with self._database.read() as connection:
            entries = outbox.standing(connection, self.name, self._owner, self._clock.now() - REPEAT_RESOLVED)
            keys = {entry.notification: entry.key for entry in entries}
            standing = list(filter(None, (self._notification(connection, *pair) for pair in keys.items())))
        try:
            if standing:
                self._sink.call(lambda sink: sink.repeat(standing), SEND_SECONDS)
        except Interrupted:
            return
        except Exception as error:
            log.warning("sink %s: could not repeat open incidents: %s", self.name, explain(error))


def _lane(ends: list[float], entry: Row[Any]) -> int:
    """Number an entity's overlapping incidents differently, so that they are never grouped together.

    `ends` holds the end of the last incident with each number, and is updated.
    """
    lane = next((i for i, end in enumerate(ends) if end <= entry.start_time), len(ends))
    ends[lane : lane + 1] = [inf if entry.end_time is None else entry.end_time]
    return lane
