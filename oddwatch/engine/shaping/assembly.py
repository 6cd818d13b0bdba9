"""`pivot` and `every`: takes a batch apart into readings, and assembles each entity's into new rows."""

from collections.abc import Callable
from math import isfinite
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from oddwatch.clock import SECOND, format_duration, to_span
from oddwatch.config.expression import Value
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools
from oddwatch.engine.intake import BAD_NAME, BAD_TIME, EARLIEST, LATEST, TOO_WIDE, PastLimit, is_valid_name
from oddwatch.engine.join import MAX_FEATURES
from oddwatch.engine.shaping.grid import Grid, Made, Rules
from oddwatch.engine.shaping.memory import Memory, Remembered
from oddwatch.engine.shaping.same_time import SameTime
from oddwatch.engine.tables import Tables
from oddwatch.errors import OddwatchError
from oddwatch.plugins import BATCH_ROWS
from oddwatch.plugins.columns import Columns

WAIT = 5 * SECOND  # for more readings, after a live step has ended
SPARE_ROWS, ROWS_PER_READING = 500_000, 1_000  # the most rows that one batch may be made into

Readings = list[tuple[str, Value]]


class Misshapen(OddwatchError):
    """The rows do not fit the monitor's settings. The message says what to change."""


class Arrival(NamedTuple):
    """An entity's latest live readings."""

    at: int  # by the daemon's clock
    first: int  # their times
    last: int


class Assembly:
    def __init__(self, settings: MonitorSettings, policy: Policy, memory: Memory) -> None:
        self._settings, self._memory = settings, memory
        self._rules = Rules(
            step=to_span(settings.every) if settings.every else 0,
            timezone=ZoneInfo(settings.timezone),
            silence=to_span(settings.silence) if settings.silence else None,
            longest_hold=to_span(settings.window),
            takes_last=lambda name: name == settings.label or policy.is_counter(name),
        )
        self._arrivals: dict[Remembered, Arrival] = {}
        self._unchecked = dict.fromkeys(memory.entities.values())  # their open rows may be complete
        self._made: list[Made] = []
        self._tables: list[Tables] = []
        self._held: list[bool] = []

    def add(self, rows: Tables, now: int, refused: dict[int, Exception]) -> None:
        """Take in the rows' readings, in time order."""
        keys, spans = rows.keys(self._settings.by), dict[Remembered, list[int]]()
        entities, readers = self._memory.each(keys), [self._reader(part.columns) for part in rows.parts]
        ordered, rules, made = rows.times.argsort(kind="stable"), self._rules, self._made
        for start in range(0, len(rows), BATCH_ROWS):
            some = ordered[start : start + BATCH_ROWS]
            places = zip(some.tolist(), rows.times[some].tolist(), *rows.places[some].T.tolist(), strict=True)
            for index, time, part, row in places:
                entity, before = entities[keys[index]], len(made)
                open_row = entity.open_row or self._begin(entity)
                try:
                    if (readings := readers[part](row)) is None:
                        continue
                    if not EARLIEST < time < LATEST:
                        raise ValueError(BAD_TIME)
                    room = MAX_FEATURES - len(open_row.sensors)
                    if (
                        len(readings) > room
                        and sum(one[0] not in open_row.sensors for one in readings) > room
                    ):
                        raise PastLimit(TOO_WIDE)
                except ValueError as error:
                    refused[index] = error
                    continue
                open_row.add(time, readings, rules, made)
                spans.setdefault(entity, [time, time])[1] = time
                if len(made) > before:
                    self._note_made(entity, before, len(rows))
        self._arrivals |= {entity: Arrival(now, *span) for entity, span in spans.items()}
        self._unchecked |= dict.fromkeys(spans)
        for entity in self._memory.forget_oldest():
            self._arrivals.pop(entity, None)
            self._unchecked.pop(entity, None)
            self._close(entity)

    def close_complete(self, everything: bool) -> None:
        """The source has nothing waiting, so a row that has all its usual readings is finished."""
        for entity in self._unchecked:
            if everything or (entity.open_row and entity.open_row.complete):
                self._close(entity)
        self._unchecked = {}

    def close_overdue(self, now: int) -> None:
        """Finish the live rows whose time is over, since the next reading may be long in coming."""
        for entity, (at, first, last) in list(self._arrivals.items()):
            # A sender that gathers its readings may take as long again to send the next ones.
            time = last + abs(now - at) - WAIT - min(last - first, self._rules.step)
            if (open_row := entity.open_row) is None or time < open_row.end:
                continue
            before = len(self._made)
            if abs(at - first) <= WAIT:  # readings come as they are taken, so none means no change
                open_row.advance(time, self._rules, self._made)
            elif open_row.fresh:
                open_row.close(self._rules, self._made)
            if len(self._made) > before:
                self._note_made(entity, before)
            else:
                del self._arrivals[entity]

    def restart_waits(self, now: int) -> None:
        """After a start or an outage, readings may still be on their way."""
        open_rows = {e: e.open_row for e in self._memory.entities.values() if e.open_row and e.open_row.fresh}
        ends = {entity: row.end - self._rules.step for entity, row in open_rows.items()}
        self._arrivals = {entity: Arrival(now, EARLIEST, end) for entity, end in ends.items()}

    def take(self) -> tuple[Tables, Bools]:
        """The finished rows, and which of them only hold earlier readings."""
        self._pack()
        taken = Tables.joined(self._tables), np.array(self._held, bool)
        self._tables, self._held = [], []
        return taken

    def _begin(self, entity: Remembered) -> Grid | SameTime:
        if self._settings.every:
            entity.grid = Grid(start=LATEST, end=LATEST)
            return entity.grid
        entity.same_time = SameTime()
        return entity.same_time

    def _close(self, entity: Remembered) -> None:
        if entity.open_row and entity.open_row.fresh:
            entity.open_row.close(self._rules, self._made)
            self._note_made(entity, len(self._made) - 1)

    def _note_made(self, entity: Remembered, first: int, readings: int | None = None) -> None:
        for row in self._made[first:]:
            row.values.update(entity.labels)
        if entity.name in self._memory.entities:
            self._memory.touch(entity)
        if len(self._made) >= BATCH_ROWS:
            self._pack()
        if readings and len(self._held) > SPARE_ROWS + ROWS_PER_READING * readings:
            step = format_duration(self._rules.step / SECOND)
            raise Misshapen(f"every: steps of {step} are far too short for readings this far apart")

    def _pack(self) -> None:
        self._tables.append(Tables.of_valid([row[:2] for row in self._made], self._settings.columns.text))
        self._held += [row.held for row in self._made]
        self._made.clear()

    def _reader(self, columns: Columns) -> Callable[[int], Readings | None]:
        """A function that gives a row's readings, or None if it is unwanted. An empty cell is no reading."""
        return _long(columns, self._settings) if self._settings.pivot else _wide(columns, self._settings)


