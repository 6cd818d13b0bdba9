"""`oddwatch run --once` from an empty store: start-up, reading, refits and commits. Then `backtest`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.speed.common import at_least, at_most, make_fleet, make_frame, project_for, reported, run
from tests.postgres import postgres
from tests.project import ODDWATCH, Project

ROWS, ENTITIES, EACH = 200_000, 1_000, 150
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]


def measure(folder: Path) -> Iterator[str]:
    long, fleet = make_frame(ROWS), make_fleet(ENTITIES, EACH)
    works = {
        "200,000 one-minute rows": (long, "daily", "an IsolationForest refitted daily", 2),
        "1,000 entities of 150 rows": (fleet, "each", "an IsolationForest for each", 10),
    }
    took, peaks = {}, {}
    for work, (frame, job, peer, target) in works.items():
        project = project_for(folder, frame)
        took[job], peaks[job] = _once(project, frame)
        theirs = run([*PEERS, job, "pump.csv"], project.folder).seconds
        yield at_least(
            f"{work}, beside {peer}", f"{took[job]:.1f} against {theirs:.1f} s", theirs / took[job], target
        )
        for origin in ("store", "source"):
            seconds, peak = run([*ODDWATCH, "backtest", "--from", origin], project.folder)
            both = (
                f"{seconds:.1f} against {took[job]:.1f} s; {peak / 1e6:.0f} against {peaks[job] / 1e6:.0f} MB"
            )
            yield at_most(
                f"`backtest` of the same from the {origin}, beside that run", both, seconds / took[job], 1
            )
        if job == "daily":
            store, file = ((project.folder / name).stat().st_size / 1e6 for name in ("test.db", "pump.csv"))
            yield at_most(
                "The store's size, beside its CSV", f"{store:.1f} against {file:.1f} MB", store / file, 1.5
            )
        with postgres() as server:
            seconds = _once(project_for(folder, frame, server.database()), frame)[0]
        yield reported("The same into PostgreSQL", f"{seconds:.1f} s")

    # A shorter stream has shorter windows, so its refits are cheaper too.
    for more, few, many in (
        ("rows", long[: ROWS // 10], "daily"),
        ("entities", make_fleet(ENTITIES // 10, EACH), "each"),
    ):
        tenth, peak = _once(project_for(folder, few), few)
        yield at_most(
            f"Ten times the {more}", f"{took[many]:.1f} against {tenth:.1f} s", took[many] / tenth, 12
        )
        yield reported("Their peak memory", f"{peaks[many] / 1e6:.0f} against {peak / 1e6:.0f} MB")
    wide, narrow = (
        _once(project_for(folder, frame), frame)[0]
        for frame in (make_frame(ROWS // 10, features=200), long[: ROWS // 10])
    )
    yield at_most("Ten times the features", f"{wide:.1f} against {narrow:.1f} s", wide / narrow, 12)


def _once(project: Project, frame: pd.DataFrame) -> tuple[float, int]:
    done = run([*ODDWATCH, "run", "--once"], project.folder)
    hosts = frame["host"].nunique() if "host" in frame else 1
    assert project.count("rows WHERE chi2 IS NOT NULL") == len(frame) - 60 * hosts
    return done
