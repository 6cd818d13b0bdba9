"""Reads an entity's rows with their bands."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, Text, and_, bindparam, cast, select

from oddwatch.detect.rows import Ints
from oddwatch.series.banded import Banded, join_banded, under
from oddwatch.series.codes import RATE, unpack_blocks, unpack_rows
from oddwatch.store.blocks import BLOCK, block_of, block_start
from oddwatch.store.read.filters import ids
from oddwatch.store.read.rows import parse_cells
from oddwatch.store.tables import band_blocks, band_rows, entities, models, rows

_ROWS = (
    select(rows.c.position, rows.c.time, cast(rows.c.cells, Text), band_rows.c.codes)
    .outerjoin_from(
        rows,
        band_rows,
        and_(band_rows.c.entity_id == rows.c.entity_id, band_rows.c.position == rows.c.position),
    )
    .where(rows.c.entity_id == bindparam("entity"))
)
_RUN = _ROWS.where(rows.c.position.between(bindparam("first"), bindparam("last")))
_BLOCKS = select(band_blocks.c.block, band_blocks.c.codes).where(
    band_blocks.c.entity_id == bindparam("entity")
)
_COUNTERS = (
    select(models.c.summary["counters"])
    .join_from(entities, models, models.c.id == entities.c.model_id)
    .where(entities.c.id == bindparam("entity"))
)
NO_ROWS = Banded((), np.empty(0, int), np.empty(0, int), np.empty((0, 0)), np.empty((4, 0, 0), int))


def load_with_earlier(connection: Connection, entity_id: int, positions: Ints) -> Banded:
    """The rows at these positions, and the earlier ones that their rates need."""

    def read(back: int) -> Banded:
        wanted = np.unique(positions[:, None] - np.arange(back + 1))
        found = _with_blocks(connection, entity_id, _load(connection, entity_id, wanted))
        return _with_old_counters(connection, entity_id, found)

    found = read(1)
    return found if found.rows_back <= 1 else read(found.rows_back)


def load_unpacked(connection: Connection, entity_id: int, first: int, end: int) -> Banded:
    """The rows [first, end), with the bands of those whose block is not yet packed."""
    if first >= end:
        return NO_ROWS
    return _with_old_counters(connection, entity_id, _load(connection, entity_id, np.arange(first, end)))


def _load(connection: Connection, entity_id: int, positions: Ints) -> Banded:
    """The rows at these ascending positions, with the bands that are not yet in a block."""
    first, last = int(positions[0]), int(positions[-1])
    query = (
        _RUN if last - first < len(positions) else _ROWS.where(rows.c.position.in_(ids(positions.tolist())))
    )
    found = connection.execute(query, {"entity": entity_id, "first": first, "last": last}).all()
    if not found:
        return NO_ROWS
    at, times, cells, codes = zip(*sorted(map(tuple, found)), strict=True)
    parts = []
    for own, names, matrix in parse_cells(connection, entity_id, at, cells):
        packed = unpack_rows([one or b"" for one in codes[own]], len(names))
        parts.append(Banded(names, np.array(at[own]), np.array(times[own]), matrix.T, packed))
    return join_banded(parts)


def _with_blocks(connection: Connection, entity_id: int, found: Banded) -> Banded:
    numbers = block_of(entity_id, found.positions)
    query = _BLOCKS.where(band_blocks.c.block.in_(ids(np.unique(numbers).tolist())))
    stored = connection.execute(query, {"entity": entity_id}).all()
    for same, names, blocks in unpack_blocks([one.codes for one in stored]):
        for at, codes in zip(same, under(found.names, names, blocks, 0), strict=True):
            block = stored[at].block
            own = slice(*numbers.searchsorted([block, block + 1]))
            found.codes[..., own] = codes[..., found.positions[own] - block_start(entity_id, block, BLOCK)]
    return found


def _with_old_counters(connection: Connection, entity_id: int, found: Banded) -> Banded:
    """0.1.0 stored no codes, so the current model says which of its cells are counters."""
    if (old := ~found.codes[0].any(axis=0)).any():
        counters: Sequence[str] = connection.scalar(_COUNTERS, {"entity": entity_id}) or ()
        found.codes[0][np.ix_([name in counters for name in found.names], old)] = RATE
    return found