def _long(columns: Columns, settings: MonitorSettings) -> Callable[[int], Readings | None]:
    assert settings.pivot
    names, values = columns.text(settings.pivot.names), settings.pivot.values
    # A state or a label may be a column of its own, beside the names and the values.
    beside = _wide(columns, settings, settings.columns.states - {values, settings.pivot.names})
    numbers = columns.numbers(values)
    words, wanted = columns.texts.get(values), dict[str, bool]()
    absent = words is None and values not in columns.names
    with_states = not settings.columns.states.isdisjoint([*columns.names, *columns.texts])

    def read(row: int) -> Readings | None:
        if (name := names[row]) is None or absent:
            lacking = settings.pivot and (values if absent else settings.pivot.names)
            raise ValueError(f'pivot: it has nothing under "{lacking}"')
        if name not in wanted:
            if not is_valid_name(name):
                raise ValueError(BAD_NAME)
            wanted[name] = name not in settings.by and settings.columns.wants(name)
        if not wanted[name]:
            return None
        number = numbers.item(row)
        value = number if isfinite(number) else words[row] if words else None
        own: Readings = [(name, value)] if value is not None else []
        return own + beside(row) if with_states else own

    return read


def _wide(
    columns: Columns, settings: MonitorSettings, among: frozenset[str] | None = None
) -> Callable[[int], Readings]:
    def kept(name: str) -> bool:
        wanted = settings.columns.wants(name) if among is None else name in among
        return wanted and name not in settings.by and is_valid_name(name)

    at = [index for index, name in enumerate(columns.names) if kept(name)]
    names, numbers = [columns.names[index] for index in at], columns.values.take(at, axis=1)
    texts = [(name, cells) for name, cells in columns.texts.items() if kept(name)]

    def read(row: int) -> Readings:
        pairs = zip(names, numbers[row].tolist(), strict=True)
        readings: Readings = [pair for pair in pairs if isfinite(pair[1])]
        return readings + [(name, cells[row]) for name, cells in texts if cells[row]]

    return read
