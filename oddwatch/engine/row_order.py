"""Tells a log, whose rows are scored in their order, from a table that must be sorted by time first."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from oddwatch.detect.rows import Ints
from oddwatch.engine.tables import Tables
from oddwatch.plugins.source import LATE_SHARE

DECIDING_CELLS = 2_000_000  # the batches that hold the first this many values and times decide


class RowOrder:
    """Takes a file's batches from its start. `scan` and the daemon both ask it, so that they agree."""

    def __init__(self, by: Sequence[str]) -> None:
        self._by = by
        self._times: dict[tuple[str | None, ...], list[int]] = defaultdict(list)  # by entity
        self._cells = 0

    @property
    def decided(self) -> bool:
        return self._cells >= DECIDING_CELLS

    def add(self, rows: Tables) -> None:
        if not self.decided:
            self._cells += rows.cells
            for key, time in zip(rows.keys(self._by), rows.times.tolist(), strict=True):
                self._times[key].append(time)

    def needs_sorting(self) -> bool:
        """Sorting takes the whole file into memory, so a large one is not sorted for a few late rows."""
        each = [np.array(times) for times in self._times.values()]
        if sum(map(_late, each)) > LATE_SHARE * sum(map(len, each)):
            return True
        return not self.decided and any(map(_misplaced, each))


def _late(times: Ints) -> int:
    """It takes two rows to move the clock, or one dated years ahead would make the rest late."""
    clock = np.maximum.accumulate(np.minimum(times[:-1], times[1:]))
    return int(np.count_nonzero(times[2:] < clock[:-1]))


def _misplaced(times: Ints) -> bool:
    """Whether a row is in the wrong place. If its neighbours leave room for it, only its time is wrong."""
    steps = np.diff(times)
    if len(times) < 4 or (steps >= 0).all():
        return False
    before, own, after = times[:-2], times[1:-1], times[2:]
    room = after - before > 1.5 * np.median(np.abs(steps))
    rest = own[~room | ((before <= own) & (own <= after))]
    return bool((np.diff(rest) < 0).any())
