"""Each kind of feedback, given and undone, as the daemon acts on it."""

from datetime import timedelta

import pandas as pd
import pytest
from click.testing import CliRunner

from oddwatch.cli import main
from oddwatch.clock import to_micros
from oddwatch.daemon.feedback import compare
from oddwatch.daemon.monitor.state import MonitorState
from oddwatch.engine import pool
from oddwatch.store.write.feedback import (
    false_alarm,
    new_normal,
    new_normal_from,
    real,
    rollback,
    silence,
    undo,
)
from tests.daemon.plant import Plant, tell
from tests.project import metrics, webhook


@pytest.fixture
def plant(project, receiver):
    plant = Plant(project, receiver)
    assert not plant.run(500)
    return plant


@pytest.fixture(params=["restarted", "live"])
def either(request, plant):
    if request.param == "restarted":
        yield plant
    else:
        with plant.live():
            yield plant


@pytest.fixture
def windows(monkeypatch):
    """Those that refits were given."""
    seen, fit = [], pool.fit_models
    monkeypatch.setattr(
        pool, "fit_models", lambda *given: seen.extend(job.window for job in given[1]) or fit(*given)
    )
    return seen


def hot_rows(window):
    """The incident numbers of the rows with a high temperature."""
    return window.incident[window.rows.columns(["temperature"])[:, 0] > 80].tolist()


def test_a_false_alarm_pages_no_more_until_it_is_undone(either):
    plant = either
    [first] = plant.fault(temperature=20)
    given = plant.tell(false_alarm, first["id"])
    assert not plant.fault(temperature=23)
    plant.tell(undo, given.id)
    assert plant.fault(temperature=30)


@pytest.mark.parametrize("repeats", [4, 12])
@pytest.mark.parametrize("together", [False, True], ids=["one by one", "in one batch"])
def test_excused_repeats_do_not_keep_a_pattern_quiet_after_an_undo(project, receiver, repeats, together):
    plant = Plant(project, receiver, 'refit = "2h"')
    plant.run(500)
    given = plant.tell(false_alarm, plant.fault(4, temperature=20)[0]["id"])
    for _ in range(repeats):
        plant.add(4, temperature=20)
        plant.add(100)
        assert together or not plant.run()
    assert not plant.run()
    assert project.count("incidents WHERE excused_by IS NOT NULL") == repeats
    plant.tell(undo, given.id)
    plant.run(30)
    assert [len(plant.fault(4, temperature=20)) for _ in range(2)] == [1, 1]


def test_undoing_a_false_alarm_brings_back_the_name_that_it_replaced(any_project, receiver):
    plant = Plant(any_project, receiver)
    plant.run(500)
    with plant.live():
        plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
        plant.fault(temperature=20)
        named = "SELECT label, looks_like FROM incident_history ORDER BY id"
        before = any_project.sql(named)
        assert before == [("overheating", None), (None, "overheating")]
        slip = plant.tell(false_alarm, 1)
        plant.run()
        assert any_project.sql(named) == [("false alarm", None), (None, None)]
        for _ in range(2):
            plant.tell(undo, slip.id)
            assert any_project.sql(named) == before
        assert [incident["looks_like"] for incident in plant.fault(temperature=20)] == ["overheating"]


def test_a_name_that_was_undone_does_not_come_back(plant):
    named = plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
    slip = plant.tell(false_alarm, 1)
    plant.tell(undo, named.id)
    plant.tell(undo, slip.id)
    assert plant.project.sql("SELECT label FROM incident_history") == [(None,)]


def test_a_mild_false_alarms_rows_are_fitted_as_normal_until_it_is_undone(plant, windows):
    [first] = plant.fault(30, temperature=3, pressure=0.6)
    given = plant.tell(false_alarm, first["id"])
    plant.run()
    assert len(windows[-1].rows) > plant.project.count("rows") - 5
    assert not windows[-1].incident.any()
    plant.tell(undo, given.id)
    plant.run()
    assert (windows[-1].incident == 1).sum() == plant.project.count("rows WHERE incident_id = 1")


