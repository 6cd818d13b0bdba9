"""The Prometheus metrics at /metrics. Each daemon reports the monitors that it holds."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from oddwatch.clock import SECOND
from oddwatch.daemon.service import Daemon
from oddwatch.store.database import StoreError
from oddwatch.store.read.metrics import Figures, load_figures

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"  # which every Prometheus reads
KINDS = "anomaly", "missing", "silence", "broken"
STORE_SECONDS = 3.0  # well under Prometheus's default scrape timeout of 10 s

_readings: WeakKeyDictionary[Daemon, Future[Figures]] = WeakKeyDictionary()
_lock = threading.Lock()


def exposition(daemon: Daemon) -> tuple[bytes, str]:
    """The body and its content type. If the store is away, only the in-memory metrics are included."""
    registry = CollectorRegistry()
    registry.register(_Scrape(daemon))
    ProcessCollector(registry=registry)
    return generate_latest(registry), CONTENT_TYPE


class _Scrape(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        daemon, figures = self._daemon, _ask_store(self._daemon)
        monitors = daemon.monitors
        held = {name: monitor for name, monitor in monitors.items() if monitor.owned}
        yield GaugeMetricFamily("oddwatch_healthy", "1 unless work has stalled.", not daemon.stalls())
        store_up = bool(figures) and daemon.can_write
        yield GaugeMetricFamily("oddwatch_store_up", "1 if the store can be read and written.", store_up)
        yield _metric("monitor_held", "1 if this daemon runs it.", {name: name in held for name in monitors})
        broken = {name for name, kind in figures.open_incidents if kind == "broken"} if figures else set()
        yield _metric(
            "monitor_up",
            "0 while its source, the store or its refits keep failing, or it refuses rows.",
            {name: not (monitor.trouble or name in broken) for name, monitor in held.items()},
        )
        stored = {name: monitor.tally.stored for name, monitor in monitors.items()}
        yield _metric("rows_stored_total", "Rows that this daemon has stored.", stored)
        if figures:
            yield from _backlog(figures, list(held), list(daemon.deliveries))
            yield from _entities(figures, daemon.clock.now())


def _ask_store(daemon: Daemon) -> Figures | None:
    """Query the store on one shared thread, so that a hung store blocks neither scrapes nor the exit."""

    def read(reading: Future[Figures]) -> None:
        try:
            reading.set_result(load_figures(daemon.database, daemon.id, daemon.clock.now()))
        except Exception as error:
            reading.set_exception(error)

    with _lock:
        reading = _readings.get(daemon)
        if reading is None or reading.done():
            reading = _readings[daemon] = Future()
            threading.Thread(target=read, args=(reading,), name="metrics", daemon=True).start()
    try:
        return reading.result(STORE_SECONDS)
    except StoreError, TimeoutError:
        return None


def _backlog(figures: Figures, monitors: list[str], sinks: list[str]) -> Iterator[Metric]:
    bad = {name: figures.bad_rows.get(name, 0) for name in monitors}
    yield _metric("bad_rows_total", "Rows that could not be used.", bad)
    counts = {(name, kind): 0 for name in monitors for kind in KINDS} | figures.open_incidents
    yield _metric("open_incidents", "Incidents that have not ended.", counts, ("monitor", "kind"))
    waiting = dict.fromkeys(sinks, 0) | figures.waiting
    yield _metric("outbox_depth", "Entries that wait for the sink, in the whole store.", waiting, ("sink",))
    refused = dict.fromkeys(sinks, 0) | figures.refused
    yield _metric("outbox_refused", "Entries given up in the last week, never delivered.", refused, ("sink",))


def _entities(figures: Figures, now: int) -> Iterator[Metric]:
    present, fitted, heard = defaultdict(list), defaultdict(list), defaultdict(list)
    chi2, limit = {}, {}
    for monitor, name, last_chi2, last_time, stored_at, chi2_limit, seconds, fitted_at in figures.entities:
        present[monitor].append(name)
        if stored_at is not None and last_time is not None:
            heard[monitor].append((stored_at, last_time))
        if fitted_at is not None:
            fitted[monitor].append((fitted_at, seconds))
            limit[monitor, name] = chi2_limit
        if last_chi2 is not None:
            chi2[monitor, name] = last_chi2
    yield _metric("entities", "Entities that are present.", {m: len(names) for m, names in present.items()})
    warming = {m: len(names) - len(fitted.get(m, ())) for m, names in present.items()}
    yield _metric("entities_warming_up", "Entities without a model yet.", warming)
    lag = {m: (now - max(rows)[1]) / SECOND for m, rows in heard.items()}
    yield _metric("lag_seconds", "How far the time of the row stored last is behind now.", lag)
    latest = {m: max(fits) for m, fits in fitted.items()}
    yield _metric("refit_seconds", "How long the latest refit took.", {m: s for m, (_, s) in latest.items()})
    longest = {m: max(seconds for _, seconds in fits) for m, fits in fitted.items()}
    yield _metric("refit_longest_seconds", "The longest refit among the current models.", longest)
    when = {m: at / SECOND for m, (at, _) in latest.items()}
    yield _metric("refit_timestamp_seconds", "When the latest model was stored.", when)
    yield _metric("chi2", "The score of the entity's latest row.", chi2, ("monitor", "entity"))
    yield _metric("chi2_limit", "The score above which a row is anomalous.", limit, ("monitor", "entity"))


def _metric(
    name: str, meaning: str, values: Mapping[Any, float], by: tuple[str, ...] = ("monitor",)
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"oddwatch_{name}", meaning, labels=by)
    for key, value in values.items():
        family.add_metric(key if len(by) > 1 else [key], value)
    return family
