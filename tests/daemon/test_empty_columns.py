"""A column that is empty at first, or throughout."""

import numpy as np
import pytest

from tests.project import Project, metrics, parse


@pytest.mark.parametrize("empty", [700, 3000])
def test_refits_succeed_and_the_column_is_watched_once_it_has_values(tmp_path, caplog, empty):
    project, frame = Project(tmp_path), metrics(3000, faults=[2900])
    frame.iloc[:empty, 1] = np.nan
    project.watch_file()
    for part in (frame[:500], frame[500:]):
        project.append(part)
        project.run_once()
    scanned = project.run("scan", "pump.csv", "--format", "csv")
    assert "fail" not in caplog.text + scanned.stderr
    assert project.count("models") > 2
    assert (
        project.count("incidents") == any(row["incident"] for row in parse(scanned.stdout)) == (empty < 3000)
    )


@pytest.mark.parametrize("first_values", [0, 3])
def test_the_first_model_waits_for_rows_with_values(project, first_values):
    frame = metrics(2_100)
    frame.iloc[first_values:2_000] = np.nan
    project.watch_file("alert_on_silence = false")
    for part in (frame[:500], frame[500:]):
        project.append(part)
        assert project.run_once()
    assert (project.count("verdicts"), project.count("incidents")) == (2_100, 0)
    assert project.count("verdicts WHERE chi2 IS NOT NULL") >= 40
