"""Replays a monitor's stored rows, a group of entities at a time."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oddwatch.backtest.request import Request
from oddwatch.backtest.result import Result
from oddwatch.clock import Clock
from oddwatch.config.load import MonitorConfig
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Rows
from oddwatch.detect.stream import Stream
from oddwatch.engine.declared import Declared
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Intake, Piece
from oddwatch.engine.refits import TASK_ENTITIES
from oddwatch.engine.replay import Opened
from oddwatch.engine.shaping.mistakes import Mistakes
from oddwatch.engine.shaping.shaper import Shaper
from oddwatch.engine.tables import Tables
from oddwatch.plugins.columns import Columns
from oddwatch.store.database import Database
from oddwatch.store.read.backtest import StoredMonitor, first_unbroken
from oddwatch.store.read.filters import Found
from oddwatch.store.read.rows import between

GROUP_CELLS = 8_000_000  # entities are scored together while they have this many values between them
PAGE_CELLS = 500_000  # are read at once


def replay_stored(
    database: Database,
    stored: StoredMonitor,
    entities: Sequence[Found],
    monitors: Sequence[tuple[MonitorConfig, MonitorSettings]],
    request: Request,
) -> list[Result]:
    """Each monitor comes with its `remaining_settings`. All of them get the same rows."""
    newest = max(entity.last_time or 0 for entity in stored.entities)
    results = [
        Result(one, Declared(**stored.declared), Mistakes(rest), newest=newest) for one, rest in monitors
    ]
    width = len(stored.features) + 1
    for group in _groups(entities, GROUP_CELLS // width):
        replays = [
            _Group(result, settings, request) for result, (_, settings) in zip(results, monitors, strict=True)
        ]
        for page in _pages(database, group, max(PAGE_CELLS // width // len(group), 200)):
            for replay in replays:
                replay.score(page)
        for replay in replays:
            replay.finish(group)
    for result in results:
        result.opened = _in_time_order(result.opened)
    return results


def _groups(entities: Sequence[Found], most_rows: int) -> Iterator[list[Found]]:
    group, rows = list[Found](), 0
    for entity in entities:
        if group and (rows + entity.row_count > most_rows or len(group) == TASK_ENTITIES):
            yield group
            group, rows = [], 0
        group.append(entity)
        rows += entity.row_count
    if group:
        yield group


def _pages(database: Database, group: list[Found], size: int) -> Iterator[list[tuple[Found, list[Rows]]]]:
    """The entities' next rows. Each read is short, so that it holds up no daemon."""
    with database.read() as connection:
        firsts = first_unbroken(connection, [entity.id for entity in group])
    left = [(entity, firsts[entity.id]) for entity in group if entity.id in firsts]
    while left := [(entity, first) for entity, first in left if first < entity.row_count]:
        with database.read() as connection:
            found = [between(connection, one.id, at, min(at + size, one.row_count)) for one, at in left]
        yield [(one, [part.rows for part in parts]) for (one, _), parts in zip(left, found, strict=True)]
        left = [(entity, first + size) for entity, first in left]


class _Group:
    """A group of entities under one config."""

    def __init__(self, result: Result, settings: MonitorSettings, request: Request) -> None:
        self._result, self._settings, self._keep_rows = result, settings, request.report
        self._policy = result.declared.added_to(result.monitor.policy)
        self._replayer = request.replayer(self._policy)
        self._shapers: dict[str, Shaper] = {}

    def score(self, page: list[tuple[Found, list[Rows]]]) -> None:
        intake, left_out, count = Intake(), [], 0
        for entity, parts in page:
            if entity.name not in self._shapers:
                self._shapers[entity.name] = Shaper(self._settings, self._policy)
                self._shapers[entity.name].mistakes = self._result.mistakes
            rows = Tables.joined(map(self._as_tables, parts))
            own = self._shapers[entity.name].take_in(rows, lambda *_: True, Clock().now(), "more")
            for piece in own.pieces.values():
                intake.pieces[entity.name] = Piece(entity.labels, piece.rows, piece.order + count)
                left_out.append(np.zeros(piece.order[-1] + 1, bool) if own.left_out is None else own.left_out)
                count += len(left_out[-1])
        if intake.pieces:
            self._result.note(intake)
            self._replayer.score(replace(intake, left_out=np.concatenate(left_out)))

    def finish(self, group: list[Found]) -> None:
        result, replayer = self._result, self._replayer
        result.opened += replayer.opened()
        result.scored += replayer.scored
        last_times = {entity.name: entity.last_time for entity in group}
        for entity in replayer.entities.values():
            entity.gaps.last_time = last_times[entity.name]  # it counts the rows that were left out
            bare = Entity(entity.name, entity.labels, Stream(self._policy, None, None), gaps=entity.gaps)
            result.entities.append(entity if self._keep_rows else bare)

    def _as_tables(self, rows: Rows) -> Tables:
        label = self._settings.label
        texts = {label: rows.labels.tolist()} if label and any(rows.labels) else {}
        return Tables.of(Columns(rows.times, rows.names, rows.values, texts), (), frozenset())[0]


def _in_time_order(opened: list[Opened]) -> list[Opened]:
    """The store keeps the order of each entity's rows, but not that between entities."""
    each: dict[str, list[Opened]] = {}
    for one in opened:
        each.setdefault(one.entity, []).append(one)
    return list(heapq.merge(*each.values(), key=lambda one: one.time))
