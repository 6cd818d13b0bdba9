"""What feedback asks of one entity's refits: when they happen, and which rows they take for normal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from oddwatch.detect.incidents.trace import CALM_ROWS, FEWEST_VALUES, NOISE, make_trace
from oddwatch.detect.rows import Bools, Incident, Ints, Rows, Window
from oddwatch.detect.tuning import FIRST_ROWS, SLOW_ROWS, SLOW_SPAN

RECENT_ROWS = 200  # enough for a stream's moving averages to settle


@dataclass(frozen=True)
class Learnt:
    """What an entity's model has taken in. It is stored with the model, so a kill loses no feedback."""

    feedback: list[int] = field(default_factory=list)
    # Positions of rows that are normal only by a new normal's word: [its id, the first], while it stands,
    began: list[list[int]] = field(default_factory=list)
    void: list[list[int]] = field(default_factory=list)  # and [the first, the end] once it is undone


@dataclass
class NewNormal:
    id: int
    since: int
    last_number: int  # incidents up to this one had opened when it was given
    first_rows: list[tuple[int, int]]  # time and position of those since, until there are enough

    @property
    def ready(self) -> bool:
        """It needs the rows that a first model does."""
        rows = self.first_rows
        return len(rows) >= FIRST_ROWS or (len(rows) >= SLOW_ROWS and rows[-1][0] - rows[0][0] >= SLOW_SPAN)

    def see(self, times: list[int], position: int) -> None:
        for offset, time in enumerate(times):
            if self.ready:
                return
            if time >= self.since:
                self.first_rows.append((time, position + offset))

    def covers(self, number: int, start: int) -> bool:
        """Whether it speaks for the incident of this number, which opened at this time."""
        return number <= self.last_number or not self.ready or start <= self.first_rows[-1][0]


@dataclass
class Feedback:
    false_alarms: dict[int, int] = field(default_factory=dict)  # feedback ids, by incident number
    real: dict[int, int] = field(default_factory=dict)
    alike: set[int] = field(default_factory=set)  # incidents that were like a judged one, and passed
    new_normals: list[NewNormal] = field(default_factory=list)  # oldest first
    rollback: int | None = None  # its feedback id, until it expires
    # Each anomaly's first and end position, by number. Its rows do not tell: they name only the newest.
    spans: dict[int, tuple[int, int | None]] = field(default_factory=dict)

    @property
    def new_normal(self) -> NewNormal | None:
        """The one in force."""
        return next((found for found in reversed(self.new_normals) if found.ready), None)

    @property
    def holding(self) -> bool:
        """A rollback holds refits back, unless a later new normal has overruled it."""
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

    def see(self, rows: Rows, position: int) -> None:
        for found in self.new_normals:
            if not found.ready:
                found.see(rows.times.tolist(), position)

    def note(self, incident: Incident, end: int | None) -> None:
        """It has opened, or has ended at this position."""
        if incident.kind == "anomaly":
            self.spans[incident.number] = incident.position, end

    def stride(self, rows: Rows) -> int:
        """How many of these rows can be scored with no new normal coming due before the last of them."""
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

    def shape(
        self, window: Window, learnt: Learnt, counters: Sequence[str], unjudged: set[int]
    ) -> tuple[Window, Rows]:
        """The window as feedback has it, and the latest rows if that leaves them out.

        `unjudged` are incidents that have passed, and have yet to be compared with the false alarms.
        """
        if not (learnt.feedback or learnt.void or self.alike):
            return window, window.rows[:0]
        # Repeats must not become a harmless habit. Those of a known fault would stop paging, and those of
        # a false alarm would stay quiet after it was undone.
        repeats = self.alike | unjudged if self.false_alarms else self.alike
        keep = self._newest(window, [*self.real, *(repeats - self.false_alarms.keys())]) == 0
        # Where a false alarm overlaps another anomaly, the rows are that one's.
        others = self._newest(window, self.spans.keys() - self.false_alarms.keys())
        marked = np.isin(window.incident, list(self.false_alarms))
        window = replace(window, incident=np.where(marked & (others > 0), others, window.incident))
        normal = marked & (others == 0)
        far = _far_out(window, normal, counters)
        if found := self.new_normal:
            keep &= window.rows.times >= found.since
            early = window.incident[window.positions <= found.first_rows[-1][1]]
            covered = (window.incident > 0) & (window.incident <= early.max(initial=found.last_number))
            normal, far = normal | covered, far & ~covered
        keep &= ~far
        for low, high in learnt.void:
            rest = keep & ((window.positions < low) | (window.positions >= high))
            keep = rest if rest.sum() >= SLOW_ROWS else keep  # what came before may have left the window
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


def _far_out(window: Window, false_alarm: Bools, counters: Sequence[str]) -> Bools:
    """False alarms' rows that are normal as a pattern of their own, and not as part of the model.

    A model stretched as far as these would also take in all that lies between and opposite.
    """
    far, calm = np.zeros(len(false_alarm), bool), np.flatnonzero(window.incident == 0)
    for number in np.unique(window.incident[false_alarm]):
        own = np.flatnonzero(window.incident == number)
        around = calm[max(0, int(np.searchsorted(calm, own[0])) - CALM_ROWS) :][:CALM_ROWS]
        if len(around) >= FEWEST_VALUES:
            trace = make_trace(window.rows[around], window.rows[own], counters)
            far[own] = (np.abs(trace.deviations) > NOISE * trace.spread).any(axis=1)
    return far
