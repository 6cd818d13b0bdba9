"""Scored rows, weighed by a monitor's settings: how near each comes to a page, and why."""

from functools import cached_property

import numpy as np

from oddwatch.detect import blame, clock, views
from oddwatch.detect.model import Model, Scored
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Blame, Bools, Floats, Ints
from oddwatch.detect.scorer import HOLD

SIGNS = {"both": 0, "up": 1, "down": -1}


class Evidence:
    def __init__(self, model: Model, policy: Policy, times: Ints, scored: Scored) -> None:
        self.model, self.policy, self.times, self.scored = model, policy, times, scored
        self.anomaly: Bools = scored.p_value < policy.false_alarm_rate
        self.by_row = policy.alert_on == "rows"
        self._frozen = np.asarray(scored.frozen.any(axis=1))

        # 1 opens an incident. A row with no values has NaN: it is no sign of trouble, nor of recovery.
        urgency = (self.anomaly if self.by_row else scored.urgency).astype(np.float64)
        if policy.features and (rows := np.flatnonzero((urgency >= HOLD) & self._excused.any(axis=1))).size:
            urgency[rows] = self._urgency_without_excused(rows)
        urgency = np.maximum(urgency, self._frozen)
        urgency[np.isnan(scored.cells).all(axis=1)] = np.nan
        self.urgency: Floats = urgency

    def echo(self, row: int) -> bool:
        """Whether the row is urgent only because moving averages have yet to come down."""
        return not (self.by_row or self._frozen[row] or self.scored.rising[row])

    def fresh(self, row: int) -> bool:
        """Whether the row itself shows that the trouble goes on."""
        own = self.by_row or self._frozen[row] or self.scored.odd[row]
        return bool(self.urgency[row] >= 1 and own and not self.echo(row))

    def familiar(self, row: int) -> bool:
        """Whether the row is like a spike that recurs."""
        if self.by_row or self._frozen[row] or not self.model.spikes.longest:
            return False
        local = clock.local(self.times[row : row + 1], self.policy.timezone)
        return bool(self.model.spikes.match(self.scored.points["change"][row : row + 1], local)[0])

    def explain(self, row: int) -> tuple[Blame, ...]:
        return blame.explain(
            self.model, self.scored, row, self._shares(np.array([row]))[0], int(self.times[row])
        )

    def features(self, rows: Ints) -> list[tuple[str, ...]]:
        return [tuple(self.model.names[i] for i in blame.ranked(share)) for share in self._shares(rows)]

    def _shares(self, rows: Ints) -> Floats:
        shares = blame.shares(self.model, self.scored, rows)
        if self.policy.features:
            # A page names what it is about. A row that is merely odd names what is odd.
            shares[self._excused[rows] & (self.urgency[rows, None] >= HOLD)] *= 1e-9
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    @cached_property
    def _excused(self) -> Bools:
        """Cells whose change is too small to matter, or in the direction that does not."""
        scored = self.scored
        seen, expected = blame.in_user_units(self.model, scored, np.arange(len(self.times)))
        excused = np.zeros(seen.shape, bool)
        for i, name in enumerate(self.model.names):
            if rule := self.policy.rule_for(name):
                change, sign = seen[:, i] - expected[:, i], SIGNS[rule.direction]
                size = sign * change if sign else np.abs(change)
                # After a move the wrong way, the level stays on that side for a while.
                echo = (sign * scored.points["level"][:, i] < 0) & (sign * scored.points["row"][:, i] < 3)
                excused[:, i] = ~(size >= rule.min_change) | echo
        return excused & ~scored.frozen

    def _urgency_without_excused(self, rows: Ints) -> Floats:
        """As if the excused cells had read what the other features suggest."""
        scorer, precision = self.model.scorer, self.model.lens.precision
        points = {view: values[rows] for view, values in self.scored.points.items()}
        for view, distance in zip(scorer.views, scorer.distances, strict=True):
            if view == "regime":  # it has no features to take out
                points[view][:] = distance.centre
            else:
                points[view] = views.complete(np.where(self._excused[rows], np.nan, points[view]), precision)
        distances = scorer.measure(points)
        if not self.by_row:
            return scorer.urgency(distances)
        p_value = scorer.envelope((distances / scorer.units).max(axis=1))[1]
        return np.asarray(p_value < self.policy.false_alarm_rate, dtype=np.float64)
