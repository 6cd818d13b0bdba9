"""Checks a source's rows, and sorts them by entity into arrays."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from oddwatch.clock import to_micros
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Ints, Rows, interned
from oddwatch.engine.join import MAX_FEATURES, join_rows
from oddwatch.plugins import BadRow, Row
from oddwatch.plugins.columns import Columns, from_cells
from oddwatch.plugins.source import WITHHELD
from oddwatch.records import entity_name
from oddwatch.store.database import storable

MAX_NAME = 500
EARLIEST, LATEST = -62 * 10**15, 253 * 10**15  # the times that a datetime can show in any zone

Admit = Callable[[str, int], bool]  # whether there is room for an entity, at the time of its row


class PastLimit(ValueError):
    """A valid row that exceeds one of the monitor's limits. Others like it will be refused too."""

    def __init__(self, reason: str, crowded_out: str | None = None) -> None:
        super().__init__(reason)
        self.crowded_out = crowded_out  # the refused entity, if the limit is `max_entities`


class Piece(NamedTuple):
    """One entity's share of a batch."""

    labels: dict[str, str]
    rows: Rows
    order: Ints  # each row's place in the batch


@dataclass
class Intake:
    pieces: dict[str, Piece] = field(default_factory=dict)  # by entity name
    bad: list[BadRow] = field(default_factory=list)
    bad_at: list[int] = field(default_factory=list)  # each one's place in the batch
    past_limit: PastLimit | None = None  # the latest
    text_columns: set[str] = field(default_factory=set)  # those that the monitor does not use


class _Block(NamedTuple):
    """Rows of a batch that have the same columns."""

    order: Ints
    rows: Rows
    keys: list[tuple[str | None, ...]]  # each row's values under `by`


def take_in(rows: Sequence[Row], settings: MonitorSettings, admit: Admit, only_check: bool = False) -> Intake:
    """Split the rows by entity. Invalid ones become bad rows. `only_check` finds just the bad rows."""
    intake, refused = Intake(), dict[int, Exception]()
    tables = [(np.arange(len(rows)), rows)] if isinstance(rows, Columns) else _tables(rows, settings, refused)
    blocks = [_block(order, table, settings, refused, intake.text_columns) for order, table in tables]
    entities, owners = _assign(blocks, len(rows), settings, admit, refused)
    for index, error in sorted(refused.items()):
        intake.bad.append(BadRow(_show(rows[index], settings.ignore), str(error)))
        intake.bad_at.append(index)
        intake.past_limit = error if isinstance(error, PastLimit) else intake.past_limit
    if only_check:
        return intake
    parts: list[list[tuple[Rows, Ints]]] = [[] for _ in entities]
    for block in blocks:
        for owner, own, order in _by_entity(block, owners[block.order]):
            parts[owner].append((own, order))
    for (name, labels), found in zip(entities, parts, strict=True):
        if len(found) > 1 or (found and len(found[0][0].names) > MAX_FEATURES):
            order = np.concatenate([order for _, order in found])
            found = [(join_rows([own for own, _ in found], order), np.sort(order))]
        if found:
            intake.pieces[name] = Piece(labels, *found[0])
    return intake


def _tables(
    rows: Sequence[Row], settings: MonitorSettings, refused: dict[int, Exception]
) -> Iterator[tuple[Ints, Columns]]:
    """A plugin's rows as columns: one table for each set of names, so that sparse rows stay small."""
    alike: dict[tuple[str, ...], list[tuple[Any, ...]]] = {}
    for index, row in enumerate(rows):
        try:
            moment, values = row
            if not isinstance(moment, datetime) or moment.tzinfo is None:
                raise ValueError("a row's time must be a datetime with a time zone")
            record = index, to_micros(moment), *values.values()
            alike.setdefault(tuple(values), []).append(record)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            refused[index] = error
    text = {*settings.by, settings.label or ""}
    for names, records in alike.items():
        order, times, *cells = zip(*records, strict=True)
        kept = {n: c for n, c in zip(names, cells, strict=True) if n in text or n not in settings.ignore}
        table, wrong = from_cells(times, kept, text)
        refused.update((order[row], ValueError(reason)) for row, reason in wrong.items())
        yield np.array(order), table


