"""Queries at ten million verdicts, beside the same at one million."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np

from benchmarks.speed.common import at_most, seconds
from oddwatch import History
from oddwatch.clock import SECOND
from oddwatch.config.file import store_url
from oddwatch.detect.rows import Band, Rows, Verdicts
from oddwatch.store.database import Database
from oddwatch.store.write.rows import Scored, insert_rows
from tests.project import Project, metrics
from tests.web.serving import ANY_PORT, serving

HEAVY = {"cvxpy", "scipy", "sklearn"}

STEP = 100_000  # rows stored at a time

# An incident in every thousand rows.
INCIDENTS = [
    """INSERT INTO incidents (id, monitor_id, entity_id, kind, start_time, end_time, reason, stored_at, told)
       SELECT 1 + position / 1000, 1, 1, 'anomaly', time, time + 9000000, 'recovered', 0, 'all'
       FROM rows WHERE position % 1000 = 0""",
    "INSERT INTO blame (incident_id, rank, feature, seen, expected, share)"
    " SELECT id, 1, 'flow', 2, 1, 1 FROM incidents",
]
PAGES = {
    "The dashboard's first page": "/",
    "A monitor's page": "/monitors/pump",
    "The list of incidents": "/incidents",
    "An incident's page": "/incidents/500",
    "An entity's page, over all its rows": "/timeline?monitor=pump&last=1000d",
    "A model's page": "/models/1",
    "`/metrics/features`": "/metrics/features",
}


def measure(folder: Path) -> Iterator[str]:
    small, large = (_filled(folder / str(rows), rows) for rows in (1_000_000, 10_000_000))
    queries = {
        "A page of incidents": lambda history: list(history.incidents(newest_first=True, limit=100)),
        "A whole-range timeline": lambda history: history.timeline("pump").points,
    }
    with History(small.config) as few, History(large.config) as many:
        for work, query in queries.items():
            assert min(len(query(few)), len(query(many))) >= 100
            slow, quick = (seconds(lambda: query(history), 20) for history in (many, few))  # noqa: B023
            times = f"{slow * 1e3:.1f} against {quick * 1e3:.1f} ms"
            yield at_most(f"{work}, at 10 million verdicts beside 1 million", times, slow / quick, 2)
    with serving(small) as (_, few), serving(large) as (_, many):
        for work, path in PAGES.items():
            yield _compared(f"{work}, at 10 million rows beside 1 million", (many, path), (few, path))
        for work, path in ("An entity's page", "/timeline?monitor=pump"), ("`/api/series`", "/api/series?"):
            long, short = (f"{path}&since=2024-03-02&until={end}" for end in ("2024-05-31", "2024-03-03"))
            yield _compared(f"{work}, for 90 days beside one", (many, long), (many, short))
    for command in ("--help", "history"):
        python = [sys.executable, "-X", "importtime", "-m", "oddwatch", command]
        said = subprocess.run(python, cwd=small.folder, capture_output=True, text=True, check=True).stderr
        heavy = HEAVY & {line.rpartition("|")[2].strip() for line in said.splitlines()}
        work = f"`oddwatch {command}`: imports of cvxpy, scipy and scikit-learn"
        yield at_most(work, ", ".join(heavy) or "none", len(heavy), 0, "")


def _compared(work: str, *requests: tuple[httpx.Client, str]) -> str:
    slow, quick = (seconds(lambda: c.get(path).raise_for_status(), 10) for c, path in requests)  # noqa: B023
    return at_most(work, f"{slow * 1e3:.1f} against {quick * 1e3:.1f} ms", slow / quick, 2)


def _filled(folder: Path, count: int) -> Project:
    """A row a second, stored as the daemon does. After the first model, verdicts and bands are made up."""
    folder.mkdir()
    project, first, rng = Project(folder), metrics(70, step="1s").sort_index(axis=1), np.random.default_rng(0)
    project.watch_file(listen=ANY_PORT)
    project.append(first)
    project.run_once()
    names, start = tuple(first.columns), first.index[0].value // 1000
    with Database(store_url(project.config)) as database:
        for position in range(len(first), count, STEP):
            times = start + np.arange(position, min(position + STEP, count)) * SECOND
            values, chi2 = rng.normal(50, 1, (len(times), 3)).round(2), rng.chisquare(3, len(times))
            band = np.stack(np.broadcast_arrays(values.T, 50, 47, 53))
            verdicts = Verdicts(chi2, 0 * chi2 + 0.5, chi2 > 16, 0 * times, 16, 30)
            verdicts.band = Band(names, band, np.zeros(3, bool))
            rows = Rows(times, names, values, np.full(len(times), None))
            with database.write() as connection:
                insert_rows(connection, [Scored(1, position, rows, verdicts, 1, {})], {1: names}, 0)
    project.sql("UPDATE entities SET row_count = :count, last_time = :last", count=count, last=int(times[-1]))
    for statement in INCIDENTS:
        project.sql(statement)
    return project
