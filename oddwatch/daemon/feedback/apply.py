"""Applies stored feedback to a monitor's entities.

Feedback is not a queue of commands: the feedback in force is compared with what each model has learnt. So it
does not matter which process wrote it, or when the daemon last ran.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Row

from oddwatch.clock import Clock
from oddwatch.daemon.feedback.compare import Comparer
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.detect.model import Model
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Rows
from oddwatch.detect.stream import Stream, adopt, advance
from oddwatch.detect.tuning import FIRST_ROWS
from oddwatch.engine.entity import Entity
from oddwatch.engine.feedback import RECENT_ROWS, Feedback, NewNormal
from oddwatch.engine.join import NO_ROWS, join_windows
from oddwatch.store.database import Database
from oddwatch.store.read import feedback
from oddwatch.store.read.rows import between, earliest_from

LOOK_SECONDS = 1.0
CALM_CHECK_ROWS = 12  # a new normal ends an open anomaly if its model finds this many latest rows calm


class FeedbackApplier:
    def __init__(
        self, policy: Policy, state: MonitorState, database: Database, clock: Clock, log: logging.Logger
    ) -> None:
        self._policy = policy
        self._state = state
        self._database = database
        self._clock = clock
        self._log = log
        self._comparer = Comparer(policy, state, log)
        self._version = (0, 0)
        self._standing: dict[int | None, list[Row[Any]]] = {}  # by entity
        self._alike: dict[int, set[int]] = {}
        self._polled = -inf
        self._expiry = inf  # when the next rollback expires
        self._updated = WeakKeyDictionary[Entity, list[int]]()  # the feedback ids each had learnt
        self.news = False  # feedback has changed since the last commit

    def review(self, changed: Iterable[Entity] = ()) -> None:
        """Load new feedback and update these entities. Call it only when every scored row is stored."""
        if self._clock.ticks() - self._polled >= LOOK_SECONDS:
            self._polled = self._clock.ticks()
            if self._poll():
                changed = list(self._state.entities.values())
        self.update(changed)

    def update(self, entities: Iterable[Entity]) -> None:
        """Load the feedback of each entity that is new, or whose model has just learnt some."""
        if self._version == (0, 0):
            return
        for entity in entities:
            if entity.id is not None and self._updated.get(entity) != entity.learnt.feedback:
                if self._concerns(entity):
                    with self._database.read() as connection:
                        self._load_feedback(connection, entity, entity.id)
                    self._state.refits.queue_due([entity])
                self._updated[entity] = entity.learnt.feedback

    def _concerns(self, entity: Entity) -> bool:
        """Whether any feedback touches the entity. Most have none, which saves a query for each."""
        given = None in self._standing or entity.id in self._standing or entity.id in self._alike
        own = entity.feedback
        return given or bool(own.ids() or own.new_normals or own.alike or any(vars(entity.learnt).values()))

    @property
    def must_judge(self) -> bool:
        """Whether the next commit has incidents to compare with feedback before they are announced."""
        if self.news or not self._standing:
            return self.news
        stretches = (stretch for entity in self._state.changed for stretch in entity.stretches)
        return any(stretch.verdicts.incident.any() or stretch.verdicts.changes for stretch in stretches)

    def judge(self) -> None:
        self._comparer.run(self._database, afresh=self.news)
        self.news = False

    def _poll(self) -> bool:
        """Returns whether the feedback has changed."""
        now = self._clock.now()
        with self._database.read() as connection:
            version = feedback.version(connection, self._state.id)
            if version == self._version and now < self._expiry:
                return False
            self._alike = feedback.alike(connection, self._state.id)
            found = feedback.standing(connection, self._state.id)
        found = [given for given in found if given.kind != "rollback" or given.time > now]
        self._expiry = min((given.time for given in found if given.kind == "rollback"), default=inf)
        self._version, self._standing, self.news = version, {}, True
        self._updated.clear()
        for given in found:
            self._standing.setdefault(given.entity_id, []).append(given)
        return True

    def _load_feedback(self, connection: Connection, entity: Entity, entity_id: int) -> None:
        # Keep the repeats that were found in memory since `_alike` was read from the store.
        alike = self._alike.get(entity_id, set()) | (
            entity.feedback.alike if entity in self._updated else set()
        )
        own = Feedback(alike=alike, spans=feedback.spans(connection, entity_id))
        model_id = None
        records = [*self._standing.get(None, ()), *self._standing.get(entity_id, ())]
        for given in sorted(records, key=lambda given: given.id):
            if given.kind == "new_normal":
                own.new_normals.append(_new_normal(connection, entity_id, given))
            elif given.kind == "rollback":
                own.rollback, model_id = given.id, given.model_id
            else:
                (own.real if given.kind == "real" else own.false_alarms)[given.number] = given.id
        entity.feedback, entity.stream.real = own, set(own.real)
        if entity.refit is not None and entity.refit.learnt.feedback != own.ids():
            entity.refit = None
        if model_id is not None and own.holding:
            self._roll_back(connection, entity, model_id)
        self._accept(connection, entity)

    def _roll_back(self, connection: Connection, entity: Entity, model_id: int) -> None:
        if entity.model_id != model_id:
            try:
                model = Model.from_bytes(feedback.model_arrays(connection, model_id))
            except ValueError as error:
                self._log.warning("cannot return to model %d: %s", model_id, error)
                entity.feedback.rollback = None
                return
            adopt([entity.stream], [model], [_recent(connection, entity)])
            entity.lost_model = False
            self._log.info("has returned to model %d", model_id)
        elif entity.learnt.feedback == entity.feedback.ids():
            return
        entity.model_id, entity.learnt = model_id, replace(entity.learnt, feedback=entity.feedback.ids())
        self._state.changed[entity] = None

    def _accept(self, connection: Connection, entity: Entity) -> None:
        """End the open incidents that are false alarms, or that a new normal explains."""
        own, found = entity.feedback, entity.feedback.new_normal
        learnt = found if found and found.id in entity.learnt.feedback else None
        for incident in entity.stream.open_incidents:
            if incident.number in own.real:
                continue
            if incident.number in own.false_alarms or (
                learnt
                and learnt.covers(incident.number, incident.start)
                and (incident.kind == "missing" or self._calm(connection, entity))
            ):
                self._state.accept(entity, incident)

    def _calm(self, connection: Connection, entity: Entity) -> bool:
        """Whether the entity's latest rows would open no anomaly under its current model."""
        model, recent = entity.stream.model, _recent(connection, entity)
        if model is None:
            return False
        earlier, latest = recent[:-CALM_CHECK_ROWS], recent[-CALM_CHECK_ROWS:]
        trial = Stream(self._policy, None, None, seen=entity.stream.seen - len(latest))
        adopt([trial], [model], [earlier])
        changes = advance([trial], [latest])[0].changes if len(latest) else []
        return not any(change.incident.kind == "anomaly" for change in changes)


def short_of_rows(database: Database, feedback_id: int) -> int:
    """How many entities have too few rows yet to relearn from this new normal."""
    with database.read() as connection:
        reached = feedback.reach(connection, feedback_id)
        return sum(not _new_normal(connection, given.reached, given).ready for given in reached)


def _new_normal(connection: Connection, entity_id: int, given: Row[Any]) -> NewNormal:
    found = NewNormal(
        given.id, given.time, feedback.last_number(connection, entity_id, given.last_incident), []
    )
    for time, position in earliest_from(connection, entity_id, given.time, FIRST_ROWS):
        found.note_rows([time], position)
    return found


def _recent(connection: Connection, entity: Entity) -> Rows:
    assert entity.id is not None
    seen = entity.stream.seen
    parts = between(connection, entity.id, seen - RECENT_ROWS, seen)
    return join_windows(parts).rows if parts else NO_ROWS
