import gzip
import math
import random
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client as client
import pytest
import trustme
from prometheus_client.openmetrics import exposition as open_metrics
from pydantic import ValidationError

from oddwatch.plugins import SourceError
from oddwatch.plugins.formats.messages import suffix
from oddwatch.plugins.patterns import Patterns
from oddwatch.plugins.sources import scrape
from oddwatch.plugins.sources.scrape import ScrapeSource
from oddwatch.plugins.sources.scrape import targets as scrape_targets
from tests.plugins.sources.driver import Driver, at
from tests.plugins.sources.test_node_preset import EXPECTED, lines
from tests.servers import free_port

OPEN_METRICS = {"Content-Type": open_metrics.CONTENT_TYPE_LATEST}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.asked.append((self.path, self.headers["Authorization"]))
        site.open.wait()
        status, headers = site.moved.get(self.path, (site.status, site.headers))
        with suppress(OSError):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(site.page.encode() if isinstance(site.page, str) else site.page)

    def log_message(self, *_):
        pass


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr(scrape, "FIRST_SPAN", 0)
    monkeypatch.setattr(scrape, "PATIENCE", 30)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    def serve(page="level 1\n", headers=None, tls=None):
        site = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        site.page, site.headers, site.status, site.moved, site.asked = page, headers or {}, 200, {}, []
        site.open = threading.Event()
        site.open.set()
        site.name = f"127.0.0.1:{site.server_port}"
        site.url = f"{'https' if tls else 'http'}://{site.name}/metrics"
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        stack.callback(site.shutdown)
        stack.callback(site.open.set)
        return site

    return serve


class Scraper(Driver):
    seconds = 0

    def after(self, seconds=10):
        """The last row of the next read, without its instance."""
        self.seconds += seconds
        return {name: value for name, value in self.step().rows[-1].values.items() if name != "instance"}


@pytest.fixture
def watch(stack):
    def watch(*urls, options=None, **context):
        context = {"by": ("instance",), "now": lambda: at(found.seconds), **context}
        found = Scraper(ScrapeSource, {"urls": urls, **(options or {})}, **context)
        return stack.enter_context(closing(found))

    return watch


def test_a_real_client_gives_rates_means_and_units(watch, stack):
    registry = client.CollectorRegistry()
    for collector in (client.ProcessCollector, client.PlatformCollector, client.GCCollector):
        collector(registry=registry)
    requests = client.Counter("requests", "", ["code"], registry=registry).labels("200")
    latency = client.Histogram("latency_seconds", "", registry=registry)
    sizes = client.Summary("reply_bytes", "", registry=registry)
    client.Gauge("queue", "", registry=registry).set(7)
    client.Gauge("last_success_seconds", "", registry=registry).set_to_current_time()
    server, _ = client.start_http_server(0, "127.0.0.1", registry)
    stack.callback(server.server_close)
    stack.callback(server.shutdown)
    found = watch(f"http://127.0.0.1:{server.server_port}")
    found.after()
    requests.inc(50)
    latency.observe(0.25)
    latency.observe(0.75)
    row = found.after()
    own = {name: row.pop(name) for name in list(row) if not name.startswith("process_")}
    assert own == {
        "requests_total{code=200}": 5,
        "latency_seconds_rate": 0.2,
        "latency_seconds_mean": 0.5,
        "reply_bytes_rate": 0,
        "reply_bytes_mean": None,
        "queue": 7,
    }
    assert "process_cpu_seconds_total" in row.keys() <= ScrapeSource.features.keys()
    sizes.observe(300)
    assert found.after()["reply_bytes_mean"] == 300
    units = {"requests_total": "/s", "latency_seconds_mean": "s", "reply_bytes_rate": "/s"}
    assert found.step().units.items() >= units.items()
    assert not found.bad
    everything = watch(f"http://127.0.0.1:{server.server_port}", options={"runtime": True}).after()
    assert "python_gc_collections_total{generation=0}" in everything


