"""From a file to committed verdicts, beside bare inserts of the same rows."""

import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
import psycopg

from benchmarks.speed.common import TRAINING, at_least, at_most, make_frame, seconds
from oddwatch.engine.engine import Engine
from tests.postgres import postgres
from tests.project import ODDWATCH, Project

ROWS = 200_000
SETTINGS = 'refit = "30d"'


def measure(folder: Path) -> Iterator[str]:
    frame = make_frame(TRAINING + ROWS)
    new = frame[TRAINING:]
    records = [
        (time, *values) for time, values in zip(new.index.asi8.tolist(), new.values.tolist(), strict=True)
    ]
    columns = ", ".join(["time bigint", *(f"{name} double precision" for name in frame)])

    def project(store: str = "sqlite:///speed.db") -> Project:
        return Project(Path(tempfile.mkdtemp(dir=folder)), store)

    def line(work: str, ours: float, bare: float) -> str:
        return at_least(work, f"{ROWS / ours:,.0f} against {ROWS / bare:,.0f} rows/s", bare / ours, 0.2)

    def bare_sqlite() -> None:
        with closing(sqlite3.connect(project().folder / "bare.db")) as connection, connection:
            connection.execute(f"CREATE TABLE bare ({columns})")
            connection.executemany(f"INSERT INTO bare VALUES ({', '.join('?' * len(records[0]))})", records)

    def bare_copy() -> None:
        with psycopg.connect(server.database().replace("+psycopg", "")) as connection:
            connection.execute(f"CREATE TABLE bare ({columns})")
            with connection.cursor().copy("COPY bare FROM STDIN") as copy:
                for record in records:
                    copy.write_row(record)

    ours = _ingest(project(), frame)
    yield line("File into SQLite, beside `executemany`", ours, seconds(bare_sqlite))
    with postgres() as server:
        yield line(
            "File into PostgreSQL, beside `COPY`",
            _ingest(project(server.database()), frame),
            seconds(bare_copy),
        )

    tenth = _ingest(project(), frame[: TRAINING + ROWS // 10])
    yield at_most("Ten times the rows: time", f"{ours:.2f} against {tenth:.2f} s", ours / tenth, 12)
    many, few = (_peak_memory(project(), make_frame(rows)) / 1e6 for rows in (600_000, 60_000))
    yield at_most(
        "Ten times the rows: the daemon's peak memory", f"{many:.0f} against {few:.0f} MB", many / few, 1.2
    )


def _ingest(project: Project, frame: pd.DataFrame) -> float:
    """Seconds for the rows after the training ones, less the time spent on refits."""
    project.watch_file(SETTINGS)
    project.append(frame[:TRAINING])
    refits, begin_refit = [], Engine.begin_refit

    def timed_refit(*arguments):
        began = time.perf_counter()
        refit = begin_refit(*arguments)
        refits.append(time.perf_counter() - began)
        return refit

    with project.daemon(once=True) as daemon:
        daemon.monitors["pump"].poll()
        project.append(frame[TRAINING:])
        with patch.object(Engine, "begin_refit", timed_refit):
            whole = seconds(daemon.monitors["pump"].poll, 1)
    assert project.count(f"rows WHERE position >= {TRAINING} AND chi2 IS NOT NULL") == len(frame) - TRAINING
    return whole - sum(refits)


def _peak_memory(project: Project, frame: pd.DataFrame) -> int:
    project.watch_file(SETTINGS)
    project.append(frame)
    peak = 0
    with psutil.Popen([*ODDWATCH, "run", "--once"], cwd=project.folder, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, run.memory_info().rss)
            time.sleep(0.02)
    assert project.count("rows") == len(frame)
    return peak
