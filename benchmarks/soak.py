"""Runs the daemon under steady load, with refits, alerts and readers, and reports what it holds.

python -m benchmarks.soak [--minutes 30]
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil

from tests.project import Project, metrics, webhook
from tests.receiver import Receiver
from tests.servers import free_port, listening, wait_for

HOSTS = [f"h{n}" for n in range(5)]
CONFIG = """\
retention = "5m"
[monitors.host]
source.type = "host"
refit = "1m"
window = "5m"
[monitors.file]
source = { type = "file", path = "pump.csv" }
by = ["host"]
refit = "1m"
window = "5m"
[monitors.push]
source.type = "http"
by = ["host"]
refit = "1m"
window = "5m"
"""


def second_of_rows(second: int) -> pd.DataFrame:
    """A row for each host. Every two minutes one of them has a fault."""
    frame = metrics(len(HOSTS), seed=second, start=pd.Timestamp.now("UTC").tz_localize(None), step="1us")
    if second % 120 >= 110:
        frame.iloc[second // 120 % len(HOSTS), second // 120 % 3] *= 3
    return frame.assign(host=HOSTS)


def report(project: Project, daemon: psutil.Process, second: int) -> str:
    family = [daemon, *daemon.children(recursive=True)]
    own, *pool = (process.memory_info().rss / 1e6 for process in family)
    [(refits,)] = project.sql("SELECT max(id) FROM models")
    counts = daemon.num_threads(), daemon.num_fds(), refits, project.count("incidents")
    return " | ".join(map(str, ["", second // 60, round(own), round(np.sum(pool)), *counts, ""])).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    minutes, port, out = parser.parse_args().minutes, free_port(), sys.stdout
    print(
        "| Minute | Daemon, MB | Pool, MB | Threads | Open files | Refits | Incidents |\n"
        + "| --- " * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder, Receiver() as receiver:
        project, client = Project(Path(folder)), httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
        project.configure(CONFIG + webhook(receiver), listen=f"127.0.0.1:{port}")
        project.append(second_of_rows(0))
        with contextlib.redirect_stdout(io.StringIO()), project.process() as run:
            wait_for(lambda: listening(port) and project.count("monitors WHERE polled_at > 0") == 3)
            began = time.monotonic()
            for second in range(1, 60 * minutes + 1):
                time.sleep(max(0, began + second - time.monotonic()))
                project.append(rows := second_of_rows(second))
                body = rows.reset_index().to_json(orient="records", date_format="iso")
                client.post("/push/push", content=body).raise_for_status()
                for path in ("/", "/metrics", "/healthz", "/api/incidents") if second % 15 == 0 else ():
                    client.get(path).raise_for_status()
                if second % 300 == 0:
                    print(report(project, psutil.Process(run.pid), second), file=out, flush=True)
        assert "Traceback" not in project.log.read_text(), project.log.read_text()
        assert project.count("outbox WHERE state = 'sent'") > 0


if __name__ == "__main__":
    main()
