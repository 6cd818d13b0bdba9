"""Writes the bands of rows. Each waits in `band_rows` until its block is full, and is then packed with it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, select

from oddwatch.detect.rows import Ints
from oddwatch.series.banded import Banded, join_banded
from oddwatch.series.codes import pack_blocks, pack_rows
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


def _pack(connection: Connection, filling: dict[int, list[Banded]]) -> None:
    blocks: Records = []
    summaries: Records = []
    packed = []
    for entity, parts in filling.items():
        rows = join_banded(parts)
        rows = rows[rows.positions.argsort()] if parts[1:] else rows
        numbers = range(
            block_of(entity, int(rows.positions[0])), block_of(entity, int(rows.positions[-1])) + 1
        )
        first, fresh = block_start(entity, numbers[0]), int(rows.positions[0])
        if earlier := load_unpacked(connection, entity, first, fresh, rows.rows_back):
            rows = join_banded([earlier, rows])
            packed.append({"entity": entity, "first": first, "last": fresh})
        cells, spans = _in_blocks(rows, first, len(numbers))
        codes, own = pack_blocks(rows.names, cells[:, 2:]), pack_blocks(rows.names, extremes(cells))
        blocks += [(entity, number, one) for number, one in zip(numbers, codes, strict=True)]
        made = [(number, *span, one) for number, span, one in zip(numbers, spans, own, strict=True)]
        size = BLOCK
        while made:
            summaries += [(entity, size, *record) for record in made]
            made, size = _next_size(connection, entity, size, made), FAN * size
    if packed:
        connection.execute(_PACKED, packed)
    _insert(connection, tables.band_blocks, blocks)
    _insert(connection, tables.extremes, summaries)


def _in_blocks(rows: Banded, first: int, count: int) -> tuple[Ints, list[tuple[int, int]]]:
    """The cells from position `first` on, as blocks x 6 x features x rows, and each block's span of time."""
    own = slice(int(rows.positions.searchsorted(first)), None)
    places, cells = rows.positions[own] - first, as_cells(rows.times, rows.seen(), rows.codes)[..., own]
    times = rows.times[own]
    if len(places) < count * BLOCK:  # an entity's first block starts before its first row
        whole = np.broadcast_to(EMPTY, (6, len(rows.names), count * BLOCK)).copy()
        whole[..., places] = cells
        cells = whole
    starts = places.searchsorted(np.arange(count) * BLOCK)
    spans = (end.reduceat(times, starts).tolist() for end in (np.minimum, np.maximum))
    return cells.reshape(6, len(rows.names), count, BLOCK).transpose(2, 0, 1, 3), list(
        zip(*spans, strict=True)
    )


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
