"""Tells a log, whose rows are scored in their order, from a table that must be sorted by time first."""

from collections.abc import Sequence

from oddwatch.engine.intake import EARLIEST
from oddwatch.engine.tables import Tables
from oddwatch.plugins.source import LATE_SHARE

DECIDING_CELLS = 2_000_000  # the batches that hold the first this many values and times decide


class RowOrder:
    """Takes a file's batches from its start. `scan` and the daemon both ask it, so that they agree."""

    def __init__(self, by: Sequence[str]) -> None:
        self._by = by
        self._clocks: dict[tuple[str | None, ...], tuple[int, int]] = {}  # with the last row's time
        self._rows = self._late = self._cells = 0

    @property
    def decided(self) -> bool:
        return self._cells >= DECIDING_CELLS

    @property
    def needs_sorting(self) -> bool:
        return self._late > LATE_SHARE * self._rows

    def add(self, rows: Tables) -> None:
        if self.decided:
            return
        self._rows, self._cells = self._rows + len(rows), self._cells + rows.cells
        for key, time in zip(rows.keys(self._by), rows.times.tolist(), strict=True):
            clock, last = self._clocks.get(key) or (EARLIEST, EARLIEST)
            self._late += time < clock
            # It takes two rows to move an entity's clock, or one dated years ahead would make the rest late.
            self._clocks[key] = max(clock, min(time, last)), time
