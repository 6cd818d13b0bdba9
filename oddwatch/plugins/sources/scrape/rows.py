"""Turns a /metrics page into rows: counters become rates, and histograms a rate and a mean."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from oddwatch.plugins import BadRow, Context
from oddwatch.plugins.formats.messages import suffix
from oddwatch.plugins.formats.series import Values
from oddwatch.plugins.sources._metric_units import per_second, unit_of
from oddwatch.plugins.sources._node_preset import MOUNT, NodePreset, Total
from oddwatch.plugins.sources.scrape.exposition import Page, Role, Sample, read_labels

INSTANCE = "instance"
MAX_NAME = 480  # the engine refuses a whole row for one name of over 500 characters

_RUNTIME = re.compile(
    r"go_(?!goroutines|threads)|python_gc_|promhttp_|process_(virtual_memory|max_fds|network_)"
    r"|node_scrape_collector_duration"
)
_DATE = re.compile(r"timestamp|(^|_)(start|boot|last_gc)_time")
_MAYBE_DATE = re.compile(r"_(seconds|time|created|at)$")  # a date if it is over 30 years
_AVERAGED = ("_ratio", "_percent", "_celsius", "_volts", "_hertz", "_seconds")  # their sums mean nothing

Texts = tuple[tuple[str, str], ...]  # a row's values under `by`


@dataclass(frozen=True, slots=True)
class _Series:
    key: str  # a digest, since the cursor must not hold the labels in `ignore`, and `s` for a sum
    role: Role
    texts: Texts
    feature: str  # with a preset, the mount
    mean: str | None = None  # the feature that is an average of this series and those like it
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

    def __init__(self, context: Context, instance: str, preset: NodePreset | None, runtime: bool):
        self._context, self._instance, self._preset, self._runtime = context, instance, preset, runtime
        self._totals: dict[str, list[Total]] = defaultdict(list)
        for total in preset.totals if preset else ():
            self._totals[total.metric].append(total)
        self._known: dict[str, _Series | None] = {}  # the last page's series
        self._units: dict[str, str] = dict(preset.units) if preset else {}

    def read(self, page: Page, before: Mapping[str, Any], span: float) -> Reading:
        """`before` is the `counts` of a reading `span` seconds ago."""
        reading, known = Reading(bad=page.bad, units=self._units), self._known
        found: dict[str, float | None] = {}  # by key
        self._known, watched = {}, []
        for sample in page.samples:
            text, name, labels, value, time = sample
            written = f"{page.roles.get(name)} {name} {labels}"
            try:
                series = known[written] if written in known else self._series(sample, page)
                self._known[written] = series
                if series and series.key in found:
                    raise ValueError("the page has this series twice")
            except ValueError as error:
                reading.bad.append(BadRow(text, str(error)))
                continue
            reading.samples += 1
            if not series or (series.maybe_date and value > 1e9):
                continue
            watched.append(series)
            if not math.isfinite(value):
                found[series.key] = None
            elif series.role == "gauge":
                found[series.key] = value
            else:
                reading.counts[series.key] = value if time is None else [value, time]
                found[series.key] = _rate(before.get(series.key), value, time, span)
        if self._preset:
            _add_preset(reading.rows, watched, found, self._preset)
        else:
            _add_features(reading.rows, watched, found)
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
        digest = blake2b(repr((stem, sorted(labels.items()))).encode(), digest_size=8).hexdigest()
        key = digest + ("s" if role == "sum" else "n")
        if INSTANCE in labels:
            labels["exported_instance"] = labels.pop(INSTANCE)  # as Prometheus does
        if INSTANCE in context.by:
            labels[INSTANCE] = self._instance
        texts = tuple((label, labels.pop(label)) for label in context.by if label in labels)
        if self._preset:
            totals = tuple(total for total in self._totals[name] if total.takes(labels))
            role = "counter" if any(total.counter for total in totals) else "gauge"
            return _Series(key, role, texts, labels.get(MOUNT, ""), totals=totals) if totals else None
        tag = suffix({label: value for label, value in labels.items() if label not in context.ignore})
        if len(name + tag) > MAX_NAME:
            raise ValueError(f"a name with its labels has {MAX_NAME} characters at most: `ignore` a label")
        if name + tag in context.by:
            raise ValueError("this metric has the name of a label in `by`")
        unit = unit_of(page.units.get(name, stem))
        units = {name: per_second(unit) if role == "counter" else unit}
        if role in ("count", "sum"):
            units = {f"{stem}_rate": "/s", f"{stem}_mean": unit if role == "sum" else ""}
        features = [base + tag for base in units]
        if stem in context.ignore or not any(map(context.wants, features)):
            return None
        self._units |= {base: unit for base, unit in units.items() if unit}
        maybe_date = role == "gauge" and bool(_MAYBE_DATE.search(name))
        averaged = role == "count" or (role == "gauge" and name.endswith(_AVERAGED))
        return _Series(key, role, texts, features[0], features[-1] if averaged else None, (), maybe_date)


def _rate(before: Any, count: float, time: float | None, span: float) -> float | None:
    if isinstance(before, list):
        before, then = before
        span = span if time is None else time - then
    # A counter that fell was reset, and tells nothing about this span.
    return None if before is None or count < before or span <= 0 else float((count - before) / span)


def _add_features(rows: dict[Texts, Any], watched: list[_Series], found: dict[str, float | None]) -> None:
    """Series that differ only in ignored labels are added up, or averaged."""
    means: dict[tuple[Texts, str], tuple[float, float]] = {}  # a sum, and how many values are in it
    for series in watched:
        if series.role == "sum":
            continue
        row, value = rows[series.texts], found[series.key]
        earlier = row.get(series.feature)
        row[series.feature] = value if earlier is None else earlier + (value or 0)
        if series.mean:
            part, weight = (found.get(series.key[:-1] + "s"), value) if series.role == "count" else (value, 1)
            total, count = means.setdefault((series.texts, series.mean), (0, 0))
            if weight and part is not None:
                means[series.texts, series.mean] = total + part, count + weight
    for (texts, feature), (total, count) in means.items():
        rows[texts][feature] = total / count if count else None


def _add_preset(
    rows: dict[Texts, Values], watched: list[_Series], found: dict[str, float | None], preset: NodePreset
) -> None:
    places: dict[tuple[Texts, str], dict[Total, list[float]]] = defaultdict(lambda: defaultdict(list))
    for series in watched:
        if (value := found[series.key]) is not None:
            for total in series.totals:
                places[series.texts, series.feature][total].append(value)
    for (texts, mount), parts in places.items():
        totals = {total: max(values) if total.largest else sum(values) for total, values in parts.items()}
        features = preset.features(totals, mount)
        rows[texts] |= {name: float(value) for name, value in features.items() if not math.isnan(value)}
