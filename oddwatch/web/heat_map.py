"""Lays out a heat map: runs of like cells, and the labels of its time axis."""

from collections.abc import Iterable
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

from oddwatch.clock import SECOND, to_datetime
from oddwatch.store.read.heat import Heat, Level

T = TypeVar("T")

LABELS = 5
DAY = 86_400 * SECOND


class Run(NamedTuple, Generic[T]):
    """Neighbouring cells with one value. They are drawn as one shape, to keep the page small."""

    first: int
    cells: int
    value: T
    during: str


class HeatMap(NamedTuple):
    cells: int
    lines: dict[str, list[Run[Level]]]  # by entity
    incidents: list[Run[int]]
    most_incidents: int
    labels: list[str]  # evenly spaced, from the start to the end
    during: str


def heat_map(heat: Heat) -> HeatMap:
    cells = len(heat.incidents)
    length = cells * heat.step

    def time(cell: float, form: str = "%Y-%m-%d %H:%M") -> str:
        return to_datetime(heat.start + round(cell * heat.step)).strftime(form)

    def runs(values: Iterable[T]) -> list[Run[T]]:
        found, first = [], 0
        for value, same in groupby(values):
            end = first + len(list(same))
            found.append(Run(first, end - first, value, f"{time(first)} to {time(end)} UTC"))
            first = end
        return found

    form = "%b %d" if length > 4 * DAY else "%H:%M" if length > 600 * SECOND else "%H:%M:%S"
    return HeatMap(
        cells=cells,
        lines={name: runs(line) for name, line in heat.lines.items()},
        incidents=runs(heat.incidents),
        most_incidents=max(heat.incidents),
        labels=[time(cells * place / (LABELS - 1), form) for place in range(LABELS)],
        during=f"{time(0)} to {time(cells)} UTC",
    )
