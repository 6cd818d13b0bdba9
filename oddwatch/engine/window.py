"""Gathers the rows for a refit from the cached last window, the uncommitted batch, and the store."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import Connection

from oddwatch.detect.rows import Ints, Window
from oddwatch.detect.thinning import most_rows, thin
from oddwatch.engine.entity import Entity, Stretch
from oddwatch.engine.join import MAX_FEATURES, join_windows
from oddwatch.store.read.rows import at_positions, earliest_from

# A window starts at the lowest position among this many of its earliest rows. If only the earliest
# row counted, one row that arrived late would cut off every row that arrived before it.
EDGE_ROWS = 16
KEPT_BYTES = 48 << 20  # the size of a monitor's cache of windows
FEWEST_KEPT = 10  # rows of a batch; fewer are quicker to read back than to add to a window
SPARE_FEATURES = 1_000  # a window holds at most this many, plus twice the current model's


class Windows:
    def __init__(self) -> None:
        self._kept = OrderedDict[Entity, Window]()  # oldest first
        self._bytes = 0

    def gather(self, entity: Entity, connection: Connection | None) -> Window:
        """The entity's window. Which rows are committed makes no difference, so neither do batches."""
        stream, model = entity.stream, entity.stream.model
        width = len(model.names) if model else 0
        first = _first_position(entity, connection)
        missing = thin(first, stream.seen, most_rows(width))
        thinned = len(missing) < stream.seen - first
        parts: list[Window] = []
        if kept := self.forget(entity):
            at = kept.positions.searchsorted(missing).clip(max=len(kept.positions) - 1)
            known = kept.positions[at] == missing
            parts, missing = [kept[_index(at[known])]] if known.any() else [], missing[~known]
        unstored = missing.searchsorted(entity.stretches[0].position) if entity.stretches else len(missing)
        if unstored and connection is not None and entity.id is not None:
            parts += at_positions(connection, entity.id, missing[:unstored])
        if unstored < len(missing):
            parts += _cut(entity.stretches, missing[unstored:])
        if not parts:
            raise ValueError("the window's rows are no longer stored")
        most = min(MAX_FEATURES, 2 * width + SPARE_FEATURES) if model else MAX_FEATURES
        window = join_windows(parts, most)
        if len(window.rows.names) < most:  # a window cut to `most` may lack features for the next refit
            self._keep(entity, window)
        return Window(window.rows, window.positions, window.anomaly, window.incident, stream.lasting, thinned)

    def extend(self, entity: Entity) -> None:
        """Add the rows just scored to the cached window, so that the next refit need not read them back."""
        if not entity.stretches or entity.stream.seen - entity.stretches[0].position < FEWEST_KEPT:
            return
        kept = [self._kept[entity]] if entity in self._kept else []
        first = max([entity.stretches[0].position, *(window.positions[-1] + 1 for window in kept)])
        parts = [*kept, *_cut(entity.stretches, np.arange(first, entity.stream.seen))]
        if len(parts) > len(kept) and len({part.rows.names for part in parts}) == 1:
            self.forget(entity)
            self._keep(entity, join_windows(parts))

    def forget(self, entity: Entity) -> Window | None:
        if window := self._kept.pop(entity, None):
            self._bytes -= _size(window)
        return window

    def _keep(self, entity: Entity, window: Window) -> None:
        if window.rows.values.base is not None:  # a view would keep its whole batch in memory
            window = window[np.arange(len(window.rows))]
        self._kept[entity] = window
        self._bytes += _size(window)
        while self._bytes > KEPT_BYTES:
            self.forget(next(iter(self._kept)))


def _size(window: Window) -> int:
    return 1_000 + window.rows.values.nbytes + 33 * len(window.rows)


def _index(indices: Ints) -> Ints | slice:
    """Consecutive indices as a slice, which copies nothing; others as they are."""
    first, last = int(indices[0]), int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


def _first_position(entity: Entity, connection: Connection | None) -> int:
    """The position at which the window starts."""
    start = entity.stream.window_start
    if new_normal := entity.feedback.new_normal:
        start = max(start, new_normal.since)
    if start < entity.stream.earliest:
        return 0
    edge = _earliest([stretch for stretch in entity.stretches if stretch.latest >= start], start)
    if connection is not None and entity.id is not None:
        edge += earliest_from(connection, entity.id, start, EDGE_ROWS)
    return min((position for _, position in sorted(edge)[:EDGE_ROWS]), default=0)


def _earliest(stretches: Sequence[Stretch], start: int) -> list[tuple[int, int]]:
    """The time and position of the stretches' earliest rows from `start` on."""
    if not stretches:
        return []
    times = np.concatenate([stretch.rows.times for stretch in stretches])
    positions = np.concatenate([np.arange(stretch.position, stretch.end) for stretch in stretches])
    inside = np.flatnonzero(times >= start)
    inside = inside[np.argsort(times[inside], kind="stable")[:EDGE_ROWS]]
    return list(zip(times[inside].tolist(), positions[inside].tolist(), strict=True))


def _cut(stretches: Sequence[Stretch], wanted: Ints) -> Iterator[Window]:
    """The rows at the `wanted` positions. It bisects, because `scan` holds a whole file's stretches."""
    while len(wanted):
        stretch = stretches[bisect_right(stretches, wanted[0], key=lambda stretch: stretch.end)]
        positions, wanted = wanted[: (count := wanted.searchsorted(stretch.end))], wanted[count:]
        at = _index(positions - stretch.position)
        yield Window(stretch.rows[at], positions, stretch.verdicts.anomaly[at], stretch.verdicts.incident[at])
