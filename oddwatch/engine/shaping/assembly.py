"""`pivot` and `every`: assembles each entity's readings into new rows, and decides when those are done."""

from collections.abc import Collection
from typing import Any, NamedTuple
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

OpenRow = Grid | SameTime


class Misshapen(OddwatchError):
    """The rows do not fit the monitor's settings. The message says what to change."""


class Wait(NamedTuple):
    """An open row's wait for further live readings."""

    entity: Remembered
    lag: int  # at the daemon's time `now`, no more readings from before `now - lag` are expected
    prompt: bool  # readings come as they are taken, so none means no change


class Assembly:
    def __init__(self, settings: MonitorSettings, policy: Policy, memory: Memory) -> None:
        self._settings, self._memory = settings, memory
        self._rules = Rules(
            step=to_span(settings.every) if settings.every else 0,
            timezone=ZoneInfo(settings.timezone),
            silence=to_span(settings.silence) if settings.silence else None,
            longest_hold=to_span(settings.window),
            states=settings.columns.states,
            is_counter=policy.is_counter,
            takes_last=lambda name: settings.columns.is_code(name) or policy.is_counter(name),
        )
        self._waits: dict[OpenRow, Wait] = {}
        self._unchecked = dict.fromkeys(memory.entities.values())  # their open rows may be complete
        self._made: list[Made] = []
        self._tables: list[Tables] = []
        self._held: list[bool] = []

    def add(self, rows: Tables, now: int, refused: dict[int, Exception]) -> None:
        """Take in the rows' readings, in time order."""
        entities, spans = self._memory.of_rows(rows), dict[OpenRow, list[Any]]()
        readers = [reader(columns, self._settings) for _, columns in rows.parts]
        ordered, rules, made = rows.times.argsort(kind="stable"), self._rules, self._made
        for start in range(0, len(rows), BATCH_ROWS):
            some = ordered[start : start + BATCH_ROWS]
            places = zip(some.tolist(), rows.times[some].tolist(), *rows.places[some].T.tolist(), strict=True)
            for index, time, part, row in places:
                entity = entities[index]
                try:
                    if (readings := readers[part](row)) is None:
                        continue
                    if not EARLIEST < time < LATEST:
                        raise ValueError(BAD_TIME)
                    open_row = entity.same_time or self._row_for(entity, time, now)
                    if len(open_row.sensors) + len(readings) > MAX_FEATURES:
                        _check_room(readings, open_row.sensors)
                except ValueError as error:
                    refused[index] = error
                    continue
                before = len(made)
                open_row.add(time, readings, rules, made)
                spans.setdefault(open_row, [entity, time, time])[2] = time
                if len(made) > before:
                    self._note_made(entity, before, len(rows))
        for open_row, (entity, first, last) in spans.items():
            # A sender that gathers its readings may take as long again to send the next ones.
            lag = now - last + WAIT + min(last - first, rules.step)
            self._waits[open_row], self._unchecked[entity] = Wait(entity, lag, abs(now - first) <= WAIT), None
        for entity in self._memory.forget_oldest():
            self._unchecked.pop(entity, None)
            for open_row in entity.open_rows:
                self._close(entity, open_row)

    def close_complete(self, everything: bool) -> None:
        """The source has nothing waiting, so a row for which no further reading is due is finished."""
        for entity in self._unchecked:
            for open_row in entity.open_rows:
                if everything or open_row.complete(self._rules):
                    self._close(entity, open_row)
        self._unchecked = {}

    def close_overdue(self, now: int) -> None:
        """Finish the live rows whose time is over, since the next reading may be long in coming."""
        for open_row, (entity, lag, prompt) in list(self._waits.items()):
            if now - lag < open_row.end:
                continue
            before = len(self._made)
            if prompt:
                open_row.advance(now - lag, self._rules, self._made)
            elif open_row.fresh:
                open_row.close(self._rules, self._made)
            if len(self._made) > before:
                self._note_made(entity, before)
            else:
                del self._waits[open_row]

    def restart_waits(self, now: int) -> None:
        """After a start or an outage, readings may still be on their way. Each open row gets another step."""
        self._waits = {
            open_row: Wait(entity, now - open_row.end + self._rules.step + WAIT, prompt=False)
            for entity in self._memory.entities.values()
            for open_row in entity.open_rows
        }

    def take(self) -> tuple[Tables, Bools]:
        """The finished rows, and which of them only hold earlier readings."""
        self._pack()
        taken = Tables.joined(self._tables), np.array(self._held, bool)
        self._tables, self._held = [], []
        return taken

    def _row_for(self, entity: Remembered, time: int, now: int) -> OpenRow:
        if not self._rules.step:
            entity.same_time = SameTime()
            return entity.same_time
        entity.grid = entity.grid or Grid()
        if entity.grid.takes(time, now):
            return entity.grid
        if entity.aside is None or not entity.aside.takes(time, now):
            if entity.aside and entity.aside.fresh:
                self._close(entity, entity.aside)
            entity.aside = Grid(fills=False)
        return entity.aside

    def _close(self, entity: Remembered, open_row: OpenRow) -> None:
        open_row.close(self._rules, self._made)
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


def _check_room(readings: Readings, known: Collection[str]) -> None:
    if len(known) + sum(name not in known for name, _ in readings) > MAX_FEATURES:
        raise PastLimit(TOO_WIDE)
