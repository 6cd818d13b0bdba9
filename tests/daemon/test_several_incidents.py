"""Incidents that overlap on one entity, and features that stop arriving."""

import numpy as np
import pytest

from oddwatch import History
from oddwatch.daemon.health.metrics import exposition
from oddwatch.engine import pool
from oddwatch.store.write.feedback import false_alarm, new_normal_from, real, undo
from tests.daemon.plant import tell
from tests.project import metrics, parse, webhook
from tests.receiver import Answer

HOUR = 12  # rows
START = 4 * 24 * HOUR
SPREADS = {"pressure": 0.2, "temperature": 1, "flow": 2}
HOT = "temperature", 15, 0, 6  # the feature, its rise in spreads, and the hours from START
SURGE = "flow", 25, 2, 3
LONG_SURGE = "flow", 25, 2, 9
NO_FLOW = "flow", np.nan, 0, 6


class Pump:
    """Each step is a `run --once`, so that the daemon restarts while incidents are open."""

    def __init__(self, project, receiver, *faults, settings="", sinks=None):
        self.project, self.receiver, self.done = project, receiver, 0
        self.frame = metrics(START + 72 * HOUR, step="5min")
        for feature, rise, first, end in faults:
            rows = self.frame.index[START + first * HOUR : START + end * HOUR]
            self.frame.loc[rows, feature] += rise * SPREADS[feature]
        project.watch_file(f"notify_backlog = true\n{settings}", sinks or webhook(receiver))

    def until(self, hour):
        """Returns what the sink was sent meanwhile."""
        sent, end = len(self.receiver.requests), START + round(hour * HOUR)
        self.project.append(self.frame[self.done : end])
        self.done = end
        assert self.project.run_once()
        return [request.json for request in self.receiver.requests[sent:]]

    def news(self, hour):
        return [
            (sent["event"], sent["incident"]["id"], sent["incident"]["features"][0])
            for sent in self.until(hour)
        ]

    def reasons(self):
        return [reason for (reason,) in self.project.sql("SELECT reason FROM incidents ORDER BY id")]

    def state(self):
        with History(self.project.config) as history:
            [entity] = history.status().monitors[0].entities
        return entity.state, entity.incident


def test_a_second_fault_opens_and_resolves_during_the_first(any_project, receiver):
    pump = Pump(any_project, receiver, HOT, SURGE)
    assert pump.news(1) == [("opened", 1, "temperature")]
    assert pump.news(2.5) == [("opened", 2, "flow")]
    assert pump.state() == ("incident", 2)
    with any_project.daemon() as daemon:
        assert b'open_incidents{kind="anomaly",monitor="pump"} 2.0' in exposition(daemon)[0]
    assert pump.news(5) == [("resolved", 2, "flow")]
    assert pump.state() == ("incident", 1)
    assert pump.news(9) == [("resolved", 1, "temperature")]

    stored = parse(any_project.run("history", "--scores", "--format", "csv").stdout)
    assert [stored[START + hour * HOUR + 6]["incident"] for hour in (1, 2, 5, 8)] == ["1", "2", "1", ""]
    scanned = parse(any_project.run("scan", "pump.csv", "--format", "csv").stdout)
    assert [line["incident"] for line in scanned] == [line["incident"] for line in stored]


def test_the_first_fault_may_end_first(project, receiver):
    pump = Pump(project, receiver, HOT, LONG_SURGE)
    pump.until(4)
    listed = project.run("scan", "pump.csv").stdout
    assert listed == project.run("history").stdout
    assert listed.count(" open ") == 2
    assert pump.news(8) == [("resolved", 1, "temperature")]
    assert pump.news(12) == [("resolved", 2, "flow")]


def test_a_sink_that_groups_gives_each_its_own_alert(project, receiver):
    receiver.answer = Answer(202)
    sink = f'[sinks.ops]\ntype = "pagerduty"\nrouting_key = "{"k" * 32}"\nurl = "{receiver.url}"'
    pump = Pump(project, receiver, HOT, SURGE, settings='by = ["host"]', sinks=sink)
    pump.frame["host"] = "a"
    first, second = (event["dedup_key"] for event in pump.until(2.5))
    assert first != second
    assert [(event["event_action"], event["dedup_key"]) for event in pump.until(5)] == [("resolve", second)]


def test_both_go_on_after_the_state_is_damaged(project, receiver):
    pump = Pump(project, receiver, HOT, LONG_SURGE)
    pump.until(4)
    project.sql("UPDATE entities SET state = :junk", junk=b"junk")
    assert pump.news(5.5) == []
    assert pump.news(12) == [("resolved", 1, "temperature"), ("resolved", 2, "flow")]