def _block(
    order: Ints, table: Columns, settings: MonitorSettings, refused: dict[int, Exception], unused: set[str]
) -> _Block:
    """Pick out the table's features, sorted so that nothing depends on the order of a source's columns."""
    unwatched, filled = {*settings.by, *settings.ignore, settings.label}, np.isfinite(table.values)
    present = filled.max(axis=0, initial=False).tolist()
    places = {name: i for i, name in enumerate(table.names) if present[i] and name not in unwatched}
    for name in [name for name in places if not _is_valid_name(name)]:
        error = PastLimit(f"a feature's name must be text of 1 to {MAX_NAME} characters, without NUL")
        refused.update(dict.fromkeys(order[filled[:, places.pop(name)]].tolist(), error))
    for index in order[(table.times < EARLIEST) | (table.times > LATEST)].tolist():
        refused[index] = ValueError("the time is thousands of years away")
    for name, column in table.texts.items():
        if name not in unwatched and len(unused) < MAX_FEATURES and any(cell is not None for cell in column):
            unused.add(storable(str(name)[:MAX_NAME]))

    names = interned(tuple(sorted(map(str, places))))  # JSON takes no subclass of str, such as numpy's
    # An infinite value, as from a division by zero, counts as an empty cell.
    values = np.where(filled, table.values, np.nan).take(np.array([places[n] for n in names], int), axis=1)
    labels = np.full(len(table), None)
    if settings.label:
        labels[:] = [storable(label) if label else None for label in table.text(settings.label)]
    # A value is cut just past the limit, so that a long one is refused and is not kept in memory.
    by_columns = [[cell and cell[: MAX_NAME + 1] for cell in table.text(by)] for by in settings.by]
    keys = list(zip(*by_columns, strict=True))
    return _Block(order, Rows(table.times, names, values, labels), keys)


def _is_valid_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME and storable(name) == name


def _assign(
    blocks: list[_Block], count: int, settings: MonitorSettings, admit: Admit, refused: dict[int, Exception]
) -> tuple[list[tuple[str, dict[str, str]]], Ints]:
    """The entities with their labels, and each row's entity, or -1. At a limit, earlier rows win."""
    wide = len({name for block in blocks for name in block.rows.names}) > MAX_FEATURES
    if not settings.by and not wide:
        owners = np.zeros(count, np.int64)
        owners[list(refused)] = -1
        return [(entity_name({}), {})], owners
    every: list[tuple[int, int, tuple[str | None, ...], int, Rows]] = []
    for order, rows, keys in blocks:
        every += zip(order.tolist(), rows.times.tolist(), keys or repeat(()), range(len(order)), repeat(rows))
    entities: list[tuple[str, dict[str, str]]] = []
    numbers: dict[str, int] = {}
    features: defaultdict[str, set[str]] = defaultdict(set)  # by entity; filled only if `wide`
    found = [-1] * count
    for index, time, key, row, rows in sorted(every) if len(blocks) > 1 else every:
        if index in refused:
            continue
        name, labels = _entity(settings.by, key)
        new: Collection[str] = ()
        if wide:
            new = {rows.names[i] for i in np.flatnonzero(~np.isnan(rows.values[row]))} - features[name]
        if len(name) > MAX_NAME:
            refused[index] = PastLimit(f"an entity's `by` values may add up to {MAX_NAME} characters at most")
        elif new and len(features[name]) + len(new) > MAX_FEATURES:
            why = f"an entity has {MAX_FEATURES} features at most; split it with `by`, or `ignore` some"
            refused[index] = PastLimit(why)
        elif key and not admit(name, time):
            why = f"no room for the entity {name}: max_entities is {settings.max_entities}"
            refused[index] = PastLimit(why, name)
        else:
            found[index] = numbers.setdefault(name, len(entities))
            if len(numbers) > len(entities):
                entities.append((name, labels))
            if new:
                features[name].update(new)
    return entities, np.array(found, np.int64)


@lru_cache(32_768)
def _entity(by: tuple[str, ...], key: tuple[str | None, ...]) -> tuple[str, dict[str, str]]:
    labels = {column: storable(value or "") for column, value in zip(by, key, strict=True)}
    return entity_name(labels), labels


def _by_entity(block: _Block, owners: Ints) -> Iterator[tuple[int, Rows, Ints]]:
    rows, order = block.rows, block.order
    if (owners[1:] < owners[:-1]).any():
        at = owners.argsort(kind="stable")
        rows, order, owners = rows[at], order[at], owners[at]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    spans = pairwise([*starts.tolist(), len(rows)])
    for owner, (start, end) in zip(owners[starts].tolist(), spans, strict=True):
        yield owner, rows[start:end], order[start:end]


def without_ignored(bad: Iterable[BadRow], ignore: Collection[str]) -> list[BadRow]:
    """Withhold the whole text of each bad row that names an ignored column, since it cannot be parsed."""
    keys = {name.rpartition(".")[2] or name for name in ignore}  # `disk.used` may be nested
    keys |= {json.dumps(key)[1:-1] for key in keys} | {re.sub(r"([ ,=])", r"\\\1", key) for key in keys}
    named = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, keys))})(?!\w)")
    return [row._replace(text=WITHHELD) if keys and named.search(row.text) else row for row in bad]


def _show(row: Any, ignore: Collection[str]) -> str:
    if isinstance(row, tuple) and len(row) == 2 and isinstance(row[1], Mapping):
        return f"{row[0]} { ({name: value for name, value in row[1].items() if name not in ignore}) }"
    return WITHHELD if ignore else repr(row)
