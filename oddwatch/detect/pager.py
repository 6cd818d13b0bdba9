"""Incidents: when one opens, and when and why it ends."""

from dataclasses import dataclass, replace

import numpy as np

from oddwatch.detect.evidence import Evidence
from oddwatch.detect.rows import Change, Incident, Ints
from oddwatch.detect.scorer import HOLD

CALM_ROWS = 6  # end an incident
MOST_CALM_ROWS = 48  # however much it has flapped
ECHO_ROWS = 36  # the longest for which moving averages keep an incident open
RELAPSE = 4  # an incident that opens within this many calm spells of the last one is flapping


@dataclass
class Pager:
    count: int = 0  # incidents so far
    incident: Incident | None = None
    age: int = 0  # rows since the incident opened, or since a refit last tried to accept it
    calm: int = 0  # rows since it was last borne out
    stale: int = 0  # rows since one showed it afresh, and not as an echo
    needed: int = CALM_ROWS
    ended: int | None = None  # the position at which the last incident was resolved
    relearned: bool = False  # the model changed under the incident, and no row has borne it out since
    excused: int = 0  # urgent rows let pass, as a familiar spike or an echo

    @property
    def ebbing(self) -> bool:
        """The open incident's cause may be over already."""
        return self.incident is not None and 0 < self.stale <= self.needed + ECHO_ROWS

    def run(self, evidence: Evidence, position: int) -> tuple[Ints, list[Change]]:
        """The incident open at each row, and the changes. `position` is that of the first row."""
        urgency, chi2 = evidence.urgency, evidence.scored.chi2
        numbers, changes = np.zeros(len(urgency), np.int64), []
        urgent = np.flatnonzero(urgency >= 1)
        row, peak = 0, None
        while row < len(numbers):
            if self.incident is None and not self.excused:
                upcoming = urgent.searchsorted(row)
                if upcoming == len(urgent):
                    break
                row = int(urgent[upcoming])
            if self.incident is None:
                if self._is_news(evidence, row):
                    changes.append(Change(row, "opened", self._open(evidence, row, position + row)))
            else:
                self._follow(urgency[row], self.incident.number in evidence.model.origin.accepted)
                self.stale = 0 if evidence.fresh(row) else self.stale + 1
                if urgency[row] >= HOLD and chi2[row] > (
                    self.incident.chi2 or 0 if peak is None else chi2[peak]
                ):
                    peak = row
                if self.calm >= (1 if evidence.by_row else self.needed):
                    ended = self._end(_at_peak(self.incident, evidence, peak), int(evidence.times[row]))
                    changes.append(Change(row, "resolved", ended))
                    self.ended, peak = position + row, None
            numbers[row] = self.incident.number if self.incident else 0
            row += 1
        if self.incident:
            self.incident = _at_peak(self.incident, evidence, peak)
        return numbers, changes

    def _is_news(self, evidence: Evidence, row: int) -> bool:
        if evidence.urgency[row] < HOLD:
            self.excused = 0
        if not evidence.urgency[row] >= 1:
            return False
        self.excused += 1
        if evidence.echo(row):
            return False
        return self.excused > 2 * evidence.model.spikes.longest or not evidence.familiar(row)

    def _open(self, evidence: Evidence, row: int, position: int) -> Incident:
        flapping = self.ended is not None and position - self.ended <= RELAPSE * self.needed
        self.needed = min(4 * self.needed, MOST_CALM_ROWS) if flapping else CALM_ROWS
        self.count += 1
        self.age, self.calm, self.stale, self.relearned, self.excused = 1, 0, 0, False, 0
        self.incident = _at_peak(
            Incident(self.count, int(evidence.times[row]), 0, 1, (), position=position), evidence, row
        )
        return self.incident

    def _follow(self, urgency: float, accepted: bool) -> None:
        self.age += 1
        if urgency >= HOLD:
            # A fault that comes and goes must stay away for longer than it has yet.
            if urgency >= 1:
                self.needed = min(max(self.needed, 3 * self.calm), MOST_CALM_ROWS)
            self.calm = 0
            self.relearned &= accepted and bool(urgency < 1)
        elif urgency < HOLD:
            self.calm += 1

    def _end(self, incident: Incident, time: int) -> Incident:
        self.incident = None
        ended = replace(incident, end=max(time, incident.start))
        return replace(ended, reason="accepted" if self.relearned else "recovered")


def _at_peak(incident: Incident, evidence: Evidence, row: int | None) -> Incident:
    if row is None:
        return incident
    chi2, p_value = float(evidence.scored.chi2[row]), float(evidence.scored.p_value[row])
    return replace(incident, chi2=chi2, p_value=p_value, blame=evidence.explain(row) or incident.blame)
