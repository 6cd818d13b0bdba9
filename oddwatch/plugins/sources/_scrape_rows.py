"""Turns a /metrics page into rows: counters become rates, and histograms a rate and a mean."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from oddwatch.plugins import BadRow, Context
from oddwatch.plugins.formats.messages import suffix
from oddwatch.plugins.sources._exposition import Page, Role, Sample, read_labels
from oddwatch.plugins.sources._metric_units import per_second, unit_of
from oddwatch.plugins.sources._node_preset import MOUNT, NodePreset, Total

INSTANCE = "instance"
MAX_NAME = 480  # the engine refuses a whole row for one name of over 500 characters

_RUNTIME = re.compile(
    r"go_(?!goroutines|threads)|python_gc_|promhttp_|process_(virtual_memory|max_fds|network_)"
    r"|node_scrape_collector_duration"
)
_DATE = re.compile(r"timestamp|(^|_)(start|boot|last_gc)_time")
_MAYBE_DATE = re.compile(r"_(seconds|time|created|at)$")  # a date if it is over 30 years
_AVERAGED = ("_ratio", "_percent", "_celsius", "_volts", "_hertz", "_seconds")  # their sums mean nothing

Texts = tuple[tuple[str, str], ...]  # a row's values under `by` and `label`
Values = dict[str, float | str | None]


class _Series(NamedTuple):
    key: str  # a digest, since the cursor must not hold the labels in `ignore`
    role: Role
    texts: Texts
    feature: str  # for a histogram, its rate; with a preset, the mount
    mean: str = ""  # a histogram's other feature
    totals: tuple[Total, ...] = ()
    maybe_date: bool = False


@dataclass
class Reading:
    rows: dict[Texts, Values] = field(default_factory=lambda: defaultdict(dict))
    counts: dict[str, Any] = field(default_factory=dict)  # by key: a count, or a count and its own time
    units: dict[str, str] = field(default_factory=dict)
    bad: list[BadRow] = field(default_factory=list)
    samples: int = 0


class PageReader:
    """Reads one target's pages."""

    def __init__(self, context: Context, own: Mapping[str, str], preset: NodePreset | None, runtime: bool):
        self._context, self._own, self._preset, self._runtime = context, own, preset, runtime
        self._totals: dict[str, list[Total]] = defaultdict(list)
        for total in preset.totals if preset else ():
            self._totals[total.metric].append(total)
        self._known: dict[tuple[str, str, Role | None], _Series | None] = {}  # the last page's series
        self._units: dict[str, str] = dict(preset.units) if preset else {}

    def read(self, page: Page, before: Mapping[str, Any], span: float) -> Reading:
        """`before` is the `counts` of a reading `span` seconds ago."""
        reading, known, seen = Reading(bad=page.bad, units=self._units), self._known, set()
        self._known, found = {}, []
        for sample in page.samples:
            written = sample.name, sample.labels, page.roles.get(sample.name)
            try:
                series = known[written] if written in known else self._series(sample, page)
                self._known[written] = series
                if series and series.key in seen:
                    raise ValueError("the page has this series twice")
            except ValueError as error:
                reading.bad.append(BadRow(sample.text, str(error)))
                continue
            reading.samples += 1
            if series and not (series.maybe_date and sample.value > 1e9):
                seen.add(series.key)
                value = sample.value if math.isfinite(sample.value) else None
                if series.role != "gauge" and value is not None:
                    reading.counts[series.key] = value if sample.time is None else [value, sample.time]
                    value = _rate(before.get(series.key), sample, span)
                found.append((series, value))
        if self._preset:
            _add_preset(reading.rows, found, self._preset)
        else:
            _add_features(reading.rows, found)
        return reading

    def _series(self, sample: Sample, page: Page) -> _Series | None:
        """What a series stands for, or None if it is not watched."""
        name, context = sample.name, self._context
        role = page.roles.get(name) or ("counter" if name.endswith("_total") else "gauge")
        if self._preset and name not in self._totals:
            return None
        if role == "gauge" and (name.endswith("_info") or _DATE.search(name)):
            return None
        if not self._runtime and _RUNTIME.match(name):
            return None
        labels = read_labels(sample.labels)
        stem = name.removesuffix(f"_{role}") if role in ("count", "sum") else name
        key = blake2b(repr((stem, sorted(labels.items()))).encode(), digest_size=8).hexdigest() + role[-1]
        if INSTANCE in labels:
            labels["exported_instance"] = labels.pop(INSTANCE)  # as Prometheus does
        labels |= self._own
        texts = tuple((label, labels.pop(label)) for label in sorted(context.text_columns & labels.keys()))
        if self._preset:
            totals = tuple(total for total in self._totals[name] if total.takes(labels))
            role = "counter" if any(total.counter for total in totals) else "gauge"
            return _Series(key, role, texts, labels.get(MOUNT, ""), totals=totals) if totals else None
        tag = suffix({label: value for label, value in labels.items() if label not in context.ignore})
        if len(name + tag) > MAX_NAME:
            raise ValueError(f"a name with its labels has {MAX_NAME} characters at most: `ignore` a label")
        if name + tag in context.text_columns:
            raise ValueError("this metric has the name of a label in `by` or `label`")
        unit = unit_of(page.units.get(name, stem))
        units = {name: per_second(unit) if role == "counter" else unit}
        if role in ("count", "sum"):
            units = {f"{stem}_rate": "/s", f"{stem}_mean": unit if role == "sum" else ""}
        features = [base + tag for base in units]
        if not any(map(context.wants, features)):
            return None
        self._units |= {base: unit for base, unit in units.items() if unit}
        maybe_date = role == "gauge" and bool(_MAYBE_DATE.search(name))
        return _Series(key, role, texts, features[0], features[-1], maybe_date=maybe_date)


