import numpy as np
import pytest

from oddwatch.history import History
from oddwatch.series.thinning import FeatureSeries
from oddwatch.web import charts
from tests.project import metrics
from tests.web.serving import data_of


@pytest.mark.parametrize(("declared", "sign"), [(True, 1), (False, 1), (False, -1)])
def test_a_feature_that_accumulates_is_charted_in_the_units_of_its_blame(project, declared, sign):
    steps = np.random.default_rng(1).normal(60, 3, 400)
    steps[380:385] += 600
    project.append(metrics(400).assign(disk=5e5 + sign * steps.cumsum()))
    project.watch_file('counters = ["disk"]' * declared)
    project.run_once()
    with History(project.config) as history:
        [incident] = history.incidents(feature="disk")
        points = history.timeline("pump", since=incident.start, features=["disk"]).points
    seen = pytest.approx(incident.blame[0].seen, rel=1e-4)
    assert seen in [point.values.get("disk") for point in points]

    project.run("scan", "pump.csv", "--report", "out.html", *["--counter", "disk"] * declared)
    drawn = data_of((project.folder / "out.html").read_text())
    assert any(seen in chart["seen"] for chart in drawn if chart["kind"] == "feature")


def chart_of(seen, seconds=None, unit=None):
    seen = np.array(seen, float)
    times = np.array(seconds or range(len(seen))) * 1_000_000
    return charts.feature(FeatureSeries("x", unit, times, seen, seen, seen, seen, False, 0))


def test_a_line_breaks_where_rows_are_missing():
    chart = chart_of([1, 2, 3, 4, 5], [0, 1, 2, 100, 101])
    np.testing.assert_array_equal(chart["seen"], [1, 2, 3, np.nan, 4, 5])


def test_values_get_a_short_unit_and_keep_the_digits_that_move():
    chart = chart_of([1e9, 1.5e9], unit="B")
    assert (chart["seen"], chart["unit"]) == ([1, 1.5], "GB")
    assert chart_of([5e5, 5e5 + 0.01, 5e5 + 0.03])["seen"] == [5e5, 5e5 + 0.01, 5e5 + 0.03]
