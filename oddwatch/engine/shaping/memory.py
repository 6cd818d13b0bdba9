"""What shaping remembers of each entity. It is committed with the batch, so a restart changes nothing."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from oddwatch.config.expression import Value
from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import EARLIEST, MAX_NAME, entity_of
from oddwatch.engine.shaping.grid import FAR_AHEAD, LATE, Grid
from oddwatch.engine.shaping.same_time import SameTime
from oddwatch.engine.shaping.sensor import Sensor
from oddwatch.engine.tables import Tables


@dataclass(slots=True)
class State:
    value: Value = None
    time: int = EARLIEST

    def update(self, value: Value, time: int, now: int) -> bool:
        """Take the value, unless it is older than the present one. Returns whether it was taken."""
        if time < self.time - LATE:
            return False
        self.value, self.time = value, max(self.time, time) if time < now + FAR_AHEAD else self.time
        return True


@dataclass(slots=True, eq=False)
class Remembered:
    name: str
    labels: dict[str, str]
    grid: Grid | None = None
    aside: Grid | None = None  # for readings that are late, or misdated
    same_time: SameTime | None = None
    states: dict[str, State] = field(default_factory=dict)  # what `only_when` reads
    label: State = field(default_factory=State)  # as it came apart from the readings
    on: State = field(default_factory=State)  # whether `only_when` is true
    started: int | None = None  # when it last became so
    undecided: int | None = None  # since when it has lacked a value

    @property
    def open_rows(self) -> list[Grid | SameTime]:
        return [row for row in (self.aside, self.grid, self.same_time) if row and row.fresh]


class Memory:
    def __init__(self, settings: MonitorSettings, stored: Iterable[bytes] = ()) -> None:
        self._settings = settings
        self.entities = OrderedDict[str, Remembered]()  # the one heard from longest ago comes first
        self._changed: dict[str, Remembered | None] = {}
        for fields in map(orjson.loads, stored):
            entity = self._restore(fields)
            self.entities[entity.name] = entity

    def of_rows(self, rows: Tables) -> list[Remembered]:
        """Each row's entity. All of them count as changed."""
        keys, found = rows.keys(self._settings.by), {}
        for key in dict.fromkeys(keys):
            name, labels = entity_of(self._settings.by, tuple(cell and cell[: MAX_NAME + 1] for cell in key))
            found[key] = self.entities.get(name) or self.entities.setdefault(name, Remembered(name, labels))
            self.entities.move_to_end(name)
            self.touch(found[key])
        return [found[key] for key in keys]

    def touch(self, entity: Remembered) -> None:
        self._changed[entity.name] = entity

    def forget_oldest(self) -> list[Remembered]:
        """Entities that have gone, or that the monitor refuses, must not pile up."""
        excess = len(self.entities) - 2 * self._settings.max_entities
        forgotten = [self.entities.popitem(last=False)[1] for _ in range(excess)]
        self._changed |= dict.fromkeys(entity.name for entity in forgotten)
        return forgotten

    def changes(self) -> dict[str, bytes | None]:
        """What to store since the last call, by entity. None is to be deleted."""
        changed = {name: entity for name, entity in self._changed.items() if len(name) <= MAX_NAME}
        self._changed = {}
        return {name: orjson.dumps(entity) if entity else None for name, entity in changed.items()}

    def _restore(self, fields: dict[str, Any]) -> Remembered:
        """What belongs to earlier settings is dropped."""
        settings, entity = self._settings, Remembered(fields["name"], fields["labels"])
        if entity.labels.keys() != set(settings.by):
            return entity
        if settings.every:
            entity.grid, entity.aside = self._grid(fields["grid"]), self._grid(fields["aside"])
        elif settings.pivot and fields["same_time"]:
            entity.same_time = SameTime(**fields["same_time"])
        if settings.only_when:
            states = fields["states"].items()
            entity.states = {name: State(**one) for name, one in states if name in settings.columns.states}
            entity.on, entity.started, entity.undecided = (
                State(**fields["on"]),
                fields["started"],
                fields["undecided"],
            )
        if settings.label:
            entity.label = State(**fields["label"])
        return entity

    def _grid(self, fields: dict[str, Any] | None) -> Grid | None:
        if fields is None:
            return None
        sensors = {
            name: Sensor(**one)
            for name, one in fields["sensors"].items()
            if self._settings.columns.wants(name)
        }
        return replace(Grid(**fields), sensors=sensors)
