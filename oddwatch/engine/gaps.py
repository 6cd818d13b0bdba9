"""How long an entity usually goes without a row, and so how long is a silence."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oddwatch.clock import SECOND
from oddwatch.detect.rows import Ints

DAY = 86_400
KEPT_DAYS = 29
SHORTEST_SILENCE = 300.0  # a reboot or a deploy is shorter


@dataclass
class Gaps:
    """Each recent day's longest gap: between the rows' times, and between their arrivals.

    The two differ where, say, a job exports an hour of rows at a time.
    """

    row_gaps: dict[str, int] = field(default_factory=dict)
    arrival_gaps: dict[str, int] = field(default_factory=dict)
    last_time: int | None = None  # of its last row with a value
    empty: list[int] | None = None  # the times of the first and the last of the empty rows since
    live: bool = False  # it has sent current rows, and not just history
    heard: float | None = None  # ticks at its last arrival in this process

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "heard"}

    def limit(self) -> float:
        """Seconds without a row that are a silence."""
        usual = max(_usual(self.row_gaps), _usual(self.arrival_gaps))
        return max(SHORTEST_SILENCE, min(3 * usual, usual + DAY / 4))

    def hear(self, times: Ints, now: int, ticks: float, caught_up: bool) -> None:
        """`caught_up`: nothing was waiting before these rows, so they arrived just now."""
        earlier = np.concatenate([times[:1] if self.last_time is None else [self.last_time], times[:-1]])
        gaps, days = (times - earlier) // SECOND, times // (DAY * SECOND)
        for day in sorted(set(days.tolist()))[-KEPT_DAYS:]:
            _note(self.row_gaps, day, int(gaps[days == day].max()))
        if self.heard is not None and caught_up:
            _note(self.arrival_gaps, now // (DAY * SECOND), round(ticks - self.heard))
        self.last_time, self.heard = int(times[-1]), ticks
        self.empty = None
        self.live = self.live or caught_up or abs(now - self.last_time) < self.limit() * SECOND

    def hear_empty(self, times: Ints) -> None:
        self.empty = [self.empty[0] if self.empty else int(times[0]), int(times[-1])]


def _note(gaps: dict[str, int], day: int, gap: int) -> None:
    if gap > gaps.get(str(day), 0):
        gaps[str(day)] = gap
        if len(gaps) > KEPT_DAYS:
            del gaps[next(iter(gaps))]


def _usual(gaps: dict[str, int]) -> int:
    """The third longest: nights and weekends recur, while an outage or two should teach nothing."""
    return min(sorted(gaps.values())[-3:], default=0)
