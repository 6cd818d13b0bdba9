"""Habits: what features do at each point of a cycle. A turn is one repeat of the cycle, cut into slots."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY, WEEK
from oddwatch.detect.expected.cycles import find_cycles
from oddwatch.detect.expected.profiles import Cycle, Profile, Profiles, by_the_clock, place
from oddwatch.detect.rows import Bools, Floats, Ints
from oddwatch.detect.training import Training


def find_habits(rest: Floats, training: Training) -> Profiles:
    """Find one entity's habits, and subtract them from `rest`. No turn is used to predict itself."""
    span, habits, edges = training.local.max() - training.local.min(), [], []

    @cache
    def levels() -> tuple[Floats, Floats, Ints]:
        """The median of each day and of the week around it, and each row's day."""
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
        cycle = Cycle(length, slots, round(width / 2 - int(last) % width), weekend)
        days, weeks, day = levels()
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
    turn = robust.numbered(turn)
    weekend, days = np.zeros(turn.max() + 1, bool), np.zeros((turn.max() + 1) * cycle.slots, int)
    weekend[turn] = slot >= cycle.slots
    days[cell := turn * cycle.slots + slot % cycle.slots] = day
    table = robust.tabulate(values, cell, len(days)) - levels.take(days, axis=1)
    table = table.reshape(len(values), -1, cycle.slots)
    kinds: list[Bools | slice] = [~weekend, weekend] if cycle.weekend else [slice(None)]
    parts = [table[:, kind] for kind in kinds]  # each is features x turns x slots
    if not len(likely := _likely(parts)):
        return likely, values[:0], values[:0]
    tried = [_Turns(part) for part in _clip_turns([part[likely] for part in parts])]

    # Each candidate is judged by its error on every turn when it is fitted to the others.
    variance = np.sum([np.einsum("fts,fts->f", turns.table, turns.table) for turns in tried], axis=0)
    best, found = (1 - tuning.HABIT_GAIN) * variance, np.zeros(len(likely), bool)
    profile = np.zeros((len(likely), len(kinds) * cycle.slots), "f4")
    held_out = [np.zeros_like(turns.table) for turns in tried]
    for width, *candidates in zip((0, *tuning.SMOOTHING), *(t.candidates() for t in tried), strict=True):
        if width > max(1, cycle.slots / 4):
            break
        errors, wholes, others = zip(*candidates, strict=True)
        error = np.sum(errors, axis=0)
        better = error < (best if width else (1 - tuning.HABIT_GAIN / 3) * variance)
        best, found = np.where(better, np.minimum(best, error), best), found | better
        profile[better] = np.concatenate(wholes, axis=-1)[better, 0]
        for kept, own in zip(held_out, others, strict=True):
            np.copyto(kept, own, where=better[:, None, None])
    table = table[: found.sum()]
    for kind, kept in zip(kinds, held_out, strict=True):
        table[:, kind] = kept[found]
    return likely[found], profile[found], table.reshape(len(table), len(days)).take(cell, axis=1)


def _likely(parts: list[Floats]) -> Ints:
    """The features whose turns have anything in common. This is quick, and errs towards yes."""
    width = len(parts[0])
    within = [robust.some(part, tuning.SLOTS // 4) for part in parts]
    noise = robust.spread(np.hstack([(own - robust.mean(own)).reshape(width, -1) for own in within]))
    shared, cells, stands_out = np.zeros(width), np.zeros(width), np.zeros(width, bool)
    for part in parts:
        filled, counts = _filled(part)
        total, turns = filled.sum(axis=1), counts.sum(axis=1)
        products = (total**2 - np.einsum("fts,fts->fs", filled, filled)) / np.maximum(turns - 1, 1)
        shared, cells = shared + products.sum(axis=1), cells + turns.sum(axis=1)
        stands_out |= ((np.abs(total) > tuning.TURN_REACH * noise * turns) & (turns > 1)).any(axis=1)
    return np.flatnonzero(stands_out | (shared > tuning.HABIT_GAIN / 3 * cells * noise[:, 0] ** 2))


def _filled(table: Floats) -> tuple[Floats, Floats]:
    """The table with 0 for NaN, and a 0/1 mask of filled cells. Features share one mask if they can."""
    empty = np.isnan(table)
    counts = ~(empty[:1] if (empty == empty[:1]).all() else empty)
    return np.fmax(table, 0) + np.fmin(table, 0), counts.astype(table.dtype)


def _clip_turns(parts: list[Floats]) -> list[tuple[Floats, Floats]]:
    """Clip each turn to near what most turns did, so that one outage does not become a habit.

    Returns each clipped part with the distance at which it was clipped.
    """
    usual = [_majority(part) for part in parts]
    if len(parts) > 1 and parts[0].shape[-1] >= tuning.LASTING_ROWS:
        # A level that shifted a few days ago is no habit of weekdays.
        parts[0] -= robust.median(parts[0] - usual[0])
    strays = np.hstack([(part - own).reshape(len(part), -1) for part, own in zip(parts, usual, strict=True)])
    reach = tuning.TURN_REACH * robust.spread(robust.some(strays))[..., None]
    return [
        (np.minimum(np.maximum(part, own - reach), own + reach), reach)
        for part, own in zip(parts, usual, strict=True)
    ]


def _majority(table: Floats) -> Floats:
    """The median over turns and one extra 0, for "no habit". Of two middle values it takes that nearer 0."""
    votes = np.zeros((len(table), table.shape[2], table.shape[1] + 1), table.dtype)
    votes[..., 1:] = table.mT
    votes.sort()
    count = votes.shape[-1] - np.isnan(table).sum(axis=1, dtype="i4")[..., None]
    low, high = (np.take_along_axis(votes, place, -1) for place in ((count - 1) // 2, count // 2))
    return np.asarray(np.clip(0, low, high).mT)


class _Turns:
    """Features x turns x slots, and the profiles that could be made of them."""

    def __init__(self, clipped: tuple[Floats, Floats]) -> None:
        (self.table, self._counts), self._reach = _filled(clipped[0]), clipped[1]

    def candidates(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield the error, the profile and its leave-one-turn-out values: for a brief job, then smoother."""
        sums, weights, before = self.table, self._counts, 1
        for width in tuning.SMOOTHING:
            sums, weights, before = _widen(sums, before, width), _widen(weights, before, width), width
            total, many = sums.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True)
            whole, others = total / np.maximum(many, 1), total - sums
            others *= 1 / np.maximum(many - weights, 1)
            if width == 1:
                # A job in a flat cycle: only the slots that stand out, without the noise of the rest.
                jobs = (np.abs(whole) > tuning.JOB_REACH * self._reach).astype(whole.dtype)
                yield self._judged(whole * jobs, others * jobs)
            yield self._judged(whole, others)

    def _judged(self, whole: Floats, others: Floats) -> tuple[Floats, Floats, Floats]:
        misses = others * self._counts
        misses -= self.table
        return np.einsum("fts,fts->f", misses, misses), whole, others


def _widen(sums: Floats, before: int, width: int) -> Floats:
    """From sums over `before` slots to sums over `width`, which is an odd multiple of it."""
    if width == before:
        return sums
    side, slots = (width - before) // 2, sums.shape[-1]
    left, right = (sums.take(np.arange(side) + start, axis=-1, mode="wrap") for start in (-side, 0))
    around = np.concatenate([left, sums, right], axis=-1)
    wider: Floats = around[..., :slots] + around[..., before : before + slots]
    for start in range(2 * before, width, before):
        wider += around[..., start : start + slots]
    return wider
