from datetime import timedelta

import numpy as np
import pytest

from oddwatch import History
from oddwatch.errors import OddwatchError
from oddwatch.store.read import timeline
from tests.past import CONFIG, LIMIT, START, Past, minute, usual_past


@pytest.mark.parametrize(
    "gap", [3, 100, 2_000, 40_000], ids=["rows", "fine peaks", "middle peaks", "wide peaks"]
)
def test_thinning_keeps_the_oddest_row_of_any_range_and_every_lone_spike(any_project, monkeypatch, gap):
    monkeypatch.setattr(timeline, "FEW_ROWS", 700)
    rng = np.random.default_rng(gap)
    chi2, seconds = rng.uniform(1, 10, 6_000), np.cumsum(rng.integers(0, 2 * gap, 6_000))
    spikes = np.arange(150, 6_000, 300)
    chi2[spikes] = rng.uniform(100, 1000, len(spikes))
    chi2[spikes + 2] = chi2[spikes] / 2  # in the shadow of its neighbour, until a range begins between them
    seconds += np.cumsum(np.isin(np.arange(6_000), [spikes + 1, spikes + 2]))
    any_project.configure(CONFIG)
    with Past(any_project) as past:
        past.entity("pump", {}, chi2, seconds)
    with History(any_project.config) as history:
        for first, last in [(0, 5_999), *((row + 2, row + 2_100) for row in rng.choice(spikes[:10], 4))]:
            since, until = (START + timedelta(seconds=int(seconds[row])) for row in (first, last))
            line = history.timeline("pump", since=since, until=until + timedelta(seconds=1))
            shown = [point.chi2 for point in line.points]
            assert line.thinned
            assert 150 < len(shown) < 1.1 * timeline.POINTS
            assert all(since <= point.time <= until for point in line.points)
            assert set(chi2[spikes[(spikes >= first) & (spikes <= last)]]) <= set(shown)
            assert not first or chi2[first] in shown


def test_points_carry_their_limit_model_and_values_and_outlive_deleted_ones(any_project):
    usual_past(any_project)
    with History(any_project.config) as history:
        line = history.timeline("shop", "web1", features=["latency", "bytes", "absent"])
        assert (len(line.points), line.thinned, line.first, line.last) == (290, False, minute(0), minute(299))
        odd = line.points[45]
        assert (odd.time, odd.anomaly, odd.incident, odd.limit, odd.model) == (minute(55), True, 1, LIMIT, 1)
        assert odd.values == {"latency": 120, "bytes": 7}  # the counter as its rate

        any_project.sql("DELETE FROM rows WHERE position < 100")
        any_project.sql("DELETE FROM models WHERE id = 1")
        line = history.timeline("shop", "web1")
        assert [(point.time, point.limit) for point in line.points[::199]] == [
            (minute(100), None),
            (minute(299), LIMIT),
        ]

        any_project.sql("DELETE FROM rows")
        assert history.timeline("shop", "web1").points == []
        with pytest.raises(OddwatchError, match="one entity, and 2 match"):
            history.timeline("shop")


def test_a_peak_whose_row_was_deleted_hides_no_other(project):
    chi2 = np.ones(6_000)
    chi2[[3_000, 3_001]] = 900, 500
    project.configure(CONFIG)
    with Past(project) as past:
        past.entity("pump", {}, chi2)
    project.sql("DELETE FROM rows WHERE position = 3000")
    with History(project.config) as history:
        assert max(point.chi2 for point in history.timeline("pump").points) == 500
