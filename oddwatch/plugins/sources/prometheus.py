"""PromQL queries as features."""

import math
from typing import Any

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
from oddwatch.plugins.sources._prometheus_api import MILLISECOND, Api, PrometheusOptions, Series, TooMuch

MAX_STEPS = 2_000
"""The most steps in a page. Prometheus refuses over 11,000."""

PAGE_SAMPLES = 200_000

REQUERY_MS = 3_600_000
"""For how many milliseconds the empty steps after the newest row are asked for again."""


class PrometheusSource(Source):
    """Named PromQL queries, from Prometheus or a server with its HTTP API."""

    Options = PrometheusOptions
    options: PrometheusOptions

    def __init__(self, options: PrometheusOptions, context: Context) -> None:
        super().__init__(options, context)
        if clash := context.text_columns & options.queries.keys():
            raise SourceError(
                f'the query "{min(clash)}" has the name of a label in `by` or `label`: rename it'
            )
        self._api = Api(options, context)
        self._queries = {name: query for name, query in options.queries.items() if name not in context.ignore}
        self._steps, self._growth = 60, 2.0

    def read(self, cursor: Any) -> Batch:
        step = self.options.step // MILLISECOND
        # Use the earlier of our clock and the server's, or the cursor could pass samples yet to come.
        now = min(to_micros(self.context.now()) // 1000, self._api.now())
        last = (now - self.options.delay // MILLISECOND) // step * step
        if cursor is not None:
            start = (cursor["time"] // step + 1) * step
        elif self.context.trial:  # the oldest page is often empty, and would show nothing
            start = last - (self._steps - 1) * step
        else:
            start = last - self.options.backfill // MILLISECOND // step * step
        if start > last:
            return Batch()
        end, results = self._page(start, last, step)
        common = {query: (cursor or {}).get("common", {}).get(query) for query in self._queries.values()}
        rows, bad, end = self._rows(results, common, start, end)
        samples = sum(len(series.values) for result in results.values() for series in result)
        steps = (end - start) // step + 1
        fitting = min(BATCH_ROWS * steps // (len(rows) + 1), PAGE_SAMPLES * steps // (samples + 1))
        self._steps = max(min(fitting, math.ceil(self._growth * self._steps), MAX_STEPS), 1)
        newest = to_micros(rows[-1].time) // 1000 if rows else (cursor or {}).get("newest", start - step)
        # Remote write sends its backlog after an outage, so steps that are empty now may yet be filled.
        done = end if end < last else max(newest, last - REQUERY_MS)
        return Batch(rows, {"time": done, "newest": newest, "common": common}, end < last, bad)

    def close(self) -> None:
        self._api.close()

    def _page(self, start: int, last: int, step: int) -> tuple[int, dict[str, list[Series]]]:
        end = min(start + (self._steps - 1) * step, last)
        try:
            return end, {name: self._api.series(name, start, end, step) for name in self._queries}
        except TooMuch:
            if end == start:
                raise
            self._steps = max((end - start) // step // 4, 1)
            self._growth = 1.125  # grow slowly from now on, since too large a page may cost a whole timeout
            return self._page(start, last, step)

    def _rows(
        self, results: dict[str, list[Series]], common: dict[str, Any], start: int, end: int
    ) -> tuple[list[Row], list[BadRow], int]:
        """Join the series by time and entity. Fills in `common`; cuts a page that turned out too long."""
        by, text = self.context.by, self.context.text_columns
        unnamed = text | self.context.ignore
        clashes: dict[str, int] = {}
        joined: dict[tuple[int, tuple[str, ...]], dict[str, float | str | None]] = {}
        for name, result in results.items():
            query = self.options.queries[name]
            others = [{k: v for k, v in series.metric.items() if k not in unnamed} for series in result]
            if common[query] is None and others:
                # Feature names leave out the labels that all series share. Those are chosen once, in the
                # cursor, so that no feature is renamed when other series come and go.
                common[query] = dict(set.intersection(*(set(labels.items()) for labels in others)))
            if common[query]:
                common[query] = {k: v for k, v in common[query].items() if k not in self.context.ignore}
            for series, labels in zip(result, others, strict=True):
                if series.histograms:
                    raise SourceError(f'the query "{name}" gives histograms: wrap it in histogram_quantile()')
                shared = {k: v for k, v in common[query].items() if k not in text}
                labels = dict.fromkeys(shared, "") | labels
                feature = name + suffix({k: v for k, v in labels.items() if shared.get(k) != v})
                entity = tuple(series.metric.get(label, "") for label in by)
                texts = {label: series.metric[label] for label in text if label in series.metric}
                for seconds, value in series.values:
                    if not start <= (at := round(seconds * 1000)) <= end:
                        continue  # a caching front end may widen the range; that step is another page's
                    values = joined.setdefault((at, entity), {})
                    if twice := feature in values:
                        clashes[feature] = min(at, clashes.get(feature, at))
                    values.update(texts)
                    values[feature] = value if math.isfinite(value) and not twice else None
        order = sorted(joined)
        if len(order) > BATCH_ROWS:
            end = order[BATCH_ROWS - 1][0]
        rows = [Row(to_datetime(key[0] * 1000), joined[key]) for key in order if key[0] <= end]
        reason = "several series give this feature for one entity: aggregate them in the query"
        return rows, [BadRow(feature, reason) for feature, at in clashes.items() if at <= end], end


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("prometheus", PrometheusSource)