@pytest.mark.parametrize(
    "other",
    [
        {"temperature": 80},
        {"temperature": -20},
        {"pressure": 4},
        {"temperature": 20, "pressure": 4},
        {"temperature": 20, "rows": 100},
    ],
    ids=str,
)
def test_a_false_alarm_does_not_hide_another_fault(plant, other):
    [first] = plant.fault(temperature=20)
    plant.tell(false_alarm, first["id"])
    assert not plant.run(30)
    assert len(plant.fault(**other)) == 1


def test_a_false_alarm_outlasts_the_window(any_project, receiver):
    plant = Plant(any_project, receiver, 'window = "8h"\nrefit = "2h"')
    plant.run(500)
    [first] = plant.fault(temperature=20)
    given = plant.tell(false_alarm, first["id"])
    plant.run(700)
    assert plant.model("window_start") > plant.one("SELECT end_time FROM incidents")
    assert not plant.run(12, temperature=20)
    assert plant.one("SELECT excused_by FROM incident_history WHERE id = 2") == given.id
    plant.tell(undo, given.id)
    assert [incident["id"] for incident in plant.run()] == [2]


def test_an_open_false_alarm_resolves_and_pages_only_if_it_worsens(either, receiver):
    plant = either
    [first] = plant.run(20, temperature=20)
    plant.tell(false_alarm, first["id"])
    plant.run()
    assert receiver.requests[-1].json["incident"]["reason"] == "accepted"
    assert not plant.run(100, temperature=20)
    assert len(plant.run(10, temperature=90)) == 1


def test_the_echo_of_an_open_false_alarm_does_not_page(plant):
    [first] = plant.run(20, temperature=20)
    plant.tell(false_alarm, first["id"])
    plant.add(1, temperature=-1)  # the fault is over, but the moving averages are still high
    assert not plant.run(40)


def test_a_false_alarm_that_hid_a_real_fault_is_not_trusted_again(project, receiver):
    plant = Plant(project, receiver, 'window = "8h"\nrefit = "2h"')
    plant.run(500)
    plant.tell(false_alarm, plant.fault(temperature=20)[0]["id"])
    plant.run(700)
    assert not plant.fault(temperature=20)
    plant.tell(real, 2, "dry running")
    assert [incident["looks_like"] for incident in plant.fault(temperature=20)] == ["dry running"]


def test_a_new_normal_is_learnt_at_once_and_undoing_it_pages_again(either):
    plant, since = either, either.now
    [shift] = plant.run(100, temperature=20)
    given = plant.tell(new_normal, "pump", since)
    plant.run()
    assert plant.reason(shift) == "accepted"
    assert plant.model("window_start") == to_micros(since)
    assert not plant.run(300, temperature=20)
    assert plant.model("window_start") == to_micros(since)

    plant.tell(undo, given.id)
    plant.run()
    assert plant.model("window_end") < to_micros(since)
    [again] = plant.run(20, temperature=20)
    assert again["features"][0] == "temperature"
    assert not plant.run(30)
    assert plant.reason(again) == "recovered"


def test_a_new_normal_waits_for_enough_rows(either):
    plant = either
    [shift] = plant.run(5, temperature=20)
    before = plant.model()
    plant.tell(new_normal_from, shift["id"])
    assert not plant.run(50, temperature=20)
    assert (plant.model(), plant.reason(shift)) == (before, None)
    assert not plant.run(30, temperature=20)
    assert plant.reason(shift) == "accepted"
    assert plant.run(10, temperature=20, pressure=8)


def test_a_new_normal_given_while_the_daemon_is_stopped_covers_only_the_rows_since(plant):
    plant.add(12, pressure=4)
    plant.add(100)
    plant.tell(new_normal, "pump", since := plant.now)
    plant.add(200, temperature=20)
    [earlier] = plant.run()
    assert earlier["features"][0] == "pressure"
    assert plant.one("SELECT count(*) FROM incidents WHERE end_time IS NULL") == 0
    firsts = plant.project.sql("SELECT DISTINCT window_start FROM models WHERE row_count = 60 ORDER BY 1")
    assert firsts[1:] == [(to_micros(since),)]  # after the first model of all


def test_a_new_normal_leaves_a_real_fault_open(plant):
    since = plant.now - timedelta(hours=5)
    [fault] = plant.run(30, temperature=20)
    plant.tell(real, fault["id"], "overheating")
    plant.tell(new_normal, "pump", since)
    assert not plant.run(30, temperature=20)
    assert (plant.model("window_start"), plant.reason(fault)) == (to_micros(since), None)


