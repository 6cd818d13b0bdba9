"""Takes an entity's `anomaly` and `missing` incidents through a run of scored rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.incidents import blame, extremes
from oddwatch.detect.incidents.anomaly import Anomalies, AnomalyRun, Open
from oddwatch.detect.incidents.missing import AbsenceRun, Absences
from oddwatch.detect.incidents.rules import without_excused
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Change, Incident, Ints
from oddwatch.detect.score import Scored


class Tracked(NamedTuple):
    numbers: Ints  # the number of the newest incident open at each row, or 0
    features: dict[int, tuple[str, ...]]  # the blamed features, by row
    changes: list[Change]


@dataclass
class Tracker:
    pager: Anomalies  # stored under this name, so renaming it changes the format
    absences: Absences

    @classmethod
    def resume(cls, count: int, incidents: Sequence[Incident]) -> Tracker:
        """A tracker for an entity that has had `count` incidents, of which these are still open."""
        going = [
            Open(
                one,
                tuple(part.feature for part in one.blame),
                tried=one.position,
                extremes=extremes.resumed(one.blame),
            )
            for one in incidents
        ]
        anomalies = tuple(one for one in going if one.incident.kind == "anomaly")
        missing = tuple(one for one in going if one.incident.kind == "missing")
        return cls(Anomalies(count, anomalies), Absences(missing))

    @property
    def open(self) -> tuple[Incident, ...]:
        """Oldest first."""
        if not (self.pager.open or self.absences.open):
            return ()
        both = (one.incident for one in (*self.pager.open, *self.absences.open))
        return tuple(sorted(both, key=lambda incident: incident.number))

    @property
    def newest(self) -> int:
        return max((one.incident.number for one in (*self.pager.open, *self.absences.open)), default=0)

    @property
    def idle(self) -> bool:
        """Whether nothing is pending, so that only an anomaly or an empty cell can change the state."""
        return not (self._busy or self.absences.told)

    @property
    def _busy(self) -> bool:
        return bool(self.pager.open or self.pager.outside or self.absences.open)

    def dismiss(self, number: int) -> None:
        for kind in (self.pager, self.absences):
            kind.open = tuple(one for one in kind.open if one.incident.number != number)

    def track(self, scored: Scored, position: int, policy: Policy, real: set[int]) -> Tracked:
        """`position` is that of the first row. Incidents in `real` are never accepted."""
        anomaly, count = scored.chi2 > scored.model.limit, len(scored.rows)
        numbers = np.zeros(count, np.int64)
        parts = without_excused(scored, policy)
        anomaly_run = AnomalyRun(self.pager, scored, parts, position, policy.alert_on == "rows")
        absence_run = AbsenceRun(self.absences, self.pager, scored, position, real)
        # While all is calm, only the rows that could change that are visited.
        stops = np.union1d(np.flatnonzero(anomaly), [*absence_run.rows, count])
        row, away = 0, {}
        while (row := row if self._busy else int(stops[stops.searchsorted(row)])) < count:
            anomaly_run.step(row)
            absence_run.step(row)
            numbers[row] = self.newest
            for one in self.absences.open:
                if one.incident.number == numbers[row]:
                    away[row] = one.features[: tuning.MOST_NAMED]
            row += 1
        anomaly_run.finish()
        absence_run.finish()

        # Rows in an incident blame only features that may page. Other odd rows blame any feature.
        named = np.flatnonzero(anomaly | (numbers > 0))
        blamed = np.where(numbers[named] > 0, parts[:, named], scored.parts[:, named])
        features = dict(zip(named.tolist(), blame.named(scored, blamed, named), strict=True))
        changes = sorted(anomaly_run.changes + absence_run.changes, key=lambda change: change.row)
        return Tracked(numbers, features | away, changes)
