"""From cells to readings: rates for what accumulates, and how long each feature has stood still."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import SECOND
from oddwatch.detect.rows import Floats, Ints

LARGEST = 1e100  # ratios of two values stay finite


@dataclass(frozen=True, eq=False)
class Last:
    """Each feature's latest cell."""

    value: Floats
    time: Floats
    repeats: Floats

    @classmethod
    def nothing(cls, width: int) -> "Last":
        return cls(np.full((width, 1), np.nan), np.full((1, 1), np.nan), np.zeros((width, 1)))


@dataclass(frozen=True, eq=False)
class Readings:
    values: Floats  # per second for a feature that accumulates
    before: Floats  # the feature's previous cell
    elapsed: Floats  # since that cell; one line if it is the same for all features
    repeats: Floats  # cells in a row that equalled the one before; one column of zeros if there are none
    last: Last


def tidy(cells: Floats) -> Floats:
    cells = np.ascontiguousarray(cells)
    if (
        np.fmin.reduce(cells, None, initial=0) >= -LARGEST
        and np.fmax.reduce(cells, None, initial=0) <= LARGEST
    ):
        return cells
    return np.where(np.isfinite(cells), cells.clip(-LARGEST, LARGEST), np.nan)


def read(cells: Floats, times: Ints, growth: Floats, step: int, last: Last) -> Readings:
    """`growth` is 1 for a feature that accumulates, -1 for one that drains, and otherwise 0."""
    empty = np.isnan(cells)
    held = robust.hold(cells, empty, last.value)
    if empty.any() or len(last.time) > 1:
        moments = np.broadcast_to(times.astype(float), cells.shape)
        when = robust.hold(moments, empty, np.broadcast_to(last.time, last.value.shape))
    else:
        when = np.append(last.time, times.astype(float))[None]
    before, elapsed = held[:, :-1], np.asarray(times - when[:, :-1], float)

    same, repeats = cells == before, np.zeros(last.repeats.shape, "f4")
    if len(still := np.flatnonzero(same.any(axis=1) | (last.repeats[:, 0] > 0))):
        repeats = np.zeros(cells.shape, "f4")
        repeats[still] = robust.streak(same[still].astype("f4"), (same | empty)[still], last.repeats[still])

    values = cells
    if len(rated := np.flatnonzero(growth)):
        change, gaps = cells[rated] - before[rated], np.broadcast_to(elapsed, cells.shape)[rated]
        # A move the wrong way is a reset or a clean-up, which gives no rate.
        usable = (change * growth[rated] >= 0) & (gaps > 0) & (gaps <= tuning.LONGEST_GAP * step)
        values = cells.copy()
        values[rated] = change / np.where(usable, gaps / SECOND, np.nan)
    latest = when[:, -1:] if np.ptp(when[:, -1]) else when[:1, -1:]
    return Readings(
        values, before, elapsed, repeats, Last(held[:, -1:].copy(), latest.copy(), repeats[:, -1:].copy())
    )


def find_growth(cells: Floats) -> Floats:
    """Which features only ever rise (1) or fall (-1). One that is often reset is a sawtooth, with a level."""
    empty = np.isnan(cells)
    held = robust.hold(cells, empty, cells[:, :1]) if empty.any() else cells
    up, down = (held[:, 1:] > held[:, :-1]).sum(axis=1), (held[:, 1:] < held[:, :-1]).sum(axis=1)
    one_way = (up + down >= tuning.FEWEST_MOVES) & (np.maximum(up, down) >= tuning.ONE_WAY * (up + down))
    return np.where(one_way & (np.minimum(up, down) < tuning.RECURRENCES), np.sign(up - down), 0.0)[:, None]
