"""From each feature's deviation to the one score: evidence, relations, OC-KFD and the envelope."""

import math
from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.band import Deviations
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.distance import Distance, fit_distance
from oddwatch.detect.scoring.envelope import SURPRISES, Envelope, Plot, exceeded_by, fit_envelopes
from oddwatch.detect.scoring.evidence import Evidence, fit_gains, gather
from oddwatch.detect.scoring.limits import moving_together, page_distance
from oddwatch.detect.scoring.relations import Relation
from oddwatch.detect.stacking import alike
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Scorer:
    relations: tuple[Relation, ...]
    gains: Floats  # a factor for each kind of evidence; empty for unordered rows
    distance: Distance
    envelopes: Floats  # see Envelope
    outside: Floats  # the distance above which a row is an anomaly
    page: Floats  # the distance at which an incident opens at once

    def envelope(self, entity: int) -> Envelope:
        return Envelope(self.distance.centre.shape[1], self.envelopes[entity, 0])

    def measure(self, found: Deviations, state: Floats) -> tuple[Floats, Floats, Floats]:
        """Each feature's part of each row's distance; its mean deviation of late; and the state."""
        if len(self.gains):
            evidence = gather(_with_relations(found, self.relations), state)
            points, state = _points(evidence, self.gains, found, self.relations), evidence.state
            lately = evidence.mean[:, : points.shape[1]]
        else:
            points = _table_points(found)
            lately = 0 * points
        parts = points * points + 1e-9
        parts *= (self.distance(points) / parts.sum(axis=1, keepdims=True)).astype(parts.dtype)
        return parts, lately, state


def _with_relations(found: Deviations, relations: tuple[Relation, ...]) -> Floats:
    own = found.spreads * found.sides if found.sides.min() < 0 else found.spreads
    if not relations:
        return own
    return np.concatenate([own, *(one.deviate(found.scaled) for one in relations)], axis=1, dtype=own.dtype)


def _points(evidence: Evidence, gains: Floats, found: Deviations, relations: tuple[Relation, ...]) -> Floats:
    """A signed deviation for each feature. A broken relation goes to whichever of its two is odder itself."""
    width, oddness = found.spreads.shape[1], evidence.oddness(gains)
    for line, relation in enumerate(relations, width):
        own, broken = oddness[pair := relation.of_pair(oddness)], oddness[:, line, None]
        oddness[pair] = np.where(own == own.max(axis=1, keepdims=True), np.maximum(own, broken), own)
    return np.copysign(np.sqrt(weigh(oddness[:, :width])), robust.fill(found.spreads, 0))


def _table_points(found: Deviations) -> Floats:
    return _compress(robust.fill(found.spreads, 0), tuning.TABLE_FAR)


def weigh(oddness: Floats) -> Floats:
    """What a feature adds to the distance.

    Noise adds little. Beyond that it grows as the oddness, not as its square, so that several odd features
    outweigh one wild one.
    """
    size = _compress(oddness, tuning.FAR) if oddness.max(initial=0) > tuning.FAR else oddness
    if (width := size.shape[-2]) > tuning.CROWD:
        size = np.maximum(size - min(math.log(width / tuning.CROWD), tuning.MOST_DISCOUNT), 0)
    squares = size * size
    return np.asarray(size * squares / (squares + tuning.ONSET**2))


def _compress(values: Floats, knee: float) -> Floats:
    """Beyond the knee, a value counts by its logarithm."""
    far, values = np.abs(values) > knee, values.copy()
    values[far] = np.copysign(knee * (1 + np.log(np.abs(values[far]) / knee)), values[far])
    return values


def fit_scorer(
    found: Deviations, relations: tuple[Relation, ...], training: Training, policy: Policy
) -> tuple[Scorer, Floats, list[Plot]]:
    """The scorer, its state after the window's last row, and each entity's quantile plot.

    All entities must have the same number of rows outside their faults.
    """
    (entities, width, _), select = found.spreads.shape, policy.selection == "likelihood"
    if not training.purpose.ordered:
        distance, held_out = fit_distance(_table_points(found), tuning.TABLE, select, policy.seed)
        envelopes, plots = fit_envelopes(held_out[:, 0], None)
        outside, nothing = exceeded_by(envelopes, policy.false_alarm_rate), np.zeros((entities, width, 0))
        return Scorer((), nothing[None][:0], distance, envelopes[:, None], outside, outside), nothing, plots

    normal, deviations = training.normal[..., training.latest], _with_relations(found, relations)
    if not normal.all():
        pairs = (normal[one.of_pair(normal)].all(axis=1, keepdims=True) for one in relations)
        deviations = np.where(np.concatenate([normal, *pairs], axis=1), deviations, np.nan)
    evidence = gather(deviations, np.zeros((*deviations.shape[:2], 2), "f4"))
    gains = fit_gains(evidence, training.step)
    gains[:, :, width:] *= tuning.RELATION_WEIGHT

    rows, points = normal.any(axis=1, keepdims=True), _points(evidence, gains, found, relations)
    if not rows.all():
        points = np.take_along_axis(points, np.nonzero(rows)[2].reshape(entities, 1, -1), axis=-1)
    distance, held_out = fit_distance(points, tuning.SERIES, select, policy.seed)
    distances = np.full(rows.shape, np.nan)
    distances[rows] = held_out.ravel()
    page = page_distance(distances, moving_together(points), training, policy.false_incident_every)

    # Rows in short incidents count towards the page limit above, but not towards the envelope.
    calm = rows & training.calm[..., training.latest]
    calm = np.where(calm.sum(axis=-1, keepdims=True) >= tuning.FEWEST_ROWS, calm, rows)
    envelopes, plotted = np.empty((entities, len(SURPRISES))), dict[int, Plot]()
    for same in alike(calm.sum(axis=(1, 2)).tolist()):
        envelopes[same], plots = fit_envelopes(
            distances[same][calm[same]].reshape(len(same), -1), page[same, 0]
        )
        plotted.update(zip(same, plots, strict=True))
    outside = exceeded_by(envelopes, policy.false_alarm_rate)
    page = np.maximum(page * (policy.alert_on != "rows"), outside * (1 + 1e-9))
    scorer = Scorer(relations, gains, distance, envelopes[:, None], outside, page)
    return scorer, evidence.state.astype(float), [plotted[entity] for entity in range(entities)]