def _rate(before: Any, sample: Sample, span: float) -> float | None:
    if isinstance(before, list):
        before, then = before
        span = sample.time - then if sample.time is not None and then is not None else span
    # A counter that fell was reset, and tells nothing about this span.
    return (
        (sample.value - before) / span if before is not None and sample.value >= before and span > 0 else None
    )


def _add_features(rows: dict[Texts, Values], found: list[tuple[_Series, float | None]]) -> None:
    """Series that differ only in ignored labels are added up."""
    cells: dict[tuple[Texts, str], list[float]] = defaultdict(list)
    means: dict[tuple[Texts, str], list[tuple[float, float]]] = defaultdict(list)
    sums = {series.key[:-1]: value for series, value in found if series.role == "sum"}
    for series, value in found:
        if series.role == "sum":
            continue
        cell = cells[series.texts, series.feature]
        if value is not None:
            cell.append(value)
        if series.role == "count":
            pairs = means[series.texts, series.mean]
            if value and (total := sums.get(series.key[:-1])) is not None:
                pairs.append((total, value))
    for (texts, feature), cell in cells.items():
        averaged = len(cell) > 1 and feature.partition("{")[0].endswith(_AVERAGED)
        rows[texts][feature] = sum(cell) / (len(cell) if averaged else 1) if cell else None
    for (texts, feature), pairs in means.items():
        rows[texts][feature] = sum(s for s, _ in pairs) / sum(n for _, n in pairs) if pairs else None


def _add_preset(
    rows: dict[Texts, Values], found: list[tuple[_Series, float | None]], preset: NodePreset
) -> None:
    places: dict[tuple[Texts, str], dict[Total, list[float]]] = defaultdict(lambda: defaultdict(list))
    for series, value in found:
        for total in series.totals if value is not None else ():
            places[series.texts, series.feature][total].append(value or 0.0)
    for (texts, mount), parts in places.items():
        totals = {total: max(values) if total.largest else sum(values) for total, values in parts.items()}
        features = preset.features(totals, mount)
        rows[texts] |= {name: float(value) for name, value in features.items() if not math.isnan(value)}