def test_a_real_fault_is_never_accepted_unless_that_is_undone(plant, windows):
    [fault] = plant.run(20, temperature=20)
    given = plant.tell(real, fault["id"], "overheating")
    assert not plant.run(900, temperature=20)
    assert plant.reason(fault) is None
    assert [hot_rows(window) for window in windows] == [[]]
    plant.tell(undo, given.id)
    plant.run(30, temperature=20)
    assert plant.reason(fault) == "accepted"


def test_refits_go_on_without_a_real_faults_rows_once_it_is_over(plant, windows):
    [fault] = plant.run(20, temperature=20)
    plant.tell(real, fault["id"], "overheating")
    plant.run(600, temperature=20)
    assert not plant.run(100)
    assert plant.reason(fault) == "recovered"
    assert 2 <= len(windows) <= 3
    assert not hot_rows(windows[-1])


def test_alerts_name_a_known_fault_and_no_other(plant):
    heat = plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
    assert [incident["looks_like"] for incident in plant.run(1, temperature=30)] == ["overheating"]
    plant.run(60)
    [leak] = plant.fault(pressure=-4, flow=30)
    assert leak["looks_like"] is None
    plant.tell(real, leak["id"], "leak")
    faults = [{"pressure": -5, "flow": 35}, {"temperature": 25}, {"temperature": -25}]
    assert [plant.fault(**fault)[0]["looks_like"] for fault in faults] == ["leak", "overheating", None]

    plant.tell(undo, heat.id)
    plant.run(1200)
    assert plant.fault(temperature=25)[0]["looks_like"] is None
    assert plant.project.sql("SELECT looks_like FROM incidents WHERE looks_like IS NOT NULL") == [("leak",)]


def test_a_known_fault_pages_however_often_it_comes(project, receiver):
    plant = Plant(project, receiver, 'refit = "2h"')
    plant.run(500)
    plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
    names = [incident["looks_like"] for _ in range(8) for incident in plant.fault(4, temperature=20)]
    assert names == ["overheating"] * 8


def test_a_diagnosis_is_refined_as_rows_come(plant):
    plant.tell(real, plant.fault(40, temperature=20)[0]["id"], "overheating")
    plant.tell(real, plant.fault(40, temperature=20, pressure=-6)[0]["id"], "burst")
    with plant.live():
        [incident] = plant.run(1, temperature=20)
        plant.run(40, temperature=20, pressure=-6)
    assert incident["looks_like"] == "overheating"
    assert plant.one(f"SELECT looks_like FROM incidents WHERE id = {incident['id']}") == "burst"


def test_a_diagnosis_that_fails_stops_nothing(plant, monkeypatch, caplog):
    plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
    monkeypatch.setattr(compare.Casebook, "looks_like", lambda *_: 1 / 0)
    assert [incident["looks_like"] for incident in plant.fault(temperature=20)] == [None]
    assert "ZeroDivisionError" in caplog.text


def test_a_stop_between_storing_and_judging_loses_nothing(plant, monkeypatch, receiver):
    plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
    commit = MonitorState.commit

    def dying(state, *arguments, tell=True):
        news = commit(state, *arguments, tell=tell)
        if plant.project.count("incidents") == 2:
            raise KeyboardInterrupt
        return news

    plant.add(5, temperature=20)
    monkeypatch.setattr(MonitorState, "commit", dying)
    with pytest.raises(KeyboardInterrupt):
        plant.run()
    monkeypatch.undo()
    assert [incident["looks_like"] for incident in plant.run()] == ["overheating"]
    assert plant.project.count("rows") == 577


def test_a_name_serves_all_entities_and_the_other_kinds_their_own(any_project, receiver):
    project = any_project
    project.watch_file('by = ["host"]\nnotify_backlog = true', webhook(receiver))
    hosts = {"a": metrics(1000, [700]), "b": metrics(1000, [800], 1) * 3, "c": metrics(1000, [900], 2)}
    frame = pd.concat(rows.assign(host=host) for host, rows in hosts.items()).sort_index(kind="stable")
    project.append(frame[: 3 * 750])
    project.run_once()
    tell(project, real, 1, "overheating")
    tell(project, silence, "pump", 3600, "host=c")
    project.append(frame[3 * 750 :])
    project.run_once()
    named = project.sql("SELECT entity, label, looks_like FROM incident_history ORDER BY id")
    assert named == [("host=a", "overheating", None), *[(f"host={h}", None, "overheating") for h in "bc"]]
    assert {request.json["incident"]["id"] for request in receiver.requests} == {1, 2}


