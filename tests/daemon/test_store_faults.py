"""The store fails under a running daemon."""

import hashlib
import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import psycopg
import pytest
from sqlalchemy import event

from tests.postgres import postgres
from tests.project import metrics
from tests.servers import free_port, listening, wait_for

PUSHED = '[monitors.pump]\nsource = { type = "http" }\n'


def connect(project):
    return psycopg.connect(project.store.replace("+psycopg", ""))


@contextmanager
def sqlite_locked(project, daemon, server):
    with closing(sqlite3.connect(project.folder / "test.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def sqlite_full(project, daemon, server):
    """No file of the daemon's may grow past 8 KB: its log still can, the database cannot."""
    before = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (8_192, before[1]))
    yield
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def postgresql_down(project, daemon, server):
    server.stop(mode="immediate")
    yield
    server.start()


@contextmanager
def postgresql_locked(project, daemon, server):
    with connect(project) as other:
        other.execute("LOCK TABLE rows IN EXCLUSIVE MODE")
        yield


@contextmanager
def postgresql_full(project, daemon, server):
    """The error that a full disk gives, raised by a trigger."""
    fail = "BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END"
    with connect(project) as other:
        other.execute(f"CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $${fail}$$")
        other.execute("CREATE TRIGGER full_disk BEFORE INSERT ON rows EXECUTE FUNCTION full_disk()")
        other.commit()
        yield
        other.execute("DROP TRIGGER full_disk ON rows")


def push(port, frame):
    body = frame.reset_index().to_json(orient="records", date_format="iso")
    return httpx.post(f"http://127.0.0.1:{port}/push/pump", content=body, timeout=120).status_code


@pytest.fixture
def server(fault, project):
    if fault.__name__.startswith("sqlite"):
        yield None
        return
    with postgres() as server:
        project.store = server.database()
        yield server


@pytest.mark.parametrize(
    "fault", [sqlite_locked, sqlite_full, postgresql_down, postgresql_locked, postgresql_full]
)
def test_the_daemon_waits_says_so_acknowledges_nothing_and_catches_up(project, server, fault):
    frame, port = metrics(40), free_port()
    project.configure(PUSHED, listen=f"127.0.0.1:{port}")
    with project.process() as daemon, ThreadPoolExecutor() as threads:
        wait_for(lambda: listening(port) and push(port, frame[:20]) < 300)
        with fault(project, daemon, server):
            answer = threads.submit(push, port, frame[20:])
            wait_for(lambda: "pump: cannot use the store" in project.log.read_text())
            assert not answer.done()
        assert answer.result() < 300
        assert project.count("rows") == 40
    assert daemon.returncode == 0
    assert "Traceback" not in project.log.read_text()


@pytest.mark.parametrize("fault", [sqlite_full, postgresql_full])
def test_a_full_disk_shows_as_a_daemon_that_runs_and_cannot_write(project, server, fault):
    frame, port = metrics(40), free_port()
    project.configure(PUSHED, listen=f"127.0.0.1:{port}")

    def store_up():
        return "oddwatch_store_up 1.0" in httpx.get(f"http://127.0.0.1:{port}/metrics").text

    with project.process() as daemon, ThreadPoolExecutor() as threads:
        wait_for(lambda: listening(port) and push(port, frame[:20]) < 300)
        assert store_up()
        with fault(project, daemon, server):
            threads.submit(push, port, frame[20:])
            wait_for(lambda: not store_up())
            if server is None:
                project.sql("UPDATE daemons SET expires_at = expires_at - 60000000")  # a minute passes
            said = wait_for(lambda: "cannot write" in (text := project.run("status").stdout) and text)
            assert f"Running: process {daemon.pid}" in said
            assert '"failing"' in project.run("status", "--format", "json").stdout
        wait_for(store_up)
        wait_for(lambda: "cannot" not in project.run("status").stdout)
        daemon.kill()
        daemon.wait()
        project.sql("UPDATE daemons SET expires_at = 0")
        wait_for(lambda: "No daemon is running" in project.run("status").stdout)


def test_a_source_that_outruns_the_store_is_told_to_slow_down(project):
    frame, port = metrics(40_000), free_port()
    project.configure(PUSHED + 'window = "1h"\nrefit = "100d"', listen=f"127.0.0.1:{port}")
    with project.process() as daemon, ThreadPoolExecutor(20) as threads:
        wait_for(lambda: listening(port) and push(port, frame[:1]) < 300)
        with sqlite_locked(project, daemon, None):
            answers = []
            while not any(answer.done() for answer in answers):
                assert len(answers) < 20, "the queue has no bound"
                answers.append(threads.submit(push, port, frame))
                wait_for(lambda: answers[-1].running() or answers[-1].done())
                if len(answers) == 19:
                    wait_for(lambda: any(answer.done() for answer in answers))
        statuses = [answer.result() for answer in answers]
        assert 429 in statuses
        assert project.count("rows") == 1 + len(frame) * sum(status < 300 for status in statuses)


def test_a_commit_that_goes_unanswered_is_not_made_twice(any_project):
    project = any_project
    project.append(metrics(30))
    project.watch_file()
    with project.daemon() as daemon:
        engine, dropped = daemon.database._engine, []

        @event.listens_for(engine, "commit")
        def lose_the_answer(connection):
            if not dropped and connection.exec_driver_sql("SELECT count(*) FROM rows").scalar():
                connection.connection.commit()
                dropped.append(True)
                raise engine.dialect.loaded_dbapi.OperationalError("the connection was lost")

        project.tick(daemon)
        assert daemon.monitors["pump"].trouble.in_store
        project.tick(daemon, 10)
        assert daemon.monitors["pump"].trouble is None
    assert project.count("rows") == 30


def test_work_counts_as_stalled_while_the_store_stays_away(project, monkeypatch):
    monkeypatch.setattr("oddwatch.store.database.BUSY_SECONDS", 0.01)
    project.append(metrics(30))
    project.watch_file()
    with project.daemon() as daemon:
        with sqlite_locked(project, daemon, None):
            project.tick(daemon)
            assert daemon.stalls() == []
            daemon.monitors["pump"].poll()
            project.clock.sleep(60)
            daemon.renew()
            assert all("locked" in stall for stall in daemon.stalls())
            assert len(daemon.stalls()) == 2
        project.tick(daemon)
        assert daemon.stalls() == []


def test_a_second_daemon_on_one_sqlite_file_is_refused(project):
    project.watch_file()
    with project.daemon():
        assert "another oddwatch daemon is using" in project.run("run", "--once", status=1).stderr


def test_a_store_from_a_newer_release_is_refused_untouched(any_project):
    project = any_project
    project.append(metrics(5))
    project.watch_file()
    project.run_once()
    project.sql("UPDATE oddwatch_version SET version_num = '0999'")
    project.append(metrics(5, start="2025-01-01"))

    def files():
        return [hashlib.sha256(path.read_bytes()).digest() for path in project.folder.glob("*.db")]

    before = files()
    for command in ("run", "history"):
        assert "from a newer release" in project.run(command, status=1).stderr
    assert files() == before
    if not before:
        with connect(project) as connection:
            assert connection.execute("SELECT count(*) FROM rows").fetchone() == (5,)


@pytest.mark.parametrize("content", ["CREATE TABLE rows (mine)", None])
def test_a_file_that_is_not_a_store_is_refused_untouched(project, content):
    path = project.folder / "test.db"
    if content:
        with closing(sqlite3.connect(path)) as other:
            other.execute(content)
    else:
        path.write_text("time,value\n" * 100)
    before = path.read_bytes()
    project.watch_file()
    assert "test.db" in project.run("run", status=1).stderr
    assert path.read_bytes() == before
