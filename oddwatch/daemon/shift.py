"""A monitor's work on its stored state, from loading it until a failure or a handover ends that."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddwatch.config.load import MonitorConfig
from oddwatch.daemon.engine import Engine
from oddwatch.daemon.entity import Entity
from oddwatch.daemon.intake import PastLimit, Piece, check_rows, take_in, without_ignored
from oddwatch.daemon.ledger import Ledger
from oddwatch.daemon.notices import Notices
from oddwatch.daemon.refusals import Tally
from oddwatch.daemon.site import Site
from oddwatch.daemon.tutor import Tutor
from oddwatch.daemon.vigil import Vigil
from oddwatch.daemon.window import gather_window
from oddwatch.detect.rows import Window
from oddwatch.plugins import BadRow, Batch, Row
from oddwatch.store.database import storable

STATUS_SECONDS = 10.0  # an idle monitor still commits this often: a silenced incident may have come due


class Shift:
    def __init__(self, config: MonitorConfig, site: Site, log: logging.Logger, notices: Notices) -> None:
        self._settings = config.settings
        self._site = site
        self._notices = notices
        self.ledger = Ledger(config, site.database, site.daemon_id, site.clock, log)
        self._engine = Engine(config.policy, site.pool, self._gather, log, site.clock)
        self._vigil = Vigil(config, self.ledger, site.clock, site.once)
        self._tutor = Tutor(config.policy, self.ledger, site.database, site.clock, log)
        self._tutor.review()
        self._caught_up = False
        self._past_limit: PastLimit | None = None  # that screening has met since the last batch
        self._status: dict[str, Any] = {}
        self._committed = site.clock.ticks()

    def screen(self, rows: Sequence[Row]) -> dict[int, BadRow]:
        """The rows that would be refused, by their index. The entities of the others get their places."""
        intake, _ = check_rows(rows, self._settings, self.ledger.places.admit)
        self._past_limit = intake.past_limit or self._past_limit
        return dict(zip(intake.bad_at, intake.bad, strict=True))

    def store(self, batch: Batch, mark: str, counted: Callable[[Tally], None]) -> None:
        """Score the batch and commit it, with its cursor. `counted` is called before the commit."""
        ledger, clock = self.ledger, self._site.clock
        self._heed_feedback()
        cursor = ledger.cursor if batch.cursor is None else batch.cursor
        was_caught_up, self._caught_up = self._caught_up, not batch.more
        self._vigil.read(self._caught_up)
        ledger.announcer.read(self._caught_up)
        self._status = {"polled_at": clock.now(), "error": None}
        if not batch.rows and not batch.bad and cursor == ledger.cursor and was_caught_up:
            return
        intake = take_in(batch.rows, self._settings, ledger.places.admit)
        self._notices.of_intake(intake)
        work = [(ledger.entity(name, piece.labels), piece) for name, piece in intake.pieces.items()]
        self._tutor.brief(entity for entity, _ in work)  # one may have come back
        self._engine.score(work, catching_up=batch.more or self._site.once)
        self._hear(work, was_caught_up)
        ledger.cursor, ledger.batch = cursor, mark
        hide = self._site.secrets.hide
        bad = [*without_ignored(batch.bad, self._settings.ignore), *intake.bad]
        bad = [BadRow(hide(text), hide(reason)) for text, reason in bad]
        reason = storable(bad[-1].reason[:1000]) if bad else ""
        tally = replace(intake.tally(batch.bad, batch.joined), reason=reason)
        self._vigil.refused(tally, intake.past_limit or self._past_limit, intake.pieces.keys())
        self._past_limit = None
        counted(tally)
        self._commit(bad)
        self._notices.of_bad_rows(bad, ledger.bad_rows)
        self._heed_feedback()

    def find_nothing(self) -> None:
        """The source does not exist yet, so whatever it brings later is not backlog."""
        if self.ledger.cursor is None:
            self.ledger.announcer.past_backlog = True

    def finish_refits(self) -> None:
        self._heed_feedback()
        for entity in self.ledger.entities.values():
            if entity.refit is not None and self._engine.refit_over(entity.refit):
                self._engine.finish_refit(entity)
                self.ledger.changed[entity] = None
        if self.ledger.unsaved:
            self._commit()
            self._heed_feedback()

    def begin_refit(self, when_done: Callable[[], None]) -> bool:
        """Start one due refit aside, if the pool has room. Entities without a model come first."""
        entities = self.ledger.entities.values()
        due = [entity for entity in entities if entity.refit is None and entity.refit_due]
        if not due or sum(entity.refit is not None for entity in entities) >= self._site.pool.width:
            return False
        first = min(due, key=lambda entity: entity.model_id or 0)
        self._engine.begin_refit(first).future.add_done_callback(lambda _: when_done())
        return True

    def keep_watch(self, error: str | None, seconds: float) -> None:
        """`error` has kept the monitor from its rows for `seconds`."""
        if error:
            self._vigil.deaf()
        elif self._caught_up:
            self._vigil.look()
        if error or self._status:
            self._vigil.check_health(error, seconds)
        new_error = error and error != self._status.get("error")
        if error:
            self._status = {"error": error}
        idle = self._site.clock.ticks() - self._committed >= STATUS_SECONDS
        if new_error or idle or self.ledger.unsaved or self.ledger.announcer.due:
            self._commit()

    def _hear(self, work: Sequence[tuple[Entity, Piece]], caught_up: bool) -> None:
        """Only a row with a value is a sign of life."""
        clock, alive = self._site.clock, []
        for entity, piece in work:
            times, filled = piece.rows.times, np.asarray(np.isfinite(piece.rows.values).any(axis=1))
            if filled.any():
                entity.rhythm.hear(times[filled], clock.now(), clock.ticks(), caught_up)
                alive.append(entity)
            if not filled[-1]:
                entity.rhythm.hear_empty(times[np.flatnonzero(filled).max(initial=-1) + 1 :])
            self.ledger.changed[entity] = None
        if alive:
            self._vigil.heard(alive)
        if work and not self._site.once:
            self.ledger.announcer.scored(int(np.ptp(np.concatenate([p.rows.times for _, p in work]))))

    def _heed_feedback(self) -> None:
        self._tutor.review()
        if self._tutor.news or self.ledger.changed:
            self._commit()
        if self._site.once and (due := [e for e in self.ledger.entities.values() if e.relearning]):
            for entity in due:  # no job will refit these aside
                self._engine.await_refit(entity)
                self.ledger.changed[entity] = None
            self._commit()
            self._heed_feedback()

    def _commit(self, bad: Sequence[BadRow] = ()) -> None:
        columns = dict(self._status)
        if self._notices.had_rows:  # until then, what an earlier run found still stands
            columns["text_columns"] = sorted(self._notices.text_columns)
        # Incidents are judged, and entities retired, only once their rows are stored.
        must_judge, departed = self._tutor.must_judge, self.ledger.departed()
        if must_judge or departed:
            self.ledger.commit(columns, bad, tell=False)
            bad = ()
        if must_judge:
            self._tutor.judge()
        for entity in departed:
            self.ledger.retire(entity)
        if self.ledger.commit(columns, bad):
            self._site.wake_sinks()
        self._committed = self._site.clock.ticks()
        self._notices.of_warm_up(self.ledger.entities.values())

    def _gather(self, entity: Entity) -> Window:
        with self._site.database.read() as connection:
            return gather_window(entity, connection)
