"""Incidents about what is not happening: a silent source or entity, and a monitor that stays broken."""

from collections.abc import Collection, Iterable
from statistics import median_low

from oddwatch.clock import SECOND, Clock, format_duration
from oddwatch.config.load import MonitorConfig
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import PastLimit
from oddwatch.store.database import storable

BROKEN_SECONDS = 300.0
BROKEN_REFITS = 3
GONE_SECONDS = 86_400.0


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
        self._each_heard: dict[str, float] = {}  # and at each entity's

    def read(self, caught_up: bool) -> None:
        """The source has answered. While rows are still waiting, nothing can be called silent."""
        ticks = self._clock.ticks()
        if self._read_at is not None:
            self._listened += ticks - self._read_at
        self._read_at = ticks if caught_up else None

    def deaf(self) -> None:
        """The source is failing. The count only pauses, or a failure now and then would hide a silence."""
        if self._read_at is not None:
            self._listened += min(self._clock.ticks() - self._read_at, self._poll)
        self._read_at = None

    def heard(self, entities: Iterable[Entity]) -> None:
        self._heard = self._listened
        if self._state.is_open(None, "silence"):  # the entities get their usual time to come back too
            self._each_heard = dict.fromkeys(self._state.entities, self._heard)
            for entity in self._state.entities.values():
                entity.gaps.empty = None
        self._state.resolve(None, "silence", "recovered")
        for entity in entities:
            self._each_heard[entity.name] = self._heard
            self._state.resolve(entity, "silence", "recovered")

    def refused(self, batch: Tally, limit: PastLimit | None, taken: Collection[str]) -> None:
        """Note what became of a batch. `taken` are the entities that had rows stored."""
        refusals = self._state.refusals
        refusals.count(batch, self._clock.now())
        if limit:
            refusals.limit, refusals.crowded_out = storable(str(limit)), limit.crowded_out
            refusals.limit_time = self._state.newest
        elif refusals.limit and taken:
            usual = max(self._limit(self._state.entities[name]) for name in taken)
            if refusals.crowded_out in taken or self._state.newest - refusals.limit_time > usual * SECOND:
                refusals.limit = None

    def look(self) -> None:
        self._look_for_empty_rows()
        if not self._once:
            self._look_for_absence()

    def _look_for_empty_rows(self) -> None:
        """Rows without values carry their own clock, so `--once` can tell how long that has lasted."""
        state = self._state
        emptied = {entity: span for entity in state.entities.values() if (span := entity.gaps.empty)}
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
        state = self._state
        limits = {entity: self._limit(entity) for entity in state.entities.values()}
        expected = [limit for entity, limit in limits.items() if self._expected(entity)]
        if expected and (quiet := self._listened - self._heard) > median_low(expected):
            self._silent(None, quiet)
        for entity, limit in limits.items() if self._settings.by else ():
            # Only while others are heard: a source that stops is one incident, not one for each entity.
            quiet = self._heard - self._each_heard.get(entity.name, 0.0)
            if quiet <= limit:
                continue
            if self._clock.now() - (entity.stored_at or 0) > max(GONE_SECONDS, 2 * limit) * SECOND:
                state.retire(entity)
                self._each_heard.pop(entity.name, None)
            elif self._expected(entity):
                self._silent(entity, quiet)

    def check_health(self, error: str | None, seconds: float) -> None:
        """`error` has kept the monitor from its rows for `seconds`."""
        failing = [e for e in self._state.entities.values() if len(e.refit_errors) >= BROKEN_REFITS]
        refusal = self._state.refusals.limit or self._state.refusals.most_rows(self._once)
        if not error and not failing and not refusal:
            self._state.resolve(None, "broken", "recovered")
        elif not self._state.is_open(None, "broken"):
            if error and seconds >= BROKEN_SECONDS:
                self._state.open_incident(None, "broken", self._ago(seconds), error)
            elif refusal:
                detail = f"rows are being refused: {refusal}"
                self._state.open_incident(None, "broken", self._clock.now(), detail)
            elif failing:
                whose = f" for {failing[0].name} ({len(failing)} in all)" if failing[0].name else ""
                detail = f"refits keep failing{whose}: {failing[0].refit_errors[-1]}"
                self._state.open_incident(None, "broken", self._clock.now(), detail)

    def _expected(self, entity: Entity) -> bool:
        """A single row does not tell when the next is due."""
        return entity.gaps.live and (entity.stream.seen > 1 or self._settings.silence is not None)

    def _limit(self, entity: Entity) -> float:
        return self._settings.silence.total_seconds() if self._settings.silence else entity.gaps.limit()

    def _silent(self, entity: Entity | None, quiet: float) -> None:
        state = self._state
        explained = entity is None and state.refusals.most_rows(self._once)  # that opens its own incident
        if self._settings.alert_on_silence and not explained and not state.is_open(entity, "silence"):
            empty = any(each.gaps.empty for each in ([entity] if entity else state.entities.values()))
            detail = f"{'rows have had no values' if empty else 'no rows'} for {format_duration(quiet)}"
            state.open_incident(entity, "silence", self._ago(quiet), detail)

    def _ago(self, seconds: float) -> int:
        return self._clock.now() - round(seconds * SECOND)
