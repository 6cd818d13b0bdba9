"""Compares each new incident with those that have feedback, to excuse or name it before it is announced."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row

from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.detect.incidents.diagnosis import MOST_ROWS, Casebook
from oddwatch.detect.incidents.trace import CALM_ROWS, FEWEST_VALUES, Trace, make_trace, repeats
from oddwatch.detect.policy import Policy
from oddwatch.engine.entity import Entity
from oddwatch.engine.join import join_windows
from oddwatch.store.database import Database, StoreAway
from oddwatch.store.read import feedback
from oddwatch.store.read.rows import between, calm_before
from oddwatch.store.write.incidents import load_blame

PATTERN_ROWS = 1_000  # only a false alarm's first rows form its pattern
MOST_PATTERNS = 50  # only an entity's newest false alarms are compared
MOST_CASES = 10  # only the newest incidents of each name are used for diagnosis
MOST_PAST = 100  # a new name is tried on this many incidents that ended without a page
REPEAT_LENGTH, GRACE_ROWS = 3, 12  # a repeat may last 3 times as long as its false alarm, plus 12 rows
BLAME_SPREADS = 3.5  # a feature's blame is trusted if it is this many spreads from the calm rows
REDIAGNOSE_GROWTH = 1.25  # an incident is diagnosed again when it has grown by this factor


@dataclass(frozen=True)
class Case:
    """An incident's rows, and the features that they blame."""

    trace: Trace
    leads: list[str]  # each row's most blamed feature, where that blame can be trusted
    blamed: set[str]  # every feature blamed in a flagged row


@dataclass
class Progress:
    """How many of an open incident's rows have been compared so far."""

    diagnosed: int = 0
    checked: int = 0
    patterns: Sequence[int] | None = None  # the false alarms that it has repeated so far


def load_case(
    connection: Connection, incident: Row[Any], start: int, stop: int, is_counter: Callable[[str], bool]
) -> Case | None:
    """The incident's rows [start, stop), counted from its first. None if they are no longer stored."""
    first, entity_id = incident.first_position, incident.entity_id
    end = min(first + stop, incident.end_position or first + stop)
    before = calm_before(connection, entity_id, first, CALM_ROWS)
    during = between(connection, entity_id, first + start, end)
    if not during or sum(len(part.rows) for part in before) < FEWEST_VALUES:
        return None
    window = join_windows(during)
    trace, positions = (
        make_trace(join_windows(before).rows, window.rows, is_counter),
        window.positions.tolist(),
    )
    named = feedback.flagged(connection, entity_id, first + start, end)
    column = {name: i for i, name in enumerate(trace.names)}
    stands_out = abs(trace.deviations) > BLAME_SPREADS * trace.spread
    elsewhere = _blamed_elsewhere(connection, incident, positions)
    leads, blamed = [], set()
    for i, position in enumerate(positions):
        trace.deviations[i, [column[name] for name in elsewhere[i] if name in column]] = np.nan
        own = [name for name in named.get(position, ()) if name not in elsewhere[i]]
        if own and (window.anomaly[i] or position == first):
            blamed.update(own)
            # Rows are still flagged for a while after a fault, and their blame is then mere noise.
            if position == first or own[0] not in column or stands_out[i, column[own[0]]]:
                leads.append(own[0])
    return Case(trace, leads, blamed)


def _blamed_elsewhere(connection: Connection, incident: Row[Any], positions: Sequence[int]) -> list[set[str]]:
    """For each row, the features that another open incident blames more than this one does."""
    parts = feedback.blame_during(connection, incident.entity_id, positions[0], positions[-1] + 1)
    own = {part.feature: part.share for part in parts if part.number == incident.number}
    theirs: dict[tuple[int, float], set[str]] = {}
    for part in parts:
        if part.share > own.get(part.feature, 0):
            theirs.setdefault((part.first_position, part.end_position or inf), set()).add(part.feature)
    return [
        set().union(*(names for (first, end), names in theirs.items() if first <= position < end))
        for position in positions
    ]


def _same_absence(connection: Connection, incident: Row[Any], given: Sequence[Row[Any]]) -> Row[Any] | None:
    """The newest feedback on an incident that lacked all of the features that this one lacks."""
    parts = load_blame(connection, [incident.id, *(each.incident_id for each in given)])
    names = {key: {part.feature for part in found} for key, found in parts.items()}
    return next((each for each in reversed(given) if names[incident.id] <= names[each.incident_id]), None)


