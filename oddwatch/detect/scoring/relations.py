"""Pairs of features that keep to a line or a curve, each judged by an OC-KFD of its own."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Bools, Floats, Ints
from oddwatch.detect.scoring.distance import Distance, fit_distance
from oddwatch.detect.training import Training

ROOT = 0.25  # a kernel distance grows about as the fourth power of a step off the curve
STRETCHES = 5
GROUP = 256  # a partner is sought among this many neighbours by name, so that cost grows linearly


@dataclass(frozen=True, eq=False)
class Relation:
    pair: Ints  # entities x 2 x 1
    range: Floats  # the values seen in the fit; outside them the relation is not judged
    distance: Distance
    along: Floats  # some values of the first feature, and the distance root's median and spread at each

    def of_pair(self, cells: Floats | Bools) -> tuple[Ints, Ints]:
        """Indexes the pair's two features in each entity's `cells`."""
        return np.arange(len(cells))[:, None], self.pair[..., 0]

    def deviate(self, values: Floats) -> Floats:
        """How far each row is off the curve, in spreads; NaN where that cannot be told."""
        points = values[self.of_pair(values)]
        known = ((points >= self.range[0]) & (points <= self.range[1])).all(axis=1, keepdims=True)
        roots = self.distance(np.where(known, points, 0.0).astype(float)) ** ROOT
        usual, spread = (robust.interp(points[:, :1], self.along[0], line) for line in self.along[1:])
        return np.where(known, np.maximum(roots - usual, 0) / spread, np.nan)


def find_relations(values: Floats, training: Training, seed: int) -> tuple[Relation, ...]:
    """One entity's tightest pairs, with no feature in two."""
    if len(values) < 2 or values.shape[1] < tuning.STRUCTURE_ROWS:
        return ()
    some = robust.some(training.masked(values), tuning.PAIR.rows)
    relations: list[Relation] = []
    tried, taken = 0, set[int]()
    for pair in _candidates(some[:, ::4], training):
        if tried == tuning.MOST_PAIRS:
            break
        points = some[pair][:, ~np.isnan(some[pair]).any(axis=0)].astype(float)[None]
        if points.shape[-1] < tuning.YOUTH or taken.intersection(pair):
            continue
        distance, held_out = fit_distance(points, tuning.PAIR, False, seed)
        # A relation that drifts fits the rows that were held out worse than its own.
        if robust.quantiles(held_out, 0.9) <= tuning.DRIFTING * robust.quantiles(distance(points), 0.9):
            limits, along = robust.quantiles(points, 0.002, 0.998), _along(points[0, 0], held_out[0, 0])
            relations.append(Relation(np.reshape(pair, (1, 2, 1)), limits, distance, along))
            taken.update(pair)
        tried += 1
    return tuple(relations)


def _candidates(values: Floats, training: Training) -> list[list[int]]:
    """Pairs with a high rank correlation, the highest first."""
    ranks = robust.fill(values, robust.median(values)).argsort(axis=1).argsort(axis=1).astype("f4")
    # Ties would be ranked by time, and look related.
    lively = (np.diff(np.sort(values, axis=1), axis=1) > 0).mean(axis=1) > tuning.LIVELY
    # A change that was just accepted is too small a part of the rows to give a curve.
    for change in training.recently_accepted:
        lively &= ~np.isin(training.names, change.features)
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks *= lively[:, None] / np.linalg.norm(ranks, axis=1, keepdims=True)
    found = []
    for start in range(0, len(ranks), GROUP):
        ties = np.triu(np.abs(ranks[start : start + GROUP] @ ranks[start : start + GROUP].T), 1)
        found += [(-ties[a, b], start + a, start + b) for a, b in enumerate(ties.argmax(axis=1).tolist())]
    return [pair for tie, *pair in sorted(found) if -tie >= tuning.RELATED]


def _along(first: Floats, distances: Floats) -> Floats:
    """A curve is seldom as tight at one end as at the other, so each stretch of it has its own spread."""
    stretches = np.array_split(np.argsort(first), min(len(first) // tuning.YOUTH, STRETCHES))
    stretches += stretches[-1:] * (STRETCHES - len(stretches))  # every relation has the same shape
    places = [first[rows[len(rows) // 2]] for rows in stretches]
    usual, high = np.hstack([robust.quantiles(distances[rows] ** ROOT, 0.5, 0.95) for rows in stretches])
    return np.stack([places, usual, np.maximum((high - usual) / 1.64, 0.1)])[:, None, None]
