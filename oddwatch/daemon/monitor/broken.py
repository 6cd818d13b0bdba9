"""The incident of a monitor that stays broken: its source fails, its rows are refused, or its refits fail."""

from collections.abc import Collection

from oddwatch.clock import SECOND, Clock
from oddwatch.config.settings import MonitorSettings
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.daemon.monitor.silence import silence_limit
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.engine.intake import PastLimit
from oddwatch.store.database import storable

BROKEN_SECONDS = 300.0


class BrokenWatch:
    def __init__(self, settings: MonitorSettings, state: MonitorState, clock: Clock, once: bool) -> None:
        self._settings, self._state, self._clock, self._once = settings, state, clock, once

    def refused(self, batch: Tally, limit: PastLimit | None, taken: Collection[str]) -> None:
        """Record a batch's refused rows. `taken` names the entities that had rows stored."""
        refusals = self._state.refusals
        refusals.count(batch, self._clock.now())
        if limit:
            refusals.limit, refusals.crowded_out = storable(str(limit)), limit.crowded_out
            refusals.limit_time = self._state.newest
        elif refusals.limit and taken:
            usual = max(silence_limit(self._state.entities[name], self._settings) for name in taken)
            if refusals.crowded_out in taken or self._state.newest - refusals.limit_time > usual * SECOND:
                refusals.limit = None

    def check(self, error: str | None, seconds: float) -> None:
        """Open or resolve the incident. `error`, if any, has stopped the monitor for `seconds`."""
        failing = list(self._state.refits.failing)
        refusal = self._state.refusals.limit or self._state.refusals.lasting_reason(self._once)
        if not error and not failing and not refusal:
            self._state.resolve(None, "broken", "recovered")
        elif not self._state.is_open(None, "broken"):
            if error and seconds >= BROKEN_SECONDS:
                self._state.open_incident(None, "broken", self._clock.now() - round(seconds * SECOND), error)
            elif refusal:
                detail = f"rows are being refused: {refusal}"
                self._state.open_incident(None, "broken", self._clock.now(), detail)
            elif failing:
                whose = f" for {failing[0].name} ({len(failing)} in all)" if failing[0].name else ""
                detail = f"refits keep failing{whose}: {failing[0].refit_errors[-1]}"
                self._state.open_incident(None, "broken", self._clock.now(), detail)
