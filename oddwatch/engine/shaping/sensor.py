"""What `every` knows of one feature of one entity: its latest reading, and how it usually reports."""

from dataclasses import dataclass, field

from oddwatch.clock import SECOND
from oddwatch.config.expression import Value
from oddwatch.engine.gaps import SHORTEST_SILENCE

SHORTEST_HOLD = round(SHORTEST_SILENCE * SECOND)
KNOWN_GAPS = 10  # before this many, a sensor may be one that reports once a week
REGULAR_SHARE = 0.9
CLIMBS, FALL = 20, 100  # a counter has risen this often; each fall takes back this many rises


@dataclass(slots=True)
class Sensor:
    value: Value
    time: int
    # Its gaps between readings.
    gaps: int = 0
    last_gap: int = 0
    regular: int = 0  # how many were between half and twice the one before
    interval: int = 0  # their recent mean
    longest: list[int] = field(default_factory=lambda: [0, 0, 0])  # ascending
    climb: int = 0
    # Its readings in the open step.
    fresh: bool = False
    total: float = 0.0
    numbers: int = 0

    def read(self, time: int, value: Value) -> None:
        if (gap := time - self.time) > 0:
            if self.last_gap / 2 < gap < self.last_gap * 2:
                self.regular += 1
                self.interval += (gap - self.interval) // min(self.regular, 16)
            if gap > self.longest[0]:
                self.longest = sorted([gap, *self.longest[1:]])
            self.gaps += 1
            self.last_gap = gap
        if type(value) is float:
            self.total += value
            self.numbers += 1
            if gap > 0 and type(self.value) is float and value != self.value:
                self.climb += 1 if value > self.value else -FALL
        if gap >= 0:
            self.value, self.time = value, time
        self.fresh = True

    @property
    def known(self) -> bool:
        return self.gaps >= KNOWN_GAPS

    @property
    def periodic(self) -> bool:
        """It reports at a fixed interval, and not on change."""
        return self.known and self.regular >= REGULAR_SHARE * (self.gaps - 1)

    @property
    def counts_up(self) -> bool:
        return self.climb >= CLIMBS

    @property
    def usual_hold(self) -> int:
        """The third longest gap covers a setpoint, and ignores an outage or two."""
        margin = 3 if self.periodic else 3 + 10 * KNOWN_GAPS / self.gaps  # few gaps say little of the longest
        return max(SHORTEST_HOLD, round(margin * self.longest[0]))
