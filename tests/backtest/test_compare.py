"""`oddwatch backtest --compare`."""

from datetime import UTC, datetime, timedelta

import pytest

from oddwatch.backtest import from_source
from oddwatch.backtest.matching import match
from oddwatch.records import Incident
from tests.backtest.commands import events, listed, oddwatch, other_config
from tests.project import Project, fleet, metrics, parse


def test_it_shows_what_changes_and_how_each_config_does_on_marked_incidents(any_project):
    project, frame = any_project, metrics(400, faults=[120]).assign(level=1.0)
    frame["level"] += metrics(400, seed=1).pressure
    frame.iloc[200:212, 0] += 8
    frame.iloc[280:292, 2] += 80
    frame.iloc[350:362, 3] += 9
    project.append(frame)
    project.watch_file('features.level = { direction = "down" }')
    project.run_once()
    for feedback in (["real", "1", "heat"], ["false-alarm", "2"], ["real", "3", "burst"]):
        oddwatch(project, "feedback", *feedback)
    new = other_config(project, 'ignore = ["flow", "presure"]')
    done = oddwatch(project, "backtest", "--compare", new, "--format", "csv", "--report", "out.html")
    assert [(one["id"], one["features"], one["label"], one["change"]) for one in parse(done.stdout)] == [
        ("1", "temperature", "heat", "same"),
        ("2", "pressure", "false alarm", "same"),
        ("3", "flow", "burst", "dropped"),
        ("4", "level", "", "added"),
    ]
    assert (
        "oddwatch.toml: 3 incidents\n"
        "  marked real: 2 caught, 0 missed\n"
        "  marked false alarm: 0 quiet, 1 paged again (in history: 2)\n"
        "new.toml: 3 incidents (2 same, 1 added, 1 dropped)\n"
        "  marked real: 1 caught, 1 missed (in history: 3)\n"
    ) in done.stderr
    assert 'no feature "presure"; did you mean "pressure"?' in done.stderr
    report = (project.folder / "out.html").read_text()
    assert [f'id="incident-{n}"' in report for n in (1, 2, 3, 4)] == [True, True, False, True]
    assert not (project.folder / "oddwatch.db").exists()


STORED = 'ignore = ["spare"]\nderive = { lift = "pressure * 2" }\n'


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    project, frame = Project(tmp_path_factory.mktemp("plant")), metrics(200, faults=[170])
    frame["spare"] = metrics(200, faults=[130], seed=1).temperature
    frame["mode"], frame["state"] = [n // 10 % 2 for n in range(200)], ["a", "a", "a", "b"] * 50
    project.append(frame)
    project.watch_file(STORED)
    project.run_once()
    return project


@pytest.mark.parametrize(
    "settings",
    [
        STORED.replace('"spare"', '"spare", "fl*"'),
        STORED + 'only = ["temp*", "lift"]',
        STORED.replace("pressure * 2", "temperature / flow"),
        STORED.replace(" }", ', heat = "temperature * lift" }'),
        STORED.partition("derive")[0],
        STORED + 'only_when = "mode = 1"\nsettle = "2m"',
        STORED + 'label = "mode"',
    ],
)
def test_shaping_that_stored_rows_allow_has_the_effect_that_it_has_on_the_source(plant, settings):
    new = other_config(plant, settings)
    [expected] = listed(plant, "backtest", "--config", new)
    # A listed incident is the first config's, so tell the first config to open none.
    plant.watch_file(STORED + "".join(f"features.{n}.min_change = 999\n" for n in ("temperature", "mode")))
    try:
        [found] = listed(plant, "backtest", "--compare", new, "--from", "store")
    finally:
        plant.watch_file(STORED)
    assert events([found]) == events([expected])
    assert float(found["chi2"]) == pytest.approx(float(expected["chi2"]), rel=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (STORED.partition("\n")[2], '`ignore` left "spare" out'),
        (STORED + 'only = "flw"', 'did you mean "flow"?'),
        (STORED + 'every = "2m"', "another `every`"),
        (STORED + 'by = "state"', "another `by`"),
        (STORED + 'label = "state"', '`label` reads "state"'),
        (STORED + "only_when = \"state = 'a'\"", '`only_when` reads "state"'),
        (STORED.replace("pressure * 2", "spare * 2"), '`derive` reads "spare"'),
    ],
)
def test_other_shaping_is_refused_on_stored_rows(plant, settings, cause):
    new = other_config(plant, settings)
    assert cause in oddwatch(plant, "backtest", "--compare", new, "--from", "store", status=1).stderr


def test_then_both_configs_get_the_same_rows_of_the_source(project, monkeypatch):
    frame = metrics(260, faults=[130, 240]).assign(spare=metrics(260, faults=[170], seed=1).temperature)
    project.append(frame[:200])
    project.watch_file('ignore = "spare"')
    project.run_once()
    batches = from_source._batches

    def growing(monitor, now):
        yield from batches(monitor, now)
        project.append(frame[200:])

    monkeypatch.setattr(from_source, "_batches", growing)
    new = other_config(project, "", '{ type = "file", path = "elsewhere.csv" }')
    done = oddwatch(project, "backtest", "--compare", new, "--format", "csv")
    changes = [(one["features"], one["change"]) for one in parse(done.stdout)]
    assert changes == [("temperature", "same"), ("spare", "added")]
    assert "reading the source" in done.stderr
    assert "differ in `source`" in done.stderr


def test_a_source_without_history_cannot_make_up_for_the_stored_rows(project):
    project.append(fleet(10, {"a": []}))
    project.watch_file('by = "host"')
    project.run_once()
    project.configure('[monitors.pump]\nsource = { type = "http" }')
    said = oddwatch(project, "backtest", status=1).stderr
    assert "stored under another `by`, and its http source has no history" in said


def test_a_monitor_that_one_config_lacks_is_added_or_dropped_whole(project):
    project.append(metrics(150, faults=[120]))
    project.configure('[monitors.old]\nsource = { type = "file", path = "pump.csv" }')
    found = listed(project, "backtest", "--compare", other_config(project, ""))
    assert [(one["id"], one["monitor"], one["change"]) for one in found] == [
        ("1", "old", "dropped"),
        ("2", "pump", "added"),
    ]


def test_incidents_match_once_where_they_overlap_on_an_entity():
    def incident(number, start, end, kind="anomaly", **entity):
        start, end = (at and datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=at) for at in (start, end))
        return Incident(id=number, monitor="m", entity=entity, kind=kind, start=start, end=end)

    ours = [incident(1, 10, 40, host="a"), incident(2, 50, None, host="a"), incident(3, 10, 20, host="b")]
    theirs = [
        incident(4, 2, 11, host="a", disk="x"),
        incident(5, 12, 15, host="a", disk="y"),
        incident(6, 90, 95, host="a", disk="x"),
        incident(7, 21, 30, host="b", disk="x"),
        incident(8, 10, 20, "missing", host="b", disk="x"),
    ]
    assert {own: other.id for own, other in match(ours, theirs).items()} == {1: 5, 2: 6}
    assert {own: other.id for own, other in match(theirs, ours).items()} == {5: 1, 6: 2}


def test_the_store_says_how_its_rows_were_shaped_when_the_config_has_changed_since(any_project):
    project = any_project
    project.append(metrics(40))
    project.watch_file('every = "2m"\nderive = { z = "flow * 2", a = "z + 1" }\ncounters = "flow"')
    project.run_once()
    assert "does not say" not in oddwatch(project, "backtest", "--from", "store").stderr
    project.watch_file()
    assert "another `every`; reading the source" in oddwatch(project, "backtest").stderr
