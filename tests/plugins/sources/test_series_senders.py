"""Remote write and OTLP over HTTP: the answers, and the real senders against the real daemon."""

import gzip
import subprocess
import zlib
from collections import Counter

import httpx
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult
from opentelemetry.sdk.resources import Resource

from oddwatch.config.file import store_url
from oddwatch.engine.join import join_windows
from oddwatch.plugins.formats.messages import MAX_BYTES
from oddwatch.plugins.sources import http
from oddwatch.store.database import Database
from oddwatch.store.read.rows import between
from tests.plugins.sources import test_http
from tests.plugins.sources.senders import (
    PROTOBUF,
    SNAPPY,
    as_protobuf,
    export,
    metric,
    point,
    series,
    snappy,
    write_request,
)
from tests.servers import free_port, listening, program, running, wait_for

site = test_http.site

WRITE, OTLP = "/api/v1/write", "/v1/metrics"
ONE = snappy(write_request(series("m", (0, 1))))
VERSION_2 = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}


def test_remote_write_is_answered_after_the_commit(site):
    answer = site.send(WRITE, content=ONE, headers=SNAPPY)
    site.step(ack=False)
    assert not answer.done()
    site.source.ack()
    assert answer.result().status_code == 204
    metadata = snappy(write_request(metadata=[{"type": 1, "family": "m"}]))
    assert site.client.post(WRITE, content=metadata, headers=SNAPPY).status_code == 204
    partly = site.post(WRITE, content=snappy(write_request(series("", (1, 1)))), headers=SNAPPY)
    assert (partly.status_code, partly.text[:17]) == (400, "series refused: 1")


def test_otlp_reports_bad_points_in_the_requests_encoding(site):
    request = export({}, metric("m", "gauge", point(0, asInt=1), {"asInt": 2}))
    answer = site.post(OTLP, json=request)
    assert (answer.status_code, answer.json()["partialSuccess"]["rejectedDataPoints"]) == (200, "1")
    answer = site.post(OTLP, content=as_protobuf(request), headers=PROTOBUF)
    assert answer.headers["Content-Type"] == PROTOBUF["Content-Type"]
    assert "time" in ExportMetricsServiceResponse.FromString(answer.content).partial_success.error_message
    assert site.client.post(OTLP, json={}).json() == {}
    assert site.client.post(OTLP, headers=PROTOBUF).status_code == 200
    assert "not OTLP" in site.client.post(OTLP, json=[1]).json()["message"]


@pytest.mark.parametrize(
    ("status", "path", "headers", "body"),
    [
        (415, WRITE, SNAPPY | VERSION_2, lambda: ONE),
        (415, WRITE, PROTOBUF | {"Content-Encoding": "zstd"}, lambda: ONE),
        (400, WRITE, SNAPPY, lambda: ONE[:-3]),
        (400, WRITE, SNAPPY, lambda: snappy(b"\xff\xff")),
        (413, WRITE, SNAPPY, lambda: snappy(bytes(MAX_BYTES + 1))),
        (415, OTLP, {"Content-Type": "text/plain"}, lambda: b"{}"),
        (400, OTLP, PROTOBUF, lambda: b"\xff\xff"),
        (400, OTLP, PROTOBUF | {"Content-Encoding": "deflate"}, lambda: zlib.compress(b"")[:-1]),
        (413, OTLP, PROTOBUF | {"Content-Encoding": "deflate"}, lambda: zlib.compress(bytes(2 * MAX_BYTES))),
        (413, OTLP, PROTOBUF | {"Content-Encoding": "gzip"}, lambda: gzip.compress(bytes(MAX_BYTES + 1))),
    ],
)
def test_refusals_store_nothing(site, status, path, headers, body):
    assert site.client.post(path, content=body(), headers=headers).status_code == status
    assert site.step().cursor is None


def test_a_full_queue_gets_a_status_on_which_the_sender_retries(site, monkeypatch):
    monkeypatch.setattr(http, "MAX_WAITING", 1)
    site.send(WRITE, content=ONE, headers=SNAPPY)
    assert site.client.post(WRITE, content=ONE, headers=SNAPPY).status_code == 503
    busy = site.client.post(OTLP, json=export({}, metric("m", "gauge", point(0, asInt=1))))
    assert (busy.status_code, busy.headers["Retry-After"]) == (429, "5")


