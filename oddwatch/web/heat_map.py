"""Lays out a heat map: runs of like cells, and the labels of its time axis."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from oddwatch.clock import SECOND, to_datetime
from oddwatch.store.read.heat import Heat, Level

LABELS = 8  # at most
MINUTE, HOUR, DAY = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND
LABEL_STEPS = (
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 5)),
)
MARGIN = 0.07  # a label this close to an end would stick out


class Run[T](NamedTuple):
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
    labels: list[tuple[float, str]]  # each with its place, from 0 to 1
    during: str
    newest: datetime


def heat_map(heat: Heat) -> HeatMap:
    cells = len(heat.incidents)

    def time(cell: int) -> str:
        return to_datetime(heat.start + cell * heat.step).strftime("%Y-%m-%d %H:%M")

    def runs[T](values: Iterable[T]) -> list[Run[T]]:
        found, first = [], 0
        for value, same in groupby(values):
            end = first + len(list(same))
            found.append(Run(first, end - first, value, f"{time(first)} to {time(end)} UTC"))
            first = end
        return found

    return HeatMap(
        cells=cells,
        lines={name: runs(line) for name, line in heat.lines.items()},
        incidents=runs(heat.incidents),
        most_incidents=max(heat.incidents),
        labels=list(_labels(heat.start, cells * heat.step)),
        during=f"{time(0)} to {time(cells)} UTC",
        newest=to_datetime(heat.last),
    )


def _labels(start: int, length: int) -> Iterator[tuple[float, str]]:
    """At round times. Midnight has its date."""
    step = next((step for step in LABEL_STEPS if step * LABELS >= length), LABEL_STEPS[-1])
    for time in range(start - start % step, start + length, step):
        if MARGIN <= (share := (time - start) / length) <= 1 - MARGIN:
            form = "%b %d" if not time % DAY else "%H:%M" if step >= MINUTE else "%H:%M:%S"
            yield share, to_datetime(time).strftime(form)
