import json
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx
import pytest
from pydantic import ValidationError

from oddwatch.plugins import SourceError
from oddwatch.plugins.patterns import Patterns
from oddwatch.plugins.sources import prometheus
from oddwatch.plugins.sources.prometheus import PrometheusSource
from oddwatch.plugins.sources.prometheus import api as prometheus_api
from tests import servers
from tests.plugins.sources.driver import Driver
from tests.servers import free_port, program, running, wait_for

MINUTES = 240
FIRST = (int(time.time()) // 60 - MINUTES - 60) * 60


def minute(number):
    return datetime.fromtimestamp(FIRST + 60 * number, UTC)


def history(ticks):
    """Four hours of two hosts, in which each value is the number of its minute. `ticks` make a second."""
    series = {f'load{{job="node",host="{host}"}}': 0 for host in "ab"}
    series |= {f'disk{{job="node",host="{h}",path="{p}"}}': 0 for h in "ab" for p in ("/", "/var")}
    series |= {'replies{host="a",code="200"}': 0, 'replies{host="a",code="500"}': 200}
    return "".join(
        f"{name} {n} {(FIRST + 60 * n) * ticks}\n"
        for name, start in series.items()
        for n in range(start, MINUTES)
    )


@pytest.fixture(scope="module")
def prometheus_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    with servers.prometheus(folder, history(1), flags=["--query.max-samples=5000"]) as url:
        yield url


@pytest.fixture(scope="module")
def victoria_url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("victoria"), free_port()
    command = [
        program("victoria-metrics"),
        f"-storageDataPath={folder}",
        f"-httpListenAddr=127.0.0.1:{port}",
        "-search.maxPointsPerTimeseries=700",
    ]
    with running(command, port, stderr=subprocess.DEVNULL):
        url = f"http://127.0.0.1:{port}"
        write(url, history(1000))
        yield url


def write(victoria_url, samples):
    """Returns once the last sample can be queried."""
    series, _, millis = samples.splitlines()[-1].split()
    with httpx.Client(base_url=victoria_url, trust_env=False) as client:
        client.post("/api/v1/import/prometheus", content=samples).raise_for_status()

        def visible():
            client.get("/internal/force_flush")
            return millis in client.get("/api/v1/export", params={"match[]": series}).text

        wait_for(visible)


@pytest.fixture(params=["prometheus", "victoria"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


def driver(url, queries, now=MINUTES - 1, by=("host",), ignore=(), **options):
    options = {"url": url, "queries": queries, "backfill": "6h", "delay": "0s", **options}
    context = {"by": by, "ignore": Patterns(ignore), "wants_some": lambda name: name not in Patterns(ignore)}
    return Driver(PrometheusSource, options, now=lambda: minute(now), **context)


def test_queries_are_joined_by_time_and_entity(url):
    found = driver(url, {"load": "load", "disk": "disk", "void": "(load + 1) / 0"}, backfill="14d").drain()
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


def test_a_backtest_gets_all_that_a_new_monitor_would(url):
    usual, tried = driver(url, {"load": "load"}), driver(url, {"load": "load"})
    tried.restart(trial=True, backtest=True)
    assert tried.drain().rows == usual.drain().rows
    assert len(tried.rows) > 60


def test_a_proxy_is_not_used_for_loopback(url, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert driver(url, {"load": "load"}, backfill="1m").step().rows


def test_errors_name_the_cause(url, monkeypatch):
    with pytest.raises(
        SourceError, match=r'refused the query "typo" \(4\d\d\).*(parse error|unexpected token)'
    ):
        driver(url, {"load": "load", "typo": "rate(load"}).step()
    with pytest.raises(SourceError, match="no answer of Prometheus's API"):
        driver(f"{url}/graph", {"load": "load"}).step()
    with pytest.raises(SourceError, match="cannot reach"):
        driver(f"http://127.0.0.1:{free_port()}", {"load": "load"}).step()
    monkeypatch.setattr(prometheus_api, "MAX_BYTES", 200)
    with pytest.raises(SourceError, match="aggregate it"):
        driver(url, {"disk": "disk"}).drain()


@pytest.fixture
def impostor():
    """A server that tells the time, and answers other queries with `reply`, or with `reply(steps)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            server.headers = self.headers
            clock = {"status": "success", "data": {"result": [time.time(), str(time.time())]}}
            reply = (200, clock) if self.path.endswith("query") else server.reply
            if callable(reply):
                reply = reply(range(int(float(form["start"])), int(float(form["end"])) + 1, 60))
            if reply is None:
                self.rfile.read()  # until the client gives up
                return
            status, body = reply
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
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
        (success(warnings=["a store is down", "3 more warning annotations omitted"]), "a store is down"),
        (success(isPartial=True), "may lack data"),
    ],
)
def test_an_answer_that_cannot_be_trusted_is_an_error(impostor, reply, message):
    impostor.reply = reply
    with pytest.raises(SourceError, match=message) as error:
        driver(impostor.url, {"x": "x"}, token="s3cret\n", tenant="team").step()
    assert "s3cret" not in str(error.value)
    assert (impostor.headers["Authorization"], impostor.headers["X-Scope-OrgID"]) == ("Bearer s3cret", "team")


@pytest.mark.parametrize(
    ("warning", "partial"),
    [
        ("PromQL info: not a counter", False),
        ("12 more warning annotations omitted", False),
        ("a store is down", True),
    ],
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


def refusal(status, error, kind="execution"):
    return status, {"status": "error", "errorType": kind, "error": error}


@pytest.mark.parametrize(
    "reply",
    [
        refusal(422, "cannot select more than -search.maxSamplesPerQuery=500 samples", "422"),
        refusal(422, "cannot process more than 500 samples per series", "422"),
        refusal(422, "not enough memory for processing 500 data points", "422"),
        refusal(422, "the number of matching timeseries exceeds 3", "422"),
        refusal(422, "timeout exceeded during the query", "422"),
        refusal(422, "the query exceeded the maximum number of chunks"),
        refusal(400, "the total query time range exceeds the limit", "bad_data"),
        refusal(503, "query timed out", "timeout"),
        (400, "exceeded maximum resolution of 11,000 points"),
        (504, "<html>Gateway</html>"),
        success(warnings=["exceeded chunks limit: limit 1 violated"]),
        None,
    ],
)
def test_pages_shrink_until_the_server_copes(impostor, reply):
    refused = []

    def answer(steps):
        if len(steps) <= 40:
            return success({"metric": {}, "values": [[at, "1"] for at in steps]})
        refused.append(steps)
        return reply

    impostor.reply = answer
    found = driver(impostor.url, {"x": "x"}, backfill="239m", timeout="30s" if reply else "1s").drain()
    assert [row.time for row in found.rows] == [minute(n) for n in range(MINUTES)]
    assert len(refused) <= 2


def test_a_server_that_is_asked_too_often_is_not_asked_again_at_once(impostor):
    asked = []
    impostor.reply = lambda steps: asked.append(steps) or refusal(429, "rate limit exceeded")
    with pytest.raises(SourceError, match="rate limit"):
        driver(impostor.url, {"x": "x"}).step()
    assert len(asked) == 1


def test_partial_accepts_a_cluster_with_a_node_down(impostor):
    impostor.reply = success({"metric": {}, "values": [[FIRST, "1"]]}, isPartial=True)
    assert driver(impostor.url, {"x": "x"}, partial=True).drain().column("x") == [1]


def test_it_stays_behind_the_points_that_victoria_metrics_makes_up(victoria_url):
    found = driver(victoria_url, {"t": "time()"}, now=10**6, step="1s", backfill="5s").drain()
    assert found.rows[-1].time.timestamp() <= time.time() - 30  # its -search.latencyOffset


def test_samples_held_up_by_an_outage_are_read_when_they_come(victoria_url, monkeypatch):
    monkeypatch.setattr(prometheus, "MAX_STEPS", 7)

    def arrive(minutes):
        write(victoria_url, "".join(f"remote {n} {(FIRST + 60 * n) * 1000}\n" for n in minutes))

    arrive(range(20))
    found = driver(victoria_url, {"x": "last_over_time(remote[30s])"}, now=50, backfill="50m").drain().drain()
    arrive(range(40, 51))
    assert found.drain().drain().column("x") == [*range(20), *range(40, 51)]


def test_a_cursor_of_the_first_release_is_resumed(url):
    found = driver(url, {"load": "load"}, now=102)
    found.cursor = {"time": (FIRST + 6000) * 1000, "common": {"load": {"__name__": "load", "job": "node"}}}
    assert found.drain().column("load") == [101, 101, 102, 102]


def test_ignored_labels_and_queries_are_kept_nowhere(url):
    queries = {"load": "load", "disk": "disk", "replies": "replies"}
    found = driver(url, queries, backfill="0s", ignore=["job", "pa*", "repl*"]).drain()
    assert [row.values for row in found.rows] == [{"host": host, "load": 239, "disk": None} for host in "ab"]
    assert ["aggregate" in bad.reason for bad in found.bad] == [True]
    assert not [word for word in ("node", "/var") if word in repr([found.bad, found.cursor])]


def test_an_error_does_not_quote_an_ignored_label(prometheus_url):
    with pytest.raises(SourceError, match="duplicate series") as error:
        driver(prometheus_url, {"x": "load + on (host) disk"}, ignore=["pat?"]).drain()
    assert '"/' not in str(error.value)


def test_no_proxy_may_hold_ipv6(prometheus_url, monkeypatch):
    monkeypatch.setenv("no_proxy", "[::1],fd00::/8")
    assert driver(prometheus_url, {"load": "load"}, backfill="1m").step().rows