def configure(project, by, wait):
    port = free_port()
    monitor = f'[monitors.m]\nsource = {{ type = "http", wait = "{wait}" }}\nby = ["{by}"]\npoll = "0.2s"'
    project.configure(f'token = "a-long-enough-token"\n{monitor}', listen=f"127.0.0.1:{port}")
    return port


def stored(project):
    """Each row's time and values."""
    if not project.count("rows"):
        return []
    with Database(store_url(project.config)) as database, database.read() as connection:
        ((entity,),) = project.sql("SELECT DISTINCT entity_id FROM rows")
        rows = join_windows(between(connection, entity, 0, 10**6)).rows
    values = [{n: v for n, v in zip(rows.names, row, strict=True) if v == v} for row in rows.values.tolist()]
    return list(zip(rows.times.tolist(), values, strict=True))


def test_prometheus_loses_and_doubles_nothing_across_a_kill(project, tmp_path):
    port, node, own = configure(project, "instance", "2s"), free_port(), free_port()
    (tmp_path / "prometheus.yml").write_text(f"""
global: {{scrape_interval: 250ms}}
scrape_configs: [{{job_name: node, static_configs: [{{targets: ["127.0.0.1:{node}"]}}]}}]
remote_write:
  - url: http://127.0.0.1:{port}/push/m/api/v1/write
    authorization: {{credentials: a-long-enough-token}}
    queue_config: {{min_shards: 3, max_samples_per_send: 50, batch_send_deadline: 200ms, max_backoff: 200ms}}
""")
    exporter = [program("prometheus-node-exporter"), f"--web.listen-address=127.0.0.1:{node}"]
    exporter += ["--collector.disable-defaults", "--collector.cpu", "--collector.meminfo"]
    prometheus = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    prometheus.append(f"--web.listen-address=127.0.0.1:{own}")
    with (
        running(exporter, node, stderr=subprocess.DEVNULL),
        running(prometheus, own, cwd=tmp_path, stderr=subprocess.DEVNULL) as sender,
    ):
        with project.process() as daemon:
            wait_for(lambda: listening(port) and len(stored(project)) >= 3)
            daemon.kill()
        before = len(stored(project))
        with project.process():
            wait_for(lambda: len(stored(project)) >= before + 10)
            rows = stored(project)
            query = {"query": "up[1h]"}
            scraped = httpx.get(f"http://127.0.0.1:{own}/api/v1/query", params=query, trust_env=False).json()
            sender.kill()
    times = [round(second * 1000) * 1000 for second, _ in scraped["data"]["result"][0]["values"]]
    first = times.index(rows[0][0])  # Prometheus sends nothing from before its queue started
    assert [time for time, _ in rows] == times[first : first + len(rows)]
    widths = Counter(sum("_mean" not in name for name in values) for _, values in rows if values["up"])
    assert len(widths) == 1
    assert "node_cpu_seconds_total{cpu=0,mode=idle}" in rows[-1][1]
    assert not project.count("bad_rows")


def test_the_opentelemetry_sdk(project):
    port = configure(project, "service.name", "0.3s")
    url, token = f"http://127.0.0.1:{port}/push/m/v1/metrics", {"Authorization": "Bearer a-long-enough-token"}
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader], Resource.create({"service.name": "shop"})).get_meter("test")
    orders, latency = meter.create_counter("orders"), meter.create_histogram("latency", "s")
    with project.process():
        wait_for(
            lambda: listening(port) and httpx.post(url, json={}, headers=token, trust_env=False).is_success
        )
        for number, compression in enumerate(Compression, 1):
            orders.add(1, {"paid": True})
            latency.record(number)
            exporter = OTLPMetricExporter(url, headers=token, compression=compression)
            assert exporter.export(reader.get_metrics_data()) is MetricExportResult.SUCCESS
        wait_for(lambda: len(stored(project)) == 3)
        for status, address, headers in ((401, url, {}), (404, url.replace("/m/", "/x/"), token)):
            answer = httpx.post(address, headers=PROTOBUF | headers, trust_env=False)
            assert answer.status_code == status
            assert Status.FromString(answer.content).message
    assert stored(project)[2][1] == {
        "orders{paid=true}": 3,
        "latency_count": 3,
        "latency_sum": 6,
        "latency_mean": 3,
    }
