"""The numbers behind each chart. static/figures.js draws them, in the dashboard and in reports."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oddwatch.clock import to_micros
from oddwatch.detect.rows import Floats, Ints
from oddwatch.display.values import multiple
from oddwatch.records import Incident
from oddwatch.series.thinning import FeatureSeries
from oddwatch.store.read.marks import Span
from oddwatch.store.read.timeline import Point

Chart = dict[str, Any]

GAP = 20  # a line breaks at a gap this many times the usual one
THINNED_GAP = 0.015  # and, once thinned, only at a gap of this share of its length
DIGITS = 5


def time_axis(
    first: int, last: int, spans: Sequence[Span], refits: Sequence[int], link: Callable[[Span], str | None]
) -> Chart:
    """What the charts on one time axis share. Its times, like theirs, are in milliseconds."""
    return {
        "range": [first / 1000, max(last, first + 1000) / 1000],
        "incidents": [
            {"start": span.start / 1000, "end": min(span.end, last) / 1000, "link": link(span)}
            | {
                "name": f"incident {span.incident}"
                if span.incidents == 1
                else f"{span.incidents:,} incidents"
            }
            for span in spans
            if span.start <= last
        ],
        "refits": [time / 1000 for time in refits],
    }


def scores(points: Sequence[Point], thinned: bool) -> Chart | None:
    if not points:
        return None
    times = np.array([to_micros(point.time) for point in points])
    chi2, envelope, page_at = np.array([(p.chi2, p.limit, p.page_at) for p in points], float).T
    lines = _lines(times, thinned, DIGITS, chi2=chi2, envelope=envelope, page_at=page_at)
    return {"kind": "scores", "thinned": thinned, **lines}


def feature(one: FeatureSeries) -> Chart:
    """Its values are in the multiple of their unit that suits them, such as GB."""
    size, unit = multiple(float(np.nanmax(np.abs(one.seen), initial=0)), one.unit or "")
    values = {name: getattr(one, name) / size for name in ("seen", "expected", "low", "high")}
    digits = _digits(one.seen)
    about = {"name": one.feature, "unit": unit.strip(), "oddness": round(one.oddness, 1), "digits": digits}
    return {
        "kind": "feature",
        "thinned": one.thinned,
        **about,
        **_lines(one.times, one.thinned, digits, **values),
    }


def worth_plotting(incident: Incident) -> list[str]:
    return [part.feature for rank, part in enumerate(incident.blame[:4]) if not rank or part.share >= 0.05]


def model(summary: dict[str, Any]) -> dict[str, Chart]:
    plots = {
        kind: {"kind": kind, **summary[kind]} for kind in ("quantiles", "projection") if summary.get(kind)
    }
    if "projection" in plots:  # with one direction, the sample is spread out by its order
        plots["projection"]["flat"] = summary.get("wlda_components") == 1
    return plots


def _digits(values: Floats) -> int:
    """More for values that move little beside their level."""
    known = values[np.isfinite(values)]
    if not len(known) or known.min() == known.max():
        return DIGITS
    low, level, high = np.quantile(known, [0.1, 0.5, 0.9]).tolist()
    ratio = abs(level) / ((high - low) or float(np.ptp(known)))
    return min(DIGITS + int(np.log10(max(ratio, 1))), 15)


def _lines(times: Ints, thinned: bool, digits: int, **lines: Floats) -> Chart:
    """NaN, which becomes null, is put in where rows are missing, so that no line is drawn across."""
    gaps = np.diff(times)
    longest = GAP * np.median(gaps[gaps > 0]) if gaps.any() else 0
    breaks = np.flatnonzero(gaps > max(longest, thinned * THINNED_GAP * gaps.sum())) + 1
    return {
        "time": (np.insert(times, breaks, times[breaks - 1]) / 1000).tolist(),
        **{
            name: [float(f"{value:.{digits}g}") for value in np.insert(line, breaks, np.nan).tolist()]
            for name, line in lines.items()
        },
    }
