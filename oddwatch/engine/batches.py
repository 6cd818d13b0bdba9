"""Reads several of a source's batches as one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import EARLIEST, take_tables
from oddwatch.engine.tables import Tables
from oddwatch.plugins import Batch, SourceError

MOST_LINES = 10_000_000
FEWEST_TURNS = 20  # changes of name, in a batch whose series take turns


def read_ahead(read: Callable[[Any], Batch], cursor: Any, settings: MonitorSettings) -> Batch:
    """The next batch of a long table if that is in time order, and else all that is waiting.

    InfluxDB and historians export one series after another, so a row's last value comes near the end.
    """
    assert settings.pivot
    batches, lines, ordered, latest = list[Batch](), 0, True, EARLIEST
    while True:
        batch, rows = as_tables(read(cursor), settings)
        batches.append(batch)
        cursor = cursor if batch.cursor is None else batch.cursor
        ordered = ordered and bool((np.diff(rows.times, prepend=latest) >= 0).all())
        lines, latest = lines + len(rows), rows.times.max(initial=latest)
        turns = sum(one != other for one, other in pairwise(rows.text(settings.pivot.names)))
        if not batch.more or not lines or (ordered and (turns >= FEWEST_TURNS or lines > MOST_LINES)):
            return joined(batches, cursor)[0]
        if lines > MOST_LINES:
            raise SourceError(f"pivot: a table of over {MOST_LINES:,} lines must be sorted by time")


def as_tables(batch: Batch, settings: MonitorSettings) -> tuple[Batch, Tables]:
    """The batch with its rows as tables, and those."""
    rows, bad = take_tables(batch.rows, settings)
    return replace(batch, rows=rows, bad=[*batch.bad, *bad]), rows


def joined(batches: Sequence[Batch], cursor: Any) -> tuple[Batch, Tables]:
    """Batches from `as_tables` as one, and its rows."""
    rows = Tables.joined(batch.rows for batch in batches if isinstance(batch.rows, Tables))
    bad = [row for batch in batches for row in batch.bad]
    units = {name: unit for batch in batches for name, unit in batch.units.items()}
    counters = {name for batch in batches for name in batch.counters}
    return Batch(rows, cursor, batches[-1].more, bad, sum(b.joined for b in batches), units, counters), rows
