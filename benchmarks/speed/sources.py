"""Each file format and source, from its first read to the arrays that the engine scores."""

import gc
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import orjson
import pandas as pd
from sqlalchemy import create_engine

from benchmarks.speed.common import make_fleet, one_core, reported
from benchmarks.speed.entities import as_json
from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import take_in
from oddwatch.plugins import Context, Source
from oddwatch.plugins.formats.otlp import OtlpDecoder
from oddwatch.plugins.formats.remote_write import RemoteWriteDecoder
from oddwatch.plugins.sources._metric_units import unit_of
from oddwatch.plugins.sources.file import FileSource
from oddwatch.plugins.sources.http import HttpSource
from oddwatch.plugins.sources.kafka import KafkaSource
from oddwatch.plugins.sources.mqtt import MqttSource
from oddwatch.plugins.sources.prometheus import PrometheusSource
from oddwatch.plugins.sources.scrape import ScrapeSource
from oddwatch.plugins.sources.sql import SqlSource
from tests.plugins.sources import senders
from tests.plugins.sources.driver import START
from tests.plugins.sources.test_kafka import Topic
from tests.plugins.sources.test_mqtt import Broker
from tests.postgres import postgres
from tests.servers import prometheus

HOSTS, SMALL, LARGE = 50, 100, 50_000
PUSH = 1_000  # rows in a request
SEND = 100  # rows in a request of series: 2,000 samples, as Prometheus sends
SETTINGS = MonitorSettings(source={}, by=("host",))

FILES = {
    "CSV": lambda frame, path: frame.to_csv(path),
    "CSV, gzipped": lambda frame, path: frame.to_csv(path, compression="gzip"),
    "CSV with decimal commas and day-first dates": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"
    ),
    "CSV in UTF-16 with every cell quoted": lambda frame, path: frame.to_csv(
        path, encoding="utf-16", quoting=1
    ),
    "CSV with a unit in every cell": lambda frame, path: (
        frame.drop(columns="host").map(_with_unit).assign(host=frame.host).to_csv(path)
    ),
    "Excel workbook": lambda frame, path: _workbook(frame, path),
    "JSON Lines": lambda frame, path: path.write_text("\n".join(_objects(frame)) + "\n"),
    "Parquet": lambda frame, path: frame.to_parquet(path),
}


def measure(folder: Path) -> Iterator[str]:
    cores = os.sched_getaffinity(0)
    gc.set_threshold(100_000)  # as the daemon does
    one_core()  # which the servers share
    try:
        yield from _measure(folder)
    finally:
        os.sched_setaffinity(0, cores)


