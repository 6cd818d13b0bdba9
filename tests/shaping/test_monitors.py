"""Shaping in `run`, `check` and `scan`."""

import json

import numpy as np
import pandas as pd
import pytest

from oddwatch.daemon.retention.sweep import Retention
from oddwatch.display.values import told_apart
from oddwatch.history import History
from tests.plugins.sources.test_mqtt import Broker
from tests.project import VERDICTS, Project, assert_same_verdicts, metrics, parse, webhook
from tests.servers import wait_for

PIVOT = 'pivot = { names = "tag", values = "value" }\n'
RUNNING = 'only_when = "state = \'RUN\'"\nsettle = "10m"\n'


def melted(frame):
    """One series after another."""
    return frame.melt(ignore_index=False, var_name="tag")


def stored(project):
    found = project.sql("SELECT features FROM verdicts ORDER BY time_us")
    return [json.loads(cells) if isinstance(cells, str) else cells for (cells,) in found]


def verdicts(folder, parts, settings=""):
    """After a run for each part."""
    folder.mkdir()
    project = Project(folder)
    project.watch_file(settings)
    for part in parts:
        project.append(part)
        assert project.run_once()
    return project.sql(VERDICTS)


def machine():
    """Off for two hours in every eight, and then hot for eight minutes. One fault, while it runs."""
    frame = metrics(1_900, faults=[1_700])
    minute = np.arange(len(frame)) % 480
    frame.loc[minute >= 360] = 0.0
    frame.loc[(minute < 8) & (np.arange(len(frame)) > 8), "temperature"] += 50
    return frame.assign(state=np.where(minute < 360, "RUN", "OFF"))


def test_a_long_table_gives_the_wide_ones_verdicts_in_any_order_and_in_parts(tmp_path):
    frame = metrics(2_600, faults=[2_000])
    wide, by_time = verdicts(tmp_path / "wide", [frame]), melted(frame).sort_index(kind="stable")
    assert any(row[4] for row in wide)
    assert_same_verdicts(verdicts(tmp_path / "series", [melted(frame)], PIVOT), wide)
    assert_same_verdicts(verdicts(tmp_path / "parts", [by_time[:1_000], by_time[1_000:]], PIVOT), wide)


def test_runs_that_end_within_a_step_give_the_verdicts_of_scan(tmp_path):
    frame = metrics(3_000, faults=[2_400], step="20s")
    found = verdicts(tmp_path / "run", [frame[:1_000], frame[1_000:2_000], frame[2_000:]], 'every = "1m"')
    scanned = parse(
        Project(tmp_path / "run").run("scan", "pump.csv", "--every", "1m", "--format", "csv").stdout
    )
    assert len(found) == len(scanned) == 1_000
    chi2 = [[row[2] for row in found], [row["chi2"] or None for row in scanned]]
    np.testing.assert_allclose(*np.array(chi2, float), rtol=1e-3)


def test_a_long_table_waits_in_its_file_until_pivot_is_set(project):
    project.append(melted(metrics(100)))
    project.watch_file()
    for command in (["run", "--once"], ["check"], ["scan", "pump.csv"]):
        done = project.run(*command, status=1)
        assert PIVOT.strip() in done.stdout + done.stderr
    project.watch_file(PIVOT)
    assert "flow = " in project.run("check").stdout
    assert project.run_once()
    assert project.count("verdicts") == 100


def test_rows_that_are_left_out_are_stored_and_change_no_verdict(any_project, tmp_path):
    project, frame = any_project, machine()
    project.watch_file(RUNNING)
    for part in (frame[:400], frame[400:485], frame[485:]):
        project.append(part)
        assert project.run_once()
    found = project.sql(VERDICTS)
    assert stored(project) == frame.drop(columns="state").to_dict("records")
    assert len(list(History(project.config).verdicts())) == len(frame)
    position = np.arange(len(frame))
    kept = (frame.state == "RUN").to_numpy() & ((position % 480 >= 10) | (position < 10))
    alone = verdicts(tmp_path / "alone", [frame[kept].drop(columns="state")])
    assert_same_verdicts([row for row, own in zip(found, kept, strict=True) if own], alone)
    assert {row[2:] for row, own in zip(found, kept, strict=True) if not own} == {(None, False, None)}
    assert project.sql("SELECT feature FROM incident_history") == [("temperature",)]