def test_a_silence_holds_pages_back_until_it_ends(either):
    plant = either
    given = plant.tell(silence, "pump", 3600)
    assert not plant.fault(temperature=20) + plant.run(5, pressure=4)
    assert (plant.project.count("incidents"), plant.project.count("rows")) == (2, 577)
    plant.tell(undo, given.id)
    assert [incident["id"] for incident in plant.run()] == [2]

    plant.run(30)
    plant.tell(silence, "pump", 3600)
    assert not plant.run(5, flow=60)
    plant.project.clock.sleep(3600)
    assert [incident["id"] for incident in plant.run()] == [3]


@pytest.mark.parametrize(
    ("any_project", "ending"),
    [("postgresql", "expiry"), ("sqlite", "undo"), ("sqlite", "new normal")],
    indirect=["any_project"],
)
def test_an_earlier_model_holds_until_it_ends(any_project, receiver, ending):
    plant = Plant(any_project, receiver)
    plant.run(400)
    earlier, since = plant.model(), plant.now
    [shift] = plant.run(600, temperature=20)
    assert plant.reason(shift) == "accepted"
    given, models = plant.tell(rollback, earlier, 3600), any_project.count("models")
    with plant.live():
        [again] = plant.run(10, temperature=20)
    assert not plant.run(600, temperature=20)
    assert plant.one("SELECT max(model_id) FROM rows WHERE position >= 1000") == earlier
    assert (any_project.count("models"), plant.reason(again)) == (models, None)

    if ending == "expiry":
        any_project.clock.sleep(3600)
    elif ending == "undo":
        plant.tell(undo, given.id)
    else:
        plant.tell(new_normal, "pump", since)
    plant.run(30, temperature=20)
    assert plant.model() > models
    assert plant.reason(again) == "accepted"


def test_a_damaged_model_is_not_returned_to(plant, caplog):
    current = plant.model()
    plant.project.sql("UPDATE models SET arrays = :junk WHERE id = 1", junk=b"junk")
    plant.tell(rollback, 1)
    assert plant.fault(temperature=20)
    assert plant.model() >= current
    assert "cannot return to model 1" in caplog.text


@pytest.mark.parametrize("why", ["silenced", "excused", "long over", "no sinks"])
def test_an_incident_that_does_not_page_is_named_too(plant, why):
    project = plant.project
    plant.tell(real, plant.fault(temperature=20)[0]["id"], "overheating")
    if why == "silenced":
        plant.tell(silence, "pump", 3600)
    elif why == "excused":
        plant.tell(false_alarm, plant.fault(temperature=20)[0]["id"])
    elif why == "long over":
        project.config.write_text(project.config.read_text().replace("notify_backlog = true", ""))
        project.sql("UPDATE monitors SET past_backlog = false")
    else:
        project.watch_file("alert_on_silence = false")
    assert not plant.fault(temperature=20)
    last = plant.one("SELECT max(id) FROM incidents")
    shown = CliRunner().invoke(main, ["show", str(last), "-c", str(project.config)]).stdout
    assert "looks like overheating" in " ".join(shown.partition("Similar")[0].split())


def test_a_name_reaches_the_backlogs_incidents_that_were_over_before_it_was_given(any_project):
    frame = metrics(900, faults=[520, 650])
    frame.iloc[780:792, 0] += 8
    any_project.watch_file("alert_on_silence = false")
    any_project.append(frame)
    any_project.run_once()
    with any_project.daemon() as daemon:
        any_project.tick(daemon)
        given = tell(any_project, real, 1, "overheating")
        any_project.tick(daemon)
    names = "SELECT looks_like FROM incidents ORDER BY id"
    assert any_project.sql(names) == [(None,), ("overheating",), (None,)]
    tell(any_project, undo, given.id)
    assert any_project.sql(names) == [(None,)] * 3
