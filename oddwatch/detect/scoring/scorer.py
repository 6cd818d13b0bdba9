"""From each feature's deviation to the one score: evidence, relations, OC-KFD and the envelope."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import SECOND
from oddwatch.detect.expected.band import Deviations
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.distance import Distance, fit_distance
from oddwatch.detect.scoring.envelope import Envelope, fit_envelope
from oddwatch.detect.scoring.evidence import Evidence, fit_evidence
from oddwatch.detect.scoring.limits import page_distance
from oddwatch.detect.scoring.relations import Relation, find_relations
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Scorer:
    relations: tuple[Relation, ...]
    evidence: Evidence | None  # unrelated records have none
    distance: Distance
    envelope: Envelope
    outside: float  # the distance above which a row is an anomaly,
    page: float  # and that which opens an incident at once
    wander: Floats

    def measure(self, found: Deviations, state: Floats) -> tuple[Floats, Floats]:
        """Each feature's part of each row's distance, and the state after the last row."""
        if self.evidence is None:
            points = _compress(robust.fill(found.spreads, 0))
        else:
            oddness, state = self.evidence.weigh(_with_relations(found, self.relations), state)
            points = _points(oddness, found, self.relations, self.wander)
        parts = points * points + 1e-9
        parts *= self.distance(points) / parts.sum(axis=0)
        return parts, state


def _with_relations(found: Deviations, relations: tuple[Relation, ...]) -> Floats:
    if not relations:
        return found.spreads
    return np.vstack([found.spreads, *(one.deviate(found.scaled) for one in relations)], dtype=found.spreads.dtype)


def _points(oddness: Floats, found: Deviations, relations: tuple[Relation, ...], wander) -> Floats:
    """A signed deviation for each feature. A broken relation goes to whichever of its two is odder itself."""
    width = len(found.spreads)
    np.fmax(oddness[:width], np.minimum(np.abs(found.residuals) * wander, tuning.LEVEL_CAP), out=oddness[:width])
    for relation, broken in zip(relations, oddness[width:], strict=True):
        own = oddness[relation.pair]
        oddness[relation.pair] = np.where(own == own.max(axis=0), np.maximum(own, broken), own)
    return np.copysign(_compress(tuning.FLOOR * oddness[:width]), robust.fill(found.spreads, 0))


def _compress(deviations: Floats) -> Floats:
    return tuning.KNEE * np.arcsinh(deviations / tuning.KNEE)


def fit_scorer(found: Deviations, training: Training, policy: Policy, least) -> tuple[Scorer, Floats]:
    """The scorer, and its state after the window's last row."""
    width, select = len(found.spreads), policy.selection == "likelihood"
    if not training.purpose.ordered:
        distance, held_out = fit_distance(_compress(robust.fill(found.spreads, 0)), tuning.TABLE, select, policy.seed)
        envelope = fit_envelope(held_out, width, None)
        outside = envelope.limit(policy.false_alarm_rate)
        return Scorer((), None, distance, envelope, outside, outside, 0), np.zeros((width, 0))

    relations = find_relations(found.scaled, training, policy.seed)
    normal = training.normal[:, training.latest]
    cells = np.vstack([normal, *(normal[one.pair].all(axis=0) for one in relations)])
    deviations = _with_relations(found, relations)
    weights = np.where(np.arange(len(cells)) < width, 1, tuning.RELATION_WEIGHT)[:, None]
    evidence, oddness, state = fit_evidence(deviations if cells.all() else np.where(cells, deviations, np.nan), weights, training)

    rows = normal.any(axis=0)
    from oddwatch.detect.scoring.limits import reach
    wander = tuning.W_LEVEL / np.maximum(reach(np.abs(training.masked(found.residuals)), training.step), least)
    points = _points(oddness, found, relations, wander)
    distance, held_out = fit_distance(points if rows.all() else points[:, rows], tuning.SERIES, select, policy.seed)
    distances = np.full(len(rows), np.nan)
    distances[rows] = held_out
    page = page_distance(distances, training.step, policy.false_incident_every)
    rare = min(training.step / SECOND / policy.false_incident_every / tuning.RARE, 0.0002)
    # Spikes that paged count towards what pages next, and not towards what is flagged.
    calm = training.calm[training.latest][rows]
    envelope = fit_envelope(held_out[calm] if calm.sum() >= tuning.FEWEST_ROWS and tuning.ENV_CALM else held_out, width, (page, rare))
    outside = envelope.limit(policy.false_alarm_rate)
    page = 0.0 if policy.alert_on == "rows" else page
    return Scorer(relations, evidence, distance, envelope, outside, max(page, outside * (1 + 1e-9)), wander), state
