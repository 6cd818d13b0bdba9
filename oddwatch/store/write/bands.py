"""Writes the bands of rows. Each waits in `band_rows` until its block is full, and is then packed with it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, select

from oddwatch.detect.rows import Ints
from oddwatch.detect.stacking import alike
from oddwatch.series.banded import Banded, join_banded
from oddwatch.series.codes import Names, pack_blocks, pack_rows
from oddwatch.series.extremes import EMPTY, as_cells, extremes, merge
from oddwatch.store import tables
from oddwatch.store.blocks import BLOCK, FAN, block_of, block_start
from oddwatch.store.read.bands import load_unpacked
from oddwatch.store.write import bulk

Records = list[tuple[Any, ...]]

_extreme, _waiting = tables.extremes.c, tables.band_rows.c
_PARTS = select(*_extreme["block", "first_time", "last_time", "cells"]).where(
    _extreme.entity_id == bindparam("entity"),
    _extreme.size == bindparam("size"),
    _extreme.block.between(bindparam("first"), bindparam("last")),
)
_PACKED = tables.band_rows.delete().where(
    _waiting.entity_id == bindparam("entity"),
    _waiting.position.between(bindparam("first"), bindparam("last")),
)


def insert_bands(connection: Connection, groups: Sequence[tuple[Ints, Banded]]) -> None:
    """Each group is rows under the names that they are stored with, and the entity of each row."""
    ends: dict[int, int] = {}  # of each entity's last block that these rows fill
    for owners, rows in groups:
        last = block_of(owners, rows.positions) < block_of(owners, rows.positions + 1)
        for entity, position in zip(owners[last].tolist(), rows.positions[last].tolist(), strict=True):
            ends[entity] = max(position + 1, ends.get(entity, position))
    filling: dict[int, list[Banded]] = defaultdict(list)
    waiting: Records = []
    for owners, rows in groups:
        starts = np.flatnonzero(np.diff(owners, prepend=0)).tolist()
        waits = np.ones(len(rows), bool)
        for entity, start, end in zip(owners[starts].tolist(), starts, [*starts[1:], len(rows)], strict=True):
            if entity in ends and (count := int(rows.positions[start:end].searchsorted(ends[entity]))):
                filling[entity].append(rows[start : start + count])
                waits[start : start + count] = False
        codes = pack_rows(rows.codes[..., waits])
        waiting += compress(
            zip(owners[waits].tolist(), rows.positions[waits].tolist(), codes, strict=True), codes
        )
    if filling:
        _pack(connection, filling)
    _insert(connection, tables.band_rows, waiting)


class _Full(NamedTuple):
    """Consecutive full blocks of one entity."""

    entity: int
    numbers: range
    names: Names
    cells: Ints  # blocks x 6 x features x rows, as series/extremes.py has them
    spans: list[tuple[int, int]]  # of time


def _pack(connection: Connection, filling: dict[int, list[Banded]]) -> None:
    full = [_gather(connection, entity, parts) for entity, parts in filling.items()]
    blocks: Records = []
    summaries: Records = []
    for same in alike(one.names for one in full):
        names, cells = full[same[0]].names, np.concatenate([full[i].cells for i in same])
        codes, smallest = iter(pack_blocks(names, cells[:, 2:])), iter(pack_blocks(names, extremes(cells)))
        for entity, numbers, _, _, spans in (full[i] for i in same):
            blocks += [(entity, number, next(codes)) for number in numbers]
            made = [(number, *span, next(smallest)) for number, span in zip(numbers, spans, strict=True)]
            size = BLOCK
            while made:
                summaries += [(entity, size, *record) for record in made]
                made, size = _next_size(connection, entity, size, made), FAN * size
    edges = [(one.entity, block_start(one.entity, one.numbers[0])) for one in full]
    connection.execute(_PACKED, [{"entity": e, "first": at, "last": at + BLOCK - 1} for e, at in edges])
    _insert(connection, tables.band_blocks, blocks)
    _insert(connection, tables.extremes, summaries)


def _gather(connection: Connection, entity: int, parts: list[Banded]) -> _Full:
    """The blocks that these rows fill, with their earlier rows from the store."""
    parts = sorted(parts, key=lambda part: part.positions[0])
    fresh, end = int(parts[0].positions[0]), max(int(part.positions[-1]) for part in parts) + 1
    numbers = range(block_of(entity, fresh), block_of(entity, end))
    first, own_rows = block_start(entity, numbers[0]), join_banded(parts)
    own_rows = own_rows[own_rows.positions.argsort()] if parts[1:] else own_rows

    def with_earlier(back: int) -> Banded:
        earlier = load_unpacked(connection, entity, first - back, fresh) if fresh else None
        return join_banded([earlier, own_rows]) if earlier else own_rows

    rows = with_earlier(own_rows.rows_back)
    if rows.rows_back > own_rows.rows_back:
        rows = with_earlier(rows.rows_back)
    own = slice(int(rows.positions.searchsorted(first)), None)
    places, cells = rows.positions[own] - first, as_cells(rows.times, rows.seen(), rows.codes)[..., own]
    if len(places) < end - first:  # an entity's first block starts before its first row
        whole = np.tile(EMPTY, (len(rows.names), end - first))
        whole[..., places] = cells
        cells = whole
    starts = places.searchsorted(range(0, end - first, BLOCK))
    spans = (edge.reduceat(rows.times[own], starts).tolist() for edge in (np.minimum, np.maximum))
    cells = cells.reshape(6, len(rows.names), len(numbers), BLOCK).transpose(2, 0, 1, 3)
    return _Full(entity, numbers, rows.names, cells, list(zip(*spans, strict=True)))


def _next_size(connection: Connection, entity: int, size: int, made: Records) -> Records:
    """The extremes of the larger blocks that these complete. One that lacks a part gets none."""
    first, end = made[0][0], made[-1][0] + 1
    if first // FAN == end // FAN:
        return []
    if first % FAN:
        before = {"entity": entity, "size": size, "first": first - first % FAN, "last": first - 1}
        made = [*sorted(map(tuple, connection.execute(_PARTS, before))), *made]
    larger: dict[int, Records] = defaultdict(list)
    for record in made:
        larger[record[0] // FAN].append(record)
    if not (whole := {number: parts for number, parts in larger.items() if len(parts) == FAN}):
        return []
    merged = merge([[part[3] for part in parts] for parts in whole.values()])
    return [
        (number, min(part[1] for part in parts), max(part[2] for part in parts), cells)
        for (number, parts), cells in zip(whole.items(), merged, strict=True)
    ]


def _insert(connection: Connection, table: Any, records: Records) -> None:
    if records:
        bulk.insert(connection, table, dict(zip(table.c.keys(), zip(*records, strict=True), strict=True)))
