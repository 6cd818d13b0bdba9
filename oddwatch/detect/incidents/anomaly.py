"""Anomaly incidents: when one opens, which features are its own, and when and why it ends."""

from dataclasses import dataclass, field, replace

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.incidents import blame
from oddwatch.detect.incidents.extremes import ExtremeFinder, Extremes
from oddwatch.detect.rows import Bools, Change, Floats, Incident
from oddwatch.detect.score import Scored
from oddwatch.detect.scoring.envelope import p_value


@dataclass
class Open:
    """An open incident."""

    incident: Incident
    features: tuple[str, ...]  # the features that keep it open; they cannot open another incident
    others: tuple[str, ...] = ()  # the features of incidents that overlapped it
    needed: int = tuning.CALM_ROWS  # the calm rows that end it
    calm: int = 0  # rows since its features were last outside the envelope
    oddest: float = 0.0  # the deviation, in spreads, at the row that ranks its blame
    tried: int = 0  # the position at which a refit last considered accepting it
    spread: int = 0  # its age in rows when a feature last joined it
    extremes: Extremes = field(default_factory=dict)  # also of features that are not blamed yet


@dataclass
class Anomalies:
    count: int = 0  # incidents so far, of any kind
    open: tuple[Open, ...] = ()  # oldest first
    outside: int = 0  # consecutive rows outside the envelope that no incident explains
    since: int = 0  # the time of the first of those rows
    extremes: Extremes = field(default_factory=dict)  # of those rows; an incident takes them over
    ended: int | None = None  # the position at which the last incident was resolved
    needed: int = 0  # the calm rows that the last incident needed to end


