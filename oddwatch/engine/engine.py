"""Scores rows and refits models by the rows' clock. It writes nothing, so `scan` uses it too."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait

from oddwatch.clock import Clock, format_duration
from oddwatch.detect.model import Model
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Window
from oddwatch.engine.entity import Entity, Refit
from oddwatch.engine.intake import Piece
from oddwatch.engine.join import join_rows
from oddwatch.engine.pool import Pool
from oddwatch.store.write.state import Fit

STEP_ROWS = 8_192
LIVE_ROWS = 200  # with more than this waiting, an entity is catching up


class Abandoned(Exception):
    """The daemon is closing down in mid-batch. Nothing of the batch is stored or acknowledged."""


class Engine:
    def __init__(
        self,
        policy: Policy,
        pool: Pool,
        gather: Callable[[Entity], Window],
        log: logging.Logger,
        clock: Clock,
    ) -> None:
        self._policy = policy
        self._pool = pool
        self._gather = gather
        self._log = log
        self._clock = clock

    def score(
        self,
        work: Iterable[tuple[Entity, Piece]],
        catching_up: bool,
        progress: Callable[[int], None] = lambda rows: None,
    ) -> None:
        """Score each entity's piece. While one entity waits for a refit, the others go on."""
        fresh = deque(self._steps(entity, piece, catching_up, progress) for entity, piece in work)
        waiting: deque[tuple[Entity, Iterator[Entity]]] = deque()
        while fresh or waiting:
            if fresh and len(waiting) < self._pool.width:
                steps = fresh.popleft()
            else:
                entity, steps = waiting.popleft()
                self.await_refit(entity)
            if paused := next(steps, None):
                waiting.append((paused, steps))

    def _steps(
        self, entity: Entity, piece: Piece, catching_up: bool, progress: Callable[[int], None]
    ) -> Iterator[Entity]:
        """Yields wherever the entity has to wait for its refit."""
        stream, done, total = entity.stream, 0, len(piece.rows)
        while True:
            # Live, the old model scores on. An entity without one spares only a single row.
            behind = catching_up or total - done > (1 if stream.model is None else LIVE_ROWS)
            # One that has lost its model spares none: it has given verdicts, and must go on doing so.
            if entity.lost_model or (entity.refit_due and behind):
                if entity.refit is None:
                    self.begin_refit(entity)
                yield entity
            if done == total:
                return
            rows = piece.rows[done : done + STEP_ROWS]
            rows = rows[: entity.feedback.stride(rows)]
            count = len(rows) if stream.refit_due else stream.until_refit(rows)
            entity.advance(rows[:count], piece.order[done : done + count])
            done += count
            progress(count)

    def begin_refit(self, entity: Entity) -> Refit:
        learnt = entity.feedback.learnt(entity.learnt, entity.stream.seen)
        future: Future[Fit] = Future()
        try:
            window, left_out = entity.feedback.shape(
                self._gather(entity), learnt, self._policy.counters, entity.just_recovered
            )
        except ValueError as error:
            future.set_exception(error)
            left_out = join_rows([])
        else:
            future = self._pool.submit(self._policy, window, entity.stream.model)
        entity.refit = Refit(future, self._clock.ticks(), learnt, [left_out] if len(left_out) else [])
        return entity.refit

    def refit_over(self, refit: Refit) -> bool:
        # The pool ends an overlong refit itself. This is for a pool that has stopped answering.
        return refit.future.done() or self._clock.ticks() - refit.began > 2 * self._pool.seconds

    def finish_refit(self, entity: Entity) -> None:
        """Adopt the new model. If the refit failed, the old one stays."""
        refit, entity.refit = entity.refit, None
        assert refit is not None
        if self._pool.closed:
            raise Abandoned
        entity.lost_model = False
        entity.learnt = refit.learnt  # also if it failed: the next refit takes the same lessons
        try:
            fit = refit.future.result(timeout=0)
            model = Model.from_bytes(fit.arrays)  # the very model that a restart would load
        except Exception as error:
            refit.future.cancel()
            slow = isinstance(error, TimeoutError)
            why = f"it took over {format_duration(self._pool.seconds)}" if slow else str(error) or repr(error)
            self._log.warning("%s", f"refit failed{entity.name and f' for {entity.name}'}: {why}")
            entity.refit_errors = [*entity.refit_errors[-9:], why]
            entity.stream.refit_failed()
        else:
            entity.stream.adopt(model, join_rows(refit.recent))
            entity.fits.append(fit)
            entity.refit_errors = []

    def await_refit(self, entity: Entity) -> None:
        refit = entity.refit or self.begin_refit(entity)
        while not (self.refit_over(refit) or self._pool.closed):
            wait([refit.future], timeout=0.5)
        self.finish_refit(entity)
