"""The numbers behind each chart. static/charts.js draws them, in the dashboard and in reports."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

from oddwatch.clock import to_micros
from oddwatch.records import Blame, Incident
from oddwatch.store.read.timeline import Point

Chart = dict[str, Any]

MOST_REFITS = 100  # with more, the marks would overlap, so none is drawn
GAP = 20  # the line breaks at a gap this many times the usual one


def scores(
    points: Sequence[Point],
    incidents: Sequence[Incident],
    link: Callable[[Incident], str | None],
    shown: tuple[datetime, datetime] | None = None,
) -> Chart:
    refits = [_ms(new.time) for old, new in pairwise(points) if old.model != new.model]
    line = _with_gaps(points)
    return {
        "kind": "scores",
        **_frame(points, line, incidents, shown),
        "chi2": [point and _short(point.chi2) for point in line],
        "limit": [point and point.limit and _short(point.limit) for point in line],
        "odd": [index for index, point in enumerate(line) if point and point.anomaly],
        "links": [link(incident) for incident in incidents],
        "refits": refits if len(refits) <= MOST_REFITS else [],
    }


def features(points: Sequence[Point], incident: Incident) -> list[tuple[Blame, Chart]]:
    """A chart for each blamed feature whose values the points have."""
    line = _with_gaps(points)
    frame = {"kind": "feature", **_frame(points, line, [incident], None)}
    return [
        (part, frame | {"expected": part.expected, "seen": [p and p.values.get(part.feature) for p in line]})
        for part in incident.blame
        if any(part.feature in point.values for point in points)
    ]


def worth_plotting(incident: Incident) -> list[str]:
    return [part.feature for rank, part in enumerate(incident.blame[:4]) if not rank or part.share >= 0.05]


def model(summary: dict[str, Any]) -> dict[str, Chart]:
    plots = {
        kind: {"kind": kind, **summary[kind]} for kind in ("quantiles", "projection") if summary.get(kind)
    }
    if "projection" in plots:  # with one direction, the sample is spread out by its order
        plots["projection"]["flat"] = summary.get("wlda_components") == 1
    return plots


def _frame(
    points: Sequence[Point],
    line: Sequence[Point | None],
    incidents: Sequence[Incident],
    shown: tuple[datetime, datetime] | None,
) -> Chart:
    first, last = map(_ms, shown or (points[0].time, points[-1].time))
    return {
        "range": [first, max(last, first + 1)],
        "time": [point and _ms(point.time) for point in line],
        "incidents": [
            {"id": each.id, "start": _ms(each.start), "end": _ms(each.end) if each.end else last}
            for each in incidents
        ],
    }


def _with_gaps(points: Sequence[Point]) -> list[Point | None]:
    """None stands where rows are missing, so that no line is drawn across."""
    if len(points) < 2:
        return list(points)
    longest = GAP * median((new.time - old.time).total_seconds() for old, new in pairwise(points))
    line: list[Point | None] = [points[0]]
    for old, new in pairwise(points):
        line += [None, new] if (new.time - old.time).total_seconds() > longest else [new]
    return line


def _ms(moment: datetime) -> float:
    return to_micros(moment) / 1000


def _short(value: float) -> float:
    return float(f"{value:.5g}")
