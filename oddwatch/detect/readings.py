"""From cells to readings: rates for what accumulates, and how long each feature has stood still."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust
from oddwatch.detect.clock import SECOND
from oddwatch.detect.rows import Bools, Floats, Ints

LARGEST = 1e100  # squares stay finite
LONGEST_GAP = 100  # steps; over a longer gap, a counter's mean rate says little about its rate now
ONE_WAY = 0.9  # a feature accumulates when this share of its moves go the same way
FEWEST_MOVES = 30
LIVELY = 0.3  # only a feature that repeats itself less often than this can freeze
STILL_YOUTH = 300  # with only this many rows, a standstill must last twice as long
STILL_ROWS = 12  # no shorter standstill counts as frozen
STILL_MARGIN = 4  # nor one under this many times the longest in the window


@dataclass(frozen=True, eq=False)
class Last:
    """Each feature's latest cell."""

    value: Floats
    time: Floats
    repeats: Floats

    @classmethod
    def nothing(cls, width: int) -> "Last":
        return cls(np.full(width, np.nan), np.full(width, np.nan), np.zeros(width))


@dataclass(frozen=True, eq=False)
class Readings:
    values: Floats  # per second for a feature that accumulates
    elapsed: Floats  # since the feature's previous cell; one column if that is the same for all
    repeats: Floats  # cells in a row that equalled the one before
    last: Last


def tidy(cells: Floats) -> Floats:
    if cells.min(initial=0) >= -LARGEST and cells.max(initial=0) <= LARGEST:
        return cells
    return np.where(np.isfinite(cells), cells.clip(-LARGEST, LARGEST), np.nan)


def previous(values: Floats, seen: Bools, first: Floats) -> Floats:
    """One row longer than `values`: `first`, then each column's latest seen value after each row."""
    stacked = np.concatenate([first[None], values])
    if seen.all():
        return stacked
    rows = robust.latest(np.concatenate([seen[:1], seen]))
    return np.take_along_axis(stacked, rows, axis=0)


def read(cells: Floats, times: Ints, growth: Floats, step: int, last: Last) -> Readings:
    """`growth` is 1 for a feature that accumulates, -1 for one that drains, and otherwise 0."""
    seen = ~np.isnan(cells)
    before = previous(cells, seen, last.value)
    if seen.all() and (last.time == last.time[0]).all():  # then one column of times serves all features
        when = np.append(last.time[0], times)[:, None]
    else:
        when = previous(np.broadcast_to(times[:, None], cells.shape), seen, last.time)
    elapsed: Floats = np.subtract(times[:, None], when[:-1])

    same = cells == before[:-1]
    repeats: Floats = np.zeros(cells.shape, "f4")
    counted = np.zeros(cells.shape[1])
    if same.any() or last.repeats.any():
        still = np.flatnonzero(same.any(axis=0) | (last.repeats > 0))
        same, filled = same[:, still], seen[:, still]
        runs = np.cumsum(same, axis=0) + last.repeats[still]
        runs -= np.maximum.accumulate(runs * (filled & ~same), axis=0)
        repeats[:, still], counted[still] = runs * filled, runs[-1]

    values = cells
    if growth.any():
        change = cells - before[:-1]
        # A move the wrong way is a reset or a clean-up, which gives no rate.
        usable = (change * growth >= 0) & (elapsed > 0) & (elapsed <= LONGEST_GAP * step)
        rates = change / np.where(usable, elapsed / SECOND, np.nan)
        values = np.where(growth != 0, rates, cells)
    return Readings(
        values, elapsed, repeats, Last(before[-1].copy(), np.full(cells.shape[1], when[-1], float), counted)
    )


def find_growth(cells: Floats) -> Floats:
    """Which features only ever rise (1) or fall (-1), resets aside."""
    change = np.diff(previous(cells, ~np.isnan(cells), cells[0]), axis=0)
    up, down = (change > 0).sum(axis=0), (change < 0).sum(axis=0)
    one_way = (up + down >= FEWEST_MOVES) & (np.maximum(up, down) >= ONE_WAY * (up + down))
    return np.where(one_way, np.sign(up - down), 0.0)


def find_stillness(repeats: Floats, normal: Bools, changed: Bools) -> Floats:
    """For each feature, the repeats at which it counts as frozen: never, if it often stands still."""
    still = (repeats[normal] > 0).mean(axis=0)
    if changed.any():
        still = np.maximum(still, (repeats[changed] > 0).mean(axis=0))
    # Only standstills that ended outside an incident, or each frozen spell would excuse a longer one.
    ended = (np.diff(repeats, axis=0, append=np.inf) < 0) & normal[:, None]
    longest = (repeats * ended).max(axis=0)
    least = STILL_ROWS * (1 + STILL_YOUTH / normal.sum())
    return np.where(still < LIVELY, np.maximum(least, STILL_MARGIN * longest), np.inf)
