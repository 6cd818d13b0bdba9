"""Checks a source's rows, and sorts them by entity into arrays."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Bools, Ints, Rows, interned
from oddwatch.engine.join import MAX_FEATURES, join_rows
from oddwatch.engine.tables import Tables
from oddwatch.plugins import BadRow, Row
from oddwatch.plugins.columns import Columns
from oddwatch.plugins.patterns import is_glob
from oddwatch.plugins.source import WITHHELD
from oddwatch.records import entity_name
from oddwatch.store.database import storable

MAX_NAME = 500
EARLIEST, LATEST = -62 * 10**15, 253 * 10**15  # the times that a datetime can show in any zone
BAD_NAME = f"a feature's name must be text of 1 to {MAX_NAME} characters, without NUL"
BAD_TIME = "the time is thousands of years away"
TOO_WIDE = f"an entity has {MAX_FEATURES} features at most; split it with `by`, or pick some with `only`"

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

    def where(self, chosen: Bools) -> Piece:
        return Piece(self.labels, self.rows[chosen], self.order[chosen])


@dataclass
class Intake:
    pieces: dict[str, Piece] = field(default_factory=dict)  # by entity name
    bad: list[BadRow] = field(default_factory=list)
    bad_at: list[int] = field(default_factory=list)  # each one's place in the batch
    past_limit: PastLimit | None = None  # the latest
    text_columns: set[str] = field(default_factory=set)  # those that the monitor does not use
    # What shaping has found. The flags go by a row's place in the batch.
    left_out: Bools | None = None  # by `only_when` or `settle`
    held: Bools | None = None  # `every` has made the row from earlier readings alone
    misfit: str | None = None  # why the settings plainly do not fit the rows

    def arrived(self, piece: Piece) -> tuple[Rows, Bools | None]:
        """The piece's rows that bring new readings, and which of those are left out."""
        piece = piece if self.held is None else piece.where(~self.held[piece.order])
        return piece.rows, None if self.left_out is None else self.left_out[piece.order]


class _Block(NamedTuple):
    """Rows of a batch that have the same columns."""

    order: Ints
    rows: Rows
    keys: list[tuple[str | None, ...]]  # each row's values under `by`


def take_in(rows: Sequence[Row], settings: MonitorSettings, admit: Admit, only_check: bool = False) -> Intake:
    """Split the rows by entity. Invalid ones become bad rows. `only_check` finds just the bad rows."""
    intake = Intake()
    tables, refused = Tables.of(rows, settings.columns.text, settings.columns.unread)
    blocks = [_block(order, table, settings, refused, intake.text_columns) for order, table in tables.parts]
    entities, owners = _assign(blocks, len(rows), settings, admit, refused)
    intake.bad, intake.bad_at = as_bad(rows, refused, settings), sorted(refused)
    intake.past_limit = latest_limit(refused)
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


def take_tables(rows: Sequence[Row], settings: MonitorSettings) -> tuple[Tables, list[BadRow]]:
    """The rows as tables, less those that are not rows at all."""
    tables, refused = Tables.of(rows, settings.columns.text, settings.columns.unread)
    if refused:
        tables = tables.select(np.delete(np.arange(len(rows)), list(refused)))
    return tables, as_bad(rows, refused, settings)


def as_bad(rows: Sequence[Row], refused: Mapping[int, Exception], settings: MonitorSettings) -> list[BadRow]:
    return [BadRow(_show(rows[index], settings), str(refused[index])) for index in sorted(refused)]


def latest_limit(refused: Mapping[int, Exception]) -> PastLimit | None:
    limits = [error for _, error in sorted(refused.items()) if isinstance(error, PastLimit)]
    return limits[-1] if limits else None


def _block(
    order: Ints, table: Columns, settings: MonitorSettings, refused: dict[int, Exception], unused: set[str]
) -> _Block:
    """Pick out the table's features, sorted so that nothing depends on the order of a source's columns."""
    text, filled = settings.columns.text, np.isfinite(table.values)
    present = filled.max(axis=0, initial=False).tolist()
    places = {name: i for i, name in enumerate(table.names) if present[i] and name not in text}
    places = {name: i for name, i in places.items() if settings.columns.watches(name)}
    for name in [name for name in places if not is_valid_name(name)]:
        refused.update(dict.fromkeys(order[filled[:, places.pop(name)]].tolist(), PastLimit(BAD_NAME)))
    for index in order[(table.times < EARLIEST) | (table.times > LATEST)].tolist():
        refused[index] = ValueError(BAD_TIME)
    for name, column in table.texts.items():
        used = name in text or name in places or settings.columns.reads(name)
        if not used and len(unused) < MAX_FEATURES and settings.columns.watches(name) and any(column):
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


def is_valid_name(name: object) -> bool:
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
        name, labels = entity_of(settings.by, key)
        new: Collection[str] = ()
        if wide:
            new = {rows.names[i] for i in np.flatnonzero(~np.isnan(rows.values[row]))} - features[name]
        if len(name) > MAX_NAME:
            refused[index] = PastLimit(f"an entity's `by` values may add up to {MAX_NAME} characters at most")
        elif new and len(features[name]) + len(new) > MAX_FEATURES:
            refused[index] = PastLimit(TOO_WIDE)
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
def entity_of(by: tuple[str, ...], key: tuple[str | None, ...]) -> tuple[str, dict[str, str]]:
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


def without_ignored(bad: Sequence[BadRow], settings: MonitorSettings) -> list[BadRow]:
    """Withhold the whole text of each bad row that may hold an ignored column, since it cannot be parsed."""
    if not bad or not settings.ignore:
        return list(bad)
    keys = {name.rpartition(".")[2] or name for name in settings.ignore}  # `disk.used` may be nested
    # What a glob matches holds its longest plain part.
    parts = {max(re.split(r"[*?]|\[.*\]", key), key=len) for key in keys if is_glob(key)}
    if any(
        name in settings.columns.ignored and name not in settings.columns.unread
        for name in settings.columns.inputs
    ):
        parts = {""}  # the source has kept an ignored column, for an expression
    named = re.compile(rf"(?<!\w)(?:{_spellings(keys)})(?!\w)|{_spellings(parts)}")
    return [row._replace(text=WITHHELD) if named.search(row.text) else row for row in bad]


def _spellings(names: set[str]) -> str:
    """A pattern for the names as they are, and as JSON and line protocol write them."""
    escaped = {json.dumps(name)[1:-1] for name in names} | {
        re.sub(r"([ ,=])", r"\\\1", name) for name in names
    }
    return "|".join(map(re.escape, names | escaped)) if names else "(?!)"


def _show(row: Any, settings: MonitorSettings) -> str:
    pivot, ignored = settings.pivot, settings.columns.ignored
    if not (isinstance(row, tuple) and len(row) == 2 and isinstance(row[1], Mapping)):
        return WITHHELD if ignored else repr(row)
    if pivot and str(row[1].get(pivot.names)) in ignored:
        return WITHHELD
    return f"{row[0]} { ({name: value for name, value in row[1].items() if name not in ignored}) }"
