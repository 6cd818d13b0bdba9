"""`every`: puts one entity's readings on a grid of steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

from oddwatch.clock import SECOND, to_datetime
from oddwatch.config.expression import Value
from oddwatch.engine.gaps import DAY, SHORTEST_SILENCE
from oddwatch.engine.intake import EARLIEST

SHORTEST_HOLD = round(SHORTEST_SILENCE * SECOND)
KNOWN_GAPS = 10  # before this many, a sensor may be one that reports once a week
REGULAR_SHARE = 0.9
LATE = 60 * SECOND  # a reading this late, or one step late, counts towards the open step
OUTAGE_STEPS = 5
MOST_HELD_STEPS = 100_000  # in one gap


class Made(NamedTuple):
    """A finished row."""

    time: int
    values: dict[str, Value]
    held: bool = False  # nothing arrived in its step


@dataclass(frozen=True)
class Rules:
    step: int
    timezone: tzinfo
    silence: int | None
    longest_hold: int
    states: frozenset[str]
    takes_last: Callable[[str], bool]  # a mean of a counter or a label would mean nothing

    def bounds(self, time: int) -> tuple[int, int]:
        """The start and end of the step at this time. Steps follow the local clock."""
        if 900 * SECOND % self.step == 0:  # every zone's offset is a multiple of such a step
            return time - time % self.step, time - time % self.step + self.step
        offset = self._offset(time)
        start = time - (time + offset) % self.step
        end = start + self.step
        if self.step % (DAY * SECOND) == 0:  # a day may have 23 hours, or 25
            start, end = start + offset - self._offset(start), end + offset - self._offset(end)
        return start, max(end, time + 1)

    def _offset(self, time: int) -> int:
        offset = to_datetime(time).astimezone(self.timezone).utcoffset()
        return round(offset.total_seconds()) * SECOND if offset else 0


@dataclass(slots=True)
class Sensor:
    """One feature's latest reading, and the gaps between its readings."""

    value: Value
    time: int
    gaps: int = 0
    gap: int = 0  # the latest
    regular: int = 0  # gaps that were about as long as the one before
    interval: int = 0  # the latest of those
    longest: list[int] = field(default_factory=lambda: [0, 0, 0])  # ascending
    total: float = 0.0  # of its numbers in the open step
    count: int = 0  # of its readings there
    numbers: int = 0
    usual: int = 0  # the most readings in a step; for text, those of the last step

    def hold(self, rules: Rules) -> int:
        """How long its value holds. The third longest gap covers a setpoint, and ignores an outage or two."""
        if rules.silence or self.gaps < KNOWN_GAPS:
            return rules.silence or rules.longest_hold
        margin = 3 if self.periodic else 3 + 10 * KNOWN_GAPS / self.gaps  # few gaps say little of the longest
        return max(SHORTEST_HOLD, round(margin * self.longest[0]))

    def overdue(self, rules: Rules) -> int:
        """When, if nothing else has come either, the entity counts as silent."""
        if self.periodic and not rules.silence:
            # This is an outage, and a long run of held rows would page as frozen values.
            return self.time + max(min(SHORTEST_HOLD, OUTAGE_STEPS * rules.step), 3 * self.interval)
        return self.time + self.hold(rules)

    @property
    def periodic(self) -> bool:
        return self.regular >= REGULAR_SHARE * (self.gaps - 1)


@dataclass(slots=True)
class Grid:
    """A step's row has the mean of each sensor's readings in it, or else the value that the sensor holds."""

    start: int = 0  # of the open step
    end: int = 0
    steps: int = 0  # how many with readings have been closed
    fresh: bool = False  # something has arrived in the open step
    left: int | None = None  # where the readings were before they jumped back in time
    sensors: dict[str, Sensor] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        """Whether the open step has as many readings of each sensor as any step before it."""
        return self.steps > 0 and all(one.count >= one.usual for one in self.sensors.values())

    def add(self, time: int, readings: Iterable[tuple[str, Value]], rules: Rules, made: list[Made]) -> None:
        late = max(LATE, rules.step)
        if not self.start - late <= time < self.end:
            self._move(time, rules, made)
        self.fresh, sensors = True, self.sensors
        for name, value in readings:
            if (one := sensors.get(name)) is None:
                one = sensors[name] = Sensor(value, time)
            if (gap := time - one.time) > 0:
                if gap < 2 * one.gap < 4 * gap:
                    one.regular += 1
                    one.interval = gap
                if gap > one.longest[0]:
                    one.longest = sorted([gap, *one.longest[1:]])
                one.gaps += 1
                one.gap = gap
            if gap >= 0 or gap < -late - rules.step:
                one.value, one.time = value, time
            one.count += 1
            if type(value) is float:
                one.total += value
                one.numbers += 1

    def close(self, rules: Rules, made: list[Made]) -> None:
        """Finish the open step, and open the next."""
        values: dict[str, Value] = {}
        for name, one in list(self.sensors.items()):
            age, text = abs(self.start - one.time), type(one.value) is str
            if one.numbers > 1 and not rules.takes_last(name):
                values[name] = one.total / one.numbers
            elif one.count or text or age <= one.hold(rules):  # a state holds until the next
                values[name] = one.value
            elif age > rules.longest_hold:
                del self.sensors[name]
            if self.fresh:
                one.usual = max(one.usual, one.count) if name in values and not text else one.count
            one.total, one.count, one.numbers = 0.0, 0, 0
        made.append(Made(self.start, values, not self.fresh))
        self.steps += self.fresh
        self.start, self.end, self.fresh = self.end, rules.bounds(self.end)[1], False

    def advance(self, time: int, rules: Rules, made: list[Made]) -> None:
        """Finish the steps that end by this time. Those without readings stop once the entity is silent."""
        if self.fresh and self.end <= time:
            self.close(rules, made)
        if self.end <= time:
            silent = min(self._silent(rules), self.start + MOST_HELD_STEPS * rules.step)
            while self.end <= time and self.start <= silent:
                self.close(rules, made)

    def _silent(self, rules: Rules) -> int:
        """When the first sensor falls overdue, of those that were not by the latest reading."""
        sensors = [one for one in self.sensors.values() if one.time < self.end]
        latest = max((one.time for one in sensors), default=EARLIEST)
        known = [
            one for one in sensors if type(one.value) is float and (rules.silence or one.gaps >= KNOWN_GAPS)
        ]
        longest = max((one.longest[-1] for one in sensors), default=0)
        otherwise = latest + (rules.silence or max(SHORTEST_HOLD, KNOWN_GAPS * longest))
        return min((time for one in known if (time := one.overdue(rules)) >= latest), default=otherwise)

    def _move(self, time: int, rules: Rules, made: list[Made]) -> None:
        """Open the step at this time. After a backfill, the later steps already have rows."""
        if self.start <= time and (self.left is None or time < self.left):
            self.advance(time, rules, made)
        else:
            if self.fresh:
                self.close(rules, made)
            self.left = self.start - rules.step if time < self.start else None
        if not self.start <= time < self.end:
            self.start, self.end = rules.bounds(time)
