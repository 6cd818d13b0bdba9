"""The recent level: how far each feature has wandered from its baseline, as earlier rows show.

A feature is followed a long way for a short time, but not for long beyond where it has ever stayed.
So the level chases neither a large fault nor a slow one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddwatch.detect import clock, robust, tuning
from oddwatch.detect.rows import Bools, Floats
from oddwatch.detect.training import Training


class Followed(NamedTuple):
    level: Floats  # before each row
    doubt: Floats  # what is added to the spread where the level is held back
    home: Floats  # the offset back to the baseline after a long time away; a return is not odd
    state: Floats  # after the last row


@dataclass(frozen=True, eq=False)
class Range:
    """Which residuals are followed."""

    usual: Floats
    widest: Floats  # a feature is followed this far, unless it left the usual range by a jump
    jump: Floats

    def averages(self, residuals: Floats, state: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The last followed value and its recent and slow averages before each row, and the new state.

        The state's columns are those three, the last value seen, and the jumps since it was last usual.
        """
        seen, jumps = robust.hold(residuals, np.isnan(residuals), state[..., 3:4]), 0 * state[..., 4:]
        inside = _within(seen, self.usual)
        followed = _within(residuals, self.widest)
        if not inside.all() or state[..., 4].any():
            big_move = np.abs(seen[..., 1:] - seen[..., :-1]) > self.jump
            jumped = big_move & inside[..., :-1] & ~inside[..., 1:]
            if (away := jumped.any(axis=-1) | (state[..., 4] > 0)).any():
                counts = robust.streak(jumped[away].astype("f4"), ~inside[away, 1:], state[away, 4:])
                followed[away] &= counts == 0
                jumps[away] = counts[:, -1:]
        last = robust.hold(residuals, ~followed, state[..., :1])
        last[..., 0] = state[..., 1]  # an average starts from its first row
        recent = robust.average(last, tuning.RECENT_HALF_LIFE)
        last[..., 0] = state[..., 2]
        slow = robust.average(last, tuning.SLOW_HALF_LIFE)
        last[..., 0] = state[..., 0]
        state = np.concatenate([part[..., -1:] for part in (last, recent, slow, seen, jumps)], axis=-1)
        return last[..., :-1], recent[..., :-1], slow[..., :-1], state


@dataclass(frozen=True, eq=False)
class Level:
    range: Range
    lasting: Floats  # a range; once the slow average is beyond it, the level is held back to it
    slow_range: Floats  # the most that the slow average adds
    weights: Floats  # of the last value and the recent average. The slow one has the rest.

    def follow(self, residuals: Floats, state: Floats) -> Followed:
        return self.mix(*self.range.averages(residuals, state))

    def mix(self, last: Floats, recent: Floats, slow: Floats, state: Floats) -> Followed:
        level = np.minimum(np.maximum(slow, self.slow_range[0]), self.slow_range[1])
        level *= 1 - self.weights[0] - self.weights[1]
        level += self.weights[0] * last
        level += self.weights[1] * recent
        if (within := _within(slow, self.range.usual)).all():
            nothing = np.zeros((len(state), 1, 1), "f4")
            return Followed(level, nothing, nothing, state)
        low, high = self.lasting
        held = level.clip(np.where(slow < low, low, -np.inf), np.where(slow > high, high, np.inf))
        doubt = np.minimum(np.abs(level - held), tuning.HELD_DOUBT * np.abs(held))
        return Followed(held, doubt, -held * ~within, state)


def _within(values: Floats, limits: Floats) -> Bools:
    return np.asarray((values >= limits[0]) & (values <= limits[1]))


