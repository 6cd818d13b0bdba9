"""Rows held by column, so that a long table need not become a dict for each row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat
from typing import Any

from oddwatch.plugins.source import Row


@dataclass(frozen=True, eq=False)
class Columns(Sequence[Row]):
    times: Sequence[datetime]
    cells: Mapping[str, Sequence[float | str | None]]  # by name; each as long as `times`

    def __len__(self) -> int:
        return len(self.times)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Columns) and list(self) == list(other)

    def __getitem__(self, index: Any) -> Any:
        picked: Any = {name: column[index] for name, column in self.cells.items()}
        return (Columns if isinstance(index, slice) else Row)(self.times[index], picked)

    def __iter__(self) -> Iterator[Row]:
        records = zip(*self.cells.values(), strict=True) if self.cells else repeat(())
        return map(Row, self.times, map(dict, map(zip, repeat(list(self.cells)), records)))
