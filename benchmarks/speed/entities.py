"""A running daemon with 10,000 entities, each with its own data and model."""

import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from sklearn.ensemble import IsolationForest

from benchmarks.speed.common import (
    FEATURES,
    at_least,
    at_most,
    make_fleet,
    make_frame,
    one_core,
    project_for,
    reported,
    run,
    seconds,
)
from tests.postgres import postgres
from tests.project import ODDWATCH, Project
from tests.servers import free_port, listening, wait_for

ENTITIES, LEARNT, TICKS = 10_000, 62, 6


def measure(folder: Path) -> Iterator[str]:
    rows = make_frame(10_000).to_numpy()
    forest = IsolationForest(random_state=0).fit(rows)
    theirs = ENTITIES * seconds(lambda: forest.score_samples(rows[:1]), 100)
    fleet = make_fleet(ENTITIES, LEARNT + TICKS)
    tick, memory = _ticks(folder, fleet, "sqlite:///test.db")
    work = "A push of 10,000 entities' rows, committed, beside 10,000 IsolationForest calls"
    yield at_least(work, f"{tick:.2f} against {theirs:.1f} s", theirs / tick, 50)
    with postgres() as server:
        yield reported("The same into PostgreSQL", f"{_ticks(folder, fleet, server.database())[0]:.2f} s")
    each = memory / (ENTITIES * FEATURES) / 1000
    yield at_most("The whole daemon's memory then, by metric", f"{memory / 1e6:.0f} MB", each, 2.5, " KB")
    tenth, _ = _ticks(folder, make_fleet(ENTITIES // 10, LEARNT + TICKS), "sqlite:///test.db")
    yield at_most("Ten times the entities in a push", f"{tick:.2f} against {tenth:.3f} s", tick / tenth, 12)


@contextlib.contextmanager
def serving(project: Project, top: str = "", **options) -> Iterator[tuple[str, psutil.Process]]:
    """The daemon with a monitor that is pushed to. Yields where to push, and its process."""
    port = free_port()
    project.configure(
        f'{top}\n[monitors.pump]\nsource.type = "http"\nby = "host"\n', listen=f"127.0.0.1:{port}"
    )
    with contextlib.redirect_stdout(io.StringIO()), project.process(**options) as daemon:
        url = f"http://127.0.0.1:{port}/push/pump"
        wait_for(lambda: listening(port) and httpx.get(f"{url}/ping").status_code == 204, 120)
        yield url, psutil.Process(daemon.pid)


def as_json(rows: pd.DataFrame) -> str:
    return rows.reset_index().to_json(orient="records", date_format="iso")


def _ticks(folder: Path, fleet: pd.DataFrame, store: str) -> tuple[float, int]:
    """The median seconds from a push to its answer, on one core, and the resident bytes after the last."""
    count = fleet["host"].nunique()
    project, took = project_for(folder, fleet[: LEARNT * count], store), []
    run([*ODDWATCH, "run", "--once"], project.folder)
    with serving(project, preexec_fn=one_core) as (url, daemon):
        for start in range(LEARNT * count, len(fleet), count):
            body = as_json(fleet[start : start + count])
            began = time.perf_counter()
            httpx.post(url, content=body, timeout=120).raise_for_status()
            took.append(time.perf_counter() - began)
        memory = daemon.memory_info().rss
    assert project.count(f"rows WHERE position >= {LEARNT} AND chi2 IS NOT NULL") == TICKS * count
    return float(np.median(took[1:])), memory
