"""Rows held by column. The engine works on these, so a long table need never become a dict for each row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.clock import to_datetime
from oddwatch.plugins.source import Row


@dataclass(frozen=True, eq=False)
class Columns(Sequence[Row]):
    """A table of rows. A column that mixes numbers and words is in both `names` and `texts`."""

    times: NDArray[np.int64]  # microseconds since 1970, UTC
    names: tuple[str, ...]
    values: NDArray[np.float64]  # rows x names; NaN is an empty cell
    texts: Mapping[str, Sequence[str | None]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.times)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Columns) and list(self) == list(other)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            at = range(len(self))[index]
            return next(iter(self[at : at + 1]))
        texts = {name: column[index] for name, column in self.texts.items()}
        return Columns(self.times[index], self.names, self.values[index], texts)

    def __iter__(self) -> Iterator[Row]:
        for index, (time, numbers) in enumerate(zip(self.times.tolist(), self.values.tolist(), strict=True)):
            row: dict[str, Any] = {n: v if v == v else None for n, v in zip(self.names, numbers, strict=True)}
            row |= {name: column[index] for name, column in self.texts.items() if row.get(name) is None}
            yield Row(to_datetime(time), row)

    def only(self, rows: NDArray[np.int64]) -> Columns:
        texts = {name: [column[at] for at in rows.tolist()] for name, column in self.texts.items()}
        return Columns(self.times[rows], self.names, self.values[rows], texts)

    def without(self, name: str) -> Columns:
        at = [index for index, own in enumerate(self.names) if own != name]
        texts = {own: column for own, column in self.texts.items() if own != name}
        return Columns(self.times, tuple(self.names[index] for index in at), self.values[:, at], texts)

    def numbers(self, name: str) -> NDArray[np.float64]:
        return self.values[:, self.names.index(name)] if name in self.names else np.full(len(self), np.nan)

    def text(self, name: str) -> Sequence[str | None]:
        """A column as text, whatever it holds."""
        words = self.texts.get(name) or [None] * len(self)
        if name not in self.names:
            return words
        numbers = self.numbers(name).tolist()
        return [word or name_of(number) for word, number in zip(words, numbers, strict=True)]


def from_cells(
    times: Sequence[int], cells: Mapping[str, Sequence[Any]], text: Collection[str] = ()
) -> tuple[Columns, dict[int, str]]:
    """Columns from Python's values, and what is wrong with some rows. The columns in `text` stay text."""
    numbers: dict[str, Sequence[Any]] = {}
    texts: dict[str, Sequence[str | None]] = {}
    wrong: dict[int, str] = {}
    for name, column in cells.items():
        kinds = set(map(type, column))
        if name in text:
            texts[name] = column if kinds == {str} else list(map(name_of, column))
        elif kinds <= {float, NoneType}:
            numbers[name] = column
        else:
            if any(issubclass(kind, str) for kind in kinds):
                texts[name] = [cell if isinstance(cell, str) else None for cell in column]
            if not kinds <= {str, NoneType}:
                numbers[name] = [_number(cell, name, row, wrong) for row, cell in enumerate(column)]
    values = np.array(list(numbers.values()), float).reshape(len(numbers), len(times)).T
    return Columns(np.array(times, np.int64), tuple(numbers), values, texts), wrong


def name_of(cell: Any) -> str | None:
    """A cell as an entity's name or a label. 3.0 is `3`, since both name the same."""
    if cell is None or cell != cell or cell == "":
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _number(cell: Any, name: str, row: int, wrong: dict[int, str]) -> float | None:
    if isinstance(cell, float | int | Real | Decimal | np.bool_):
        try:
            return float(cell)
        except (OverflowError, ValueError) as error:
            wrong.setdefault(row, str(error))
    elif not isinstance(cell, str | None):
        wrong.setdefault(row, f'"{name}" is a {type(cell).__name__}; a value is a number, text or None')
    return None