@pytest.mark.parametrize("seed", range(4))
def test_both_formats_give_what_the_client_was_told(serve, watch, seed):
    rng, registry = random.Random(seed), client.CollectorRegistry()
    words = {"".join(rng.choices('ab \\"\n{}=,#én', k=rng.randint(1, 8))) for _ in range(40)}
    counter = client.Counter("sent", "", ["to"], unit="bytes", registry=registry)
    times = client.Histogram("wait", "", ["to"], registry=registry)
    client.Info("build", "", registry=registry).info({"version": "1"})
    sites = {client.generate_latest: serve(), open_metrics.generate_latest: serve(headers=OPEN_METRICS)}
    watchers, expected = [watch(site.url) for site in sites.values()], {}
    for _ in range(2):
        for word in sorted(words):
            counter.labels(word).inc(rise := rng.randrange(10**6), {"trace": "a#b"})
            times.labels(word).observe(took := rng.random(), {"trace": "}"})
            for name, value in (("sent_bytes_total", rise / 10), ("wait_rate", 0.1), ("wait_mean", took)):
                expected[name + suffix({"to": word})] = value
        for write, site in sites.items():
            site.page = write(registry)
        rows = [found.after() for found in watchers]
    assert rows == [pytest.approx(expected)] * 2
    assert [found.step().units["sent_bytes_total"] for found in watchers] == ["B/s"] * 2
    assert not any(found.bad for found in watchers)


def test_rarer_forms_are_read(serve, watch):
    page = """# TYPE heat gauge\n# UNIT heat celsius\n heat { a = "1" , b="", }\t2e1 17\r
{"dotted.name", "a.b"="c"} -1\nvoid NaN\nendless +Inf\nsent{instance="far"} 3\nthreads_created 4
# TYPE used gauge\nused 5\n# TYPE used counter\nused_total 6\n# EOF"""
    found = watch(serve(page, OPEN_METRICS).url)
    assert found.after() == {
        "heat{a=1}": 20,
        "dotted.name{a.b=c}": -1,
        "void": None,
        "endless": None,
        "sent{exported_instance=far}": 3,
        "threads_created": 4,
        "used": 5,
        "used_total": None,
    }
    assert found.step().units == {"heat": "°C", "used_total": "/s"}


def test_resets_new_series_and_restarts_give_no_false_rate(serve, watch):
    found = watch((site := serve()).url)

    def rates(seconds=10, **counts):
        site.page = "".join(f"# TYPE {name} counter\n{name} {count}\n" for name, count in counts.items())
        return found.after(seconds)

    rates(a=1000)
    assert rates(a=1020, b=10**9) == {"a": 2, "b": None}
    assert rates(a=5, b=10**9 + 10) == {"a": None, "b": 1}
    found.step(commit=False)
    found.restart()
    assert rates(100, a=305) == {"a": 3}
    assert rates(a=305, b=2 * 10**9) == {"a": 0, "b": None}
    assert rates(-50, a=400) == {"a": None}
    assert rates(3600, a=500) == {"a": None}  # an outage
    assert rates(3600, a=4100) == {"a": 1}  # or a slow poll
    found.restart(once=True)
    assert rates(86_400, a=90_500) == {"a": 1}


def test_a_sample_with_its_own_time_is_measured_by_it(serve, watch):
    found = watch((site := serve("a_total 0 1000\n")).url)
    found.after()
    site.page = "a_total 8 5000\n"
    assert [found.after(), found.after()] == [{"a_total": 2}, {"a_total": None}]


def test_series_that_differ_in_an_ignored_label_are_combined(serve, watch):
    def page(**pods):
        forms = ("hits_total{%s} %d", "queue{%s} %d", "heat_celsius{%s} %d", "wait_count{%s} %d")
        text = "".join(line % (f'pod="{pod}"', n) + "\n" for line in forms for pod, n in pods.items())
        sums = "".join(f'wait_sum{{pod="{pod}"}} {n * n}\n' for pod, n in pods.items())
        return 'noise{kind="a"} 1\n# TYPE wait summary\n' + text + sums

    found = watch((site := serve(page(north=0, south=0, west=900))).url, ignore=Patterns(["po*", "noise"]))
    found.after()
    site.page = page(north=10, south=30, east=800)
    expected = {"hits_total": 4, "queue": 840, "heat_celsius": 280, "wait_rate": 4, "wait_mean": 25}
    assert found.after() == expected
    assert "north" not in repr(found.cursor)


