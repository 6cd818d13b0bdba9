"""From the views of a row to its distances, and from those to one calibrated score."""

from dataclasses import dataclass, replace

import numpy as np

from oddwatch.detect.distance import Distance, Shape, fit_distance
from oddwatch.detect.envelope import Envelope, fit_envelope
from oddwatch.detect.history import History
from oddwatch.detect.limits import page_limits
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Floats
from oddwatch.detect.views import average

# An average of rows is nearly Gaussian, so a kernel has nothing to add to the views that average.
SERIES = {
    "row": Shape(ridge=0.3, rows=3000, landmarks=48, width=1.0, blur=0.3),
    "level": Shape(ridge=0.02),
    "change": Shape(ridge=0.3),
    "regime": Shape(ridge=0.7, rows=1500, landmarks=24, width=4.0),
}
TABLE = {
    "row": Shape(ridge=0.3, rows=4000, landmarks=768, width=0.25, blur=0.001, linear=0.05),
}
UNREST_HALF_LIFE, QUICK_HALF_LIFE = 16, 3  # rows
RELEASE = 1.1  # unrest is never over this many times its quick average, so it ends soon after its cause
UNREST_CAP = 10.0  # the most that one row adds, in units of the row view
LEAST_UNREST = 0.2
FROZEN_SCORE = 3.0
HOLD = 0.5  # an incident stays open while rows reach this urgency


@dataclass(frozen=True, eq=False)
class Scorer:
    views: tuple[str, ...]
    distances: tuple[Distance, ...]
    units: Floats  # each view's held-out 99% quantile, which puts the views on one scale
    limits: Floats  # the distances that open an incident
    unrest_units: Floats
    envelope: Envelope

    def measure(self, points: dict[str, Floats]) -> Floats:
        """Distances, as rows x views."""
        found = np.empty((len(points["row"]), len(self.views)), order="F")
        for i, view in enumerate(self.views):
            found[:, i] = self.distances[i](points[view])
        return found

    def calibrate(self, distances: Floats, frozen: Floats, unrest: Floats) -> tuple[Floats, Floats, Floats]:
        """chi2, p, and the unrest after the last row. `frozen` is 1 or more where a feature is."""
        ratios = distances / self.units
        unrests = _unrest(ratios[:, 0], unrest)
        scores = _combine(ratios, unrests / self.unrest_units)
        if frozen.max() >= 1:
            scores = np.maximum(scores, (frozen >= 1) * FROZEN_SCORE * (1 + np.log(frozen.clip(1))))
        return *self.envelope(scores), unrests[-1].copy()

    def urgency(self, distances: Floats) -> Floats:
        """How near each row comes to opening an incident, which 1 does."""
        # HOLD is a share of the limit, but never a usual distance, as that share is among many features.
        holds = np.maximum(HOLD * self.limits, self.units)
        return np.asarray(1 + ((distances - self.limits) * ((1 - HOLD) / (self.limits - holds))).max(axis=1))

    def single(self) -> "Scorer":
        """The same, with its distances in float32."""
        return replace(self, distances=tuple(distance.single() for distance in self.distances))


def _unrest(ratios: Floats, last: Floats) -> Floats:
    """A slow and a quick average of the row's distance. They see a rise in noise, which moves no level."""
    capped = np.minimum(ratios, UNREST_CAP)
    slow, quick = average(capped, last[0], UNREST_HALF_LIFE), average(capped, last[1], QUICK_HALF_LIFE)
    return np.array([slow, quick]).T


def _combine(ratios: Floats, unrests: Floats) -> Floats:
    """Nearly the largest, with a little credit for agreement."""
    squares, unrest = ratios * ratios, np.minimum(unrests[:, 0], RELEASE * unrests[:, 1])
    return np.asarray(np.sqrt(np.sqrt((squares * squares).sum(axis=1) + (unrest * unrest) ** 2)))


def fit_scorer(
    points: dict[str, Floats], slack: Floats, history: History, policy: Policy
) -> tuple[Scorer, Floats, Floats]:
    """The scorer, the window's held-out urgencies, and the unrest after its last row."""
    shapes, normal = SERIES if history.purpose.ordered else TABLE, history.normal
    views = tuple(view for view in shapes if view in points)
    select = policy.selection == "likelihood"
    fits = [
        fit_distance(
            points[view], 0.0 if view == "regime" else slack, normal, shapes[view], select, policy.seed
        )
        for view in views
    ]
    held_out = np.column_stack([distances for _, distances in fits])
    units = np.maximum(np.quantile(held_out[normal], 0.99, axis=0), 1)
    ratios = held_out / units
    # Without the incidents, whose echo would otherwise pass for normal unrest.
    usual = np.full(2, np.median(ratios[normal, 0]))
    unrest = _unrest(ratios[normal, 0], usual)
    unrest_units = np.maximum(
        np.quantile(unrest, 0.99, axis=0), LEAST_UNREST if history.purpose.ordered else np.inf
    )
    scorer = Scorer(
        views,
        tuple(distance for distance, _ in fits),
        units,
        page_limits(held_out, history, policy.false_incident_every),
        unrest_units,
        fit_envelope(
            _combine(ratios[normal], unrest / unrest_units), len(history.names), not history.purpose.ordered
        ),
    )
    return scorer, scorer.urgency(held_out), _unrest(ratios[:, 0], usual)[-1].copy()