def test_a_false_alarm_ends_only_its_own_incident(project, receiver):
    pump = Pump(project, receiver, HOT, LONG_SURGE)
    pump.until(4)
    tell(project, false_alarm, 2)
    assert pump.news(5.5) == [("resolved", 2, "flow")]
    assert pump.reasons()[:2] == [None, "accepted"]


def test_a_false_alarm_does_not_excuse_a_fault_that_overlapped_it(project, receiver):
    pump = Pump(project, receiver, HOT, SURGE, ("temperature", 15, 20, 26), ("flow", 25, 22, 23))
    pump.until(10)
    tell(project, false_alarm, 1)
    assert pump.news(30) == [("opened", 4, "flow"), ("resolved", 4, "flow")]


def test_a_real_faults_rows_stay_out_of_refits_where_another_overlaps_it(project, receiver, monkeypatch):
    pump, windows, fit = Pump(project, receiver, HOT, SURGE), [], pool.fit_models
    pump.until(1)
    tell(project, real, 1, "overheating")
    pump.until(10)
    monkeypatch.setattr(
        pool, "fit_models", lambda *given: windows.extend(job.window for job in given[1]) or fit(*given)
    )
    tell(project, false_alarm, 2)
    pump.until(10)
    assert windows[-1].rows.columns(["temperature"]).max() < 80


def test_a_feature_that_stops_arriving_opens_an_incident(any_project, receiver):
    project, pump = any_project, Pump(any_project, receiver, NO_FLOW)
    [sent] = pump.until(5)
    assert sent["title"] == "pump: flow has stopped arriving"
    incident = sent["incident"]
    assert (incident["kind"], incident["chi2"], incident["blame"][0]["seen"]) == ("missing", None, None)
    assert pump.state() == ("incident", 1)
    for command in (
        ["history", "--kind", "missing"],
        ["show", "1"],
        ["scan", "pump.csv", "--report", "a.html"],
    ):
        assert "flow has stopped arriving" in project.run(*command).stdout
    assert "flow has stopped arriving" in (project.folder / "a.html").read_text("utf-8")
    for command in (["history", "--scores"], ["scan", "pump.csv"]):
        assert parse(project.run(*command, "--format", "csv").stdout)[-1]["kind"] == "missing"
    assert [sent["title"] for sent in pump.until(9)] == ["Resolved: pump: flow is arriving again"]


def test_a_fault_pages_while_a_feature_is_missing(project, receiver):
    pump = Pump(project, receiver, ("flow", np.nan, 0, 9), ("temperature", 15, 5, 6))
    assert pump.news(4.5) == [("opened", 1, "flow")]
    assert pump.news(8.5) == [("opened", 2, "temperature"), ("resolved", 2, "temperature")]
    assert pump.reasons() == [None, "recovered"]


def test_a_false_alarm_excuses_the_absence_of_those_features_only(project, receiver):
    pump = Pump(project, receiver, ("flow", np.nan, 0, 30), ("pressure", np.nan, 12, 18))
    pump.until(5)
    given = tell(project, false_alarm, 1)
    assert pump.news(11) == [("resolved", 1, "flow")]
    assert [sent["incident"]["features"] for sent in pump.until(17)] == [["pressure"]]
    tell(project, undo, given.id)
    assert pump.reasons()[0] == "accepted"


def test_a_named_absence_is_recognised(project, receiver):
    pump = Pump(project, receiver, NO_FLOW, ("flow", np.nan, 60, 70))
    pump.until(9)
    tell(project, real, 1, "loose cable")
    assert [sent["incident"]["looks_like"] for sent in pump.until(69)] == ["loose cable"]


def test_a_new_normal_goes_on_without_the_feature(project, receiver):
    pump = Pump(project, receiver, ("flow", np.nan, 0, 72))
    pump.until(10)
    tell(project, new_normal_from, 1)
    assert [sent["title"] for sent in pump.until(30)] == ["Resolved: pump goes on without flow"]


@pytest.mark.parametrize("fault", [SURGE, NO_FLOW])
def test_a_removed_monitor_ends_all_of_its_incidents(project, receiver, fault):
    pump = Pump(project, receiver, HOT, fault)
    pump.until(3)
    project.append(metrics(2), "other.csv")
    project.configure('[monitors.other]\nsource = { type = "file", path = "other.csv" }')
    project.run_once()
    assert pump.reasons() == ["removed"] * 2
    assert project.count(f"incidents WHERE end_position = {pump.done}") == 2