def test_by_picks_entities_and_unwanted_features_are_not_kept(serve, watch):
    site = serve('depth{queue="a"} 1\ndepth{queue="b"} 2\nother_total 3\n')
    found = watch(site.url, by=("queue",), wants=lambda name: name == "depth")
    assert [row.values for row in found.step().rows] == [
        {"queue": "a", "depth": 1},
        {"queue": "b", "depth": 2},
    ]
    assert found.cursor[site.name]["counts"] == {}
    with pytest.raises(SourceError, match='add "instance" to `by`'):
        watch(site.url, serve().url, by=("queue",))


@pytest.mark.parametrize(
    "line",
    [
        *(
            b"x",
            b"x one",
            b"x-1",
            b"x 1 2 3",
            b'x{a="1} 2',
            b"x{a=1} 2",
            b'x{a="1" b="2"} 2',
            b"{} 1",
            b"a 9",
        ),
        *(b'x{a="1",a="2"} 1', b'x{a="\xff"} 1', b'{"\0"} 1', b"instance 1", b"9 9"),
        pytest.param(b'x{a="%s"} 1' % (b"y" * 600), id="long"),
        pytest.param(b"x{" + b'a="\\' * 200_000, id="huge"),
    ],
)
def test_a_bad_line_costs_only_itself(serve, watch, line):
    found = watch(serve(b"a 1\n" + line + b"\nb 2\n").url)
    assert found.after() == {"a": 1, "b": 2}
    assert len(found.bad) == 1


def test_damage_never_raises(serve, watch):
    rng, good = (
        random.Random(0),
        b'# TYPE h histogram\nh_sum{a="b"} 1 5\nh_count{a="b"} 2\n{"c_total"} 3 nan\n',
    )
    found = watch((site := serve()).url)
    for _ in range(60):
        site.page = b"ok 1\n" + bytes(
            rng.choice(b'"\\{} ,\n\xff9') if rng.random() < 0.04 else b for b in good
        )
        row = found.after()
        assert row["ok"] == 1
        assert all(value is None or math.isfinite(value) for value in row.values())


def test_a_second_url_keeps_the_first_ones_name_and_counts(serve, watch):
    found = watch((site := serve("a_total 0\n")).url)
    found.after()
    found.options = {"urls": [site.url, f"{site.url}?key=s3cret", f"{site.url}/x#third"]}
    found.restart()
    site.page, found.seconds = "a_total 50\n", 20
    first, second, third = (row.values for row in found.step().rows)
    assert first == {"instance": site.name, "a_total": 5}
    assert second["instance"].startswith(f"{site.name}/")
    assert third["instance"] == "third"
    assert "s3cret" not in repr([found.rows, found.cursor])


def test_a_target_that_is_down_or_slow_is_reported_and_stops_no_other(serve, watch, monkeypatch):
    good, slow, down = serve(), serve(), f"127.0.0.1:{free_port()}"
    found = watch(slow.url, f"http://me:s3cret@{down}/s3cret?s3cret", good.url, options={"timeout": "1m"})
    found.step()
    slow.open.clear()
    monkeypatch.setattr(scrape, "PATIENCE", 0.05)
    found.rows, found.seconds = [], 10
    assert set(found.until(3).column("instance")) == {good.name, down}
    assert {bad.text for bad in found.bad} == {down}
    assert "refused" in found.bad[0].reason
    assert "s3cret" not in repr(found.bad)
    slow.open.set()
    found.seconds = 20
    while slow.name not in found.column("instance"):
        found.step()
    assert found.rows[found.column("instance").index(slow.name)].time == at(10)