def fit_level(residuals: Floats, quantum: Floats, training: Training) -> tuple[Level, Followed]:
    """The level, and what it was over the latest rows."""
    every = residuals[..., training.latest]
    if not training.purpose.ordered:
        zeros = np.zeros((2, *quantum.shape), "f4")
        level = Level(Range(zeros, zeros, zeros[0]), zeros, zeros, zeros)
        return level, level.follow(every, zeros[0].repeat(5, axis=-1))
    widest, usual = _ranges(residuals, training, 2 * quantum, tuning.WIDEST_MARGIN, tuning.USUAL_MARGIN)
    residuals = training.masked(every)
    start = robust.fill(robust.median(residuals[..., : tuning.FEWEST_ROWS]), 0).clip(*widest)
    moves = np.abs(robust.some(residuals[..., 1:]) - robust.some(residuals[..., :-1]))
    jump = tuning.JUMP * np.fmax(robust.quantiles(moves, tuning.JUMP_SHARE)[0], quantum)
    limits = Range(usual, widest, jump)
    start = start * np.array([1, 1, 1, 1, 0], "f4")
    last, recent, slow, state = limits.averages(residuals, start)
    [slow_range] = _ranges(slow, training, quantum, tuning.SLOW_MARGIN)
    # The last days are left out, since a slow departure may have begun in them.
    known = slow[..., : -max(1, min(tuning.UNDER_WAY // training.step, slow.shape[-1] // 4))]
    lowest, highest = known.min(axis=-1, keepdims=True), known.max(axis=-1, keepdims=True)
    lasting = np.stack([np.minimum(usual[0], lowest), np.maximum(usual[1], highest)])
    # Widen the range while the window is short, since it may not include a weekend.
    lasting *= 1 + (clock.WEEK / training.step / training.length) ** 2
    level = Level(limits, lasting, slow_range, _weights(residuals, last, recent, slow, usual))
    return level, level.mix(last, recent, slow, state) if residuals is every else level.follow(every, start)


def _ranges(values: Floats, training: Training, least: Floats, *margins: float) -> list[Floats]:
    """Each feature's range, widened by each margin. `values` end at the window's last row."""
    values, shares = training.masked(values), (tuning.RANGE_SHARE, 1 - tuning.RANGE_SHARE)
    some = robust.some(values)
    low, high = robust.fill(robust.quantiles(some, *shares), 0)
    for change in training.accepted[-1:]:
        if (since := training.rows_of(change).start - training.count) < -1:
            lately = robust.quantiles(values[..., since:], *shares)
            low, high = np.fmin(low, lately[0]), np.fmax(high, lately[1])
    # A feature that drifts between the window's quarters will probably go further, so it gets more room.
    quarters = [robust.mean(part) for part in np.array_split(some.clip(low, high), 4, axis=-1)]
    drift, width = np.ptp(quarters, axis=0), np.maximum(high - low, least)
    sides = [(margin * width + drift / 2) * (1 + tuning.YOUTH / training.length) for margin in margins]
    return [np.stack([low - side, high + side]) for side in sides]


def _weights(residuals: Floats, last: Floats, recent: Floats, slow: Floats, usual: Floats) -> Floats:
    """Fit `Level.weights` by least squares. Values are clipped to `usual`, so that no fault dominates."""
    following = robust.some(last[..., 1:])
    residuals, last, recent, slow = (robust.some(part[..., :-1]) for part in (residuals, last, recent, slow))
    usable, slow = following == residuals, slow.clip(*usual)
    a, b, target = ((part.clip(*usual) - slow) * usable for part in (last, recent, following))
    aa, ab, bb, at, bt = (
        np.vecdot(x, y).astype(float) for x, y in ((a, a), (a, b), (b, b), (a, target), (b, target))
    )
    aa, bb = aa * 1.0001 + 1e-12, bb * 1.0001 + 1e-12
    first = ((at * bb - bt * ab) / (aa * bb - ab**2)).clip(0, 1)
    second = ((bt - first * ab) / bb).clip(0, 1 - first)
    # Plain noise is not followed at all, and a feature that plainly wanders is followed in full.
    explained = (first * at + second * bt) / (np.vecdot(target, target) + 1e-12)
    share = ((explained - tuning.MARGIN / a.shape[-1]) / tuning.WANDERS).clip(0, 1)
    second = share * (second + share * (1 - first - second))
    return np.stack([first, second])[..., None].astype("f4")
