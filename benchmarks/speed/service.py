"""The running daemon: how soon a pushed row reaches a webhook, and what idling costs."""

import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue

import httpx
import numpy as np
import psutil

from benchmarks.speed.common import TRAINING, make_frame, reported
from tests.project import Project, webhook
from tests.receiver import Answer, Receiver
from tests.servers import free_port, listening, wait_for

ALERTS, CALM_ROWS, IDLE_SECONDS = 200, 30, 30


def measure(folder: Path) -> Iterator[str]:
    project, port, openings = Project(folder), free_port(), SimpleQueue()
    # Old rows that come many at a time may be a backfill, whose pages wait for its next part.
    frame = make_frame(TRAINING + ALERTS * (1 + CALM_ROWS)).shift(36_500, "D")

    def note(request) -> Answer:
        if request.json["event"] == "opened":
            openings.put((request.json["incident"]["start"], time.perf_counter()))
        return Answer()

    def push(rows) -> float:
        body = rows.reset_index().to_json(orient="records", date_format="iso")
        began = time.perf_counter()
        client.post(f"http://127.0.0.1:{port}/push/pump", content=body).raise_for_status()
        return began

    with Receiver(note) as receiver, httpx.Client(timeout=120) as client:
        monitor = '[monitors.pump]\nsource.type = "http"\nalert_on = "rows"\nrefit = "30d"\n'
        project.configure(monitor + webhook(receiver), listen=f"127.0.0.1:{port}")
        with contextlib.redirect_stdout(io.StringIO()), project.process() as daemon:
            wait_for(lambda: listening(port) and project.count("monitors WHERE polled_at > 0"))
            push(frame[:TRAINING])
            delays = []
            for row in range(TRAINING, len(frame), 1 + CALM_ROWS):
                wait_for(lambda: not project.count("outbox WHERE state = 'waiting'"))
                was_calm = not project.count("incidents WHERE end_time IS NULL")
                began, start = (
                    push(frame[row : row + 1] + 15),
                    frame.index[row].strftime("%Y-%m-%dT%H:%M:%SZ"),
                )
                if was_calm:
                    delays.append(
                        next(at for it, at in iter(lambda: openings.get(timeout=30), None) if it == start)
                        - began
                    )
                push(frame[row + 1 : row + 1 + CALM_ROWS])
            idle = _idle(psutil.Process(daemon.pid))
    median, slow = np.percentile(delays, [50, 99]) * 1e3
    yield reported(
        f"Pushed row to webhook ({len(delays)} alerts)",
        f"median {median:.0f} ms, 99th percentile {slow:.0f} ms",
    )
    yield reported("Idle daemon, one monitor", idle)


def _idle(daemon: psutil.Process) -> str:
    children = daemon.children(recursive=True)

    def busy() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in (daemon, *children) if process.is_running())

    before = busy()
    time.sleep(IDLE_SECONDS)
    pool = sum(child.memory_info().rss for child in children if child.is_running())
    memory = f"{daemon.memory_info().rss / 1e6:.0f} MB, and {pool / 1e6:.0f} MB in its refit pool"
    return f"{(busy() - before) / IDLE_SECONDS:.1%} of a core; {memory}"
