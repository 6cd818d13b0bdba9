"""Joins the pieces of a row that arrive in separate lines, messages or requests.

A sender such as Telegraf does not send the rest of a tick until the first piece is acknowledged. So
unfinished rows go into the cursor: they are committed, and a restart finds them there.
"""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from operator import attrgetter
from typing import Any

from oddwatch.clock import to_datetime, to_micros
from oddwatch.plugins import Context, Row
from oddwatch.plugins.formats.messages import MessageOptions, Part
from oddwatch.plugins.formats.series import Values

MEMORY = 30
"""A feature is expected if it was in one of this many latest rows. Also the most rows that may wait."""

TEXT_MEMORY = 2
"""The same for a text, such as a machine's state, which may be sent only when it changes."""

MAX_HELD = 50_000
"""The most values that may wait in all. They are in the cursor, which every batch writes again."""

MAX_ENTITIES = 50_000

_TIME = attrgetter("time")

Key = tuple[float | str | None, ...]


@dataclass
class Waiting:
    time: int
    since: int  # when its first piece arrived
    reach: int  # how far from `time` a piece may be
    values: Values
    # For SeriesJoiner:
    has_new: bool = False  # it holds a series that was not expected
    packed: str = ""  # as the cursor has it


@dataclass
class Entity:
    waiting: list[Waiting] = field(default_factory=list)  # in time order
    opened: int = 0
    usual: dict[str, tuple[int, int]] = field(default_factory=dict)  # each feature's last row number and time
    # For SeriesJoiner:
    latest: Waiting | None = None  # the row that was finished last
    totals: dict[str, tuple[float, float]] = field(default_factory=dict)  # each histogram's sum and count


class Joiner:
    """Takes parts, and gives rows once they have their usual features or have waited long enough."""

    def __init__(self, options: MessageOptions, context: Context, held: Iterable[Any] = ()) -> None:
        self._context, self._text = context, context.text_columns
        self._join = options.join // timedelta(microseconds=1)
        self._wait = options.wait // timedelta(microseconds=1)
        self._entities: OrderedDict[Key, Entity] = OrderedDict()
        self._active: dict[Key, Entity] = {}  # entities that may have rows waiting, most recent last
        self._ready: list[Row] = []
        self._joined = 0
        for time, since, reach, values in held:
            entity = self._entity(self._key(values))
            self._open(entity, Waiting(time, since, reach, dict(values)))
            self._note(entity, time, values)

    def add(self, parts: Iterable[Part]) -> None:
        """The parts of one payload, in any order."""
        ticks: dict[tuple[Key, int, bool], list[Values]] = {}
        for row, whole, timed in parts:
            if whole:
                self._ready.append(row)
            elif row.values.keys() - self._text:  # else all its fields are ignored
                rows = ticks.setdefault((self._key(row.values), to_micros(row.time), timed), [])
                if rows and self._fits(rows[-1], row.values):
                    rows[-1].update(row.values)
                    self._joined += 1
                else:
                    rows.append(dict(row.values))
        touched = {}
        for (key, time, timed), rows in sorted(ticks.items(), key=lambda tick: tick[0][1]):
            touched[key] = entity = self._entity(key)
            for values in rows:
                self._place(entity, time, values, timed)
        for entity in touched.values():
            self._release_complete(entity)

    def take(self, everything: bool = False) -> list[Row]:
        """The finished rows, in time order."""
        now = self._now()
        room = MAX_HELD
        for entity in reversed(self._active.values()):
            due = 0
            for count, row in enumerate(entity.waiting, 1):
                room -= len(row.values)
                # abs(), so that a clock that was set back holds nothing up.
                if everything or room < 0 or abs(now - row.since) >= self._wait:
                    due = count
            self._release(entity, due)
        return self._finished()

    def joined(self) -> int:
        """How many parts have gone into the row of another since the last call."""
        count, self._joined = self._joined, 0
        return count

    def held(self) -> list[Any]:
        """The unfinished rows, as JSON for the cursor."""
        return [
            [row.time, row.since, row.reach, dict(row.values)]
            for e in self._active.values()
            for row in e.waiting
        ]

    def _now(self) -> int:
        return to_micros(self._context.now())

    def _finished(self) -> list[Row]:
        self._active = {key: entity for key, entity in self._active.items() if entity.waiting}
        rows, self._ready = self._ready, []
        return sorted(rows, key=_TIME)

    def _key(self, values: Mapping[str, float | str | None]) -> Key:
        return tuple(map(values.get, self._context.by))

    def _entity(self, key: Key) -> Entity:
        entity = self._entities.get(key) or self._entities.setdefault(key, Entity())
        self._entities.move_to_end(key)
        self._active.pop(key, None)
        self._active[key] = entity
        if len(self._entities) > MAX_ENTITIES:
            _, oldest = self._entities.popitem(last=False)
            self._release(oldest, len(oldest.waiting))
        return entity

    def _fits(self, row: Values, values: Mapping[str, float | str | None]) -> bool:
        return all(name in self._text and row[name] == values[name] for name in values.keys() & row.keys())

    def _place(self, entity: Entity, time: int, values: Values, timed: bool) -> Waiting:
        reach = self._join
        if timed:
            # Stay under half the feature's interval, or one missing value would shift it a row for good.
            for _, earlier in filter(None, set(map(entity.usual.get, values))):
                reach = min(reach, max(abs(time - earlier) - 1, 0) // 2)
        first = bisect_left(entity.waiting, time - reach, key=_TIME)
        near = entity.waiting[first : bisect_right(entity.waiting, time + reach, first, key=_TIME)]
        near = [row for row in near if abs(row.time - time) <= row.reach]
        # A part without a time of its own can join only the newest row.
        near = [row for row in (near if timed else near[-1:]) if self._fits(row.values, values)]
        if near:
            row = min(near, key=lambda row: abs(row.time - time))
            row.values.update(values)
            self._joined += 1
        else:
            self._open(entity, row := Waiting(time, self._now(), reach, values))
        self._note(entity, time, values)
        return row

    def _open(self, entity: Entity, row: Waiting) -> None:
        entity.opened += 1
        self._make_room(entity)
        insort(entity.waiting, row, key=_TIME)

    def _make_room(self, entity: Entity) -> None:
        """Forget the features that have stopped coming, and let the oldest row go if too many wait."""
        oldest = entity.opened - MEMORY
        if entity.usual and min(entity.usual.values())[0] <= oldest:
            entity.usual = {name: seen for name, seen in entity.usual.items() if seen[0] > oldest}
        if len(entity.waiting) >= MEMORY:
            self._release(entity, len(entity.waiting) + 1 - MEMORY)

    def _note(self, entity: Entity, time: int, values: Values) -> None:
        usual, text, number_seen = entity.usual, self._text, (entity.opened, time)
        text_seen = entity.opened - MEMORY + TEXT_MEMORY, time  # as if older, so that it is forgotten sooner
        for name, value in values.items():
            if name not in text:
                usual[name] = text_seen if type(value) is str else number_seen

    def _release_complete(self, entity: Entity) -> None:
        if entity.opened < 2:
            return  # the expected features are not known until a second row begins
        usual = entity.usual.keys()
        complete = [count for count, row in enumerate(entity.waiting, 1) if row.values.keys() >= usual]
        self._release(entity, max(complete, default=0))

    def _release(self, entity: Entity, count: int) -> None:
        self._ready.extend(Row(to_datetime(row.time), row.values) for row in entity.waiting[:count])
        del entity.waiting[:count]
