"""Features that stop arriving while others go on."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.incidents import blame
from oddwatch.detect.incidents.anomaly import Anomalies, Open
from oddwatch.detect.rows import Change, Incident, Ints
from oddwatch.detect.score import Scored


@dataclass
class Absences:
    open: tuple[Open, ...] = ()  # each incident lists the features that are still missing
    told: tuple[str, ...] = ()  # missing features that have already had an incident


class AbsenceRun:
    """Opens and ends an entity's `missing` incidents over one run of scored rows."""

    def __init__(
        self, absences: Absences, anomalies: Anomalies, scored: Scored, position: int, real: set[int]
    ) -> None:
        self.absences, self.anomalies, self.scored = absences, anomalies, scored
        self.position, self.real = position, real
        self.changes: list[Change] = []
        self._names = np.array(scored.model.names, dtype=object)
        told = np.isin(self._names, absences.told) if absences.told else np.zeros(len(self._names), bool)
        self._overdue = scored.absent >= scored.absence
        if told.any():  # a reported feature opens no new incident until it has come back
            self._overdue &= ~(told[:, None] & np.logical_and.accumulate(scored.absent > 0, axis=1))
        self._overdue[:, 1:] &= ~self._overdue[:, :-1].copy()

    @property
    def rows(self) -> Ints:
        """The rows at which an incident may open."""
        return np.flatnonzero(self._overdue.any(axis=0))

    def step(self, row: int) -> None:
        absences, rows = self.absences, self.scored.rows
        for one in absences.open:
            away = np.isnan(rows[row : row + 1].columns(one.features)[0])
            one.features = tuple(name for name, gone in zip(one.features, away, strict=True) if gone)
            lasted = self.position + row - one.incident.position >= self.scored.model.origin.patience
            if not one.features or (lasted and one.incident.number not in self.real):
                absences.open = tuple(other for other in absences.open if other is not one)
                ended = one.incident.ended(int(rows.times[row]), accepted=bool(one.features))
                self.changes.append(Change(row, "resolved", ended))
        if self._overdue.shape[1] > row and self._overdue[:, row].any():
            self._open(row)

    def finish(self) -> None:
        away = self._names[self.scored.absent[:, -1] >= self.scored.absence[:, 0]]
        kept = self._names[self.scored.absent[:, -1] >= len(self.scored.rows)]
        waiting = (name for one in self.absences.open for name in one.features)
        self.absences.told = tuple(sorted({*away, *waiting, *set(self.absences.told).intersection(kept)}))

    def _open(self, row: int) -> None:
        """Open one incident for all the features that stopped at about the same time."""
        scored, taken = self.scored, [name for one in self.absences.open for name in one.features]
        free = np.isfinite(scored.absence[:, 0]) & ~np.isin(self._names, taken)
        if not (due := self._overdue[:, row] & free).any():
            return
        absent = scored.absent[:, row]
        since = absent[due].max()
        gone = np.flatnonzero(
            due | (free & (absent <= 2 * since) & (absent >= min(since, tuning.LASTING_ROWS) / 2))
        )
        self.anomalies.count += 1
        parts = blame.explain(scored, row, gone.tolist(), np.full(len(free), 1 / len(gone)))
        time, position = int(scored.rows.times[row]), self.position + row
        incident = Incident(self.anomalies.count, time, None, None, parts, kind="missing", position=position)
        self.absences.open += (Open(incident, tuple(self._names[gone])),)
        self.changes.append(Change(row, "opened", incident))
