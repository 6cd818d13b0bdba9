"""From each feature's deviation to the one score: evidence, relations, OC-KFD and the envelope."""

import math
from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.band import Deviations
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.distance import Distance, fit_distance
from oddwatch.detect.scoring.envelope import Envelope, fit_envelope
from oddwatch.detect.scoring.evidence import Evidence, fit_gains, gather
from oddwatch.detect.scoring.limits import page_distance
from oddwatch.detect.scoring.relations import Relation, find_relations
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Scorer:
    relations: tuple[Relation, ...]
    gains: Floats | None  # on each kind of evidence; unrelated records have only their deviations
    distance: Distance
    envelope: Envelope
    outside: float  # the distance above which a row is an anomaly,
    page: float  # and that which opens an incident at once

    def measure(self, found: Deviations, state: Floats) -> tuple[Floats, Floats, Floats]:
        """Each feature's part of each row's distance; its mean deviation of late; and the state."""
        if self.gains is None:
            points = _compress(robust.fill(found.spreads, 0), tuning.TABLE_FAR)
            lately = 0 * points
        else:
            evidence = gather(_with_relations(found, self.relations), state)
            points, state = _points(evidence, self.gains, found, self.relations), evidence.state
            lately = evidence.mean[: len(points)] * found.sides
        parts = points * points + 1e-9
        parts *= self.distance(points) / parts.sum(axis=0)
        return parts, lately, state


def _with_relations(found: Deviations, relations: tuple[Relation, ...]) -> Floats:
    own = found.spreads * found.sides
    if not relations:
        return own
    return np.vstack([own, *(one.deviate(found.scaled) for one in relations)], dtype=own.dtype)


def _points(evidence: Evidence, gains: Floats, found: Deviations, relations: tuple[Relation, ...]) -> Floats:
    """A signed deviation for each feature. A broken relation goes to whichever of its two is odder itself."""
    width, oddness = len(found.spreads), evidence.oddness(gains)
    for relation, broken in zip(relations, oddness[width:], strict=True):
        own = oddness[relation.pair]
        oddness[relation.pair] = np.where(own == own.max(axis=0), np.maximum(own, broken), own)
    return np.copysign(np.sqrt(weigh(oddness[:width])), robust.fill(found.spreads, 0))


def weigh(oddness: Floats) -> Floats:
    """What a feature adds to the distance.

    Noise adds little. Beyond that it grows as the oddness, not as its square, so that several odd features
    outweigh one wild one.
    """
    size = _compress(oddness, tuning.FAR)
    if len(size) > tuning.CROWD:
        size = (size - min(math.log(len(size) / tuning.CROWD), tuning.MOST_DISCOUNT)).clip(0)
    squares = size * size
    return np.asarray(size * squares / (squares + tuning.ONSET**2))


def _compress(values: Floats, knee: float) -> Floats:
    """Beyond the knee, a value counts by its logarithm."""
    if (far := np.abs(values) > knee).any():
        values = values.copy()
        values[far] = np.copysign(knee * (1 + np.log(np.abs(values[far]) / knee)), values[far])
    return values


def fit_scorer(found: Deviations, training: Training, policy: Policy) -> tuple[Scorer, Floats]:
    """The scorer, and its state after the window's last row."""
    width, select = len(found.spreads), policy.selection == "likelihood"
    if not training.purpose.ordered:
        distance, held_out = fit_distance(
            _compress(robust.fill(found.spreads, 0), tuning.TABLE_FAR), tuning.TABLE, select, policy.seed
        )
        envelope = fit_envelope(held_out, width, None)
        outside = envelope.limit(policy.false_alarm_rate)
        return Scorer((), None, distance, envelope, outside, outside), np.zeros((width, 0))

    relations = find_relations(found.scaled, training, policy.seed)
    normal, deviations = training.normal[:, training.latest], _with_relations(found, relations)
    if not normal.all():
        cells = np.vstack([normal, *(normal[one.pair].all(axis=0) for one in relations)])
        deviations = np.where(cells, deviations, np.nan)
    evidence = gather(deviations, np.zeros((len(deviations), 2), "f4"))
    gains = fit_gains(evidence, training.step)
    gains[:, width:] *= tuning.RELATION_WEIGHT

    rows, points = np.asarray(normal.any(axis=0)), _points(evidence, gains, found, relations)
    distance, held_out = fit_distance(
        points if rows.all() else points[:, rows], tuning.SERIES, select, policy.seed
    )
    distances = np.full(len(rows), np.nan)
    distances[rows] = held_out
    page = page_distance(distances, training.step, policy.false_incident_every)
    # Spikes that paged count towards what pages next, and not towards what is flagged.
    calm = training.calm[training.latest][rows]
    envelope = fit_envelope(held_out[calm] if calm.sum() >= tuning.FEWEST_ROWS else held_out, width, page)
    outside = envelope.limit(policy.false_alarm_rate)
    page = max(page * (policy.alert_on != "rows"), outside * (1 + 1e-9))
    return Scorer(relations, gains, distance, envelope, outside, page), evidence.state
