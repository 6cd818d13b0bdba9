"""Each step of shaping, from a file's rows to the arrays that the engine scores."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd

from benchmarks.speed.common import make_fleet, reported
from oddwatch.clock import Clock
from oddwatch.config.settings import MonitorSettings
from oddwatch.daemon.monitor.source import make_context
from oddwatch.engine.shaping.shaper import Shaper
from oddwatch.plugins.sources.file import FileSource

HOSTS, SMALL, LARGE = 50, 100, 50_000
PIVOT = {"names": "tag", "values": "value"}


def measure(folder: Path) -> Iterator[str]:
    one, other = make_fleet(1, 1).columns[:2]
    cases = {
        "no shaping": {},
        "`derive`, two expressions": {"derive": {"ratio": f"{one} / {other}", "root": f"sqrt({one}) + 1"}},
        "`only_when` and `settle`": {"only_when": f"{one} > {other}", "settle": "5m"},
        "`every`": {"every": "1m"},
        "`pivot`, 20 lines to a row": {"pivot": PIVOT},
        "`pivot` and `every`": {"pivot": PIVOT, "every": "1m"},
    }
    for name, given in cases.items():
        settings = MonitorSettings(source={}, by=("host",), **given)
        took = [_shape(make_fleet(HOSTS, rows // HOSTS), settings, folder) for rows in (SMALL, SMALL, LARGE)]
        yield reported(name, f"{took[1] * 1e3:,.0f} ms for {SMALL} rows; {LARGE / took[2]:,.0f} rows/s")


def _shape(frame: pd.DataFrame, settings: MonitorSettings, folder: Path) -> float:
    """The seconds that reading and shaping take, with the state that each commit would store."""
    lines = frame.melt("host", var_name="tag", ignore_index=False) if settings.pivot else frame
    lines.sort_index(kind="stable").to_csv(folder / "rows.csv")
    context = make_context("benchmark", settings, Clock(), once=True)
    shaper, began, cursor, more, count = (
        Shaper(settings, settings.policy()),
        time.process_time(),
        None,
        True,
        0,
    )
    with closing(FileSource(FileSource.Options(path=folder / "rows.csv"), context)) as source:
        while more:
            batch = source.read(cursor)
            cursor, more = batch.cursor, batch.more
            intake = shaper.take_in(batch.rows, lambda *_: True, 0, "more" if more else "never")
            shaper.memory.changes()
            count += sum(len(piece.rows) for piece in intake.pieces.values())
    assert count == len(frame)
    return time.process_time() - began
