import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from oddwatch.plugins.formats.messages import MAX_BYTES
from oddwatch.plugins.sources import http
from oddwatch.plugins.sources.http import HttpSource
from oddwatch.plugins.sources.http import routes as _push
from tests.plugins.sources.driver import Driver, at, nanos
from tests.servers import free_port, wait_for


class Site(Driver):
    """The source behind a real listener."""

    def __init__(self, client, pool):
        self.client, self.pool, self.woken = client, pool, threading.Semaphore(0)
        super().__init__(HttpSource, {}, by=("host",), wake=self.woken.release)

    def send(self, path="/", **request):
        """Start a request, and return once it waits for the store."""
        answer = self.pool.submit(self.client.post, path, **request)
        assert self.woken.acquire(timeout=10)
        return answer

    def post(self, path="/", **request):
        answer = self.send(path, **request)
        self.drain()
        return answer.result()


@contextmanager
def serving(app, port):
    config = uvicorn.Config(app, port=port, lifespan="off", interface="asgi3", log_config=None)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        yield
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture
def site():
    port = free_port()
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        site = Site(client, pool)
        with serving(lambda *call: site.source.app(*call), port):
            yield site
            site.close()


def row(second):
    return {"time": at(second).isoformat(), "host": "a", "x": second}


def test_success_is_answered_only_after_the_commit(site):
    answer = site.send(json=[row(0), row(1)])
    site.step(ack=False)
    with pytest.raises(TimeoutError):
        answer.result(0.2)
    site.source.ack()
    assert (answer.result().status_code, answer.result().json()) == (200, {"accepted": 2, "bad": 0})
    assert site.rows == [(at(0), {"host": "a", "x": 0}), (at(1), {"host": "a", "x": 1})]


@pytest.mark.parametrize("path", ["/write?db=telegraf", "/api/v2/write?org=o&bucket=b"])
def test_telegrafs_tick_is_one_row_across_requests_and_a_restart(site, path):
    assert site.client.post("/query", data={"q": 'CREATE DATABASE "telegraf"'}).json()["results"]
    lines = [f"{series},host=a v={n}i {nanos(n)}\n" for n in (0, 10, 20) for series in ("mem", "disk,path=/")]
    for piece in (lines[:3], lines[3:]):
        body = iter([gzip.compress("".join(piece).encode())])  # chunked, as Telegraf streams it
        assert site.post(path, content=body, headers={"Content-Encoding": "gzip"}).status_code == 204
        site.restart()
    assert site.rows == [(at(n), {"host": "a", "mem.v": n, "disk.v{path=/}": n}) for n in (0, 10, 20)]


def test_once_lets_go_of_unfinished_rows(site):
    site.post("/write?precision=s", content=f"m,host=a v=1 {nanos(0) // 10**9}")
    site.restart(once=True)
    assert site.drain().rows == [(at(0), {"host": "a", "m.v": 1})]
    site.restart()
    assert len(site.drain().rows) == 1


def test_bad_input_is_kept_and_told_to_the_sender(site):
    partly = site.post(json=[row(0), {"time": "soon"}])
    assert (partly.status_code, partly.json()["accepted"]) == (200, 1)
    assert "is not a time" in partly.json()["error"]
    assert site.post(content="{nonsense").status_code == 400
    lines = site.post("/write", content="m v=1\nm v=oops")
    assert (lines.status_code, lines.json()["error"][:27]) == (400, "partial write: 1 of 2 lines")
    assert [bad.text for bad in site.bad] == ['{"time":"soon"}', "{nonsense", "m v=oops"]


@pytest.mark.parametrize(
    ("status", "request_"),
    [
        (413, lambda: {"content": b" " * (MAX_BYTES + 1)}),
        (413, lambda: {"content": iter([b" " * 2**20] * 17)}),
        (
            413,
            lambda: {"content": gzip.compress(bytes(2**24)) * 500, "headers": {"Content-Encoding": "gzip"}},
        ),
        (400, lambda: {"content": gzip.compress(b"m v=1")[:-9], "headers": {"Content-Encoding": "gzip"}}),
        (415, lambda: {"content": b"m v=1", "headers": {"Content-Encoding": "br"}}),
        (400, lambda: {"content": b"m v=1", "params": {"precision": "weeks"}}),
    ],
)
def test_refusals_store_nothing(site, status, request_):
    assert site.client.post("/api/v2/write", **request_()).status_code == status
    assert site.step().cursor is None


@pytest.mark.parametrize(("module", "limit", "value"), [(http, "MAX_WAITING", 2), (_push, "MAX_REQUESTS", 1)])
def test_a_full_queue_asks_for_a_retry_in_a_way_that_each_client_heeds(
    site, monkeypatch, module, limit, value
):
    monkeypatch.setattr(module, limit, value)
    first = site.send(json=[row(0), row(1)])
    site.step(ack=False)
    for path, status in [("/", 429), ("/api/v2/write", 429), ("/write", 503)]:
        refused = site.client.post(path, content="m v=1")
        assert (refused.status_code, refused.headers["Retry-After"]) == (status, "5")
    site.source.ack()
    assert first.result().status_code == 200
    assert site.post(json=row(2)).status_code == 200
    assert site.column("x") == [0, 1, 2]


def test_closing_answers_503(site):
    waiting = site.send(json=row(0))
    site.close()
    assert waiting.result().status_code == 503
    assert site.client.post("/", json=row(1)).status_code == 503


@pytest.mark.parametrize("commit", [False, True])
def test_a_request_sent_again_after_a_kill_is_stored_once(site, commit):
    site.send(json=[row(0), row(1)])
    site.step(commit=commit, ack=False)
    site.restart()
    assert site.post(json=[row(0), row(1), row(2)]).status_code == 200
    assert site.column("x") == [0, 1, 2]


@pytest.mark.parametrize("taken", [False, True])
def test_a_sender_that_tires_of_a_slow_store_and_retries_doubles_nothing(site, monkeypatch, taken):
    abandoned, abandon = threading.Event(), site.source.abandon
    monkeypatch.setattr(site.source, "abandon", lambda push: (abandon(push), abandoned.set()))
    first = site.send(json=row(0), timeout=0.5)
    if taken:
        site.step(ack=False)
    assert isinstance(first.exception(), httpx.ReadTimeout)
    assert abandoned.wait(10)
    site.source.ack()
    site.post(json=[row(0), row(1)])
    assert site.column("x") == [0, 1]


def test_a_request_does_not_wait_for_ever(site, monkeypatch):
    monkeypatch.setattr(_push, "TIMEOUT", 0.1)
    assert site.client.post("/", json=row(0)).status_code == 503
    assert site.drain().rows == []


def test_a_row_that_is_meant_twice_is_stored_twice(site):
    site.post(json=row(0))
    site.post(json=row(0))
    assert site.column("x") == [0, 0]


def test_many_senders_at_once(site):
    answers = [site.pool.submit(site.client.post, "/", json=row(n)) for n in range(100)]
    site.until(100)
    assert {answer.result().status_code for answer in answers} == {200}
    assert sorted(site.column("x")) == list(range(100))
