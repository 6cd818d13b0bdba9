"""Real programs on loopback, for tests."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name, path=None):
    """Where the program is, or a skip that names it."""
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def wait_for(condition, timeout=60):
    """The first true value of `condition`, for what another process does in its own time."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s"
        time.sleep(0.05)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, port, **options):
    """Run a server until the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            wait_for(lambda: listening(port) or process.poll() is not None)
            assert process.poll() is None, f"{command[0]} ended with {process.returncode}"
            yield process
        finally:
            process.terminate()


@contextmanager
def prometheus(folder, samples="", config="{}", flags=()):
    """The URL of a Prometheus that holds `samples`: lines of OpenMetrics, each with its time."""
    (folder / "prometheus.yml").write_text(config)
    if samples:
        (folder / "samples").write_text(samples + "# EOF\n")
        backfill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
        subprocess.run([*backfill, "--max-block-duration=100h"], cwd=folder, check=True, capture_output=True)
    port = free_port()
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", *flags]
    with running(
        [*command, f"--web.listen-address=127.0.0.1:{port}"], port, cwd=folder, stderr=subprocess.DEVNULL
    ):
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/-/ready", trust_env=False).is_success)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def node_exporter():
    """The host and port of a node_exporter."""
    port = free_port()
    command = [program("prometheus-node-exporter"), f"--web.listen-address=127.0.0.1:{port}"]
    with running(command, port, stderr=subprocess.DEVNULL):
        yield f"127.0.0.1:{port}"
