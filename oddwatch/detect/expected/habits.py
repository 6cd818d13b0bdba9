"""What features do at each point of a cycle: the day, the week, or one of any length that the rows show."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY, WEEK
from oddwatch.detect.expected.cycles import find_cycles
from oddwatch.detect.expected.profiles import Cycle, Profile, Profiles, by_the_clock, place
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.training import Training


def find_habits(rest: Floats, training: Training) -> Profiles:
    """One entity's habits. From each row of `rest`, it takes away what the other turns of its cycles show."""
    span, habits, edges = training.local.max() - training.local.min(), [], []

    @cache
    def levels() -> tuple[Floats, Floats, Ints]:
        """Of each day and of the week around it, before any habit is taken away. Then each row's day."""
        days, day = robust.block_medians(rest, training.days)
        days = robust.fill(days, robust.fill(robust.median(days), 0))
        # A week's running median follows a lasting shift, but leaves the weekend to be found.
        weeks = robust.median(sliding_window_view(days, min(7, days.shape[1]), axis=1))[..., 0]
        return days, weeks[:, (np.arange(days.shape[1]) - 3).clip(0, weeks.shape[1] - 1)], day

    def learn(length: float, weekend: bool = False, features: Ints | None = None) -> None:
        slots = min(round(length / training.step), tuning.SLOTS * (7 if length == WEEK else 1))
        if slots < (1 if weekend else 2) or span < (WEEK if weekend else tuning.FEWEST_TURNS * length):
            return
        last = (training.local if by_the_clock(length) else training.times)[-1]
        width = min(length / slots, training.step)
        cycle, (days, weeks, day) = (
            Cycle(length, slots, round(width / 2 - int(last) % width), weekend),
            levels(),
        )
        level = weeks if weekend or length > DAY else days
        chosen = np.arange(len(rest)) if features is None else features
        found, profile, held_out = _fit(
            rest if features is None else rest[features], level[chosen], day, cycle, training
        )
        if not len(found):
            return
        rest[slice(None) if len(found) == len(rest) else chosen[found]] -= held_out
        habits.append(Profile(cycle, chosen[found], profile))
        if not by_the_clock(length) and length != slots * training.step:  # its slots drift against the rows
            steps = np.abs(profile - np.roll(profile, 1, axis=1))
            doubt = np.maximum(steps, np.roll(steps, -1, axis=1)) / tuning.MARGIN
            edges.append(Profile(cycle, chosen[found], doubt))

    learn(DAY)
    for length, features in find_cycles(rest, training):
        learn(length, features=features)
    learn(DAY, weekend=True)
    learn(WEEK)
    return Profiles(tuple(habits), tuple(edges))


def _fit(
    values: Floats, levels: Floats, day: Ints, cycle: Cycle, training: Training
) -> tuple[Ints, Floats, Floats]:
    """The features that have this habit, their profiles, and their held-out values at each row."""
    [turn], [slot] = place([cycle], training.times, training.local)
    turn = np.unique(turn, return_inverse=True)[1]
    shape = (len(values), turn.max() + 1, 1 + cycle.weekend, cycle.slots)
    cell, size = turn * shape[2] * shape[3] + slot, int(np.prod(shape[1:]))
    days = np.zeros(size, int)
    days[cell] = day
    table = (robust.tabulate(values, cell, size) - levels.take(days, axis=1)).reshape(shape)

    # Pull each turn towards what most turns did, so that one outage does not become a habit.
    usual = _majority(table)
    if cycle.weekend and cycle.slots >= tuning.LASTING_ROWS:
        # A level that shifted a few days ago is no habit of weekdays.
        table[:, :, 0] -= robust.median((table - usual)[:, :, 0])
    reach = (
        tuning.TURN_REACH
        * robust.spread(robust.some((table - usual).reshape(len(table), -1)))[..., None, None]
    )
    counts = (~np.isnan(table)).astype(table.dtype)
    table = robust.fill(table.clip(usual - reach, usual + reach), 0)

    # Each candidate is judged by its error on every turn when it is fitted to the others.
    total, weight = table.sum(axis=1, keepdims=True), counts.sum(axis=1, keepdims=True)
    variance = np.einsum("ftks,ftks->f", table, table)
    best, found = (1 - tuning.HABIT_GAIN) * variance, np.zeros(len(table), bool)
    profile, held_out = np.zeros_like(total), np.zeros_like(table)
    jobs = np.abs(total) > tuning.JOB_REACH * reach * weight
    for width in (0, *tuning.SMOOTHING):
        if width > max(1, cycle.slots / 4):
            break
        sums, weights = (_widen(part, width) for part in (table, counts))
        whole, many = _widen(total, width), _widen(weight, width)
        others = (whole - sums) / np.maximum(many - weights, 1)
        whole = whole / np.maximum(many, 1)
        if not width:
            # A brief job in a flat cycle: only the slots that stand out, without the noise of the rest.
            others, whole = others * jobs, whole * jobs
        misses = (table - others) * counts
        error = np.einsum("ftks,ftks->f", misses, misses)
        better = error < (best if width else (1 - tuning.HABIT_GAIN / 3) * variance)
        best[better], found[better] = np.minimum(best, error)[better], True
        profile[better], held_out[better] = whole[better], others[better]
    return (
        np.flatnonzero(found),
        profile[found].reshape(-1, shape[2] * shape[3]),
        held_out[found].reshape(-1, size).take(cell, axis=1),
    )


def _widen(sums: Floats, width: int) -> Floats:
    return sums if width <= 1 else np.asarray(width * ndimage.uniform_filter1d(sums, width, mode="wrap"))


def _majority(table: Floats) -> Floats:
    """The median over turns, where "no habit" has a vote too and wins a tie."""
    votes = np.sort(np.concatenate([table, np.zeros_like(table[:, :1])], axis=1), axis=1)
    count = (~np.isnan(votes)).sum(axis=1, keepdims=True)
    low, high = np.take_along_axis(votes, (count - 1) // 2, 1), np.take_along_axis(votes, count // 2, 1)
    return np.asarray(np.clip(0, low, high))