def test_a_target_that_has_never_answered_opens_a_silence(serve, project):
    good, late = serve(), serve()
    late.status = 500
    source = f'source = {{ type = "scrape", urls = ["{good.url}", "{late.url}"] }}'
    project.configure(f"[monitors.api]\n{source}")
    for _ in range(4):
        project.run_once()
        project.clock.sleep(200)
    assert late.name in project.run("history", "--kind", "silence", "--state", "open").stdout
    late.status = 200
    project.run_once()
    assert late.name in project.run("history", "--kind", "silence", "--state", "recovered").stdout


def test_once_gives_up_on_a_slow_target_and_marks_its_silence(serve, watch):
    good, slow = serve(), serve()
    found = watch(good.url, slow.url, options={"timeout": "500ms"}, once=True)
    found.step()
    slow.open.clear()
    batch = found.step()
    assert [row.values for row in batch.rows] == [
        {"instance": good.name, "level": 1},
        {"instance": slow.name},
    ]
    assert batch.bad == [(slow.name, f"{slow.name} took over 0.5 s to answer")]


@pytest.mark.parametrize(
    ("status", "headers", "page", "message"),
    [
        (401, {}, "s3cret", "refused access"),
        (404, {}, "s3cret", "404"),
        (302, {"Location": "http://127.0.0.1:1/s3cret"}, "", "redirects"),
        (200, {}, "<html>s3cret</html>", "no metrics"),
        (200, OPEN_METRICS, "a 1\n", "cut short"),
        (200, {"Content-Length": "99"}, "a 1\n", "broke off"),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a 1\n")[:-9], "not valid gzip"),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 100_000), "gives over"),
        (200, {}, " " * 100_000, "gives over"),
    ],
    ids=lambda value: str(value)[:12] if not isinstance(value, bytes) else "gzip",
)
def test_errors_name_the_cause(serve, watch, monkeypatch, status, headers, page, message):
    monkeypatch.setattr(scrape_targets, "MAX_BYTES", 10_000)
    (site := serve(page, headers)).status = status
    with pytest.raises(SourceError, match=message) as error:
        watch(f"{site.url}?key=s3cret").step()
    assert "s3cret" not in str(error.value)


def test_tls_logins_and_a_redirect_within_the_server(serve, watch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    site, trust = serve(tls=tls), {"ca_file": tmp_path / "ca.pem"}
    site.moved = {"/metrics": (307, {"Location": "/metrics/"})}
    with pytest.raises(SourceError, match="CERTIFICATE_VERIFY_FAILED"):
        watch(site.url).step()
    assert watch(site.url, options={**trust, "token": "t"}).after() == {"level": 1}
    assert site.asked[-1] == ("/metrics/", "Bearer t")
    watch(site.url.replace("//", "//me:pw@"), options=trust).step()
    assert site.asked[-1] == ("/metrics/", "Basic bWU6cHc=")


@pytest.mark.parametrize("urls", [[], ["h:80"], ["http://me:s3cret#x@h"], ["http://h", "http://h/metrics"]])
def test_unusable_urls_are_refused(urls):
    with pytest.raises(ValidationError) as error:
        ScrapeSource.Options(urls=urls)
    assert "s3cret" not in str(error.value)


def test_the_preset_gives_what_it_gives_through_prometheus(serve, watch):
    found = watch((site := serve("\n".join(lines(0)))).url, options={"preset": "node"})
    found.after()
    site.page = "\n".join(lines(10))
    assert found.after() == pytest.approx(EXPECTED)
    with pytest.raises(SourceError, match="none of node_exporter's metrics"):
        watch(serve().url, options={"preset": "node"}).step()


def test_check_and_once_give_rates(serve, project):
    site = serve("jobs_total 5\nqueue 2\n")
    url = site.url.replace("//", "//me:s3cret@")
    project.configure(f'[monitors.api]\nsource = {{ type = "scrape", urls = ["{url}"] }}')
    shown = project.run("check").stdout
    assert "jobs_total = 0/s; queue = 2" in shown
    assert f"instance={site.name}" in shown
    project.run_once()
    stored = b"".join(path.read_bytes() for path in project.folder.glob("test.db*"))
    assert b"jobs_total" in stored
    assert b"s3cret" not in stored