def _measure(folder: Path) -> Iterator[str]:
    works = {name: _file(write) for name, write in FILES.items()} | {
        "`http`, JSON": _pushed(as_json),
        "`http`, line protocol": _pushed(_lines),
        "`http`, remote write": _received(_remote_write),
        "`http`, OTLP": _received(_otlp),
        "`http`, OTLP as JSON": _received(partial(_otlp, is_json=True)),
        "`scrape`": _scrape,
        "`sql`, SQLite": _sqlite,
        "`sql`, PostgreSQL": _postgresql,
        "`prometheus`": _prometheus,
        "`kafka`": _kafka,
        "`mqtt`": _mqtt,
    }
    for number, (name, work) in enumerate(works.items()):
        took = []
        for size, rows in enumerate((SMALL, SMALL, LARGE)):  # the first run pays for imports
            (own := folder / f"{number}-{size}").mkdir()
            frame = make_fleet(HOSTS, rows // HOSTS).shift(20, "D")
            took.append(work(frame, own))
        yield reported(name, f"{took[1] * 1e3:,.0f} ms for {SMALL} rows; {LARGE / took[2]:,.0f} rows/s")


def _make(kind: type[Source], options: dict, **context) -> Source:
    return kind(kind.Options.model_validate(options), Context(by=("host",), **context))


def _drain(source: Source, rows: int, cursor=None) -> float:
    """The seconds until `rows` have been read and sorted by entity."""
    began, count = time.perf_counter(), 0
    while count < rows:
        batch = source.read(cursor)
        cursor = cursor if batch.cursor is None else batch.cursor
        pieces = take_in(batch.rows, SETTINGS, lambda *_: True).pieces.values()
        assert not batch.bad
        assert all(len(piece.rows.names) == 20 for piece in pieces)
        count += sum(len(piece.rows) for piece in pieces)
        source.ack()
        assert time.perf_counter() - began < 60, f"only {count} of {rows} rows came"
    return time.perf_counter() - began


def _read(kind: type[Source], options: dict, rows: int, cursor=None, **context) -> float:
    with closing(_make(kind, options, once=True, **context)) as source:
        return _drain(source, rows, cursor)


def _with_unit(value: float) -> str:
    return f"{value:.2f} MiB" if value < 50 else f"{value / 1024:.4f} GiB"


def _workbook(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        frame.tz_localize(None).to_excel(file, engine="openpyxl")


def _objects(frame: pd.DataFrame) -> list[str]:
    return frame.reset_index().to_json(orient="records", lines=True, date_format="iso").splitlines()


def _lines(frame: pd.DataFrame) -> str:
    names = frame.columns.drop("host")
    return "\n".join(
        f"pump,host={host} {','.join(map('{}={}'.format, names, values, strict=True))} {moment.value}"
        for moment, *values, host in frame.itertuples()
    )


def _file(write):
    def work(frame: pd.DataFrame, folder: Path) -> float:
        write(frame, folder / "rows")
        return _read(FileSource, {"path": folder / "rows"}, len(frame))

    return work


def _pushed(encode):
    def work(frame: pd.DataFrame, folder: Path) -> float:
        bodies = [encode(frame[start : start + PUSH]).encode() for start in range(0, len(frame), PUSH)]
        with closing(_make(HttpSource, {}, once=True)) as source:
            began = time.perf_counter()
            for body in bodies:
                payload = source.decoder.decode(body, source.context.now(), {})
                source.submit(payload)
                _drain(source, len(payload))
            return time.perf_counter() - began

    return work


def _sqlite(frame: pd.DataFrame, folder: Path) -> float:
    with closing(sqlite3.connect(folder / "rows.db")) as connection:
        frame.to_sql("readings", connection)
    return _read(SqlSource, {"url": f"sqlite:///{folder}/rows.db", "table": "readings"}, len(frame))


def _postgresql(frame: pd.DataFrame, folder: Path) -> float:
    with postgres() as server:
        url = server.database().replace("postgresql:", "postgresql+psycopg:")
        frame.to_sql("readings", engine := create_engine(url))
        engine.dispose()
        return _read(SqlSource, {"url": url, "table": "readings"}, len(frame))


def _prometheus(frame: pd.DataFrame, folder: Path) -> float:
    names, end = frame.columns.drop("host"), frame.index[-1].to_pydatetime()
    seconds = [int(moment.timestamp()) for moment in frame.index]
    samples = "".join(
        f'{name}{{host="{host}"}} {value} {at}\n'
        for name in names
        for host, value, at in zip(frame["host"], frame[name], seconds, strict=True)
    )
    with prometheus(folder, samples) as url:
        options = {"url": url, "queries": {name: name for name in names}, "delay": "0s"}
        options["backfill"] = f"{len(frame) // HOSTS - 1}m"
        return _read(PrometheusSource, options, len(frame), now=lambda: end)


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def _scrape(frame: pd.DataFrame, folder: Path) -> float:
    """A page of up to 2,000 hosts, half of it counters, is read until it has given as many rows."""
    with (folder / "metrics").open("w") as page:
        for number, name in enumerate(frame.columns.drop("host")):
            page.write(f"# TYPE {name} {'counter' if number % 2 else 'gauge'}\n")
            page.writelines(f'{name}{{host="h{n}"}} {value}\n' for n, value in enumerate(frame[name][:2_000]))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"urls": [f"http://127.0.0.1:{server.server_port}/metrics"]}
        with closing(_make(ScrapeSource, options, once=True)) as source:
            took = _drain(source, len(frame), source.read(None).cursor)
        server.shutdown()
        return took


def _remote_write(frame: pd.DataFrame, context):
    """As Prometheus does, it repeats a series' labels for each sample."""
    names = frame.columns.drop("host")

    def encode(rows: pd.DataFrame) -> bytes:
        return senders.write_request(
            *(
                senders.series(name, ((moment - START) / timedelta(seconds=1), value), host=host, job="pumps")
                for moment, *values, host in rows.itertuples()
                for name, value in zip(names, values, strict=True)
            )
        )

    return encode, RemoteWriteDecoder(context, unit_of).decode


def _otlp(frame: pd.DataFrame, context, is_json: bool = False):
    names = frame.columns.drop("host")

    def encode(rows: pd.DataFrame) -> bytes:
        resources = []
        for moment, *values, host in rows.itertuples():
            second = (moment - START) / timedelta(seconds=1)
            points = (senders.point(second, {"line": "a"}, asDouble=value) for value in values)
            metrics = (senders.metric(name, "gauge", one) for name, one in zip(names, points, strict=True))
            resources += senders.export({"host": host, "service.name": "pumps"}, *metrics)["resourceMetrics"]
        return (orjson.dumps if is_json else senders.as_protobuf)({"resourceMetrics": resources})

    return encode, partial(OtlpDecoder(context).decode, is_json=is_json)


def _received(protocol):
    def work(frame: pd.DataFrame, folder: Path) -> float:
        with closing(_make(HttpSource, {}, once=True)) as source:
            encode, decode = protocol(frame, source.context)
            bodies = [encode(frame[start : start + SEND]) for start in range(0, len(frame), SEND)]
            began = time.perf_counter()
            source.read(None)
            for body in bodies:
                source.submit(samples := decode(body))
                _drain(source, len(samples))
            return time.perf_counter() - began

    return work


def _kafka(frame: pd.DataFrame, folder: Path) -> float:
    # The mock cluster keeps 5 MB of a partition, so the rows go in a few rounds.
    took, messages = 0.0, _objects(frame)
    for start in range(0, len(messages), 25_000):
        topic = Topic()
        for number, message in enumerate(some := messages[start : start + 25_000]):
            topic.send(message, number, number % 4)
        topic.flush()
        took += _read(KafkaSource, {"brokers": topic.brokers, "topic": topic.name}, len(some))
    return took


def _mqtt(frame: pd.DataFrame, folder: Path) -> float:
    with Broker(folder) as broker:
        broker.start("allow_anonymous true", "max_queued_messages 0")
        options = {"host": "127.0.0.1", "port": broker.port, "topics": ["plant"]}
        with closing(_make(MqttSource, options)) as source:
            cursor = source.read(source.read(None).cursor).cursor  # now the broker keeps messages for it
        broker.publish([("plant", message) for message in _objects(frame)])
        return _read(MqttSource, options, len(frame), cursor)
