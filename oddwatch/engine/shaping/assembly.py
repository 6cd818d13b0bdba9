"""`pivot` and `every`: assembles each entity's readings into new rows, and decides when those are done."""

from collections.abc import Collection
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from oddwatch.clock import SECOND, format_duration, to_span
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools
from oddwatch.engine.intake import BAD_TIME, EARLIEST, LATEST, TOO_WIDE, PastLimit
from oddwatch.engine.join import MAX_FEATURES
from oddwatch.engine.shaping.grid import Grid, Made, Rules
from oddwatch.engine.shaping.memory import Memory, Remembered
from oddwatch.engine.shaping.readings import Readings, reader
from oddwatch.engine.shaping.same_time import SameTime
from oddwatch.engine.tables import Tables
from oddwatch.errors import OddwatchError
from oddwatch.plugins import BATCH_ROWS

WAIT = 5 * SECOND  # for more readings, after a live step has ended
SPARE_ROWS, ROWS_PER_READING = 500_000, 1_000  # the most rows that one batch may be made into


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
            states=settings.columns.states,
            takes_last=lambda name: name == settings.label or policy.is_counter(name),
        )
        self._arrivals: dict[Remembered, Arrival] = {}
        self._unchecked = dict.fromkeys(memory.entities.values())  # their open rows may be complete
        self._made: list[Made] = []
        self._tables: list[Tables] = []
        self._held: list[bool] = []

    def add(self, rows: Tables, now: int, refused: dict[int, Exception]) -> None:
        """Take in the rows' readings, in time order."""
        entities, spans = self._memory.of_rows(rows), dict[Remembered, list[int]]()
        readers = [reader(columns, self._settings) for _, columns in rows.parts]
        ordered, rules, made = rows.times.argsort(kind="stable"), self._rules, self._made
        for start in range(0, len(rows), BATCH_ROWS):
            some = ordered[start : start + BATCH_ROWS]
            places = zip(some.tolist(), rows.times[some].tolist(), *rows.places[some].T.tolist(), strict=True)
            for index, time, part, row in places:
                entity, before = entities[index], len(made)
                open_row = entity.open_row or self._begin(entity)
                try:
                    if (readings := readers[part](row)) is None:
                        continue
                    _check(time, readings, open_row.sensors)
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


def _check(time: int, readings: Readings, known: Collection[str]) -> None:
    if not EARLIEST < time < LATEST:
        raise ValueError(BAD_TIME)
    room = MAX_FEATURES - len(known)
    if len(readings) > room and sum(name not in known for name, _ in readings) > room:
        raise PastLimit(TOO_WIDE)
