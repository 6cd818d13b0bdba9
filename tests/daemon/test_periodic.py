"""What systemd and the heartbeat's service hear from the daemon."""

import os
import signal
import socket
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from uuid import uuid4

import pytest

from oddwatch.daemon.health.heartbeat import Heartbeat
from oddwatch.daemon.health.systemd import Systemd
from oddwatch.daemon.periodic import periodic_jobs
from tests.project import metrics
from tests.servers import free_port, wait_for

HOST = '[monitors.host]\nsource = { type = "host" }'


class Manager:
    """The receiving end of sd_notify."""

    def __init__(self, listener, address):
        self.listener = listener
        self.variables = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}

    def until(self, wanted):
        """The messages up to the first that has the field."""
        heard = []
        while not heard or wanted not in heard[-1]:
            heard.append(dict(line.split("=", 1) for line in self.listener.recv(4096).decode().splitlines()))
        return heard

    def quiet(self, seconds=0.3):
        self.listener.settimeout(seconds)
        try:
            return not self.listener.recv(4096)
        except TimeoutError:
            return True
        finally:
            self.listener.settimeout(60)


@pytest.fixture
def manager():
    name = f"oddwatch-test-{uuid4().hex}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.settimeout(60)
        yield Manager(listener, f"@{name}")


@contextmanager
def checker(statuses):
    """Yields its URL, and the paths fetched."""
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_response(statuses.pop(0) if statuses else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", fetched
        server.shutdown()


def test_the_daemon_says_when_it_is_ready_alive_reloading_and_stopping(project, manager):
    with checker([]) as (url, fetched):
        project.configure(f'heartbeat = "{url}/beat"\n{HOST}')
        with project.process(env=os.environ | manager.variables) as process:
            assert manager.until("READY")[-1] == {"READY": "1", "STATUS": "running"}
            for _ in range(3):
                manager.until("WATCHDOG")
            project.configure("no config at all")
            asked = time.monotonic() * 1e6
            process.send_signal(signal.SIGHUP)
            assert asked < int(manager.until("RELOADING")[-1]["MONOTONIC_USEC"]) < time.monotonic() * 1e6
            manager.until("READY")
            wait_for(lambda: fetched == ["/beat"])
            process.terminate()
            manager.until("STOPPING")
            assert process.wait() == 0


def test_a_store_that_is_away_at_the_start_is_no_reason_to_be_killed(project, manager):
    project.store = f"postgresql://oddwatch@127.0.0.1:{free_port()}/absent"
    project.configure(HOST)
    with project.process(env=os.environ | manager.variables) as process:
        assert manager.until("READY")[-1]["STATUS"] == "waiting for the store"
        for _ in range(3):
            manager.until("WATCHDOG")
        process.terminate()
        manager.until("STOPPING")
        assert process.wait() == 0


def test_the_watchdog_is_fed_only_while_the_scheduler_runs_jobs(project, manager, monkeypatch):
    for name, value in manager.variables.items():
        monkeypatch.setenv(name, value)
    project.configure(HOST)
    with project.daemon() as daemon, periodic_jobs(daemon, Systemd()):
        assert manager.quiet()
        daemon.start()
        manager.until("WATCHDOG")
        daemon.jobs.close()
        wait_for(manager.quiet, timeout=10)
    monkeypatch.setenv("WATCHDOG_PID", "1")
    Systemd().alive()
    assert manager.quiet()


def test_the_heartbeat_stops_while_work_has_stalled_and_its_url_is_never_logged(project, caplog):
    caplog.set_level("INFO", "oddwatch")
    with checker([500, 500]) as (url, fetched):
        project.configure(f'heartbeat = "{url}/secret-key"\n{HOST}')
        with project.daemon() as daemon:
            heartbeat = Heartbeat(daemon)
            for _ in range(3):
                heartbeat.beat(wait=30)
            project.clock.sleep(60)
            assert daemon.stalls()
            heartbeat.beat(wait=30)
            assert len(fetched) == 3
            daemon.renew()
            heartbeat.beat(wait=30)
    heartbeat.beat(wait=30)
    assert fetched == ["/secret-key"] * 4
    assert [message for message in caplog.messages if "heartbeat" in message] == [
        "the heartbeat URL answered 500",
        "the heartbeat URL answers again",
        "the heartbeat URL could not be fetched (ConnectError)",
    ]
    assert "secret-key" not in caplog.text


def test_once_beats_only_if_every_monitor_could_work(project):
    with checker([]) as (url, fetched):
        project.configure(
            f'heartbeat = "{url}"\n[monitors.a]\nsource = {{ type = "file", path = "pump.csv" }}'
        )
        project.run("run", "--once", status=1)
        assert not fetched
        project.append(metrics(3))
        project.run("run", "--once")
        assert fetched == ["/"]
