"""A batch as columns: one table for each set of names, so that sparse rows stay small."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oddwatch.clock import to_micros
from oddwatch.detect.rows import Floats, Ints
from oddwatch.plugins import Row
from oddwatch.plugins.columns import Columns, from_cells


class Table(NamedTuple):
    order: Ints  # each row's place in the batch, ascending
    columns: Columns


@dataclass(frozen=True, eq=False)
class Tables(Sequence[Row]):
    parts: Sequence[Table]
    size: int

    @classmethod
    def of(
        cls, rows: Sequence[Row], text: Collection[str], ignore: Set[str]
    ) -> tuple[Tables, dict[int, Exception]]:
        """A source's rows, and what is wrong with some of them. Those may be in no table."""
        refused: dict[int, Exception] = {}
        if isinstance(rows, Tables):
            return rows, refused
        if isinstance(rows, Columns):
            return cls([Table(np.arange(len(rows)), rows)], len(rows)), refused
        alike: dict[tuple[str, ...], list[tuple[Any, ...]]] = {}
        for index, row in enumerate(rows):
            try:
                moment, values = row
                if not isinstance(moment, datetime) or moment.tzinfo is None:
                    raise ValueError("a row's time must be a datetime with a time zone")
                record = index, to_micros(moment), *values.values()
                alike.setdefault(tuple(values), []).append(record)
            except (ValueError, TypeError, AttributeError, OverflowError) as error:
                refused[index] = error
        return cls(list(_by_names(alike, text, ignore, refused)), len(rows)), refused

    @classmethod
    def of_valid(cls, rows: Sequence[tuple[int, Mapping[str, Any]]], text: Collection[str]) -> Tables:
        alike: dict[tuple[str, ...], list[tuple[Any, ...]]] = {}
        for index, (time, values) in enumerate(rows):
            alike.setdefault(tuple(values), []).append((index, time, *values.values()))
        return cls(list(_by_names(alike, text, frozenset(), {})), len(rows))

    @classmethod
    def joined(cls, batches: Iterable[Tables]) -> Tables:
        parts, count = [], 0
        for batch in batches:
            parts += [Table(order + count, columns) for order, columns in batch.parts]
            count += batch.size
        return cls(parts, count)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        part, row = self.places[index]
        return self.parts[part].columns[row]

    @cached_property
    def places(self) -> Ints:
        """For each row, its table and its place in that."""
        places = np.zeros((self.size, 2), np.int64)
        for part, (order, _) in enumerate(self.parts):
            places[order, 0], places[order, 1] = part, np.arange(len(order))
        return places

    @cached_property
    def times(self) -> Ints:
        times = np.zeros(self.size, np.int64)
        for order, columns in self.parts:
            times[order] = columns.times
        return times

    @property
    def cells(self) -> int:
        """How many values and times it holds."""
        return sum(len(columns) * (len(columns.names) + 1) for _, columns in self.parts)

    def text(self, name: str) -> list[str | None]:
        cells = np.full(self.size, None)
        for order, columns in self.parts:
            cells[order] = columns.text(name)
        return list(cells.tolist())

    def numbers(self, name: str) -> Floats:
        cells = np.full(self.size, np.nan)
        for order, columns in self.parts:
            cells[order] = columns.numbers(name)
        return cells

    def keys(self, by: Sequence[str]) -> list[tuple[str | None, ...]]:
        """Each row's values under `by`."""
        return list(zip(*map(self.text, by), strict=True)) if by else [()] * self.size

    def select(self, indexes: Ints) -> Tables:
        """These rows, in this order."""
        if np.array_equal(indexes, np.arange(self.size)):
            return self
        new, parts = np.full(self.size, -1), []
        new[indexes] = np.arange(len(indexes))
        for order, columns in self.parts:
            if len(at := np.flatnonzero(new[order] >= 0)):
                at = at[new[order[at]].argsort()]
                parts.append(Table(new[order[at]], columns.only(at)))
        return Tables(parts, len(indexes))

    def in_time_order(self) -> Tables:
        return self.select(self.times.argsort(kind="stable"))


def _by_names(
    alike: Mapping[tuple[str, ...], list[tuple[Any, ...]]],
    text: Collection[str],
    ignore: Set[str],
    refused: dict[int, Exception],
) -> Iterator[Table]:
    for names, records in alike.items():
        order, times, *cells = zip(*records, strict=True)
        kept = {n: c for n, c in zip(names, cells, strict=True) if n not in ignore}
        columns, wrong = from_cells(times, kept, text)
        refused.update((order[row], ValueError(reason)) for row, reason in wrong.items())
        yield Table(np.array(order), columns)
