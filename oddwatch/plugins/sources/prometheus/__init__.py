"""PromQL queries as features."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from oddwatch.clock import to_datetime, to_micros
from oddwatch.plugins import (
    BATCH_ROWS,
    BadRow,
    Batch,
    Context,
    RegisterSource,
    Row,
    Source,
    SourceError,
    hookimpl,
)
from oddwatch.plugins.formats.messages import suffix
from oddwatch.plugins.sources._node_preset import MOUNT, RULES, NodePreset, Total
from oddwatch.plugins.sources.prometheus.api import MILLISECOND, Api, PrometheusOptions, TooMuch

MAX_STEPS = 2_000
"""The most steps in a page. Prometheus refuses over 11,000."""

PAGE_SAMPLES = 200_000

REQUERY_MS = 3_600_000
"""For how many milliseconds the empty steps after the newest row are asked for again."""


class _Line(NamedTuple):
    """A series within a page."""

    labels: Mapping[str, str]
    steps: NDArray[np.int64]  # counted from the page's start
    values: NDArray[np.float64]


class PrometheusSource(Source):
    """A preset or named PromQL queries, from Prometheus or a server with its HTTP API."""

    Options = PrometheusOptions
    options: PrometheusOptions

    def __init__(self, options: PrometheusOptions, context: Context) -> None:
        super().__init__(options, context)
        if clash := context.text_columns & options.queries.keys():
            raise SourceError(
                f'the query "{min(clash)}" has the name of a label in `by` or `label`: rename it'
            )
        self._api = Api(options, context)
        self._queries = {name: query for name, query in options.queries.items() if context.wants_some(name)}
        self._preset = NodePreset(
            lambda name: bool(options.preset) and name not in options.queries and context.wants_some(name)
        )
        self._asked: dict[str | Total, str] = {
            total: _promql(total, options, context.text_columns) for total in self._preset.totals
        }
        self._asked.update(self._queries.items())
        self._steps, self._growth = 60, 2.0

    @classmethod
    def defaults(cls, options: PrometheusOptions) -> Mapping[str, Any]:
        rules = {name: rule for name, rule in RULES.items() if name not in options.queries}
        return {"by": ["instance"], "features": rules} if options.preset else {}

    def read(self, cursor: Any) -> Batch:
        step = self.options.step // MILLISECOND
        # Use the earlier of our clock and the server's, or the cursor could pass samples yet to come.
        now = min(to_micros(self.context.now()) // 1000, self._api.now())
        last = (now - self.options.delay // MILLISECOND) // step * step
        if cursor is not None:
            start = (cursor["time"] // step + 1) * step
        elif self.context.one_read:  # the oldest page is often empty, and would show nothing
            start = last - (self._steps - 1) * step
        else:
            start = last - self.options.backfill // MILLISECOND // step * step
        if start > last:
            return Batch()
        end, results = self._page(start, last, step)
        common = {query: (cursor or {}).get("common", {}).get(query) for query in self._queries.values()}
        named = [*self._preset_features(results), *self._query_features(results, common)]
        rows, bad = self._rows(named, start, end, step)
        samples = sum(len(line.steps) for result in results.values() for line in result)
        steps = (end - start) // step + 1
        fitting = min(BATCH_ROWS * steps // (len(rows) + 1), PAGE_SAMPLES * steps // (samples + 1))
        self._steps = max(min(fitting, math.ceil(self._growth * self._steps), MAX_STEPS), 1)
        newest = to_micros(rows[-1].time) // 1000 if rows else (cursor or {}).get("newest", start - step)
        # Remote write sends its backlog after an outage, so steps that are empty now may yet be filled.
        done = end if end < last else max(newest, last - REQUERY_MS)
        cursor = {"time": done, "newest": newest, "common": common}
        return Batch(rows, cursor, end < last, bad, units=self._preset.units)

    def close(self) -> None:
        self._api.close()

    def _page(self, start: int, last: int, step: int) -> tuple[int, dict[str | Total, list[_Line]]]:
        end = min(start + (self._steps - 1) * step, last)
        try:
            return self._ask(start, end, step)
        except TooMuch:
            if end == start:
                raise
            self._steps = max((end - start) // step // 4, 1)
            self._growth = 1.125  # grow slowly from now on, since too large a page may cost a whole timeout
            return self._page(start, last, step)

    def _ask(self, start: int, end: int, step: int) -> tuple[int, dict[str | Total, list[_Line]]]:
        """Run every query. A page that turns out too long is cut at once, so that the rest ask for less."""
        results: dict[str | Total, list[_Line]] = {}
        count = most = (end - start) // step + 1
        present: dict[tuple[str, ...], NDArray[np.bool_]] = defaultdict(lambda: np.zeros(most, bool))
        for key, query in self._asked.items():
            name, results[key] = key if isinstance(key, str) else key.metric, []
            for series in self._api.series(name, query, start, start + (count - 1) * step, step):
                if series.histograms:
                    raise SourceError(f'the query "{name}" gives histograms: wrap it in histogram_quantile()')
                steps = np.round((series.values[:, 0] * 1000 - start) / step)
                own = (steps >= 0) & (steps < count)  # a caching front end may widen the range
                line = _Line(series.metric, steps[own].astype(int), series.values[own, 1])
                results[key].append(line)
                present[self._entity(line)][line.steps] = True
            rows = np.cumsum(sum(present.values(), np.zeros(most, int)))
            count = min(count, int(rows.searchsorted(BATCH_ROWS)) + 1)
        return start + (count - 1) * step, results

    def _entity(self, line: _Line) -> tuple[str, ...]:
        return tuple(line.labels.get(label, "") for label in self.context.by)

    def _preset_features(self, results: dict[str | Total, list[_Line]]) -> Iterator[tuple[str, _Line]]:
        places: dict[frozenset[tuple[str, str]], dict[Total, _Line]] = defaultdict(dict)
        for total in self._preset.totals:
            for line in results[total]:
                places[frozenset(line.labels.items())][total] = line
        for place, lines in places.items():
            labels, (steps, table) = dict(place), _aligned(list(lines.values()))
            totals = dict(zip(lines, table, strict=True))
            for name, values in self._preset.features(totals, labels.get(MOUNT, "")).items():
                known = ~np.isnan(values)
                yield name, _Line(labels, steps[known], values[known])

    def _query_features(
        self, results: dict[str | Total, list[_Line]], common: dict[str, Any]
    ) -> Iterator[tuple[str, _Line]]:
        """Name each series of the monitor's own queries. Fills in `common`."""
        text, ignore = self.context.text_columns, self.context.ignore
        for name, query in self._queries.items():
            others = [
                {k: v for k, v in line.labels.items() if k not in text and k not in ignore}
                for line in results[name]
            ]
            if common[query] is None and others:
                # Feature names leave out the labels that all series share. Those are chosen once, in the
                # cursor, so that no feature is renamed when other series come and go.
                common[query] = dict(set.intersection(*(set(labels.items()) for labels in others)))
            if common[query]:
                common[query] = {k: v for k, v in common[query].items() if k not in ignore}
            for line, labels in zip(results[name], others, strict=True):
                shared = {k: v for k, v in common[query].items() if k not in text}
                labels = dict.fromkeys(shared, "") | labels
                yield name + suffix({k: v for k, v in labels.items() if shared.get(k) != v}), line

    def _rows(
        self, named: list[tuple[str, _Line]], start: int, end: int, step: int
    ) -> tuple[list[Row], list[BadRow]]:
        """Join the series by time and entity."""
        joined: dict[tuple[str, ...], dict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
        clashes: dict[str, None] = {}
        last = (end - start) // step
        for feature, line in named:
            rows, kept = joined[self._entity(line)], line.steps <= last
            texts = {label: line.labels[label] for label in self.context.text_columns & line.labels.keys()}
            cells = np.where(np.isfinite(line.values), line.values, None)[kept]  # type: ignore[call-overload]
            for at, cell in zip(line.steps[kept].tolist(), cells.tolist(), strict=True):
                values = rows[at]
                if feature in values:
                    clashes[feature] = cell = None
                values[feature] = cell
                values |= texts
        times = [to_datetime((start + at * step) * 1000) for at in range(last + 1)]
        order = sorted((at, entity) for entity, rows in joined.items() for at in rows)
        reason = "several series give this feature for one entity: aggregate them in the query"
        bad = [BadRow(feature, reason) for feature in clashes]
        return [Row(times[at], joined[entity][at]) for at, entity in order], bad


def _aligned(lines: list[_Line]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The steps at which any line has a value, and a table of lines x steps."""
    steps = np.unique(np.concatenate([line.steps for line in lines]))
    table = np.full((len(lines), len(steps)), np.nan)
    for row, line in zip(table, lines, strict=True):
        row[steps.searchsorted(line.steps)] = line.values
    return steps, table


def _promql(total: Total, options: PrometheusOptions, text_columns: frozenset[str]) -> str:
    def quote(text: str) -> str:
        return orjson.dumps(text).decode()

    def by(*labels: str) -> str:
        names = sorted({*text_columns, *labels})
        return f"by ({', '.join(n if n.isidentifier() else quote(n) for n in names)})"

    matchers = [f"{label}=~{quote(pattern)}" for label, pattern in total.only]
    matchers += [f"{label}!~{quote(pattern)}" for label, pattern in total.without]
    matchers.append(options.match.strip().removeprefix("{").removesuffix("}"))
    series = f"{total.metric}{{{','.join(filter(None, matchers))}}}"
    if total.counter:
        # Two steps may hold under two samples; then take the last two. `and` ends it with the series.
        window = 2 * options.step // MILLISECOND
        series = f"(rate({series}[{window}ms]) or irate({series}[11m])) and {series}"
    # A host that two jobs scrape must count once.
    each = f"max {by('instance', *total.parts)} ({series})"
    return f"{'max' if total.largest else 'sum'} {by(*{MOUNT}.intersection(total.parts))} ({each})"


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("prometheus", PrometheusSource)