class AnomalyRun:
    """Opens and ends an entity's `anomaly` incidents over one run of scored rows."""

    def __init__(self, state: Anomalies, scored: Scored, parts: Floats, position: int, by_row: bool) -> None:
        """`parts` is `scored.parts` without the changes that the monitor's feature rules excuse."""
        self.state, self.scored, self.parts = state, scored, parts
        self.position, self.by_row = position, by_row
        self.model = model = scored.model
        self.chi2 = scored.chi2 if parts is scored.parts else scored.envelope.chi2(parts.sum(axis=0))
        self.filled = np.asarray(~np.isnan(scored.cells).all(axis=0))
        self.page_at = model.limit if by_row else model.page_at
        self.least_calm = min(tuning.CALM_ROWS, max(2, tuning.CALM // model.origin.step))
        self.most_calm = min(
            tuning.MOST_CALM_ROWS, max(self.least_calm, tuning.MOST_CALM // model.origin.step)
        )
        self.joining = max(tuning.JOIN_ROWS, tuning.JOIN // model.origin.step)
        self.changes: list[Change] = []
        self._owned = {one.incident.number: np.isin(model.names, one.features) for one in state.open}
        self._oddest: dict[int, tuple[int, Bools]] = {}
        self._finder = ExtremeFinder(scored, self.chi2 > model.limit)

    def step(self, row: int) -> None:
        state = self.state
        if not self.filled[row]:  # an empty row shows neither trouble nor recovery
            return
        chi2 = self.chi2[row]
        if state.open:
            chi2 = self._update_open(row)
        if chi2 <= self.model.limit:
            state.outside, state.extremes = 0, {}
            return
        self._finder.note(state.extremes, row, self.parts[:, row] * ~self._taken())
        time, step = int(self.scored.rows.times[row]), self.model.origin.step
        state.outside, state.since = state.outside + 1, state.since if state.outside else time
        lasted = max(time - state.since + step, (state.outside + 1) * step - 1)
        if chi2 >= self.page_at or (state.outside >= tuning.LASTING_ROWS and lasted >= tuning.LASTING):
            self._open(row)

    def finish(self) -> None:
        for one in self.state.open:
            self._update_blame(one)

    def _score(self, row: int, features: Bools) -> float:
        """The chi2 that the row would have if all other features were normal."""
        parts, envelope = self.parts[:, row], self.scored.envelope
        usual = np.minimum(parts, envelope.usual / len(parts))
        return float(envelope.chi2(np.where(features, parts, usual).sum()))

    def _shares(self, row: int, features: Bools) -> Floats:
        return blame.shares(self.scored, (self.parts[:, row] * features)[:, None], np.array([row]))[:, 0]

    def _taken(self) -> Bools:
        return np.asarray(np.any(list(self._owned.values()) or [np.zeros(len(self.parts), bool)], axis=0))

    def _update_open(self, row: int) -> float:
        """Bring the open incidents up to this row. Returns the chi2 of what they leave unexplained."""
        state, limit = self.state, self.model.limit
        odd, taken = self.chi2[row] > limit, self._taken()
        rest = self._score(row, ~taken) if odd else 0.0
        for one in state.open:
            own = self._owned[one.incident.number]
            if one is state.open[-1]:
                age = self.position + row - one.incident.position
                if rest > limit and self._joins(one, age):
                    self._claim(one, row, ~taken)
                    one.spread = age
                    rest = 0.0
                # Odd features that are too slight for their own incident count towards the newest one.
                if rest < self.page_at:
                    own = own | ~taken
            chi2 = self.chi2[row] if own.all() or not odd else self._score(row, own)
            if chi2 > limit:
                # A fault that comes back must then stay away for twice its last pause.
                if chi2 >= self.page_at:
                    one.needed = min(max(one.needed, 2 * one.calm), self.most_calm)
                one.calm = 0
                self._note_peak(one, row, own, chi2)
                self._finder.note(one.extremes, row, self.parts[:, row] * own)
            else:
                one.calm += 1
            if one.calm >= (1 if self.by_row else one.needed):
                self._end(one, row)
        return rest

    def _joins(self, one: Open, age: int) -> bool:
        """Whether newly odd features still join this incident. A spreading fault extends the time."""
        return self.by_row or age < self.joining + tuning.SPREADING * one.spread

    def _claim(self, one: Open, row: int, free: Bools) -> None:
        """Add the oddest `free` features to the incident, until the rest are inside the envelope."""
        parts, envelope = self.parts[:, row] * free, self.scored.envelope
        order = np.argsort(-parts)
        excess = (parts[order] - envelope.usual / len(parts)).clip(0)
        left = envelope.usual + excess[::-1].cumsum()[::-1]
        count = max(1, (envelope.chi2(left) > self.model.limit).sum())
        chosen = np.union1d(order[:count], blame.ranked(self._shares(row, free))).astype(int)
        chosen = chosen[free[chosen]]
        self._owned[one.incident.number][chosen] = True
        names = {self.model.names[i] for i in chosen}
        one.features = tuple(sorted(names.union(one.features)))
        for other in self.state.open:
            if other is not one:
                other.others = tuple(sorted(names.union(other.others)))

    def _open(self, row: int) -> None:
        state, position, taken = self.state, self.position + row, self._taken()
        flapping = state.ended is not None and position - state.ended <= tuning.MARGIN * state.needed
        needed = min(tuning.MARGIN * state.needed, self.most_calm) if flapping else self.least_calm
        state.count, state.outside = state.count + 1, 0
        incident = Incident(state.count, int(self.scored.rows.times[row]), 0.0, 1.0, (), position=position)
        others = tuple(sorted({name for other in state.open for name in other.features}))
        one = Open(incident, (), others, needed, tried=position, extremes=state.extremes)
        state.open, state.extremes = (*state.open, one), {}
        self._owned[incident.number] = np.zeros(len(taken), bool)
        self._claim(one, row, ~taken)
        self._note_peak(one, row, ~taken, self._score(row, ~taken) if taken.any() else self.chi2[row])
        self._update_blame(one)
        self.changes.append(Change(row, "opened", one.incident))

    def _note_peak(self, one: Open, row: int, own: Bools, chi2: float) -> None:
        if chi2 > (one.incident.chi2 or 0):
            one.incident = replace(
                one.incident, chi2=float(chi2), p_value=float(p_value(chi2, len(self.parts)))
            )
        # Rank at the row with the largest deviation. chi2 builds up over rows, so it often peaks later.
        parts = self.parts[:, row] * own
        oddest = float(np.fmax.reduce(np.abs(self.scored.spreads[parts >= parts.max() / 2, row]), initial=0))
        if oddest > one.oddest or not (one.incident.blame or one.incident.number in self._oddest):
            one.oddest, self._oddest[one.incident.number] = oddest, (row, own.copy())

    def _update_blame(self, one: Open) -> None:
        """Rank the features at the oddest row, and give each its own most extreme reading."""
        parts = one.incident.blame
        if found := self._oddest.pop(one.incident.number, None):
            row, own = found
            share = self._shares(row, own)
            parts = blame.explain(self.scored, row, blame.ranked(share), share)
        parts = tuple(
            replace(extreme.reading, share=part.share)
            if (extreme := one.extremes.get(part.feature))
            else part
            for part in parts
        )
        one.incident = replace(one.incident, blame=parts)

    def _end(self, one: Open, row: int) -> None:
        state = self.state
        self._update_blame(one)
        incident = one.incident
        state.open = tuple(other for other in state.open if other is not one)
        state.ended, state.needed = self.position + row, one.needed
        del self._owned[incident.number]
        accepted = any(change.number == incident.number for change in self.model.origin.accepted)
        self.changes.append(
            Change(row, "resolved", incident.ended(int(self.scored.rows.times[row]), accepted))
        )
