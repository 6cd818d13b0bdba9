import html
import json
import re

import numpy as np
import pytest

from oddwatch.history import History
from tests.project import metrics


@pytest.mark.parametrize(("declared", "sign"), [(True, 1), (False, 1), (False, -1)])
def test_a_feature_that_accumulates_is_charted_in_the_units_of_its_blame(project, declared, sign):
    steps = np.random.default_rng(1).normal(60, 3, 400)
    steps[380:385] += 600
    project.append(metrics(400).assign(disk=1e6 + sign * steps.cumsum()))
    project.watch_file('counters = ["disk"]' * declared)
    project.run_once()
    with History(project.config) as history:
        [incident] = history.incidents(feature="disk")
        points = history.timeline("pump", since=incident.start, features=["disk"]).points
    seen = pytest.approx(incident.blame[0].seen)
    assert seen in [point.values.get("disk") for point in points]

    project.run("scan", "pump.csv", "--report", "out.html", *["--counter", "disk"] * declared)
    found = re.findall(r'data-chart="([^"]*)"', (project.folder / "out.html").read_text())
    charts = [json.loads(html.unescape(chart)) for chart in found]
    assert any(seen in chart["seen"] for chart in charts if chart["kind"] == "feature")
