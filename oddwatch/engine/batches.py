"""Reads several of a source's batches as one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import take_tables
from oddwatch.engine.row_order import RowOrder
from oddwatch.engine.shaping.assembly import Misshapen
from oddwatch.engine.shaping.interleaving import interleaving, may_interleave
from oddwatch.engine.tables import Tables
from oddwatch.plugins import Batch, Source

MOST_CELLS = 20_000_000  # in a backlog that is read as one batch


class ReadAhead:
    """Looks through a file's backlog before its first batch is stored, where the order of its lines matters.

    InfluxDB and historians export one series after another, so a row's last value comes near the end.
    Other exports have their newest row first.
    """

    def __init__(self, read: Callable[[Any], Batch], settings: MonitorSettings) -> None:
        self._read, self._settings = read, settings
        self._looked = False  # through the backlog that is being read
        self._kept = deque[tuple[Any, Batch]]()  # batches that were read ahead, each with its cursor

    def read(self, cursor: Any) -> Batch:
        """The next batch; or the whole backlog, if it must be put in time order."""
        if self._kept and self._kept[0][0] == cursor:
            return self._kept.popleft()[1]
        self._kept.clear()
        settings, batch = self._settings, self._read(cursor)
        if batch.more and not self._looked:
            if (settings.pivot or settings.every) and self._needs_sorting(batch, cursor):
                return joined([one for one, _ in backlog(self._read, batch, cursor, settings)])[0]
            if cursor is None and not settings.pivot:
                self._check_one_series(batch)
        self._looked = batch.more
        return self._first(batch) if cursor is None and not (settings.pivot or settings.every) else batch

    def _first(self, first: Batch) -> Batch:
        """A new monitor's first batch. Only the start of a file decides, so a restart changes nothing."""
        order, batches, cells, sort = RowOrder(self._settings.by), [], 0, False
        with suppress(Exception):  # it comes again when the batches before it are stored
            for batch, rows in backlog(self._read, first, None, self._settings):
                batches.append(batch)
                order.add(rows)
                cells += rows.cells
                sort = sort or (order.decided and order.needs_sorting())
                if order.decided and (cells > MOST_CELLS or not sort):
                    break
        if order.needs_sorting() and not batches[-1].more:
            whole, rows = joined(batches)
            return replace(whole, rows=rows.in_time_order())
        # The last batch is read again, since the file may have grown by then.
        self._kept.extend((a.cursor, b) for a, b in pairwise(batches) if b.more and a.cursor is not None)
        return first

    def _late_lines(self, batch: Batch, cursor: Any) -> Iterator[tuple[Tables, int]]:
        """Each batch's rows, and how many of them are older than an earlier one of their entity."""
        latest: dict[tuple[str | None, ...], int] = {}
        for _, rows in backlog(self._read, batch, cursor, self._settings):
            late = 0
            for key, time in zip(rows.keys(self._settings.by), rows.times.tolist(), strict=True):
                if time < latest.get(key, time):
                    late += 1
                else:
                    latest[key] = time
            yield rows, late

    def _needs_sorting(self, batch: Batch, cursor: Any) -> bool:
        lines = cells = late = 0
        for rows, own in self._late_lines(batch, cursor):
            lines, late = lines + len(rows), late + own
            cells += rows.cells
            if cells > MOST_CELLS and late > lines / 10:
                raise Misshapen(f"a table of over {MOST_CELLS:,} values and times must be sorted by time")
        return late > 0 and cells <= MOST_CELLS

    def _check_one_series(self, batch: Batch) -> None:
        """A first series may fill many batches, so compare its start with where the clock goes back."""
        _, first = as_tables(batch, self._settings)
        if may_interleave(first, self._settings):
            turn = next((rows for rows, late in islice(self._late_lines(batch, None), 1, None) if late), None)
            if turn and (message := interleaving(Tables.joined([first, turn]), self._settings)):
                raise Misshapen(message)


def backlog(
    read: Callable[[Any], Batch], batch: Batch, cursor: Any, settings: MonitorSettings
) -> Iterator[tuple[Batch, Tables]]:
    """The batch that was read from `cursor`, and those that wait behind it, as `as_tables` gives them."""
    while True:
        yield as_tables(batch, settings)
        if not batch.more:
            return
        cursor = cursor if batch.cursor is None else batch.cursor
        batch = read(cursor)


def as_tables(batch: Batch, settings: MonitorSettings) -> tuple[Batch, Tables]:
    """The batch with its rows as tables, and those."""
    rows, bad = take_tables(batch.rows, settings)
    return replace(batch, rows=rows, bad=[*batch.bad, *bad]), rows


def joined(batches: Sequence[Batch]) -> tuple[Batch, Tables]:
    """Batches from `as_tables` as one, and its rows."""
    rows = Tables.joined(batch.rows for batch in batches if isinstance(batch.rows, Tables))
    bad = [row for batch in batches for row in batch.bad]
    units = {name: unit for batch in batches for name, unit in batch.units.items()}
    cursor = next((batch.cursor for batch in reversed(batches) if batch.cursor is not None), None)
    counters = {name for batch in batches for name in batch.counters}
    return Batch(rows, cursor, batches[-1].more, bad, sum(b.joined for b in batches), units, counters), rows


def read_all(source: Source, settings: MonitorSettings, progress: Callable[[int], None]) -> Batch:
    """All of a file source's rows as one batch, in the order in which a new monitor would take them."""
    order, batches = RowOrder(settings.by), []
    for batch, rows in backlog(source.read, source.read(None), None, settings):
        batches.append(batch)
        order.add(rows)
        progress(len(rows))
    whole, rows = joined(batches)
    in_time_order = settings.pivot or settings.every or order.needs_sorting()
    return replace(whole, rows=rows.in_time_order()) if in_time_order else whole