def test_scan_lists_the_rows_that_it_leaves_out(project):
    project.append(machine())
    flags = ["--only-when", "state = 'RUN'", "--settle", "10m", "--derive", "ratio=flow / pressure"]
    done = project.run("scan", "pump.csv", *flags, "--format", "csv", "--report", "report.html")
    rows = parse(done.stdout)
    assert [row["time"] for row in rows] == [f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in machine().index]
    assert {row["incident"] for row in rows} == {"", "1"}
    assert "left out 490 of 1,900 rows" in done.stderr


def test_rows_that_are_left_out_expire_and_later_ones_keep_their_names(any_project):
    project, frame = any_project, machine()
    project.watch_file(RUNNING)
    project.append(frame[:400])
    with project.daemon() as daemon:
        project.tick(daemon)
        project.tick(daemon, 91 * 86_400)
        list(Retention(daemon).steps())
        assert project.count("verdicts") == 360  # the window
        project.append(frame[400:410])
        project.tick(daemon)
    assert stored(project)[360:] == [{"flow": 0, "pressure": 0, "temperature": 0}] * 10


def test_a_misspelt_condition_loses_nothing(project):
    project.append(machine()[:100])
    project.watch_file("only_when = \"State = 'RUN'\"")
    assert 'did you mean "state"?' in project.run("run", "--once", status=1).stderr
    assert 'did you mean "state"?' in project.run("check", status=1).stdout
    assert "single quotes" in project.run("scan", "pump.csv", "--only-when", "state = RUN", status=1).stderr
    assert project.count("verdicts") == 0


@pytest.mark.parametrize("pivot", ["", PIVOT])
def test_an_only_that_matches_nothing_loses_nothing(project, pivot):
    project.append(melted(metrics(100)) if pivot else metrics(100))
    project.watch_file(pivot + 'only = ["Flow"]')
    assert not project.run_once()
    assert 'did you mean "flow"?' in project.sql("SELECT error FROM monitors")[0][0]
    project.watch_file(pivot + 'only = ["fl*"]')
    assert project.run_once()
    assert stored(project) == metrics(100)[["flow"]].to_dict("records")


def live(project, daemon, seconds=60, **values):
    now = pd.Timestamp(project.clock.now(), unit="us", tz="UTC")
    project.append(pd.DataFrame([values], pd.DatetimeIndex([now], name="time")))
    idle(project, daemon, seconds)


