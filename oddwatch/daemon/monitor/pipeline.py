"""A monitor's work on its stored state, from loading it until a failure or a handover ends that."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddwatch.config.load import MonitorConfig
from oddwatch.daemon.feedback.apply import FeedbackApplier
from oddwatch.daemon.monitor.log_messages import LogMessages
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.daemon.monitor.silence import SilenceWatch
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.daemon.shared import Shared
from oddwatch.detect.rows import Window
from oddwatch.engine.engine import Engine
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import PastLimit, Piece, check_rows, take_in, without_ignored
from oddwatch.engine.window import gather_window
from oddwatch.plugins import BadRow, Batch, Row
from oddwatch.store.database import storable

STATUS_SECONDS = 10.0  # an idle monitor still commits this often: a silenced incident may have come due


class Pipeline:
    def __init__(
        self, config: MonitorConfig, shared: Shared, log: logging.Logger, messages: LogMessages
    ) -> None:
        self._settings = config.settings
        self._shared = shared
        self._messages = messages
        self.state = MonitorState(config, shared.database, shared.daemon_id, shared.clock, log)
        self._engine = Engine(config.policy, shared.pool, self._gather, log, shared.clock)
        self._silence = SilenceWatch(config, self.state, shared.clock, shared.once)
        self._feedback = FeedbackApplier(config.policy, self.state, shared.database, shared.clock, log)
        self._feedback.review()
        self._caught_up = False
        self._past_limit: PastLimit | None = None  # that screening has met since the last batch
        self._status: dict[str, Any] = {}
        self._committed = shared.clock.ticks()

    def screen(self, rows: Sequence[Row]) -> dict[int, BadRow]:
        """The rows that would be refused, by their index. The entities of the others get their places."""
        intake, _ = check_rows(rows, self._settings, self.state.limit.admit)
        self._past_limit = intake.past_limit or self._past_limit
        return dict(zip(intake.bad_at, intake.bad, strict=True))

    def store(self, batch: Batch, mark: str, counted: Callable[[Tally], None]) -> None:
        """Score the batch and commit it, with its cursor. `counted` is called before the commit."""
        state, clock = self.state, self._shared.clock
        self._heed_feedback()
        cursor = state.cursor if batch.cursor is None else batch.cursor
        was_caught_up, self._caught_up = self._caught_up, not batch.more
        self._silence.read(self._caught_up)
        state.announcer.read(self._caught_up)
        self._status = {"polled_at": clock.now(), "error": None}
        if not batch.rows and not batch.bad and cursor == state.cursor and was_caught_up:
            return
        intake = take_in(batch.rows, self._settings, state.limit.admit)
        self._messages.of_intake(intake)
        work = [(state.entity(name, piece.labels), piece) for name, piece in intake.pieces.items()]
        self._feedback.brief(entity for entity, _ in work)  # one may have come back
        self._engine.score(work, catching_up=batch.more or self._shared.once)
        self._hear(work, was_caught_up)
        state.cursor, state.batch = cursor, mark
        hide = self._shared.secrets.hide
        bad = [*without_ignored(batch.bad, self._settings.ignore), *intake.bad]
        bad = [BadRow(hide(text), hide(reason)) for text, reason in bad]
        reason = storable(bad[-1].reason[:1000]) if bad else ""
        tally = replace(intake.tally(batch.bad, batch.joined), reason=reason)
        self._silence.refused(tally, intake.past_limit or self._past_limit, intake.pieces.keys())
        self._past_limit = None
        counted(tally)
        self._commit(bad)
        self._messages.of_bad_rows(bad, state.bad_rows)
        self._heed_feedback()

    def find_nothing(self) -> None:
        """The source does not exist yet, so whatever it brings later is not backlog."""
        if self.state.cursor is None:
            self.state.announcer.past_backlog = True

    def finish_refits(self) -> None:
        self._heed_feedback()
        for entity in self.state.entities.values():
            if entity.refit is not None and self._engine.refit_over(entity.refit):
                self._engine.finish_refit(entity)
                self.state.changed[entity] = None
        if self.state.unsaved:
            self._commit()
            self._heed_feedback()

    def begin_refit(self, when_done: Callable[[], None]) -> bool:
        """Start one due refit aside, if the pool has room. Entities without a model come first."""
        entities = self.state.entities.values()
        due = [entity for entity in entities if entity.refit is None and entity.refit_due]
        if not due or sum(entity.refit is not None for entity in entities) >= self._shared.pool.width:
            return False
        first = min(due, key=lambda entity: entity.model_id or 0)
        self._engine.begin_refit(first).future.add_done_callback(lambda _: when_done())
        return True

    def keep_watch(self, error: str | None, seconds: float) -> None:
        """`error` has kept the monitor from its rows for `seconds`."""
        if error:
            self._silence.deaf()
        elif self._caught_up:
            self._silence.look()
        if error or self._status:
            self._silence.check_health(error, seconds)
        new_error = error and error != self._status.get("error")
        if error:
            self._status = {"error": error}
        idle = self._shared.clock.ticks() - self._committed >= STATUS_SECONDS
        if new_error or idle or self.state.unsaved or self.state.announcer.due:
            self._commit()

    def _hear(self, work: Sequence[tuple[Entity, Piece]], caught_up: bool) -> None:
        """Only a row with a value is a sign of life."""
        clock, alive = self._shared.clock, []
        for entity, piece in work:
            times, filled = piece.rows.times, np.asarray(np.isfinite(piece.rows.values).any(axis=1))
            if filled.any():
                entity.gaps.hear(times[filled], clock.now(), clock.ticks(), caught_up)
                alive.append(entity)
            if not filled[-1]:
                entity.gaps.hear_empty(times[np.flatnonzero(filled).max(initial=-1) + 1 :])
            self.state.changed[entity] = None
        if alive:
            self._silence.heard(alive)
        if work and not self._shared.once:
            self.state.announcer.scored(int(np.ptp(np.concatenate([p.rows.times for _, p in work]))))

    def _heed_feedback(self) -> None:
        self._feedback.review()
        if self._feedback.news or self.state.changed:
            self._commit()
        if self._shared.once and (due := [e for e in self.state.entities.values() if e.relearning]):
            for entity in due:  # no job will refit these aside
                self._engine.await_refit(entity)
                self.state.changed[entity] = None
            self._commit()
            self._heed_feedback()

    def _commit(self, bad: Sequence[BadRow] = ()) -> None:
        columns = dict(self._status)
        if self._messages.had_rows:  # until then, what an earlier run found still stands
            columns["text_columns"] = sorted(self._messages.text_columns)
        # Incidents are judged, and entities retired, only once their rows are stored.
        must_judge, departed = self._feedback.must_judge, self.state.departed()
        if must_judge or departed:
            self.state.commit(columns, bad, tell=False)
            bad = ()
        if must_judge:
            self._feedback.judge()
        for entity in departed:
            self.state.retire(entity)
        if self.state.commit(columns, bad):
            self._shared.wake_sinks()
        self._committed = self._shared.clock.ticks()
        self._messages.of_warm_up(self.state.entities.values())

    def _gather(self, entity: Entity) -> Window:
        with self._shared.database.read() as connection:
            return gather_window(entity, connection)
