"""Pairs of features that keep to a line or a curve, each judged by an OC-KFD of its own."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.scoring.distance import Distance, fit_distance
from oddwatch.detect.training import Training

ROOT = 0.25  # of a kernel distance, which grows about as the fourth power of a step off the curve
STRETCHES = 5
GROUP = 256  # a partner is sought among this many neighbours by name, so that cost grows linearly


@dataclass(frozen=True, eq=False)
class Relation:
    pair: Ints
    range: Floats  # where the two have been. Beyond it the curve is unknown, and their bands speak.
    distance: Distance
    along: Floats  # at some values of the first: those, the median root of the distance, and its spread

    def deviate(self, values: Floats) -> Floats:
        """How far each row is off the curve, in spreads; NaN where that cannot be told."""
        points = values[self.pair]
        known = ((points >= self.range[0]) & (points <= self.range[1])).all(axis=0)
        roots = self.distance(np.where(known, points, 0.0).astype(float)) ** ROOT
        usual, spread = (np.interp(points[0], self.along[0], line) for line in self.along[1:])
        return np.where(known, (roots - usual).clip(0) / spread, np.nan)


def _along(first: Floats, roots: Floats) -> Floats:
    """A curve is seldom as tight at one end as at the other, so each stretch of it has its own spread."""
    stretches = np.array_split(np.argsort(first), min(len(first) // tuning.YOUTH, STRETCHES))
    places = [first[rows[len(rows) // 2]] for rows in stretches]
    usual, high = np.hstack([robust.quantiles(roots[rows], 0.5, 0.95) for rows in stretches])
    return np.stack([places, usual, np.maximum((high - usual) / 1.64, 0.1)])


def find_relations(values: Floats, training: Training, seed: int) -> tuple[Relation, ...]:
    """The tightest pairs, with no feature in two."""
    if len(values) < 2 or values.shape[1] < 2 * tuning.YOUTH:
        return ()
    some = training.masked(values)[:, robust.sample(values.shape[1], tuning.PAIR.rows)]
    few = some[:, ::4]
    ranks = robust.fill(few, robust.median(few)).argsort(axis=1).argsort(axis=1).astype("f4")
    # Ties would be ranked by time, and look related.
    lively = (np.diff(np.sort(few, axis=1), axis=1) > 0).mean(axis=1) > tuning.LIVELY
    # A change that was just accepted is too small a part of the rows to give a curve.
    lively &= ~np.isin(
        training.names, [name for change in training.recently_accepted for name in change.features]
    )
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks *= lively[:, None] / np.linalg.norm(ranks, axis=1, keepdims=True)
    candidates = []
    for start in range(0, len(ranks), GROUP):
        ties = np.triu(np.abs(ranks[start : start + GROUP] @ ranks[start : start + GROUP].T), 1)
        candidates += [(-ties[a, b], start + a, start + b) for a, b in enumerate(ties.argmax(axis=1))]

    relations: list[Relation] = []
    tried = 0
    for tie, *pair in sorted(candidates):
        if -tie < tuning.RELATED or tried == tuning.MOST_PAIRS:
            break
        points = some[pair][:, ~np.isnan(some[pair]).any(axis=0)].astype(float)
        if points.shape[1] >= tuning.YOUTH and not any(
            np.isin(pair, other.pair).any() for other in relations
        ):
            distance, held_out = fit_distance(points, tuning.PAIR, False, seed)
            tried += 1
            # A relation that drifts fits the rows that were held out worse than its own.
            if robust.quantiles(held_out, 0.9) > tuning.DRIFTING * robust.quantiles(distance(points), 0.9):
                continue
            limits = robust.quantiles(points, 0.002, 0.998)
            relations.append(Relation(np.array(pair), limits, distance, _along(points[0], held_out**ROOT)))
    return tuple(relations)