def idle(project, daemon, seconds):
    project.tick(daemon, 1)
    for _ in range(seconds // 30):
        project.tick(daemon, 30)


def test_a_live_reading_is_scored_without_the_next_and_held_rows_hide_no_silence(project):
    project.watch_file('every = "1m"\nsilence = "10m"')
    with project.daemon() as daemon:
        live(project, daemon, 30, level=1.0)
        live(project, daemon, 300, level=2.0)
        assert [row["level"] for row in stored(project)][-3:] == [2, 2, 2]
        assert project.count("incidents") == 0
        idle(project, daemon, 450)
        assert project.sql("SELECT kind FROM incidents") == [("silence",)]
        idle(project, daemon, 600)
    assert 11 <= project.count("verdicts") <= 12


@pytest.mark.parametrize("first_second", [0, 20, 57])
def test_live_steps_get_one_row_each_with_all_their_readings(project, first_second):
    project.clock.wall += (first_second - project.clock.now() // 10**6 % 60) * 10**6
    project.watch_file('every = "1m"')
    with project.daemon() as daemon:
        for number in range(60):
            live(project, daemon, 0, level=number % 7.0)
            project.tick(daemon, 4)
    means = pd.read_csv(project.folder / "pump.csv", index_col=0, parse_dates=True).resample("1min").mean()
    np.testing.assert_allclose([row["level"] for row in stored(project)], means.level[:5])


def test_a_new_step_length_applies_from_the_next_reading(project):
    frame = metrics(20)
    for step, part in (("1h", frame[:5]), ("1m", frame[5:])):
        project.watch_file(f'every = "{step}"')
        project.append(part)
        assert project.run_once()
    assert stored(project)[1:] == frame[5:].to_dict("records")


def test_an_entity_that_never_sends_its_state_opens_an_incident(project):
    project.watch_file(RUNNING + 'by = ["pump"]')
    with project.daemon() as daemon:
        for _ in range(3):
            for pump, state in (("a", "RUN"), ("b", "RUN"), ("c", None)):
                live(project, daemon, pump=pump, heat=1.0, state=state)
    [(kind, detail)] = project.sql("SELECT kind, detail FROM incidents")
    assert (kind, 'needs "state", and pump=c has sent none' in detail) == ("broken", True)


def test_a_first_series_that_fills_many_batches_hides_no_other(project):
    project.append(melted(metrics(11_000)))
    project.watch_file()
    assert PIVOT.strip() in project.run("check", status=1).stdout
    assert not project.run_once()
    assert project.count("verdicts") == 0


def test_a_backlog_in_any_order_gives_whole_rows(tmp_path):
    frame = metrics(2_600)
    two_then_one = [melted(frame[["flow", "pressure"]]).sort_index(), melted(frame[["temperature"]])]
    assert len(verdicts(tmp_path / "long", [pd.concat(two_then_one)], PIVOT)) == 2_600
    newest_first = metrics(6_000, step="5s")[::-1]
    assert len(verdicts(tmp_path / "wide", [newest_first], 'every = "1m"')) == 500


def test_an_export_that_comes_late_finds_no_held_rows_in_its_place(project):
    project.watch_file('every = "1m"')
    frame = metrics(
        60, start=pd.Timestamp(project.clock.now(), unit="us").floor("min") - pd.Timedelta("20min")
    )
    with project.daemon() as daemon:
        for start in (0, 20, 40):
            project.append(frame[start : start + 20])
            idle(project, daemon, 1_200)
    assert stored(project) == frame.to_dict("records")


@pytest.mark.parametrize(("rows_while_off", "silences"), [(1, 0), (10, 0), (70, 1)])
def test_a_machine_that_stops_sending_as_it_is_switched_off_is_not_silent(project, rows_while_off, silences):
    project.watch_file(RUNNING)
    with project.daemon() as daemon:
        for state in ["RUN"] * 3 + ["OFF"] * rows_while_off:
            live(project, daemon, heat=1.0 if state == "RUN" else None, state=state)
        assert project.count("incidents") == 0
        idle(project, daemon, 900)
    assert project.count("incidents") == silences


def test_a_glob_in_ignore_spares_the_time_and_keeps_its_columns_out_of_bad_rows(project):
    lines = [{"time": 1_700_000_000 + n, "uptime": 777_000 + n, "load": 1.0} for n in range(5)]
    (project.folder / "pump.csv").write_text(
        "".join(json.dumps(one) + "\n" for one in lines) + '{"uptime": 777\n'
    )
    project.watch_file('ignore = ["*time"]')
    assert project.run_once()
    assert stored(project) == [{"load": 1}] * 5
    assert (project.count("bad_rows"), project.count("bad_rows WHERE text LIKE '%777%'")) == (1, 0)


def test_a_column_that_is_ignored_after_derive_stays_out_of_bad_rows(project):
    (project.folder / "pump.csv").write_text("time,pay,n\n2024-03-01,777,1\n2024-03-02,777,1\nsoon,777,1\n")
    project.watch_file('ignore = ["pay"]\nderive = { high = "pay > 500" }')
    assert project.run_once()
    assert stored(project) == [{"high": 1, "n": 1}] * 2
    assert (project.count("bad_rows"), project.count("bad_rows WHERE text LIKE '%777%'")) == (1, 0)


DECLARING = """
from datetime import UTC, datetime, timedelta
from oddwatch import plugins

class Meter(plugins.Source):
    def read(self, cursor):
        first = cursor or 0
        rows = [
            plugins.Row(
                datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=n),
                {"sent{card=a}": 2**30 * 60 * max(n - 300, 0), "power": 1500 + n % 7},
            )
            for n in range(first, first + 200)
        ]
        said = {} if cursor else {"units": {"sent": "B", "power": "W"}, "counters": ["sent"]}
        return plugins.Batch(rows, first + 200, **said)

@plugins.hookimpl
def register_sources(register):
    register("meter", Meter)
"""


def test_declared_units_and_counters_outlast_a_restart_and_show_in_blame(any_project, receiver):
    project = any_project
    project.plugin("meter.py", DECLARING)
    project.configure('[monitors.m]\nsource = { type = "meter" }\n' + webhook(receiver))
    assert project.run_once()
    assert project.run_once()
    blame = receiver.requests[0].json["incident"]["blame"][0]
    assert (blame["feature"], blame["seen"], blame["unit"]) == ("sent{card=a}", 2**30, "B/s")
    assert "1.074 GB/s" in project.run("show", "1").stdout


@pytest.mark.parametrize("state", ["{}", '{{"state": "{}"}}'])
def test_a_state_on_its_own_topic_is_a_condition_and_a_label(project, state):
    with Broker(project.folder) as broker:
        broker.start().publish([("plant/p1/state", state.format("HIGH"))], retain=True)
        project.configure(f"""
            [monitors.pumps]
            by = ["pump"]
            label = "state"
            only_when = "state <> 'OFF'"
            [monitors.pumps.source]
            type = "mqtt"
            host = "127.0.0.1"
            port = {broker.port}
            topics = ["plant/{{pump}}/{{sensor}}"]
            wait = "0s"
        """)
        with project.daemon() as daemon:
            wait_for(lambda: project.tick(daemon) or project.count("shaping"))
            for rows, word in enumerate([None, "OFF", "LOW"]):
                changes = [("plant/p1/state", state.format(word))] if word else []
                broker.publish([*changes, ("plant/p1/heat", f"{20 + rows}")])
                wait_for(lambda rows=rows: project.tick(daemon) or sum(map(bool, stored(project))) > rows)
    found = project.sql("SELECT label, position < 0 FROM rows WHERE cells LIKE '%2%' ORDER BY time")
    assert found == [("HIGH", False), ("OFF", True), ("LOW", False)]
    assert project.count("bad_rows") == 0


def test_kills_in_the_middle_of_every_step_change_no_verdict(project, tmp_path_factory):
    frame = machine()
    lines = melted(frame).sort_index(kind="stable")
    lines = lines[lines.value != lines.groupby("tag").value.shift()]  # sent only on change
    settings = PIVOT + RUNNING + 'every = "2m"\nderive = { ratio = "flow / pressure" }'
    whole = verdicts(tmp_path_factory.mktemp("whole") / "run", [lines], settings)
    project.plugin("small.py", "from oddwatch.plugins.formats import lines\nlines.BATCH_ROWS = 41\n")
    project.watch_file(settings)
    project.append(lines)
    for rows in (100, 400):
        with project.process("--once") as run:
            wait_for(lambda rows=rows: project.count("rows") >= rows or run.poll() is not None)
            run.kill()
        assert project.count("rows") < len(whole)
    project.run("run", "--once")
    assert any(row[4] for row in whole)
    assert_same_verdicts(project.sql(VERDICTS), whole)


@pytest.mark.parametrize(
    ("seen", "expected", "unit", "texts"),
    [
        (0.25, 0.0312, "s", ("250 ms", "31.2 ms")),
        (1.2e9, 300e3, "B", ("1.2 GB", "300 kB")),
        (-2.5e6, 0, "B/s", ("-2.5 MB/s", "0 B/s")),
        (2e9 + 1e4, 2e9, "B", ("2.00001 GB", "2 GB")),
        (4.56e12, 250_000, None, ("4.56 trillion", "250,000")),
        (3e6, 2e9, "/s", ("3 million/s", "2 billion/s")),
        (None, 1500, "W", ("-", "1.5 kW")),
        (45, 0, "%", ("45%", "0%")),
        (2, 1, "/s", ("2/s", "1/s")),
        (1200, 1100, "°C", ("1,200 °C", "1,100 °C")),
    ],
)
def test_a_value_is_shown_in_a_handy_multiple_of_its_unit(seen, expected, unit, texts):
    assert told_apart(seen, expected, unit) == texts