def _relearning(entity: Entity, incident: Row[Any]) -> int | None:
    """The id of the new normal that excuses this incident, because the model from before it raised it."""
    for found in entity.feedback.new_normals:
        if incident.end_time is None:  # an incident that stays open under the new model is not excused
            unlearnt = found is entity.feedback.new_normal and entity.relearning
            within = (unlearnt or not found.ready) and bool(found.first_rows)
        else:
            within = incident.end_time >= found.since
        if within and found.covers(incident.number, incident.start_time):
            return found.id
    return None


class Comparer:
    def __init__(self, policy: Policy, state: MonitorState, log: logging.Logger) -> None:
        self._is_counter = policy.is_counter
        self._state = state
        self._log = log
        self._progress: dict[int, Progress] = {}  # by incident
        self._cases: dict[tuple[int, int], Case | None] = {}  # by feedback id and number of rows
        self._casebooks: dict[tuple[str, ...], Casebook] = {}  # by features
        self._casebook_cases: list[tuple[int, int]] = []  # what the casebooks were built from
        self._entities: dict[int | None, Entity] = {}
        self._last_error = ""

    def run(self, database: Database, afresh: bool) -> None:
        """Queue excuses and diagnoses for the next commit. An incident that cannot be compared pages."""
        if afresh:
            self._progress, self._cases = {}, {}
        with database.read() as connection:
            standing = feedback.standing(connection, self._state.id)
            incidents = feedback.undecided(connection, self._state.id)
            if afresh and any(map(self._is_new_name, standing)):
                incidents = [*incidents, *feedback.unannounced(connection, self._state.id, MOST_PAST)]
        present = (self._state.entities.get(found.entity_name) for found in (*incidents, *standing))
        self._entities = {entity.id: entity for entity in present if entity}
        self._progress = {found.id: self._progress.get(found.id) or Progress() for found in incidents}
        for incident in incidents:
            same_kind = [given for given in standing if given.incident_kind == incident.kind]
            steps = {"excused_by": self._excuse, "looks_like": self._diagnose}
            if past := incident.told == "all":
                del steps["excused_by"]
            for column, decide in steps.items():
                try:
                    with database.read() as connection:
                        value = decide(connection, incident, same_kind, self._progress[incident.id])
                except StoreAway:
                    raise
                except Exception as error:
                    if (message := repr(error)) != self._last_error:
                        self._log.warning("cannot compare incident %d with others: %s", incident.id, message)
                    value, self._last_error = None, message
                # A past incident keeps the name that it has, since its rows may have been deleted.
                if value != getattr(incident, column) and (value or not past):
                    self._state.amend(incident.id, **{column: value})

    def _is_new_name(self, given: Row[Any]) -> bool:
        """Whether it names an incident and no model has taken it in yet, which a restart does not forget."""
        entity = self._state.entities.get(given.entity_name)
        return given.kind == "real" and not (entity and given.id in entity.learnt.feedback)

    def _excuse(
        self, connection: Connection, incident: Row[Any], standing: Sequence[Row[Any]], progress: Progress
    ) -> int | None:
        """The id of the feedback that keeps the incident from paging, if any."""
        entity = self._entities.get(incident.entity_id)
        if incident.told != "nothing" or entity is None or incident.number in entity.feedback.real:
            return None
        if incident.number in entity.feedback.false_alarms:
            return entity.feedback.false_alarms[incident.number]
        if new_normal := _relearning(entity, incident):
            return new_normal
        false_alarm = self._repeated(connection, incident, standing, progress)
        if false_alarm and incident.reason == "recovered":
            entity.feedback.alike.add(incident.number)
        return false_alarm

    def _repeated(
        self, connection: Connection, incident: Row[Any], standing: Sequence[Row[Any]], progress: Progress
    ) -> int | None:
        """The id of a false alarm that every row of the incident so far repeats, if any."""
        # A false alarm that has hidden a real fault is not trusted again.
        mistaken = {given.excused_by for given in standing if given.kind == "real"}
        own = (g for g in standing if g.kind == "false_alarm" and g.entity_id == incident.entity_id)
        patterns = [given for given in own if given.id not in mistaken][-MOST_PATTERNS:]
        if incident.kind == "missing":
            same = _same_absence(connection, incident, patterns)
            return same.id if same else None
        if progress.patterns is not None:
            patterns = [given for given in patterns if given.id in progress.patterns]
        age = self._age(incident)
        patterns = [
            g for g in patterns if g.reason != "recovered" or age <= REPEAT_LENGTH * self._age(g) + GRACE_ROWS
        ]
        while patterns and progress.checked < age:
            start = max(0, progress.checked - 1)  # a counter's rate needs the row before
            stop = min(age, start + PATTERN_ROWS)
            case = load_case(connection, incident, start, stop, self._is_counter)
            patterns = [
                given
                for given in patterns
                if case and self._repeats(connection, given, incident, case, start)
            ]
            progress.checked = stop
        progress.patterns = [given.id for given in patterns]
        return patterns[-1].id if patterns else None

    def _repeats(
        self, connection: Connection, given: Row[Any], incident: Row[Any], case: Case, start: int
    ) -> bool:
        pattern = self._case(connection, given, min(self._age(given), PATTERN_ROWS))
        if pattern is None or not set(case.leads) <= pattern.blamed:
            return False
        if start:
            return repeats(pattern.trace, case.trace[1:])
        # Just after a false alarm, the moving averages are still high and can open an incident on a calm row.
        echo = 0 <= incident.first_position - (given.end_position or 0) <= GRACE_ROWS
        return repeats(pattern.trace, case.trace, None if echo else next(iter(case.leads), None))

    def _diagnose(
        self, connection: Connection, incident: Row[Any], standing: Sequence[Row[Any]], progress: Progress
    ) -> str | None:
        named = [given for given in standing if given.kind == "real"]
        if not named:
            return None
        if incident.kind == "missing":
            same = _same_absence(connection, incident, [g for g in named if g.incident_id != incident.id])
            return same.name if same else None
        age, before = min(self._age(incident), MOST_ROWS), progress.diagnosed
        due = age >= min(REDIAGNOSE_GROWTH * before, MOST_ROWS) and age > before
        if any(given.incident_id == incident.id for given in named) or not (due or incident.end_time):
            return str(incident.looks_like) if incident.looks_like else None
        progress.diagnosed = age
        case = load_case(connection, incident, 0, age, self._is_counter)
        name = self._casebook(connection, named, case.trace.names).looks_like(case.trace) if case else None
        if name and incident.reason == "recovered" and incident.entity_id in self._entities:
            self._entities[incident.entity_id].feedback.alike.add(incident.number)
        return name

    def _casebook(
        self, connection: Connection, named: Sequence[Row[Any]], features: tuple[str, ...]
    ) -> Casebook:
        by_name: dict[str, list[Row[Any]]] = {}
        for given in named:
            by_name.setdefault(given.name, []).append(given)
        chosen = [given for found in by_name.values() for given in found[-MOST_CASES:]]
        sizes = [min(self._age(given), MOST_ROWS) for given in chosen]
        # A named incident that is still open is learnt again only each time its length doubles.
        learnt = [
            (given.id, size if given.reason or size == MOST_ROWS else -size.bit_length())
            for given, size in zip(chosen, sizes, strict=True)
        ]
        if learnt != self._casebook_cases:
            self._casebook_cases, self._casebooks = learnt, {}
        if features not in self._casebooks:
            cases = [(g.name, self._case(connection, g, size)) for g, size in zip(chosen, sizes, strict=True)]
            self._casebooks[features] = Casebook(features, [])  # stays if the fit below fails
            self._casebooks[features] = Casebook(features, [(name, c.trace) for name, c in cases if c])
        return self._casebooks[features]

    def _case(self, connection: Connection, given: Row[Any], rows: int) -> Case | None:
        if (given.id, rows) not in self._cases:
            self._cases[given.id, rows] = load_case(connection, given, 0, rows, self._is_counter)
        return self._cases[given.id, rows]

    def _age(self, incident: Row[Any]) -> int:
        """The incident's length in rows so far."""
        entity = self._entities.get(incident.entity_id)
        end = incident.end_position or (entity.stream.seen if entity else incident.first_position + MOST_ROWS)
        return max(1, int(end - incident.first_position))
