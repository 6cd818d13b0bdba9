"""What features do at each time of the hour, day and week, on the local clock."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from oddwatch.detect import robust
from oddwatch.detect.clock import DAY, HOUR
from oddwatch.detect.rows import Floats, Ints

# Each is fitted to what the earlier ones leave: its length, and its most slots.
CYCLES = {"daily": (DAY, 288), "hourly": (HOUR, 60), "weekend": (DAY, 288), "weekly": (7 * DAY, 2016)}
FEWEST_SLOTS = {"daily": 2, "hourly": 13}  # with fewer, the daily habit has the same detail
LEVEL_SLOTS = 12  # enough to tell a day's level from its shape
WIDTHS = (1, 5, 15, 45)  # slots to smooth over
GAIN = 0.1  # a habit must explain this share of the variance of cycles that it was not fitted on
JOB_GAIN = 0.03
CELLS = 1_000_000  # features are fitted in groups whose table is no larger


@dataclass(frozen=True, eq=False)
class Habit:
    cycle: str
    slots: int
    features: Ints
    profile: Floats  # slots x features; a weekend habit has the weekdays' slots, then the weekend's

    def at(self, local: Ints) -> Floats:
        return self.profile[_place(self.cycle, self.slots, local)[1]]


def _place(cycle: str, slots: int, local: Ints) -> tuple[Ints, Ints]:
    """Each time's turn of the cycle, and its slot in the profile."""
    length = CYCLES[cycle][0]
    turn, phase = np.divmod(local, length)
    slot = phase * slots // length
    if cycle == "weekend":
        slot += slots * ((turn + 3) % 7 >= 5)  # 1970 began on a Thursday
    return turn, slot


def find_habits(values: Floats, local: Ints, days: Ints, step: int) -> tuple[tuple[Habit, ...], Floats]:
    """The habits that the rows show, and each row's share of them as the other cycles predict it."""
    levels, day = robust.block_medians(values, days)
    levels = robust.fill(levels, robust.median(levels))
    # A week's running median follows a lasting shift, but leaves the weekend to be found.
    weeks = np.median(sliding_window_view(levels, min(7, len(levels)), axis=0), axis=2)
    weeks = weeks[(np.arange(len(levels)) - 3).clip(0, len(weeks) - 1)]
    habits, explained = [], np.zeros_like(values)
    for cycle, (length, most) in CYCLES.items():
        slots = min(most, round(length / step))
        within_day = cycle in ("daily", "hourly")
        needed = 7 * DAY if cycle == "weekend" else 1.9 * length
        if slots < FEWEST_SLOTS.get(cycle, 1) or np.ptp(local) < needed:
            continue
        rest = values - explained - (levels if within_day else weeks)[day]
        turn, slot = _place(cycle, slots, local)
        turn = np.unique(turn, return_inverse=True)[1]
        shape = (turn.max() + 1, 2 if cycle == "weekend" else 1, slots)
        size = max(1, CELLS // int(np.prod(shape)))
        features, profiles = [], []
        for start in range(0, values.shape[1], size):
            found, profile, held_out = _fit(rest[:, start : start + size], turn, slot, shape)
            explained[:, start + found] += held_out
            features.append(start + found)
            profiles.append(profile)
        if sum(map(len, features)):
            habits.append(Habit(cycle, slots, np.concatenate(features), np.hstack(profiles)))
    return tuple(habits), explained


def _fit(rest: Floats, turn: Ints, slot: Ints, shape: tuple[int, int, int]) -> tuple[Ints, Floats, Floats]:
    """The features that have this habit, their profiles, and their held-out values at each row."""
    table = _tabulate(rest, turn * shape[1] * shape[2] + slot, shape)
    seen = ~np.isnan(table)
    # Pull each turn towards what most turns did, so that one outage does not become a habit.
    usual = _majority(table)
    if shape[1] == 2 and shape[2] >= LEVEL_SLOTS:
        # A level that shifted a few days ago is no habit of weekdays.
        table[:, 0] -= robust.median((table - usual)[:, 0].swapaxes(0, 1))[:, None]
    reach = 3 * robust.spread((table - usual).reshape(-1, rest.shape[1]))
    table = np.where(seen, table.clip(usual - reach, usual + reach), 0)

    counts = seen.astype(float)
    variance = (table**2).sum(axis=(0, 1, 2))
    best, found = variance.copy(), np.zeros(rest.shape[1], bool)
    profile, held_out = np.zeros(table.shape[1:]), np.zeros(table.shape)
    for gain, whole, others in _candidates(table, counts, reach):
        error = (counts * (table - others) ** 2).sum(axis=(0, 1, 2))
        better = error < np.minimum(best, (1 - gain) * variance)
        best[better], found[better] = error[better], True
        profile[..., better], held_out[..., better] = whole[..., better], others[..., better]
    width = rest.shape[1]
    at_rows = held_out.reshape(shape[0], -1, width)[turn, slot]
    return np.flatnonzero(found), profile.reshape(-1, width)[:, found], at_rows[:, found]


def _candidates(table: Floats, counts: Floats, reach: Floats) -> Iterator[tuple[float, Floats, Floats]]:
    """Profiles to choose from: the gain asked of each, its fit to all turns, and to all but each turn."""
    for width in WIDTHS:
        if width > max(1, table.shape[2] / 4):
            return
        sums, weights = table, counts
        if width > 1:
            sums, weights = (
                width * ndimage.uniform_filter1d(part, width, 2, mode="wrap") for part in (sums, weights)
            )
        total, weight = sums.sum(axis=0), weights.sum(axis=0)
        whole, others = total / np.maximum(weight, 1), (total - sums) / np.maximum(weight - weights, 1)
        yield GAIN, whole, others
        if width == 1:
            # A brief job in a flat cycle: only the slots that stand out, without the noise of the rest.
            jobs = np.abs(whole) > 1.2 * reach
            yield JOB_GAIN, whole * jobs, others * jobs


def _tabulate(values: Floats, cell: Ints, shape: tuple[int, int, int]) -> Floats:
    """Means by turn, kind of day, slot and feature."""
    size, seen = int(np.prod(shape)), ~np.isnan(values)
    sums = np.column_stack([np.bincount(cell, column, size) for column in np.where(seen, values, 0).T])
    counts = np.column_stack([np.bincount(cell, column, size) for column in seen.T])
    return np.reshape(sums / np.where(counts, counts, np.nan), (*shape, -1))


def _majority(table: Floats) -> Floats:
    """The median over turns, where "no habit" has a vote too and wins a tie."""
    votes = np.sort(np.concatenate([table, np.zeros_like(table[:1])]), axis=0)
    count = (~np.isnan(votes)).sum(axis=0, keepdims=True)
    low, high = np.take_along_axis(votes, (count - 1) // 2, 0), np.take_along_axis(votes, count // 2, 0)
    return np.asarray(np.clip(0, low, high)[0])
