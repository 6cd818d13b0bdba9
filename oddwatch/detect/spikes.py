"""Short spikes that recur too often to be news."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust
from oddwatch.detect.clock import DAY, HOUR
from oddwatch.detect.history import History
from oddwatch.detect.rows import Bools, Floats, Ints

RECURRENCES, PUNCTUAL_DAYS = 5, 4
LIKENESS = 0.25  # spikes are alike when they differ by under this share of the earlier one's size,
PUNCTUAL_LIKENESS = 0.4  # or, at the same time of day, when the later one exceeds it by under this share
PUNCTUAL = HOUR // 3
NEAR_MISS = 0.6  # the urgency from which a row counts as part of a spike
GAP = 12  # rows between two spikes
SHORT, SHORT_ROWS = HOUR, 18  # a spike, with its echo, lasts no longer than the longer of these
NOISE = 2.0  # spreads
CONSIDERED, KEPT = 500, 128  # rows


@dataclass(frozen=True, eq=False)
class Spikes:
    points: Floats  # rows of such spikes, in the change view
    clocks: Ints  # their local times
    punctual: Bools  # whether each recurs at its time of day
    noise: Floats  # by which each feature may differ between two like spikes
    longest: int  # rows

    def match(self, points: Floats, clocks: Ints) -> Bools:
        on_time = _on_time(clocks, self.clocks) & _covered(points, self.points, self.noise)
        return np.asarray(
            np.where(self.punctual, on_time, _alike(points, self.points, self.noise)).any(axis=1)
        )


def _alike(new: Floats, old: Floats, noise: Floats) -> Bools:
    return _gaps([_size(np.abs(row - old) - noise) for row in new], old, noise) < LIKENESS


def _covered(new: Floats, old: Floats, noise: Floats) -> Bools:
    """Signs do not count: a job that runs early or late lies now above its habit and now below."""
    reach = np.abs(old) + noise
    return _gaps([_size(np.abs(row) - reach) for row in new], old, noise) < PUNCTUAL_LIKENESS


def _gaps(excesses: list[Floats], old: Floats, noise: Floats) -> Floats:
    """New rows x old rows: each excess as a share of the old row's size."""
    return np.array(excesses) / np.maximum(_size(np.abs(old) - noise / 2), 1e-9)


def _size(parts: Floats) -> Floats:
    parts = parts.clip(0)
    return np.asarray(np.sqrt(np.vecdot(parts, parts)))


def _on_time(new: Ints, old: Ints) -> Bools:
    return np.asarray((new[:, None] - old + PUNCTUAL) % DAY <= 2 * PUNCTUAL)


def find_spikes(points: Floats, clocks: Ints, urgency: Floats, history: History) -> Spikes:
    noise = NOISE * 1.48 * robust.median(np.abs(points[:: len(points) // 2000 + 1]))
    rows = np.flatnonzero(urgency >= NEAR_MISS)
    spike = np.cumsum(np.diff(history.positions[rows], prepend=-GAP - 1) > GAP) - 1
    lengths = np.bincount(spike)[spike]
    short = np.flatnonzero(lengths <= max(SHORT_ROWS, SHORT // history.step))[-CONSIDERED:]
    points, clocks, lengths = points[rows[short]], clocks[rows[short]], lengths[short]
    if not len(short):
        return Spikes(points, clocks, np.zeros(0, bool), noise, 0)

    def occasions(alike: Bools, group: Ints) -> Ints:
        starts = np.flatnonzero(np.diff(group, prepend=group[0] - 1))
        return np.asarray(np.logical_or.reduceat(alike, starts, axis=0).sum(axis=0))

    # A job that keeps to its time of day is familiar at that time only.
    covering = _on_time(clocks, clocks) & _covered(points, points, noise).T
    punctual = occasions(covering, clocks // DAY) >= PUNCTUAL_DAYS
    alike = _alike(points, points, noise) & ~punctual[:, None]
    kept = np.flatnonzero(punctual | (occasions(alike, spike[short]) >= RECURRENCES))
    longest = int(lengths[kept].max(initial=0))
    kept = kept[:: len(kept) // KEPT + 1]
    return Spikes(points[kept], clocks[kept], punctual[kept], noise, longest)
