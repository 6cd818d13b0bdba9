import json
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from pydantic import ValidationError

from oddwatch.plugins import SourceError
from oddwatch.plugins.sources import _prometheus_api, prometheus
from oddwatch.plugins.sources.prometheus import PrometheusSource
from tests.plugins.sources.driver import Driver
from tests.servers import free_port, program, running, wait_for

MINUTES = 240
FIRST = (int(time.time()) // 60 - MINUTES - 60) * 60


def minute(number):
    return datetime.fromtimestamp(FIRST + 60 * number, UTC)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A Prometheus with four hours of two hosts, in which each value is the number of its minute."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    series = {f'load{{job="node",host="{host}"}}': 0 for host in "ab"}
    series |= {f'disk{{job="node",host="{h}",path="{p}"}}': 0 for h in "ab" for p in ("/", "/var")}
    series |= {'replies{host="a",code="200"}': 0, 'replies{host="a",code="500"}': 200}
    samples = [
        f"{name} {n} {FIRST + 60 * n}\n" for name, start in series.items() for n in range(start, MINUTES)
    ]
    (folder / "samples").write_text("".join(samples) + "# EOF\n")
    (folder / "prometheus.yml").write_text("{}")
    backfill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    command = [
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
        "--query.max-samples=5000",
    ]
    with running(command, port, cwd=folder, stderr=subprocess.DEVNULL):
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/-/ready", trust_env=False).is_success)
        yield f"http://127.0.0.1:{port}"


def driver(url, queries, now=MINUTES - 1, by=("host",), **options):
    options = {"url": url, "queries": queries, "backfill": "6h", "delay": "0s", **options}
    return Driver(PrometheusSource, options, by=by, now=lambda: minute(now))


def test_queries_are_joined_by_time_and_entity(url):
    found = driver(url, {"load": "load", "disk": "disk", "void": "load / 0"}, backfill="14d").drain()
    assert found.rows == [
        (minute(n), {"host": host, "load": n, "disk{path=/}": n, "disk{path=/var}": n, "void": None})
        for n in range(MINUTES)
        for host in "ab"
    ]


def test_labels_outside_by_tell_features_apart(url):
    found = driver(url, {"x": '{__name__=~"load|replies",code!="500"}'}, by=()).drain()
    assert len(found.rows) == MINUTES
    assert len(found.rows[-1].values) == 3
    assert driver(url, {"x": "load"}, by=()).drain().rows[5].values == {"x{host=a}": 5, "x{host=b}": 5}


def test_a_series_that_appears_renames_no_other(url):
    found = driver(url, {"replies": "replies"}, now=100).drain()
    found.restart(now=lambda: minute(210))
    assert found.drain().rows[-1].values == {"host": "a", "replies": 210, "replies{code=500}": 210}
    assert found.column("replies") == list(range(211))


def test_small_pages_and_kills_lose_and_double_nothing(url, monkeypatch):
    monkeypatch.setattr(prometheus, "BATCH_ROWS", 25)
    found = driver(url, {"load": "load"})
    while (batch := found.step(ack=False)).more:
        assert len(batch.rows) <= 26
        found.restart()
    assert found.column("load") == [n for n in range(MINUTES) for _ in "ab"]


def test_more_steps_than_one_query_may_have_and_more_samples_than_the_server_allows(url):
    found = driver(url, {"disk": "disk"}, by=(), step="1s", backfill="200m").drain()
    assert [row.time for row in found.rows] == [minute(39) + timedelta(seconds=n) for n in range(12_001)]


def test_it_stays_behind_the_present(url):
    assert driver(url, {"load": "load"}, now=100, delay="90s").drain().rows[-1].time == minute(98)


def test_a_clock_that_jumps_ahead_skips_nothing(url):
    assert driver(url, {"load": "load"}, now=10**6).drain().cursor["time"] <= time.time() * 1000


def test_a_trial_shows_the_newest_rows(url):
    found = driver(url, {"load": "load"}, backfill="14d")
    found.restart(trial=True)
    assert found.step().rows[-1].time == minute(MINUTES - 1)


def test_a_proxy_is_not_used_for_loopback(url, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert driver(url, {"load": "load"}, backfill="1m").step().rows


def test_errors_name_the_cause(url, monkeypatch):
    with pytest.raises(SourceError, match=r'refused the query "typo" \(400\).*parse error'):
        driver(url, {"load": "load", "typo": "rate(load"}).step()
    with pytest.raises(SourceError, match="no answer of Prometheus's API"):
        driver(f"{url}/graph", {"load": "load"}).step()
    with pytest.raises(SourceError, match="cannot reach"):
        driver(f"http://127.0.0.1:{free_port()}", {"load": "load"}).step()
    monkeypatch.setattr(_prometheus_api, "MAX_BYTES", 200)
    with pytest.raises(SourceError, match="aggregate it"):
        driver(url, {"disk": "disk"}).drain()


@pytest.fixture
def impostor():
    """A server that tells the time, and answers any other query with its `reply`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.headers = self.headers
            clock = {"status": "success", "data": {"result": [time.time(), "0"]}}
            status, body = (200, clock) if self.path.endswith("query") else server.reply
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def success(*result, **more):
    return 200, {"status": "success", "data": {"result": result}, **more}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, [1]), "no answer"),
        ((502, "Bad gateway"), "status 502"),
        ((401, "s3cret is wrong"), "refused access"),
        (success({"metric": {}, "values": [[1, "many"]]}), "no answer"),
        (success({"metric": {}, "histograms": [[1, {}]]}), "histogram_quantile"),
        (success(warnings=["a store is down"]), "a store is down"),
    ],
)
def test_an_answer_that_cannot_be_trusted_is_an_error(impostor, reply, message):
    impostor.reply = reply
    with pytest.raises(SourceError, match=message) as error:
        driver(impostor.url, {"x": "x"}, token="s3cret\n", tenant="team").step()
    assert "s3cret" not in str(error.value)
    assert (impostor.headers["Authorization"], impostor.headers["X-Scope-OrgID"]) == ("Bearer s3cret", "team")


@pytest.mark.parametrize(
    ("warning", "partial"), [("PromQL info: not a counter", False), ("a store is down", True)]
)
def test_a_harmless_or_accepted_warning_is_logged_once(impostor, caplog, warning, partial):
    impostor.reply = success(warnings=[warning])
    driver(impostor.url, {"x": "x"}, partial=partial, username="me", password="pw").drain()
    assert caplog.text.count(warning) == 1
    assert impostor.headers["Authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize("options", [{"url": "localhost:9090"}, {"url": "http://me:pw@h"}, {"token": "a\nb"}])
def test_options_that_would_fail_or_leak_are_refused(options):
    with pytest.raises(ValidationError):
        PrometheusSource.Options(**{"url": "http://h", "queries": {"x": "x"}, **options})
