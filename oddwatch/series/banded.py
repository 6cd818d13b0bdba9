"""An entity's rows with the codes of their bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.clock import SECOND
from oddwatch.detect.rows import Band, Bools, Floats, Ints, Rows
from oddwatch.detect.tuning import LONGEST_GAP
from oddwatch.series.codes import NO_RATE, RATE, Names, is_rate, quantise, restore
from oddwatch.series.values import Series

IsCounter = Callable[[str], bool]


@dataclass(frozen=True, eq=False)
class Banded:
    """Rows in order of arrival."""

    names: Names
    positions: Ints
    times: Ints
    cells: Floats  # features x rows
    codes: Ints  # 4 x features x rows

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Any) -> Banded:
        tables = self.cells[:, rows], self.codes[..., rows]
        return Banded(self.names, self.positions[rows], self.times[rows], *tables)

    def only(self, wanted: Sequence[str]) -> Banded:
        """These features, or all if none is named."""
        if not wanted:
            return self
        kept = [at for at, name in enumerate(self.names) if name in wanted]
        names = tuple(self.names[at] for at in kept)
        return Banded(names, self.positions, self.times, self.cells[kept], self.codes[:, kept])

    @property
    def rows_back(self) -> int:
        """How many earlier rows a rate may need: it goes back to its counter's last reading."""
        rated = is_rate(self.codes).any(axis=1)
        return 0 if not rated.any() else LONGEST_GAP if np.isnan(self.cells[rated]).any() else 1

    def seen(self) -> Floats:
        """The cells, with counters as rates. A counter's first reading, and one after a reset, has none."""
        rated = is_rate(self.codes)
        if not (counters := rated.any(axis=1)).any():
            return self.cells
        cells, seen = self.cells[counters], self.cells.copy()
        last = np.maximum.accumulate(np.where(np.isnan(cells), 0, np.arange(len(self))), axis=1)
        before = np.concatenate([0 * last[:, :1], last[:, :-1]], axis=1)
        change, seconds = (
            cells - np.take_along_axis(cells, before, 1),
            (self.times - self.times[before]) / SECOND,
        )
        known = (change >= 0) & (seconds > 0) & (self.positions - self.positions[before] <= LONGEST_GAP)
        known &= (self.codes[0, counters] & NO_RATE) == 0
        seen[counters] = np.where(rated[counters], change / np.where(known, seconds, np.nan), cells)
        return seen

    def series(self, rows: Ints) -> Series:
        """These rows, in this order. The others serve for rates."""
        codes = self.codes[..., rows]
        values = np.concatenate([self.seen()[None, :, rows], restore(codes)])
        return Series.of(self.names, self.times[rows], values, is_rate(codes))


class Exact(NamedTuple):
    """Rows that have just been scored, under the same names, and what their models made of them."""

    banded: Banded
    values: Floats  # seen, expected, low and high, unrounded. Only a model gives a counter's rate here.


def band_rows(
    names: Names, positions: Ints, rows: Sequence[Rows], bands: Sequence[Band | None], is_counter: IsCounter
) -> Exact:
    """Join rows with their bands. The bands must have the same names and rates, or all be None."""
    cells = np.concatenate([own.columns(names) for own in rows]).T
    values, rated = np.full((4, *cells.shape), np.nan), np.array(list(map(is_counter, names)), bool)
    values[0, ~rated] = cells[~rated]
    # The row before one that was left out may be from another stop.
    unknown = np.broadcast_to(positions < 0, cells.shape).copy()
    if (first := bands[0]) is not None:
        ours, theirs = shared(names, first.names)
        values[:, ours] = np.concatenate([band.values for band in bands if band], axis=-1)[:, theirs]
        rated[ours], unknown[ours] = first.rated[theirs], np.isnan(values[0, ours])
    flags = rated[:, None] * (RATE + NO_RATE * (unknown & ~np.isnan(cells)))
    times = np.concatenate([own.times for own in rows])
    return Exact(Banded(names, positions, times, cells, quantise(values[1:], flags)), values)


def join_banded(parts: Sequence[Banded]) -> Banded:
    """One after another, with the features sorted by name."""
    names = tuple(sorted({name for part in parts for name in part.names}))
    if len(parts) == 1 and names == parts[0].names:
        return parts[0]
    return Banded(
        names,
        np.concatenate([part.positions for part in parts]),
        np.concatenate([part.times for part in parts]),
        np.concatenate([under(names, part.names, part.cells, np.nan) for part in parts], axis=-1),
        np.concatenate([under(names, part.names, part.codes, 0) for part in parts], axis=-1),
    )


def shared(ours: Names, theirs: Names) -> tuple[Ints | slice, Ints | slice]:
    """Where the names that are in both lists stand in each."""
    if ours == theirs:
        return slice(None), slice(None)
    place = {name: at for at, name in enumerate(theirs)}
    both = np.array([(at, place[name]) for at, name in enumerate(ours) if name in place], int).reshape(-1, 2)
    return both[:, 0], both[:, 1]


def under(names: Names, have: Names, table: NDArray[Any] | Bools, empty: float) -> NDArray[Any]:
    """A table of ... x features x rows, whose features are `have`, with those of `names` in their place."""
    if names == have:
        return table
    ours, theirs = shared(names, have)
    moved = np.full((*table.shape[:-2], len(names), table.shape[-1]), empty, table.dtype)
    moved[..., ours, :] = table[..., theirs, :]
    return moved
