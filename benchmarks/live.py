"""Pushes 10,000 entities' rows every 10 seconds, from an empty store through their first two refits.

python -m benchmarks.live [--postgres] [--dask]

It takes 16 minutes. Each push holds 100 entities, and the pushes are spread evenly over the 10 seconds.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL, Popen

import httpx
import numpy as np
import pandas as pd

from benchmarks.speed.common import make_fleet
from benchmarks.speed.entities import as_json, serving
from tests.postgres import postgres
from tests.project import Project
from tests.servers import free_port

ENTITIES, PUSH, TICKS, SECONDS = 10_000, 100, 96, 10


def start_dask(stack: ExitStack) -> str:
    """A scheduler and one worker on this machine. Returns the line for the config."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    for role in (["scheduler", f"--port={port}"], ["worker", address, "--nthreads=1", "--no-nanny"]):
        command = [sys.executable, "-m", "dask", *role, "--host=127.0.0.1", "--no-dashboard"]
        process = stack.enter_context(Popen([*command, "--dashboard-address=127.0.0.1:0"], stderr=DEVNULL))
        stack.callback(process.kill)
    return f'dask = "{address}"'


def push_all(url: str, fleet: pd.DataFrame) -> list[tuple[int, float]]:
    """Each push's status, and the seconds from when it was due to its answer."""
    began, pause = time.monotonic(), SECONDS * PUSH / ENTITIES

    def push(start: int, due: float) -> tuple[int, float]:
        rows = fleet[start : start + PUSH]
        rows.index = pd.DatetimeIndex([pd.Timestamp.now("UTC")] * PUSH, name="time")
        return client.post(url, content=as_json(rows)).status_code, time.monotonic() - due

    with httpx.Client(timeout=60) as client, ThreadPoolExecutor(64) as threads:
        pushes = []
        for number, start in enumerate(range(0, len(fleet), PUSH)):
            time.sleep(max(0, (due := began + number * pause) - time.monotonic()))
            pushes.append(threads.submit(push, start, due))
        return [one.result() for one in pushes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--dask", action="store_true")
    given, fleet = parser.parse_args(), make_fleet(ENTITIES, TICKS)
    with ExitStack() as stack:
        store = stack.enter_context(postgres()).database() if given.postgres else "sqlite:///live.db"
        project = Project(Path(stack.enter_context(tempfile.TemporaryDirectory())), store)
        with serving(project, start_dask(stack) if given.dask else "") as (url, daemon):
            statuses, waits = zip(*push_all(url, fleet), strict=True)
            memory = daemon.memory_info().rss
        if given.dask:  # the daemon would fall back to its own pool
            print(*(line for line in project.log.read_text().splitlines() if "Dask" in line), sep="\n")
        median, slow, slowest = np.percentile(waits, [50, 99, 100])
        print(f"statuses: {dict(Counter(statuses))}")
        print(f"answers: median {median:.3f} s, 99th percentile {slow:.3f} s, slowest {slowest:.3f} s")
        print(f"rows: {project.count('rows'):,}; models: {project.count('models'):,}")
        print(f"incidents: {project.count('incidents'):,}; the daemon's memory: {memory / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
