"""Incidents about a source or an entity that has gone silent."""

from collections.abc import Sequence
from heapq import heappop, heappush
from math import inf
from statistics import median_low

from oddwatch.clock import SECOND, Clock, format_duration
from oddwatch.config.load import MonitorConfig
from oddwatch.config.settings import MonitorSettings
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.engine.entity import Entity
from oddwatch.engine.gaps import SHORTEST_SILENCE

GONE_SECONDS = 86_400.0
RECHECK_SECONDS = 60.0  # between checks of an entity that is already silent


def silence_limit(entity: Entity, settings: MonitorSettings) -> float:
    return settings.silence.total_seconds() if settings.silence else entity.gaps.limit()


class SilenceWatch:
    """Counts only time in which the source was being read, on the monotonic clock."""

    def __init__(self, config: MonitorConfig, state: MonitorState, clock: Clock, once: bool) -> None:
        self._once = once
        self._settings = config.settings
        self._poll = config.poll
        self._state = state
        self._clock = clock
        self._read_at: float | None = None  # ticks at the last read, if it left nothing waiting
        self._listened = 0.0  # seconds spent listening, up to that read
        self._heard = 0.0  # `_listened` at the monitor's last row
        self._each_heard = dict.fromkeys(state.entities, 0.0)  # `_listened` at each entity's last row
        silence = config.settings.silence
        self._shortest = silence.total_seconds() if silence else SHORTEST_SILENCE
        self._checks = sorted((self._shortest, name) for name in state.entities)  # a heap of due times
        self._usual: float | None = None  # the entities' median limit, once it is needed

    def read(self, caught_up: bool) -> None:
        """The source has answered. While rows are still waiting, nothing can be called silent."""
        ticks = self._clock.ticks()
        if self._read_at is not None:
            self._listened += ticks - self._read_at
        self._read_at = ticks if caught_up else None

    def pause(self) -> None:
        """The source is failing. Pause the count: a reset would let occasional errors hide a silence."""
        if self._read_at is not None:
            self._listened += min(self._clock.ticks() - self._read_at, self._poll)
        self._read_at = None

    def heard(self, entities: Sequence[Entity]) -> None:
        """Record that these entities have had rows with values."""
        if not entities:
            return
        state, self._heard, self._usual = self._state, self._listened, None
        if state.is_open(None, "silence"):  # restart every entity's count, to give it time to return
            self._each_heard = dict.fromkeys(self._each_heard, self._heard)
            for entity in state.emptied:
                entity.gaps.empty = None
            state.emptied.clear()
        state.resolve(None, "silence", "recovered")
        for entity in entities:
            if entity.name not in self._each_heard:
                heappush(self._checks, (self._heard + self._shortest, entity.name))
            self._each_heard[entity.name] = self._heard
            if state.open:
                state.resolve(entity, "silence", "recovered")

    def look(self) -> None:
        self._look_for_empty_rows()
        if not self._once:
            self._look_for_absence()

    def _look_for_empty_rows(self) -> None:
        """Find entities whose rows have no values. Those rows have times, so this works in `--once`."""
        state = self._state
        emptied = {entity: span for entity in state.emptied if (span := entity.gaps.empty)}
        if not emptied or state.is_open(None, "silence"):
            return
        lately = max(state.newest, *(last for _, last in emptied.values())) - GONE_SECONDS * SECOND
        others = any(e not in emptied and (e.gaps.last_time or 0) > lately for e in state.entities.values())
        for entity, (first, last) in emptied.items():
            if others and entity.gaps.last_time is None:
                continue  # an entity that never had values, such as a log's remarks, is not silent
            if last > lately and (quiet := (last - first) / SECOND) > self._limit(entity):
                self._silent(entity if others else None, quiet)
                if not others:
                    return

    def _look_for_absence(self) -> None:
        if (quiet := self._listened - self._heard) > self._shortest:
            if self._usual is None:
                limits = [self._limit(one) for one in self._state.entities.values() if self._expected(one)]
                self._usual = median_low(limits or [inf])
            if quiet > self._usual:
                self._silent(None, quiet)
        # Entities count as silent only while others send, so a source that stops opens one incident.
        while self._settings.by and self._checks and self._checks[0][0] < self._heard:
            name = heappop(self._checks)[1]
            if (entity := self._state.entities.get(name)) and (wait := self._look_at(entity)) is not None:
                heappush(self._checks, (self._heard + wait, name))
            else:
                del self._each_heard[name]

    def _look_at(self, entity: Entity) -> float | None:
        """Check one entity. Returns the seconds until its next check, or None if it was retired."""
        quiet, limit = self._heard - self._each_heard[entity.name], self._limit(entity)
        if quiet <= limit:
            return min(limit - quiet, self._shortest)  # its limit may shrink
        if self._clock.now() - (entity.stored_at or 0) > max(GONE_SECONDS, 2 * limit) * SECOND:
            self._state.retire(entity)
            return None
        if self._expected(entity):
            self._silent(entity, quiet)
        return min(RECHECK_SECONDS, self._shortest)

    def _expected(self, entity: Entity) -> bool:
        """Whether more rows are expected. A single row gives no interval to go by."""
        if entity.gaps.resting:
            return False
        return entity.gaps.live and (
            entity.stream.seen + entity.left_out_count > 1 or self._settings.silence is not None
        )

    def _limit(self, entity: Entity) -> float:
        return silence_limit(entity, self._settings)

    def _silent(self, entity: Entity | None, quiet: float) -> None:
        state = self._state
        explained = entity is None and state.refusals.lasting_reason(self._once)  # opens `broken`
        if self._settings.alert_on_silence and not explained and not state.is_open(entity, "silence"):
            empty = entity.gaps.empty if entity else state.emptied
            detail = f"{'rows have had no values' if empty else 'no rows'} for {format_duration(quiet)}"
            state.open_incident(entity, "silence", self._clock.now() - round(quiet * SECOND), detail)
