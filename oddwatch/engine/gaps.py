"""Learns the usual gap between an entity's rows, to tell how long a gap counts as a silence."""

from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from oddwatch.clock import SECOND
from oddwatch.detect.rows import Bools, Rows

DAY = 86_400
KEPT_DAYS = 29
SHORTEST_SILENCE = 300.0  # a reboot or a deploy is shorter
RUN_DOWN = 3_600  # for this long after a machine is switched off, its sensors may still report changes


@dataclass
class Gaps:
    """Each recent day's longest gap: between the rows' times, and between their arrivals.

    The two differ where, say, a job exports an hour of rows at a time.
    """

    row_gaps: dict[str, int] = field(default_factory=dict)
    arrival_gaps: dict[str, int] = field(default_factory=dict)
    last_time: int | None = None  # of its last row with a value
    empty: list[int] | None = None  # the times of the first and the last of the empty rows since
    off: int | None = None  # since when its rows have been left out
    live: bool = False  # it has sent current rows, and not just history
    heard: float | None = None  # `Clock.ticks` when rows last arrived; not stored

    def stored(self) -> dict[str, Any]:
        stored = vars(self).copy()
        del stored["heard"]
        return stored

    def limit(self) -> float:
        """After this many seconds without a row, the entity is silent."""
        usual = max(_usual(self.row_gaps), _usual(self.arrival_gaps))
        return max(SHORTEST_SILENCE, min(3 * usual, usual + DAY / 4))

    @property
    def resting(self) -> bool:
        """Its rows stopped soon after it was switched off, so none are due until it starts again."""
        return self.off is not None and (self.last_time or 0) - self.off < RUN_DOWN * SECOND

    def update(self, rows: Rows, left_out: Bools | None, now: int, ticks: float, caught_up: bool) -> bool:
        """Record the gaps before these rows. Returns whether any had a value, which ends a silence.

        `caught_up` means that the source had no backlog, so these rows arrived just now.
        """
        alive, noted = False, None
        empties = np.isnan(rows.values).min(axis=1, initial=True).tolist()
        flags = repeat(False) if left_out is None else left_out.tolist()
        for time, empty, off in zip(rows.times.tolist(), empties, flags, strict=False):
            if empty and not off:
                self.empty = [self.empty[0] if self.empty else time, time]
                continue
            if self.resting:
                self.heard = None  # the time that it was off is no usual gap
            elif self.last_time is not None:
                gap = time // (DAY * SECOND), (time - self.last_time) // SECOND
                if gap != noted:  # most gaps are the same as the one before
                    _keep_longest(self.row_gaps, *gap)
                    noted = gap
            self.last_time, self.empty, alive = time, None, True
            self.off = (self.off or time) if off else None
        if alive:
            if self.heard is not None and caught_up:
                _keep_longest(self.arrival_gaps, now // (DAY * SECOND), round(ticks - self.heard))
            self.heard = ticks
            self.live = self.live or caught_up or abs(now - (self.last_time or 0)) < self.limit() * SECOND
        return alive


def _keep_longest(gaps: dict[str, int], day: int, gap: int) -> None:
    if gap > gaps.get(key := str(day), 0):
        gaps[key] = gap
        if len(gaps) > KEPT_DAYS:
            del gaps[next(iter(gaps))]


def _usual(gaps: dict[str, int]) -> int:
    """The third longest daily gap. It covers nights and weekends, but ignores one or two outages."""
    return min(sorted(gaps.values())[-3:], default=0)
