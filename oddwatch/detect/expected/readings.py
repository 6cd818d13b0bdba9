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
    def nothing(cls, cells: Floats) -> Last:
        """The empty state from which to start reading these cells."""
        shape = (*cells.shape[:-1], 1)
        return cls(np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, "f4"))


@dataclass(frozen=True, eq=False)
class Readings:
    values: Floats  # per second for a feature that accumulates
    before: Floats  # the feature's previous cell
    elapsed: Floats  # time since that cell; features share one line if it is the same for all
    repeats: Floats  # consecutive cells equal to the one before; one row of zeros if there are none
    last: Last


def tidy(cells: Floats) -> Floats:
    cells = np.ascontiguousarray(cells)
    lowest, highest = np.fmin.reduce(cells, None, initial=0), np.fmax.reduce(cells, None, initial=0)
    if lowest >= -LARGEST and highest <= LARGEST:
        return cells
    return np.where(np.isfinite(cells), cells.clip(-LARGEST, LARGEST), np.nan)


def read(
    cells: Floats, times: Ints, growth: Floats, step: Ints | int, last: Last, gap: Floats | float = np.inf
) -> Readings:
    """`growth` is 1 for a feature that accumulates, -1 for one that drains, and otherwise 0.

    A wait of over `gap` gives no rate.
    """
    empty = np.isnan(cells)
    held = robust.hold(cells, empty, last.value)
    known = np.fmax(last.time, -np.inf)
    if empty.any() or (known != known[:, :1]).any():
        when = robust.hold(np.broadcast_to(times.astype(float), cells.shape), empty, last.time)
    else:
        when = np.concatenate([last.time[:, :1], times], axis=-1)
    before, elapsed = held[..., :-1], times - when[..., :-1]

    same, repeats = cells == before, np.zeros(last.repeats.shape, "f4")
    if (still := same.any(axis=-1) | (last.repeats[..., 0] > 0)).any():
        repeats = np.zeros(cells.shape, "f4")
        repeats[still] = robust.streak(same[still].astype("f4"), (same | empty)[still], last.repeats[still])

    values = cells
    if growth.any():
        rated = growth[..., 0] != 0
        recent = (elapsed > 0) & (elapsed <= np.minimum(tuning.LONGEST_GAP * step, gap))
        seconds = np.broadcast_to(np.where(recent, elapsed / SECOND, np.nan), cells.shape)[rated]
        values = cells.copy()
        values[rated] = rates(cells[rated] - before[rated], seconds, growth[rated])
    after = Last(held[..., -1:], when[..., -1:] + np.zeros(last.time.shape), repeats[..., -1:])
    return Readings(values, before, elapsed, repeats, after)


def rates(change: Floats, seconds: Floats, growth: Floats | int = 1) -> Floats:
    """A move the wrong way is a reset or a clean-up, which gives no rate."""
    return np.asarray(change / np.where((change * growth >= 0) & (seconds > 0), seconds, np.nan))


def find_growth(cells: Floats) -> Floats:
    """Which features only ever rise (1) or fall (-1). One that is often reset is a sawtooth, with a level."""
    empty = np.isnan(cells)
    held = robust.hold(cells, empty, cells[..., :1]) if empty.any() else cells
    later, earlier = held[..., 1:], held[..., :-1]
    up, down = (moved.sum(-1, "i4", keepdims=True) for moved in (later > earlier, later < earlier))
    one_way = (up + down >= tuning.FEWEST_MOVES) & (np.maximum(up, down) >= tuning.ONE_WAY * (up + down))
    one_way &= np.minimum(up, down) < tuning.RECURRENCES
    return np.asarray(np.where(one_way, np.sign(up - down), 0), "f4")
