"""`pivot` without `every`: one entity's readings that have the same time make a row."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from oddwatch.config.expression import Value
from oddwatch.engine.shaping.grid import Made, Rules

EXPECTED_ROWS = 30  # a number is expected if it was in one of this many latest rows
KNOWN_ROWS = 10_000


@dataclass(slots=True, eq=False)
class SameTime:
    end: int = 0  # the time of the open row
    rows: int = 0  # how many have been closed
    values: dict[str, Value] = field(default_factory=dict)
    sensors: dict[str, int] = field(default_factory=dict)  # the last row in which each is expected

    @property
    def fresh(self) -> bool:
        return bool(self.values)

    def complete(self, rules: Rules) -> bool:
        expected = (name for name, last in self.sensors.items() if last >= self.rows)
        return self.rows > 0 and all(name in self.values for name in expected)

    def add(self, time: int, readings: Iterable[tuple[str, Value]], rules: Rules, made: list[Made]) -> None:
        for name, value in readings:
            if self.values and (time != self.end or (name in self.values and name not in rules.states)):
                self.close(rules, made)
            self.end, self.values[name] = time, value
            self.sensors[name] = self.rows + (1 if type(value) is str else EXPECTED_ROWS)

    def close(self, rules: Rules, made: list[Made]) -> None:
        values, self.values = self.values, {}
        if len(self.sensors) <= 8 * len(values) + 64 and any(type(v) is not str for v in values.values()):
            values = dict.fromkeys(self.sensors) | values  # rows with the same names are quicker to score
        made.append(Made(self.end, values))
        self.rows += 1
        if self.rows % KNOWN_ROWS == 0:
            self.sensors = {name: at for name, at in self.sensors.items() if at > self.rows - KNOWN_ROWS}

    def advance(self, time: int, rules: Rules, made: list[Made]) -> None:
        if self.values and self.end <= time:
            self.close(rules, made)
