"""The queue of refits that are due, and those that are under way."""

import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from oddwatch.clock import Clock, format_duration
from oddwatch.detect.fit import Job
from oddwatch.detect.model import Model
from oddwatch.detect.policy import Policy
from oddwatch.detect.stream import adopt
from oddwatch.engine.entity import Entity, Refit
from oddwatch.engine.join import join_rows
from oddwatch.engine.pool import Outcome, Pool
from oddwatch.engine.window import Windows

# Limits on one task. Windows are read and models adopted between batches, so a large task delays a batch.
TASK_ENTITIES, TASK_CELLS = 128, 200_000
BROKEN_REFITS = 3  # failures in a row


class Abandoned(Exception):
    """The daemon is closing down in mid-batch. Nothing of the batch is stored or acknowledged."""


class Member(NamedTuple):
    """An entity's part in a task."""

    entity: Entity
    refit: Refit
    problem: str | None  # why its window could not be built; the task then has no result for it


@dataclass(frozen=True, eq=False)
class Task:
    """Refits that run together."""

    future: Future[list[Outcome]]
    began: float
    members: list[Member]


class Refits:
    def __init__(
        self,
        policy: Policy,
        pool: Pool,
        log: logging.Logger,
        clock: Clock,
        read: Callable[[], AbstractContextManager[Connection | None]] = nullcontext,
    ) -> None:
        """`read` connects to the store, if there is one."""
        self._policy, self._pool, self._log, self._clock, self._read = policy, pool, log, clock, read
        self.windows = Windows()
        self._first = OrderedDict[Entity, None]()  # due entities without a model, oldest first
        self._due = OrderedDict[Entity, None]()  # due entities with a model
        self._running: list[Task] = []
        self.failing: dict[Entity, None] = {}

    def queue_due(self, entities: Iterable[Entity]) -> None:
        """Queue the entities that are due for a refit, and list those whose refits keep failing."""
        for entity in entities:
            if entity.refit is None and entity.refit_due:
                (self._due if entity.stream.model else self._first)[entity] = None
            if len(entity.refit_errors) >= BROKEN_REFITS:
                self.failing[entity] = None

    def forget(self, entity: Entity) -> None:
        entity.refit = None
        self.windows.forget(entity)
        for queue in (self._first, self._due, self.failing):
            queue.pop(entity, None)

    def begin_next(self) -> Task | None:
        """Start the refits that have waited longest, if the pool has room."""
        if len(self._running) >= self._pool.width or not (self._first or self._due):
            return None
        return self._begin(self._queued())

    def finish_next(self) -> list[Entity]:
        """Adopt the models of one task that is over. Returns its entities."""
        return next((self._finish(task) for task in self._running if self._over(task)), [])

    def wait_for(self, entities: list[Entity]) -> None:
        """Refit these entities and wait for the models. A running refit is not started again."""
        if not entities:
            return
        begun = {entity for entity in entities if entity.refit is not None}
        tasks = deque(t for t in self._running if any(one.entity in begun for one in t.members))
        fresh = iter([entity for entity in entities if entity.refit is None])
        wanted = set(entities)
        while True:
            while len(tasks) < self._pool.width and (task := self._begin(fresh)):
                tasks.append(task)
            if not tasks:
                return
            while not (self._over(tasks[0]) or self._pool.closed):
                wait([tasks[0].future], timeout=0.5)
            self._finish(tasks.popleft(), wanted)

    @property
    def relearning(self) -> list[Entity]:
        """The queued entities whose models have yet to learn from feedback."""
        return [entity for entity in self._due if entity.relearning]

    def _queued(self) -> Iterator[Entity]:
        for queue in (self._first, self._due):
            while queue:
                entity, _ = queue.popitem(last=False)
                if entity.refit is None and entity.refit_due:
                    yield entity

    def _begin(self, entities: Iterator[Entity]) -> Task | None:
        """Take entities from the iterator until a task is full, and submit it."""
        jobs, members, cells = [], [], 0
        with self._read() as connection:
            for entity in entities:
                self._first.pop(entity, None)
                self._due.pop(entity, None)
                feedback, model = entity.feedback, entity.stream.model
                entity.refit = refit = Refit(feedback.learnt(entity.learnt, entity.stream.seen))
                try:
                    window = self.windows.gather(entity, connection)
                    window, left_out = feedback.apply_to(
                        window, refit.learnt, self._policy.is_counter, entity.just_recovered
                    )
                except ValueError as error:
                    members.append(Member(entity, refit, str(error)))
                    continue
                refit.recent.append(left_out)
                jobs.append(Job(window, model.origin if model else None))
                members.append(Member(entity, refit, None))
                cells += window.rows.values.size
                # An entity whose last refit failed may crash the worker again, so it ends the task.
                if len(jobs) == TASK_ENTITIES or cells >= TASK_CELLS or entity.refit_errors:
                    break
        if not members:
            return None
        future = (self._pool if jobs else Pool()).submit(self._policy, jobs)
        self._running.append(Task(future, self._clock.ticks(), members))
        return self._running[-1]

    def _over(self, task: Task) -> bool:
        # The pool ends an overlong task itself. This is for a pool that has stopped answering.
        return task.future.done() or self._clock.ticks() - task.began > 2 * self._pool.seconds

    def _outcomes(self, task: Task) -> list[Outcome]:
        try:
            return task.future.result(timeout=0)
        except Exception as error:
            task.future.cancel()
            slow = isinstance(error, TimeoutError)
            why = f"it took over {format_duration(self._pool.seconds)}" if slow else str(error) or repr(error)
            return [why] * len(task.members)

    def _finish(self, task: Task, only: set[Entity] | None = None) -> list[Entity]:
        """Adopt the new models. Where a refit failed, the old one stays.

        With `only`, the task's other entities stay pending, because the coming commit would not store them.
        """
        if self._pool.closed:
            raise Abandoned
        results = iter(self._outcomes(task))
        outcomes = [(entity, refit, problem or next(results)) for entity, refit, problem in task.members]
        # Feedback may have dropped an entity's refit meanwhile.
        waiting = [(entity, refit, outcome) for entity, refit, outcome in outcomes if entity.refit is refit]
        ready = [(entity, refit, outcome) for entity, refit, outcome in waiting if not only or entity in only]
        if len(ready) == len(waiting):
            self._running.remove(task)
        streams, models, recent = [], [], []
        for entity, refit, outcome in ready:
            entity.refit, entity.lost_model = None, False
            entity.learnt = refit.learnt  # even after a failure, or it would be due again at once
            if isinstance(outcome, str):
                self._fail(entity, outcome)
                continue
            streams.append(entity.stream)
            models.append(Model.from_bytes(outcome.arrays))  # the very model that a restart would load
            recent.append(join_rows(refit.recent))
            entity.fits.append(outcome)
            entity.refit_errors = []
            self.failing.pop(entity, None)
        adopt(streams, models, recent)
        self.queue_due(entities := [entity for entity, _, _ in ready])
        return entities

    def _fail(self, entity: Entity, why: str) -> None:
        self._log.warning("%s", f"refit failed{entity.name and f' for {entity.name}'}: {why}")
        entity.refit_errors = [*entity.refit_errors[-9:], why]
        entity.stream.refit_failed()
