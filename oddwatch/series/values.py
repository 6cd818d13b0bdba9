"""Readings beside their bands, in the form that the commands, the API and the charts take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from oddwatch.clock import to_datetime
from oddwatch.detect.rows import Bools, Floats, Ints


class Line(NamedTuple):
    """One feature in one row. A counter's numbers are per second. Rows without a model have only `seen`."""

    time: datetime
    monitor: str
    entity: str
    feature: str
    seen: float | None
    expected: float | None
    low: float | None  # the usual range is from here to `high`
    high: float | None


@dataclass(frozen=True, eq=False)
class Series:
    """Some of an entity's cells, one after another."""

    names: tuple[str, ...]
    rates: frozenset[str]  # the names whose numbers are per second
    features: Ints  # each cell's place in `names`
    times: Ints
    values: Floats  # seen, expected, low and high of each cell; NaN where there is none

    @classmethod
    def of(cls, names: Sequence[str], times: Ints, values: Floats, rated: Bools) -> Series:
        """From tables of features x rows: row by row, the cells that have a reading or a band."""
        rows, features = np.nonzero(~np.isnan(values[:2]).all(axis=0).T)
        times = np.broadcast_to(times, values.shape[1:])[features, rows]
        rates = frozenset(compress(names, rated.max(axis=1, initial=False)))
        return cls(tuple(names), rates, features, times, values[:, features, rows])

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, cells: Any) -> Series:
        return replace(
            self, features=self.features[cells], times=self.times[cells], values=self.values[:, cells]
        )

    def only(self, wanted: Sequence[str]) -> Series:
        """The cells of these features, or of all if none is named."""
        if not wanted:
            return self
        return self[np.array([name in wanted for name in self.names], bool)[self.features]]

    def lines(self, monitor: str, entity: str) -> Iterator[Line]:
        times, which = np.unique(self.times, return_inverse=True)
        moments = np.array([to_datetime(time) for time in times.tolist()], object)[which].tolist()
        names = np.array(self.names, object)[self.features].tolist()
        values = np.where(np.isnan(self.values), np.array(None), self.values).tolist()
        return map(Line._make, zip(moments, repeat(monitor), repeat(entity), names, *values))


class Part(NamedTuple):
    """A series, and whose it is."""

    monitor: str
    entity: str
    series: Series


def lines(parts: Iterable[Part]) -> Iterator[Line]:
    return chain.from_iterable(part.series.lines(part.monitor, part.entity) for part in parts)


def join_series(parts: Sequence[Series]) -> Series:
    names = tuple(sorted({name for part in parts for name in part.names}))
    place = {name: at for at, name in enumerate(names)}
    features = [np.array([place[name] for name in part.names], int)[part.features] for part in parts]
    return Series(
        names,
        frozenset().union(*(part.rates for part in parts)),
        np.concatenate([np.empty(0, int), *features]),
        np.concatenate([np.empty(0, int), *(part.times for part in parts)]),
        np.concatenate([np.empty((4, 0)), *(part.values for part in parts)], axis=1),
    )


def oddness(values: Floats) -> Floats:
    """How far each reading is from its expected value, where 1 is the edge of the band. NaN without both."""
    seen, expected, low, high = values
    edge = np.where(seen > expected, high - expected, expected - low)
    # A feature that has never moved has a band of no width.
    least = 1e-9 * np.maximum(np.abs(seen), np.abs(expected)) + 1e-300
    return np.asarray(np.abs(seen - expected) / np.maximum(edge, least))


def ranks(values: Floats) -> Floats:
    """Three orders of the cells, in which the lowest, the highest and the oddest reading come last."""
    return np.asarray(np.fmax([-values[0], values[0], oddness(values)], -np.inf))
