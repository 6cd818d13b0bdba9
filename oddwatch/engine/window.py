"""Gathers a refit's window, from the store and from the batch in hand."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import Connection

from oddwatch.detect.rows import Ints, Window
from oddwatch.detect.thinning import window_runs
from oddwatch.engine.entity import Entity, Stretch
from oddwatch.engine.join import join_rows, make_rows
from oddwatch.store.write import rows as stored

# The window starts at the first to arrive of its earliest rows. With the earliest row alone,
# one late row at the window's edge would cut off all that came before it.
EDGE_ROWS = 16


def gather_window(entity: Entity, connection: Connection | None) -> Window:
    """The same rows whichever of them are stored yet, so that verdicts do not depend on batches."""
    start, seen = entity.stream.window_start, entity.stream.seen
    if new_normal := entity.feedback.new_normal:
        start = max(start, new_normal.since)
    unstored = entity.stretches[0].position if entity.stretches else seen
    edge = _earliest([s for s in entity.stretches if s.latest >= start], start)
    if connection is not None and entity.id is not None:
        edge += stored.earliest_from(connection, entity.id, start, EDGE_ROWS)
    first = min((position for _, position in sorted(edge)[:EDGE_ROWS]), default=0)
    parts: list[Window] = []
    runs = window_runs(first, seen)
    for low, high in runs:
        if connection is not None and entity.id is not None and low < unstored:
            parts += _load(connection, entity.id, low, min(high, unstored))
    if runs:
        parts += _cut(entity.stretches, np.concatenate([np.arange(*run) for run in runs]))
    if not parts:
        raise ValueError("the window's rows are no longer stored")
    return Window(
        join_rows([part.rows for part in parts]),
        np.concatenate([part.positions for part in parts]),
        np.concatenate([part.anomaly for part in parts]),
        np.concatenate([part.incident for part in parts]),
        entity.stream.lasting,
    )


def _earliest(stretches: Sequence[Stretch], start: int) -> list[tuple[int, int]]:
    """The time and position of their earliest rows from `start` on."""
    if not stretches:
        return []
    times = np.concatenate([stretch.rows.times for stretch in stretches])
    positions = np.concatenate([np.arange(stretch.position, stretch.end) for stretch in stretches])
    inside = np.flatnonzero(times >= start)
    inside = inside[np.argsort(times[inside], kind="stable")[:EDGE_ROWS]]
    return list(zip(times[inside].tolist(), positions[inside].tolist(), strict=True))


def _load(connection: Connection, entity_id: int, low: int, high: int) -> Iterator[Window]:
    if run := stored.load_run(connection, entity_id, low, high):
        rows = make_rows(run.times, run.features, run.labels)
        yield Window(rows, np.array(run.positions), np.array(run.anomaly), np.array(run.incident))


def _cut(stretches: Sequence[Stretch], wanted: Ints) -> Iterator[Window]:
    """By bisection, since `scan` holds a whole file's stretches."""
    for stretch in stretches[bisect_right(stretches, wanted[0], key=lambda stretch: stretch.end) :]:
        positions = wanted[wanted.searchsorted(stretch.position) : wanted.searchsorted(stretch.end)]
        if len(positions):
            at = slice(None) if len(positions) == len(stretch.rows) else positions - stretch.position
            yield Window(
                stretch.rows[at], positions, stretch.verdicts.anomaly[at], stretch.verdicts.incident[at]
            )
