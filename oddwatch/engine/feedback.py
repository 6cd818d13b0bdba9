"""How feedback affects one entity's refits: when they happen, and which rows count as normal."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from oddwatch.detect.incidents.trace import CALM_ROWS, FEWEST_VALUES, NOISE, make_trace
from oddwatch.detect.rows import Bools, Incident, Ints, Rows, Window
from oddwatch.detect.tuning import FIRST_ROWS, SLOW_ROWS, SLOW_SPAN

RECENT_ROWS = 200  # enough for a stream's moving averages to settle


@dataclass(frozen=True)
class Learnt:
    """The feedback that a model was fitted with. It is stored with the model, so it survives a kill."""

    feedback: list[int] = field(default_factory=list)
    # [feedback id, first position] of each new normal that the model has learnt.
    began: list[list[int]] = field(default_factory=list)
    void: list[list[int]] = field(default_factory=list)  # [first, end] positions of undone new normals


@dataclass
class NewNormal:
    id: int
    since: int
    last_number: int  # the number of the entity's last incident when the feedback was given
    first_rows: list[tuple[int, int]]  # time and position of the rows from `since`, until `ready`

    @property
    def ready(self) -> bool:
        """Whether enough rows have come to relearn: as many as a first model needs."""
        rows = self.first_rows
        return len(rows) >= FIRST_ROWS or (len(rows) >= SLOW_ROWS and rows[-1][0] - rows[0][0] >= SLOW_SPAN)

    def note_rows(self, times: list[int], position: int) -> None:
        for offset, time in enumerate(times):
            if self.ready:
                return
            if time >= self.since:
                self.first_rows.append((time, position + offset))

    def covers(self, number: int, start: int) -> bool:
        """Whether this new normal explains the incident with this number and start time."""
        return number <= self.last_number or not self.ready or start <= self.first_rows[-1][0]


@dataclass
class Feedback:
    false_alarms: dict[int, int] = field(default_factory=dict)  # feedback ids, by incident number
    real: dict[int, int] = field(default_factory=dict)
    alike: set[int] = field(default_factory=set)  # recovered incidents that resembled a judged one
    new_normals: list[NewNormal] = field(default_factory=list)  # oldest first
    rollback: int | None = None  # the feedback id of a rollback that has not expired
    # Each anomaly's first and end position, by number. A row records only the newest of those open.
    spans: dict[int, tuple[int, int | None]] = field(default_factory=dict)

    @property
    def new_normal(self) -> NewNormal | None:
        """The newest new normal that has enough rows."""
        return next((found for found in reversed(self.new_normals) if found.ready), None)

    @property
    def holding(self) -> bool:
        """Whether a rollback blocks refits. A later new normal overrules it."""
        found = self.new_normal
        return self.rollback is not None and (found is None or found.id < self.rollback)

    def ids(self) -> list[int]:
        """The feedback that the entity's model should have taken in."""
        if not (self.false_alarms or self.real or self.new_normals or self.rollback):
            return []
        if self.rollback is not None and self.holding:
            return [self.rollback]
        found = self.new_normal
        return sorted([*self.false_alarms.values(), *self.real.values(), *([found.id] if found else [])])

    def note_rows(self, rows: Rows, position: int) -> None:
        for found in self.new_normals:
            if not found.ready:
                found.note_rows(rows.times.tolist(), position)

    def note_span(self, incident: Incident, end: int | None) -> None:
        """Record an anomaly's span. `end` is None while it is open."""
        if incident.kind == "anomaly":
            self.spans[incident.number] = incident.position, end

    def rows_before_check(self, rows: Rows) -> int:
        """How many of these rows can be scored before a waiting new normal must be checked again."""
        waiting = [found.since for found in self.new_normals if not found.ready]
        if not waiting or not (counted := rows.times >= min(waiting)).any():
            return len(rows)
        return int(counted.argmax()) + 1

    def learnt(self, before: Learnt, seen: int) -> Learnt:
        """What a model fitted now, after `seen` rows, will have taken in."""
        standing = {found.id for found in self.new_normals}
        began = {key: first for key, first in before.began if key in standing}
        void = before.void + [[first, seen] for key, first in before.began if key not in standing]
        if found := self.new_normal:
            first = began.setdefault(found.id, min(position for _, position in found.first_rows))
            void = [[low, min(high, first)] for low, high in void if low < first]
        return Learnt(self.ids(), [list(pair) for pair in began.items()], void)

    def apply_to(
        self, window: Window, learnt: Learnt, is_counter: Callable[[str], bool], unjudged: set[int]
    ) -> tuple[Window, Rows]:
        """Return the window with feedback applied, and the rows that this dropped from its end.

        `unjudged` are the incidents that have ended but have not been compared with the false alarms yet.
        """
        if not (learnt.feedback or learnt.void or self.alike):
            return window, window.rows[:0]
        # Repeats are left out of the fit. Otherwise a known fault would stop paging, and a false alarm would
        # stay quiet after it was undone.
        repeats = self.alike | unjudged if self.false_alarms else self.alike
        keep = self._newest(window, [*self.real, *(repeats - self.false_alarms.keys())]) == 0
        # Rows in both a false alarm and another anomaly belong to the other anomaly.
        others = self._newest(window, self.spans.keys() - self.false_alarms.keys())
        marked = np.isin(window.incident, list(self.false_alarms))
        window = replace(window, incident=np.where(marked & (others > 0), others, window.incident))
        normal = marked & (others == 0)
        far = _far_out(window, normal, is_counter)
        if found := self.new_normal:
            keep &= window.rows.times >= found.since
            early = window.incident[window.positions <= found.first_rows[-1][1]]
            covered = (window.incident > 0) & (window.incident <= early.max(initial=found.last_number))
            normal, far = normal | covered, far & ~covered
        keep &= ~far
        for low, high in learnt.void:
            rest = keep & ((window.positions < low) | (window.positions >= high))
            keep = rest if rest.sum() >= SLOW_ROWS else keep  # unless too few rows would remain
        kept = np.flatnonzero(keep)
        if len(kept) < SLOW_ROWS:
            raise ValueError("feedback leaves too few rows to learn from")
        shaped = replace(
            window, anomaly=window.anomaly & ~normal, incident=np.where(normal, 0, window.incident)
        )
        return shaped[kept], window.rows[kept[-1] + 1 :][-RECENT_ROWS:]

    def _newest(self, window: Window, numbers: Iterable[int]) -> Ints:
        """At each row, the newest of these anomalies that was open, or 0."""
        newest = np.zeros(len(window.positions), np.int64)
        for number in sorted(self.spans.keys() & numbers):
            first, end = self.spans[number]
            stop = None if end is None else window.positions.searchsorted(end)
            newest[window.positions.searchsorted(first) : stop] = number
        return newest


def _far_out(window: Window, false_alarm: Bools, is_counter: Callable[[str], bool]) -> Bools:
    """The rows of false alarms that are too far from normal to fit. Repeats are excused instead.

    A model stretched to cover them would also accept everything between, and on the opposite side.
    """
    far, calm = np.zeros(len(false_alarm), bool), np.flatnonzero(window.incident == 0)
    for number in np.unique(window.incident[false_alarm]):
        own = np.flatnonzero(window.incident == number)
        around = calm[max(0, int(np.searchsorted(calm, own[0])) - CALM_ROWS) :][:CALM_ROWS]
        if len(around) >= FEWEST_VALUES:
            trace = make_trace(window.rows[around], window.rows[own], is_counter)
            far[own] = (np.abs(trace.deviations) > NOISE * trace.spread).any(axis=1)
    return far
