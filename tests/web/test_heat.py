"""The cells of the heat map, and the order of its lines."""

from itertools import groupby

import numpy as np
import pytest

from oddwatch.clock import SECOND, to_micros
from oddwatch.store.read import heat
from oddwatch.store.read.entity_states import Selection
from oddwatch.store.read.status import status
from tests.past import CONFIG, START, Past, usual_past

DAY = 86_400 * SECOND


def runs(line):
    return [level for level, _ in groupby(line)]


@pytest.mark.parametrize("gap", [1, 60, 2_400], ids=["rows", "fine peaks", "middle peaks"])
def test_a_cell_shows_its_oddest_row_at_its_time(any_project, gap):
    chi2, seconds = np.ones(1_000), np.arange(1_000) * gap
    chi2[:100], chi2[200], chi2[300] = np.nan, 25, 40
    seconds[800:] += 100 * gap
    any_project.configure(CONFIG)
    with Past(any_project) as past:
        past.entity("shop", {"host": "a"}, chi2, seconds, faults=[(500, 550, "cpu", 90)])
        past.entity("shop", {"host": "b"}, np.ones(1_000), seconds, faults=[(520, None, "cpu", 90)])
        found = heat.find_heat(past.database, "shop", ["host=a"], 40 * DAY, to_micros(START))
    [line] = found.lines.values()
    assert runs(line) == [
        "none",
        "calm",
        "outside",
        "calm",
        "far",
        "calm",
        "incident",
        "calm",
        "none",
        "calm",
    ]
    assert line[(to_micros(START) + 300 * gap * SECOND - found.start) // found.step] == "far"
    assert 30 < len(line) <= heat.CELLS
    assert runs(found.incidents) == [0, 1, 2, 1]  # also of the entity that is not shown


def test_slow_rows_leave_no_stripes_and_many_rows_are_not_read(project, monkeypatch):
    project.configure(CONFIG)
    with Past(project) as past:
        past.entity("pump", {}, np.ones(30), np.arange(30) * 600)
        slow = heat.find_heat(past.database, "pump", [""], DAY, to_micros(START))
        monkeypatch.setattr(heat, "MOST_ROWS", 20)
        crowded = heat.find_heat(past.database, "pump", [""], DAY, to_micros(START))
    assert (slow.step < 300 * SECOND, runs(slow.lines[""])) == (True, ["calm"])
    assert (crowded.step, runs(crowded.lines[""])) == (1_024 * SECOND, ["calm"])


def test_entities_with_a_recent_incident_come_first(any_project):
    def names(**chosen):
        [shop] = status(past.database, "shop", Selection(**chosen)).monitors
        assert shop.counts == {"stopped": 2}
        return [entity.name[5:9] for entity in shop.entities]

    usual_past(any_project)
    with Past(any_project) as past:
        assert (names(), names(lately=3_600 * SECOND)) == (["web1", "web2"], ["web2", "web1"])
        assert (names(skip=1, limit=1), names(find="%"), names(state="incident")) == (["web2"], [], [])
        any_project.sql("UPDATE entities SET last_chi2 = 99 WHERE id = 2")
        assert names() == ["web2", "web1"]
