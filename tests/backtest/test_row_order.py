"""`scan`, the daemon and `backtest` take a file's rows in the same order."""

import numpy as np
import pandas as pd
import pytest

from oddwatch.engine import row_order
from tests.backtest.commands import events, listed, oddwatch
from tests.project import fleet, metrics

ROWS = 240


def assert_all_agree(project, *flags):
    scanned, stored = listed(project, "scan", "pump.csv", *flags), listed(project, "history", "--scores")
    chi2 = ([float(line.pop("chi2") or "nan") for line in lines] for lines in (scanned, stored))
    np.testing.assert_allclose(*chi2, rtol=1e-3)
    keys = "time", "entity", "anomaly", "incident", "features"
    assert [[line[key] for key in keys] for line in scanned] == [
        [line[key] for key in keys] for line in stored
    ]
    assert oddwatch(project, "scan", "pump.csv", *flags).stdout == oddwatch(project, "history").stdout != ""
    for origin in ("store", "source"):
        replayed = events(listed(project, "backtest", "--from", origin))
        assert [one[1:] for one in replayed] == [one[1:] for one in events(listed(project, "history"))]


def stored_times(project):
    return [time for (time,) in project.sql("SELECT time FROM rows ORDER BY entity_id, position")]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("oddwatch.plugins.formats.lines.BATCH_ROWS", 50)


def test_a_log_with_misdated_rows_is_scored_as_it_stands_however_it_arrives(project):
    frame = metrics(ROWS, faults=[200])
    days = np.select([np.arange(ROWS) % 24 == 23, np.arange(ROWS) == 30], [-1, 4_000])
    frame.index = (frame.index + pd.to_timedelta(days, "D")).rename("time")
    project.watch_file()
    for part in (frame[:118], frame[118:120], frame[120:]):
        project.append(part)
        project.run_once()
    assert stored_times(project) == [time.value // 1000 for time in frame.index]
    assert_all_agree(project)
    assert "rows dated before the one above: 11;" in oddwatch(project, "scan", "pump.csv").stderr


@pytest.mark.parametrize(
    "order",
    [
        np.arange(ROWS)[::-1],
        np.random.default_rng(0).permutation(ROWS),
        np.roll(np.arange(ROWS), 120),
        np.r_[:90, 100:ROWS, 90:100],
        np.r_[:70, 71:150, 70, 150:ROWS],
    ],
    ids=[
        "newest first",
        "shuffled",
        "two exports in the wrong order",
        "a gap filled at the end",
        "a late row",
    ],
)
def test_a_table_that_is_no_log_is_sorted(project, order):
    frame = metrics(ROWS, faults=[200])
    project.append(frame.iloc[order])
    project.watch_file()
    project.run_once()
    assert stored_times(project) == [time.value // 1000 for time in frame.index]
    assert_all_agree(project)


def test_a_log_in_several_files_is_taken_as_it_is_in_one(project):
    frame = metrics(ROWS)
    frame.index = (frame.index - pd.to_timedelta(30 * (np.arange(ROWS) % 40 == 35), "min")).rename("time")
    (project.folder / "parts").mkdir()
    for name, start in (("b", 0), ("a", 80), ("c", 160)):
        project.append(frame[start : start + 80], f"parts/{name}.csv")
    project.configure('monitors.parts.source = { type = "file", path = "parts" }')
    project.run_once()
    assert stored_times(project) == [time.value // 1000 for time in frame.index]
    assert listed(project, "scan", "parts") == listed(project, "history", "--scores")


def test_a_file_sorted_by_entity_is_a_log_of_each(project):
    project.append(fleet(160, {"a": [140], "b": [100]}).sort_values("host", kind="stable"))
    project.watch_file('by = "host"')
    project.run_once()
    assert_all_agree(project, "--by", "host")


def test_only_the_start_of_a_long_file_decides(project, monkeypatch):
    monkeypatch.setattr(row_order, "DECIDING_CELLS", 400)
    frame = metrics(ROWS, faults=[80]).iloc[[*range(120), *range(ROWS - 1, 119, -1)]]
    project.append(frame)
    project.watch_file()
    project.run_once()
    assert stored_times(project) == [time.value // 1000 for time in frame.index]
    assert_all_agree(project)


def test_the_steel_plant_whose_midnights_are_a_day_early(project, data, monkeypatch):
    monkeypatch.undo()
    lines = (data / "files" / "steel-plant.csv").read_bytes().splitlines(keepends=True)
    (project.folder / "pump.csv").write_bytes(b"".join(lines[:1400]))
    project.watch_file()
    project.run_once()
    assert_all_agree(project)
