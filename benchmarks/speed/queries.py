"""The commands, exports, API and pages that read a store: a small one, a long one and a wide one."""

import contextlib
import io
import re
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import pandas as pd

from benchmarks.speed.common import make_fleet, make_frame, project_for, reported, run, seconds
from tests.project import ODDWATCH, Project
from tests.servers import free_port, listening, wait_for

COMMANDS = [
    "history",
    "status",
    "models",
    *(f"history --scores --format {f}" for f in ("csv", "json", "table")),
    "series --format csv",
]
PATHS = [
    "/api/incidents",
    "/api/verdicts",
    "/api/verdicts?format=csv",
    "/api/timeline?monitor=pump&entity={entity}",
    "/api/series?monitor=pump&entity={entity}",
    "/api/status",
    "/api/models",
    "/metrics",
    "/metrics/features",
    "/",
    "/monitors/pump",
    "/monitors/pump?last=30d",
    "/monitors/pump?find=h99",
    "/incidents",
    "/incidents?entity={entity}",
    "/incidents/1",
    "/timeline?monitor=pump&entity={entity}",
    "/timeline?last=1h&monitor=pump&entity={entity}",
    "/models/1",
    "/feedback",
]


def measure(folder: Path) -> Iterator[str]:
    stores = {
        "1,000 rows": make_frame(1_000),
        "200,000 rows": make_frame(200_000),
        "10,000 entities of 70 rows": make_fleet(10_000, 70),
    }
    yield reported("Milliseconds, for a store of", "; ".join(stores))
    columns = [dict(_timings(folder, frame)) for frame in stores.values()]
    for work in columns[0]:
        yield reported(f"`{work}`", "; ".join(f"{column[work] * 1e3:,.0f}" for column in columns))


def _timings(folder: Path, frame: pd.DataFrame) -> Iterator[tuple[str, float]]:
    frame.iloc[-3:, 0] += 1_000  # so that there is an incident to show
    project, wide = project_for(folder, frame), "host" in frame
    run([*ODDWATCH, "run", "--once"], project.folder)
    for command in COMMANDS:
        yield f"oddwatch {command}", seconds(partial(_command, project, command), 1)
    project.watch_file('by = "host"' if wide else "", listen=f"127.0.0.1:{(port := free_port())}")
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120)

    def get(path: str) -> None:
        client.get(path.format(entity="host=h1" if wide else "")).raise_for_status()

    with client, contextlib.redirect_stdout(io.StringIO()), project.process():
        wait_for(lambda: listening(port) and client.get("/healthz").is_success)
        for path in PATHS:
            yield re.split("[?&]monitor", path)[0], seconds(partial(get, path), 1 if "csv" in path else 3)


def _command(project: Project, command: str) -> None:
    words = [*ODDWATCH, *command.split()]
    done = subprocess.run(words, cwd=project.folder, stdout=subprocess.DEVNULL)
    assert done.returncode == 0 or command == "status"  # which reports that no daemon runs
