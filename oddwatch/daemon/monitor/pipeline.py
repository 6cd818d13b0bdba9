"""Scores and commits a monitor's batches. After a failure, the pipeline is rebuilt from the store."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oddwatch.clock import SECOND
from oddwatch.config.load import MonitorConfig
from oddwatch.daemon.feedback.apply import FeedbackApplier
from oddwatch.daemon.monitor.broken import BrokenWatch
from oddwatch.daemon.monitor.log_messages import LogMessages
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.daemon.monitor.silence import SilenceWatch
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.daemon.shared import Shared
from oddwatch.engine.engine import score_batch, to_score
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Intake, PastLimit, take_in, without_ignored
from oddwatch.engine.shaping.assembly import Misshapen
from oddwatch.engine.shaping.shaper import Waiting
from oddwatch.plugins import BadRow, Batch, Row
from oddwatch.store.database import storable

STATUS_SECONDS = 10.0  # an idle monitor still commits this often: a silenced incident may have come due
BACKLOG_AGE = 600 * SECOND


class Pipeline:
    def __init__(
        self, config: MonitorConfig, shared: Shared, log: logging.Logger, messages: LogMessages
    ) -> None:
        self._settings = config.settings
        self._rereads = config.rereads
        self._shared = shared
        self._messages = messages
        self.state = MonitorState(config, shared, log)
        self._silence = SilenceWatch(config, self.state, shared.clock, shared.once)
        self._broken = BrokenWatch(config.settings, self.state, shared.clock, shared.once)
        self._feedback = FeedbackApplier(self.state.policy, self.state, shared.database, shared.clock, log)
        self._feedback.review()
        self._caught_up = False
        self._past_limit: PastLimit | None = None  # a limit that `screen` hit since the last batch
        self._status: dict[str, Any] = {}
        self._declared: dict[str, Any] = {}  # a further column, for the next commit only
        self._committed = shared.clock.ticks()
        self._listening = False  # the last read worked

    def screen(self, rows: Sequence[Row]) -> dict[int, BadRow]:
        """The rows that would be refused, by index. New entities in the other rows are admitted."""
        intake = take_in(rows, self._settings, self.state.limit.admit, only_check=True)
        self._past_limit = intake.past_limit or self._past_limit
        unfit = self.state.shaper.screen(rows) if self._settings.pivot else {}
        return unfit | dict(zip(intake.bad_at, intake.bad, strict=True))

    def store(self, batch: Batch, mark: str, counted: Callable[[Tally], None]) -> None:
        """Score the batch and commit it, with its cursor. `counted` is called before the commit."""
        state, clock = self.state, self._shared.clock
        self._apply_feedback()
        cursor = state.cursor if batch.cursor is None else batch.cursor
        was_caught_up, self._caught_up = self._caught_up, not batch.more
        self._silence.read(self._caught_up)
        if state.declared.update(batch, self._settings):
            self._declared = {"declared": vars(state.declared)}
        intake = self._take_in(batch)
        state.announcer.read(self._caught_up)
        self._status = {"polled_at": clock.now(), "error": None}
        if (
            not (batch.rows or batch.bad or intake.pieces or intake.bad)
            and cursor == state.cursor
            and was_caught_up
        ):
            return
        self._messages.report_intake(intake, state.shaper.mistakes)
        entities = state.entities_for(intake.pieces)
        self._feedback.update(entities)  # a retired entity may have returned
        catching_up = self._shared.once or self._is_backlog(batch, intake)
        score_batch(to_score(entities, intake), state.refits, catching_up)
        for entity in entities if catching_up else ():
            state.refits.windows.extend(entity)
        self._note_arrivals(entities, intake, was_caught_up)
        state.cursor, state.batch = cursor, mark
        hide = self._shared.secrets.hide
        bad = [*without_ignored(batch.bad, self._settings), *intake.bad]
        bad = [BadRow(hide(text), hide(reason)) for text, reason in bad]
        tally = Tally.of(intake, batch)
        tally.reason = storable(hide(tally.reason)[:1000])
        self._broken.refused(tally, intake.past_limit or self._past_limit, intake.pieces.keys())
        self._past_limit = None
        counted(tally)
        self._commit(bad)
        self._messages.report_bad_rows(bad, state.bad_rows)
        self._apply_feedback(entities)

    def note_absent_source(self) -> None:
        """The source does not exist yet, so rows that it gives later are not backlog."""
        if self.state.cursor is None:
            self.state.announcer.past_backlog = True

    def step_refits(self, when_done: Callable[[], None]) -> bool:
        """Store one finished refit task, or else start the next. Returns whether it did either."""
        finished = self.state.refits.finish_next()
        self.state.changed.update(dict.fromkeys(finished))
        if self.state.unsaved:
            self._commit()
        self._apply_feedback(finished)
        if finished:
            return True
        if task := self.state.refits.begin_next():
            task.future.add_done_callback(lambda _: when_done())
        return task is not None

    def check_health(self, error: str | None, seconds: float) -> None:
        """Check for silence and failure. `error`, if any, has stopped the monitor for `seconds`."""
        if error:
            self._silence.pause()
            self._listening = False
        elif self._caught_up:
            self._silence.look()
        if error or self._status:
            self._broken.check(error, seconds)
        new_error = error and error != self._status.get("error")
        if error:
            self._status = {"error": error}
        idle = self._shared.clock.ticks() - self._committed >= STATUS_SECONDS
        if new_error or idle or self.state.unsaved or self.state.announcer.due:
            self._commit()

    def _take_in(self, batch: Batch) -> Intake:
        shaper, now = self.state.shaper, self._shared.clock.now()
        if shaper.assembly and not self._listening:
            shaper.assembly.restart_waits(now)
        self._listening = True
        waiting: Waiting = "more" if batch.more else "none" if self._shared.once else "live"
        intake = shaper.take_in(batch.rows, self.state.limit.admit, now, waiting)
        # A backlog that can be read again is not stored under settings that plainly do not fit it.
        if intake.misfit and self._rereads and not self.state.announcer.past_backlog:
            raise Misshapen(intake.misfit)
        return intake

    def _is_backlog(self, batch: Batch, intake: Intake) -> bool:
        """Whether more rows wait and these are old. `more` is not enough: a large fleet sets it too."""
        cutoff = self._shared.clock.now() - BACKLOG_AGE
        return batch.more and any(piece.rows.times[0] < cutoff for piece in intake.pieces.values())

    def _note_arrivals(self, entities: list[Entity], intake: Intake, caught_up: bool) -> None:
        now, ticks, alive = self._shared.clock.now(), self._shared.clock.ticks(), []
        for entity, piece in zip(entities, intake.pieces.values(), strict=True):
            if entity.gaps.update(*intake.arrived(piece), now, ticks, caught_up):
                alive.append(entity)
        self.state.heard(entities)
        self._silence.heard(alive)
        if entities and not self._shared.once:
            times = np.concatenate([piece.rows.times for piece in intake.pieces.values()])
            self.state.announcer.scored(int(np.ptp(times)))

    def _apply_feedback(self, changed: Sequence[Entity] = ()) -> None:
        """`changed` are entities that have just been stored or refitted."""
        self._feedback.review(changed)
        if self._feedback.news or self.state.changed:
            self._commit()
        if self._shared.once and (due := self.state.refits.relearning):  # `--once` has no refit job
            self.state.refits.wait_for(due)
            self.state.changed.update(dict.fromkeys(due))
            self._commit()
            self._apply_feedback(due)

    def _commit(self, bad: Sequence[BadRow] = ()) -> None:
        columns, changed, self._declared = self._status | self._declared, list(self.state.changed), {}
        if self._messages.had_rows:  # until rows arrive, keep what an earlier run stored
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
        self._messages.report_warm_up(changed)
