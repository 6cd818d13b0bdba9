"""/metrics pages, read directly."""

import time
from collections.abc import Mapping
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import Any, ClassVar

from oddwatch.plugins import BadRow, Batch, Context, RegisterSource, Row, Source, SourceError, hookimpl
from oddwatch.plugins.sources._node_preset import RULES, NodePreset
from oddwatch.plugins.sources.scrape.exposition import read_page
from oddwatch.plugins.sources.scrape.rows import INSTANCE, PageReader
from oddwatch.plugins.sources.scrape.targets import Request, ScrapeOptions, Target, instances

FIRST_SPAN = 1.0
"""Seconds over which a new monitor's first rates are measured."""

PATIENCE = 1.0
"""Seconds for which a read waits for pages. Slower ones go into a later batch."""

LONG_GAP = 600.0
"""Seconds after which old counts may give no rate, since it would be an average over an outage."""

BAD_LINES = 10
"""How many of a page's bad lines are kept."""


@dataclass
class _Round:
    """What one read has found so far."""

    cursor: dict[str, Any]  # by instance: its counts, when they were read, and how long after the last
    failed: list[Request] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    samples: int = 0


class ScrapeSource(Source):
    """Pages of metrics in Prometheus's text format or OpenMetrics, with no Prometheus."""

    Options = ScrapeOptions
    options: ScrapeOptions
    poll = 15.0
    has_history = False
    # Without these minimums, an idle process would page for one more thread or a megabyte.
    features: ClassVar = {
        "process_cpu_seconds_total": {"min_change": 0.2},
        "process_resident_memory_bytes": {"direction": "up", "min_change": 100e6},
        "process_open_fds": {"direction": "up", "min_change": 50},
        "process_threads": {"direction": "up", "min_change": 20},
        "go_threads": {"direction": "up", "min_change": 20},
        "go_goroutines": {"direction": "up", "min_change": 100},
    }

    def __init__(self, options: ScrapeOptions, context: Context) -> None:
        super().__init__(options, context)
        urls, tls = instances(options.urls), options.ssl_context()
        if len(urls) > 1 and INSTANCE not in context.by:
            raise SourceError('each of several urls is an entity: add "instance" to `by`')
        preset = NodePreset(context.wants_some) if options.preset else None
        self._targets = {name: Target(name, url, options, tls, context.now) for name, url in urls.items()}
        self._readers = {name: PageReader(context, name, preset, options.runtime) for name in urls}
        self._asked: dict[str, Request] = {}
        self._down: dict[str, str] = {}  # why each target's last request failed

    @classmethod
    def defaults(cls, options: ScrapeOptions) -> Mapping[str, Any]:
        # Also for one URL, so that it keeps its history when a second is added.
        return {"by": [INSTANCE], "features": RULES if options.preset else cls.features}

    def read(self, cursor: Any) -> Batch:
        if cursor is None:
            cursor = self._scrape({}, everyone=True).cursor
            time.sleep(FIRST_SPAN)
        found = self._scrape({n: cursor[n] for n in self._targets if n in cursor}, self.context.once)
        if self.context.by == (INSTANCE,):
            self._show_silences(found)
        joined = max(found.samples - len(found.rows), 0)
        return Batch(found.rows, found.cursor, bad=found.bad, joined=joined, units=found.units)

    def close(self) -> None:
        for target in self._targets.values():
            target.close()

    def _scrape(self, cursor: dict[str, Any], everyone: bool) -> _Round:
        found, now = _Round(cursor), self.context.now()
        self._collect(found)
        new = {name: target.ask(now) for name, target in self._targets.items() if name not in self._asked}
        self._asked |= new
        answers = [request.answer for request in new.values()]
        wait(answers, self.options.timeout.total_seconds() if everyone else PATIENCE)
        self._collect(found)
        if len(self._down) == len(self._targets) and not found.samples:
            others = f" ({len(self._down)} targets fail)" if len(self._down) > 1 else ""
            raise SourceError(next(iter(self._down.values())) + others)
        return found

    def _show_silences(self, found: _Round) -> None:
        """Empty rows show a silence where no wait can: in `--once`, or of a target that never answered."""
        for name, moment, *_ in found.failed:
            if name not in found.cursor:  # only an entity that has had a value can fall silent
                found.cursor[name] = None
                found.rows.append(Row(moment, {INSTANCE: name, "up": 0.0}))
            elif self.context.once or found.cursor[name] is None:
                found.rows.append(Row(moment, {INSTANCE: name}))

    def _collect(self, found: _Round) -> None:
        """Take in the requests that have ended, or run out of time."""
        for name, request in list(self._asked.items()):
            if not request.answer.done() and time.monotonic() < request.deadline:
                continue
            del self._asked[name]
            try:
                self._take(request, found)
                self._down.pop(name, None)
            except SourceError as error:
                self._down[name] = f"{name} {error}"
                found.bad.insert(0, BadRow(name, self._down[name]))  # the first is the one that is logged
                found.failed.append(request)

    def _take(self, request: Request, found: _Round) -> None:
        name = request.instance
        if not request.answer.done():
            raise SourceError(self._targets[name].slow)
        body, open_metrics, at = request.answer.result()
        if open_metrics and not body.rstrip().endswith(b"# EOF"):
            raise SourceError("gave a page that is cut short: it lacks # EOF")
        page = read_page(body, open_metrics)
        if not page.samples:  # its text is not kept, since a login page may quote the URL
            raise SourceError("gave no metrics: check the URL's path")
        last = found.cursor.get(name) or {"at": at, "span": 0, "counts": {}}
        span = at - last["at"]
        usual = self.context.once or span <= max(LONG_GAP, 3 * last["span"])
        reading = self._readers[name].read(page, last["counts"] if usual else {}, span)
        if self.options.preset and not (reading.rows or reading.counts):
            raise SourceError("gave none of node_exporter's metrics, which the preset needs")
        found.cursor[name] = {"at": at, "span": span, "counts": reading.counts}
        found.rows += [Row(request.time, values | dict(texts)) for texts, values in reading.rows.items()]
        found.bad += [BadRow(text[:1000], f"{name}: {why}") for text, why in reading.bad[:BAD_LINES]]
        if (more := len(reading.bad) - BAD_LINES) > 0:
            found.bad.append(BadRow(name, f"{name}: {more:,} more lines could not be read"))
        found.units |= reading.units
        found.samples += reading.samples


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("scrape", ScrapeSource)
