"""Kills the daemon many times on each store, and fails if anything is lost or doubled.

python -m benchmarks.kills [--kills 60]
"""

import argparse
import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path

from tests.kills import kill_live_runs, kill_once_runs
from tests.postgres import postgres
from tests.project import Project

KILLS_A_TRIAL = 10


def measure(folder: Path, new_store, kills: int) -> dict[str, Counter]:
    def project() -> Project:
        return Project(Path(tempfile.mkdtemp(dir=folder)), new_store())

    phases = {"--once": Counter(), "live": Counter()}
    for seed in range(-(-kills // KILLS_A_TRIAL)):
        with contextlib.redirect_stdout(io.StringIO()):  # the daemons' logs
            if seed % 3 < 2:
                phases["--once"] += kill_once_runs(project(), project(), KILLS_A_TRIAL, seed)
            else:
                phases["live"] += kill_live_runs(project(), KILLS_A_TRIAL, seed)
    return phases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=60, help="on each store")
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder, postgres() as server:
        for store, new_store in (("SQLite", lambda: "sqlite:///kills.db"), ("PostgreSQL", server.database)):
            for mode, phases in measure(Path(folder), new_store, kills).items():
                print(f"{store}, {mode}: nothing lost or doubled; kills by phase: {dict(phases)}", flush=True)


if __name__ == "__main__":
    main()
