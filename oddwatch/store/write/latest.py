"""Keeps each feature's latest reading and band, for /metrics/features."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from oddwatch.detect.rows import Floats, Ints
from oddwatch.series.banded import Exact, under
from oddwatch.series.codes import Names
from oddwatch.store.read.filters import ids
from oddwatch.store.tables import latest
from oddwatch.store.write import bulk


class _Latest(NamedTuple):
    entity: int
    position: int
    names: Names
    numbers: Floats  # time, seen, expected, low and high, x features x 1
    whole: bool  # every feature has a reading


def update_latest(
    connection: Connection, groups: Sequence[tuple[Ints, Exact]], before: Mapping[int, Names | None]
) -> None:
    """`before` has the names under which each entity's numbers are stored so far."""
    news = sorted((one for group in groups for one in _of_group(*group)), key=lambda one: one.position)
    # A feature that these rows have no reading of keeps its last one.
    query = select(latest).where(latest.c.entity_id.in_(ids({one.entity for one in news if not one.whole})))
    held = {
        entity: (before[entity] or (), np.frombuffer(numbers, "<f8").reshape(5, -1, 1))
        for entity, numbers in connection.execute(query)
        if numbers
    }
    for entity, _, names, numbers, whole in news:
        if not whole and entity in held:
            numbers = np.where(np.isnan(numbers[1]), under(names, *held[entity], np.nan), numbers)
        held[entity] = names, numbers
    if held:
        columns = {"entity_id": list(held), "numbers": [numbers.tobytes() for _, numbers in held.values()]}
        bulk.upsert(connection, latest, columns, "(entity_id) DO UPDATE SET numbers = excluded.numbers")


def _of_group(owners: Ints, exact: Exact) -> Iterator[_Latest]:
    """The latest numbers in each run of an entity's rows."""
    rows, values = exact
    starts = np.flatnonzero((np.diff(owners, prepend=0) != 0) | (np.diff(rows.positions, prepend=0) != 1))
    read = np.where(np.isnan(values[0]), -1, np.arange(len(rows)))
    last = np.maximum.reduceat(read, starts, axis=1)
    numbers = np.concatenate([rows.times[last][None], np.take_along_axis(values, last[None], axis=2)])
    numbers[:, last < 0] = np.nan
    tables = np.ascontiguousarray(numbers.transpose(2, 0, 1), "<f8")[..., None]
    whole = (last >= 0).min(axis=0, initial=True)
    places = owners[starts].tolist(), rows.positions[starts].tolist()
    return map(_Latest, *places, repeat(rows.names), tables, whole.tolist())
