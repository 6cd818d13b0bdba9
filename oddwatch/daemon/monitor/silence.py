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
RECHECK_SECONDS = 60.0  # between looks at an entity that is past its limit


def silence_limit(entity: Entity, settings: MonitorSettings) -> float:
    return settings.silence.total_seconds() if settings.silence else entity.gaps.limit()


class SilenceWatch:
    """Counts only the time in which the daemon was listening, on a clock that cannot jump."""

    def __init__(self, config: MonitorConfig, state: MonitorState, clock: Clock, once: bool) -> None:
        self._once = once
        self._settings = config.settings
        self._poll = config.poll
        self._state = state
        self._clock = clock
        self._read_at: float | None = None  # ticks at the last read, if it left nothing waiting
        self._listened = 0.0  # seconds, up to that read: rows may have come since
        self._heard = 0.0  # `_listened` at the last row,
        self._each_heard = dict.fromkeys(state.entities, 0.0)  # and at each entity's
        silence = config.settings.silence
        self._shortest = silence.total_seconds() if silence else SHORTEST_SILENCE
        self._checks = sorted((self._shortest, name) for name in state.entities)  # a heap: when to look next
        self._usual: float | None = None  # the entities' median limit, once it is needed

    def read(self, caught_up: bool) -> None:
        """The source has answered. While rows are still waiting, nothing can be called silent."""
        ticks = self._clock.ticks()
        if self._read_at is not None:
            self._listened += ticks - self._read_at
        self._read_at = ticks if caught_up else None

    def pause(self) -> None:
        """The source is failing. The count only pauses, or a failure now and then would hide a silence."""
        if self._read_at is not None:
            self._listened += min(self._clock.ticks() - self._read_at, self._poll)
        self._read_at = None

    def heard(self, entities: Sequence[Entity]) -> None:
        """These have had rows with values."""
        if not entities:
            return
        state, self._heard, self._usual = self._state, self._listened, None
        if state.is_open(None, "silence"):  # the entities get their usual time to come back too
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
        """Rows without values carry their own clock, so `--once` can tell how long that has lasted."""
        state = self._state
        emptied = {entity: span for entity in state.emptied if (span := entity.gaps.empty)}
        if not emptied or state.is_open(None, "silence"):
            return
        lately = max(state.newest, *(last for _, last in emptied.values())) - GONE_SECONDS * SECOND
        others = any(e not in emptied and (e.gaps.last_time or 0) > lately for e in state.entities.values())
        for entity, (first, last) in emptied.items():
            if others and entity.gaps.last_time is None:
                continue  # it never had values, like the remarks in a log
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
        # Only while others are heard: a source that stops is one incident, not one for each entity.
        while self._settings.by and self._checks and self._checks[0][0] < self._heard:
            name = heappop(self._checks)[1]
            if (entity := self._state.entities.get(name)) and (wait := self._look_at(entity)) is not None:
                heappush(self._checks, (self._heard + wait, name))
            else:
                del self._each_heard[name]

    def _look_at(self, entity: Entity) -> float | None:
        """Returns the seconds until it may be silent, or None if it has gone."""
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
        """A single row does not tell when the next is due."""
        return entity.gaps.live and (entity.stream.seen > 1 or self._settings.silence is not None)

    def _limit(self, entity: Entity) -> float:
        return silence_limit(entity, self._settings)

    def _silent(self, entity: Entity | None, quiet: float) -> None:
        state = self._state
        explained = entity is None and state.refusals.lasting_reason(self._once)  # as `broken`
        if self._settings.alert_on_silence and not explained and not state.is_open(entity, "silence"):
            empty = entity.gaps.empty if entity else state.emptied
            detail = f"{'rows have had no values' if empty else 'no rows'} for {format_duration(quiet)}"
            state.open_incident(entity, "silence", self._clock.now() - round(quiet * SECOND), detail)
