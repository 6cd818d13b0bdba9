"""`every`: puts one entity's readings on a grid of steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

from oddwatch.clock import SECOND, to_datetime
from oddwatch.config.expression import Value
from oddwatch.engine.gaps import DAY
from oddwatch.engine.intake import EARLIEST
from oddwatch.engine.shaping.sensor import KNOWN_GAPS, SHORTEST_HOLD, Sensor

LATE = 60 * SECOND  # a reading this late, or one step late, counts towards the open step
FAR_AHEAD = DAY * SECOND  # of the daemon's clock; a reading from there is misdated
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
    is_counter: Callable[[str], bool]
    takes_last: Callable[[str], bool]  # a mean of a counter or a code would mean nothing

    def hold(self, sensor: Sensor) -> int:
        return self.silence or (sensor.usual_hold if sensor.known else self.longest_hold)

    def overdue(self, sensor: Sensor) -> int:
        """When, if nothing else has come either, the sensor's entity counts as silent."""
        if sensor.periodic and not self.silence:
            # This is an outage, and a long run of held rows would page as frozen values.
            return sensor.time + max(min(SHORTEST_HOLD, OUTAGE_STEPS * self.step), 3 * sensor.interval)
        return sensor.time + self.hold(sensor)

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


@dataclass(slots=True, eq=False)
class Grid:
    """A step's row has the mean of each sensor's readings in it, or else the value that the sensor holds."""

    step: int = 0  # the setting under which the open step began
    start: int = 0  # of the open step
    end: int = 0
    fresh: bool = False  # something has arrived in it
    fills: bool = True  # steps in which nothing arrives get rows too
    sensors: dict[str, Sensor] = field(default_factory=dict)

    def takes(self, time: int, now: int) -> bool:
        """Whether a reading follows on from the ones before. Any other would rewind or stall the grid."""
        if not self.step:
            return True
        if time < self.start - max(LATE, self.step):
            return False
        if not self.fills:
            return time < self.end + max(SHORTEST_HOLD, self.step)
        return time < max(now, self.end + self.step) + FAR_AHEAD

    def complete(self, rules: Rules) -> bool:
        """Whether no further reading is due in the open step."""
        live = [one for one in self.sensors.values() if self.start - one.time <= rules.hold(one)]
        timed = [one for one in live if one.periodic or type(one.value) is not str]
        return bool(timed) and all(one.periodic and one.time + one.interval >= self.end for one in timed)

    def add(self, time: int, readings: Iterable[tuple[str, Value]], rules: Rules, made: list[Made]) -> None:
        if self.step != rules.step and self.fresh:
            self.close(rules, made)
        if self.step == rules.step and time >= self.end:
            self.advance(time, rules, made)
        if self.step != rules.step or time >= self.end:
            self.step, (self.start, self.end) = rules.step, rules.bounds(time)
        self.fresh, sensors = True, self.sensors
        for name, value in readings:
            (sensors.get(name) or sensors.setdefault(name, Sensor(value, time))).read(time, value)

    def close(self, rules: Rules, made: list[Made]) -> None:
        """Finish the open step, and open the next."""
        values: dict[str, Value] = {}
        for name, one in list(self.sensors.items()):
            if one.numbers and not rules.takes_last(name):
                values[name] = one.total / one.numbers
            elif one.fresh or self._holds(name, one, rules):
                values[name] = one.value
            elif self.start - one.time > max(rules.longest_hold, rules.hold(one)):
                del self.sensors[name]
            one.fresh, one.total, one.numbers = False, 0.0, 0
        made.append(Made(self.start, values, not self.fresh))
        self.start, self.end, self.fresh = self.end, rules.bounds(self.end)[1], False

    def advance(self, time: int, rules: Rules, made: list[Made]) -> None:
        """Finish the steps that end by this time. Those without readings stop once the entity is silent."""
        if self.fresh and self.end <= time:
            self.close(rules, made)
        if self.fills and self.end <= time:
            silent = min(self._silent(rules), self.start + MOST_HELD_STEPS * rules.step)
            while self.end <= time and self.start <= silent:
                self.close(rules, made)

    def _holds(self, name: str, one: Sensor, rules: Rules) -> bool:
        if type(one.value) is str:  # a state holds until the next
            return True
        # A counter that was held over a missed reading would show a rate of 0.
        if one.periodic and (
            rules.is_counter(name) or (one.counts_up and one.time + one.interval < self.end)
        ):
            return False
        return self.start - one.time <= rules.hold(one)

    def _silent(self, rules: Rules) -> int:
        """When the first sensor falls overdue, of those that were not by the latest reading."""
        sensors = self.sensors.values()
        latest = max((one.time for one in sensors), default=EARLIEST)
        known = [one for one in sensors if type(one.value) is float and (rules.silence or one.known)]
        longest = max((one.longest[-1] for one in sensors), default=0)
        otherwise = latest + (rules.silence or max(SHORTEST_HOLD, KNOWN_GAPS * longest))
        return min((time for one in known if (time := rules.overdue(one)) >= latest), default=otherwise)
