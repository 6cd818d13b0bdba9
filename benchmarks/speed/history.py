"""Queries at ten million verdicts, beside the same at one million."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.common import at_most, seconds
from oddwatch import History
from oddwatch.store.write.rows import PEAK_WIDTHS
from tests.project import Project, metrics

HEAVY = {"cvxpy", "scipy", "sklearn"}

# A row a second, and an incident in every thousand.
FILL = [
    "DELETE FROM rows",
    "DELETE FROM peaks",
    """INSERT INTO rows (entity_id, position, time, stored_at, model_id, chi2, p_value, anomaly, cells)
       WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < :rows)
       SELECT 1, i, (1700000000 + i) * 1000000, 0, 1, i * 7919 % 1009 / 50.0, 0.5, 0, '[1, 2, 3]' FROM n""",
    *(
        f"INSERT INTO peaks SELECT 1, {width}, time / {width}, time, max(chi2) FROM rows GROUP BY 3"
        for width in PEAK_WIDTHS
    ),
    """INSERT INTO incidents (id, monitor_id, entity_id, kind, start_time, end_time, reason, stored_at, told)
       SELECT 1 + position / 1000, 1, 1, 'anomaly', time, time + 9000000, 'recovered', 0, 'all'
       FROM rows WHERE position % 1000 = 0""",
    "INSERT INTO blame (incident_id, rank, feature, seen, expected, share)"
    " SELECT id, 1, 'flow', 2, 1, 1 FROM incidents",
]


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
    for command in ("--help", "history"):
        python = [sys.executable, "-X", "importtime", "-m", "oddwatch", command]
        said = subprocess.run(python, cwd=small.folder, capture_output=True, text=True, check=True).stderr
        heavy = HEAVY & {line.rpartition("|")[2].strip() for line in said.splitlines()}
        work = f"`oddwatch {command}`: imports of cvxpy, scipy and scikit-learn"
        yield at_most(work, ", ".join(heavy) or "none", len(heavy), 0, "")


def _filled(folder: Path, rows: int) -> Project:
    folder.mkdir()
    project = Project(folder)
    project.watch_file()
    project.append(metrics(70))
    project.run_once()
    for statement in FILL:
        project.sql(statement, rows=rows)
    return project
