"""The charts of one entity that was replayed in memory, for a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddwatch.clock import to_datetime, to_micros
from oddwatch.engine.entity import Entity
from oddwatch.engine.series import entity_series
from oddwatch.records import Incident
from oddwatch.series.thinning import FeatureSeries, thin
from oddwatch.store.read.marks import MOST_REFITS, Span
from oddwatch.store.read.timeline import CONTEXT_ROWS, POINTS, Point
from oddwatch.store.write.incidents import UnitOf
from oddwatch.web import charts

FEATURES = 4  # the oddest of an entity are charted over its whole time
WHOLE_POINTS = 2_400  # more than the dashboard's, since zooming cannot fetch more


class Replayed:
    def __init__(
        self, entity: Entity, incidents: Sequence[Incident], explained: set[int], unit: UnitOf
    ) -> None:
        """Only the `explained` incidents have a section to link to."""
        self._entity, self._incidents, self._explained = entity, incidents, explained
        self._series = entity_series(entity)
        self._unit = unit
        stretches = entity.stretches
        times = np.concatenate([stretch.rows.times for stretch in stretches])
        order = times.argsort(kind="stable")
        self._times = times[order]
        self._chi2 = np.concatenate([stretch.verdicts.chi2 for stretch in stretches])[order]
        self._stretch = np.repeat(np.arange(len(stretches)), [len(one.rows) for one in stretches])[order]

    def whole(self) -> dict[str, Any]:
        first, last = int(self._times[0]), int(self._times[-1])
        every = thin(self._series, first, last + 1)
        oddest = [one.feature for one in sorted(every, key=lambda one: -one.oddness)[:FEATURES]]
        return self._charts(first, last, oddest, WHOLE_POINTS) | {"total": len(every)}

    def around(self, incident: Incident) -> dict[str, Any]:
        """The incident's rows, and as many again before and after them."""
        times = self._times
        first = int(times.searchsorted(to_micros(incident.start)))
        end = int(times.searchsorted(to_micros(incident.end), "right")) if incident.end else len(times)
        margin = max(end - first, CONTEXT_ROWS)
        since, last = times[max(first - margin, 0)], times[min(end + margin, len(times)) - 1]
        return self._charts(int(since), int(last), charts.worth_plotting(incident), POINTS)

    def last_model(self) -> dict[str, Any]:
        summary = dict(self._entity.fits[-1].summary) if self._entity.fits else {}
        return {"summary": summary, "plots": charts.model(summary)}

    def _charts(self, first: int, last: int, features: list[str], points: int) -> dict[str, Any]:
        def link(span: Span) -> str | None:
            return f"#incident-{span.incident}" if span.incident in self._explained else None

        spans = [Span(to_micros(i.start), to_micros(i.end) if i.end else last, i.id) for i in self._incidents]
        refits = [fit.window_end for fit in self._entity.fits if first <= fit.window_end <= last]
        shaded = sorted(span for span in spans if span.end >= first)
        return {
            "axis": charts.time_axis(first, last, shaded, refits if len(refits) <= MOST_REFITS else [], link),
            "scores": self._scores(first, last, points),
            "features": list(map(charts.feature, self._features(first, last, features, points))),
        }

    def _features(self, first: int, last: int, names: list[str], points: int) -> list[FeatureSeries]:
        found = {one.feature: one for one in thin(self._series, first, last + 1, names, points)}
        return [replace(found[name], unit=self._unit(name)) for name in names if name in found]

    def _scores(self, first: int, last: int, count: int) -> charts.Chart | None:
        """The oddest row in each of `count` stretches of time."""
        times, chi2 = self._times, self._chi2
        kept = np.flatnonzero((times >= first) & (times <= last) & ~np.isnan(chi2))
        if thinned := len(kept) > count:
            bucket = (times[kept] - first) // ((last - first) // count + 1)
            order = np.lexsort((-chi2[kept], bucket))
            kept = kept[order[np.unique(bucket[order], return_index=True)[1]]]
        return charts.scores([self._point(row) for row in kept.tolist()], thinned)

    def _point(self, row: int) -> Point:
        verdicts, chi2 = self._entity.stretches[self._stretch[row]].verdicts, float(self._chi2[row])
        return Point(
            time=to_datetime(int(self._times[row])),
            chi2=chi2,
            limit=verdicts.envelope,
            page_at=verdicts.page_at,
            anomaly=chi2 > verdicts.envelope,
            incident=None,
            model=None,
        )
