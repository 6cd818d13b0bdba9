"""What shaping remembers of each entity. It is committed with the batch, so a restart changes nothing."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

import orjson

from oddwatch.config.expression import Value
from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import MAX_NAME, entity_of
from oddwatch.engine.shaping.grid import Grid, Sensor
from oddwatch.engine.shaping.same_time import SameTime
from oddwatch.engine.tables import Tables


@dataclass(slots=True, eq=False)
class Remembered:
    name: str
    labels: dict[str, str]
    grid: Grid | None = None
    same_time: SameTime | None = None
    states: dict[str, Value] = field(default_factory=dict)  # the latest of what `only_when` reads
    label: Value = None  # the latest that came apart from the readings
    off: bool = False
    started: int | None = None  # when `only_when` last became true

    @property
    def open_row(self) -> Grid | SameTime | None:
        return self.grid or self.same_time


class Memory:
    def __init__(self, settings: MonitorSettings, stored: Iterable[bytes] = ()) -> None:
        self._settings = settings
        self.entities = OrderedDict[str, Remembered]()  # the one heard from longest ago comes first
        self._changed: dict[str, Remembered | None] = {}
        for fields in map(orjson.loads, stored):
            entity = self._restore(Remembered(**fields))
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

    def _restore(self, entity: Remembered) -> Remembered:
        """Drop what belongs to earlier settings."""
        settings, grid, same_time = self._settings, entity.grid, entity.same_time
        entity.grid = entity.same_time = None
        if entity.labels.keys() == set(settings.by):
            if isinstance(grid, dict) and settings.every:
                sensors = {
                    n: Sensor(**one) for n, one in grid.pop("sensors").items() if settings.columns.wants(n)
                }
                entity.grid = Grid(**grid, sensors=sensors)
            elif isinstance(same_time, dict) and settings.pivot and not settings.every:
                entity.same_time = SameTime(**same_time)
        entity.states = {
            name: value for name, value in entity.states.items() if name in settings.columns.states
        }
        entity.label = entity.label if settings.label else None
        return entity
