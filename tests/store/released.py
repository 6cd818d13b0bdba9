"""Writes a small project as this version stores it: python -m tests.store.released NAME"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from tests.project import Project, metrics

FOLDER = Path(__file__).with_name("formats")
ROWS = 500


def history():
    """Two regimes, a daily habit, and a second fault that is under way at row ROWS."""
    frame = metrics(ROWS + 100, faults=(300, ROWS - 5), step="30min")
    busy = np.arange(len(frame)) // 17 % 2
    frame["flow"] += 40 * busy
    frame["pressure"] += frame.index.hour / 8
    return frame.round(2).assign(mode=np.where(busy, "busy", "idle"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.watch_file('label = "mode"\nrefit = "30d"')
        project.append(history()[:ROWS])
        project.run_once()
        project.run("feedback", "real", "1", "overheating")
        project.run_once()
        with closing(sqlite3.connect(project.folder / "test.db")) as store:
            store.executescript("UPDATE monitors SET home = NULL; VACUUM")  # this machine's path
        with ZipFile(FOLDER / f"{sys.argv[1]}.zip", "x", ZIP_DEFLATED) as archive:
            for name in ("oddwatch.toml", "pump.csv", "test.db"):
                archive.write(project.folder / name, name)
