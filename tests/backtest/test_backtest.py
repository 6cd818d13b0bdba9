"""`oddwatch backtest` under one config."""

import json
import sqlite3
from contextlib import closing

import pytest

from oddwatch.backtest import from_store
from oddwatch.engine import replay
from tests.backtest.commands import events, listed, oddwatch
from tests.project import fleet, metrics, webhook


def test_it_gives_what_the_daemon_stored_and_changes_nothing_beside_it(any_project, receiver, monkeypatch):
    project = any_project
    frame = fleet(330, {"a": [300], "b": [150, 324], "c": [200]}, step="20min")
    frame = frame[(frame.host != "c") | (frame.index < frame.index[3 * 206])]  # it stops in mid-incident
    project.append(frame.assign(state=["off" if 90 <= n < 120 else "on" for n in range(len(frame))]))
    project.watch_file('by = "host"\nonly_when = "state = \'on\'"\nrefit = "3d"', webhook(receiver))
    project.run_once()
    stored = listed(project, "history")
    assert [line["reason"] for line in stored] == ["recovered", "gone", "recovered", ""]
    monkeypatch.setattr(from_store, "GROUP_CELLS", 2_700)
    monkeypatch.setattr(from_store, "PAGE_CELLS", 1)
    with project.daemon():
        tables = "monitors", "entities", "incidents", "outbox", "shaping"
        before = [project.sql(f"SELECT * FROM {table}") for table in tables], len(receiver.requests)
        assert events(listed(project, "backtest", "--from", "source")) == events(stored)
        (project.folder / "pump.csv").unlink()
        assert events(listed(project, "backtest")) == events(stored)
        assert ([project.sql(f"SELECT * FROM {table}") for table in tables], len(receiver.requests)) == before
    [gone] = json.loads(oddwatch(project, "backtest", "--entity", "c", "--format", "json").stdout)
    [expected] = json.loads(oddwatch(project, "history", "--entity", "c", "--format", "json").stdout)
    assert gone.keys() == expected.keys()
    assert (gone["end"], gone["reason"]) == (expected["end"], "gone")


def test_without_a_store_it_reads_the_source_and_creates_none(project):
    project.append(metrics(300, faults=[150, 250]))
    project.watch_file()
    done = oddwatch(project, "backtest", "--since", "2024-03-01T02:35", "--until", "2024-03-01T04:00")
    assert [line.split()[:3] for line in done.stdout.splitlines()] == [
        ["ID", "MONITOR", "START"],
        ["1", "pump", "2024-03-01T02:30:00Z"],  # it was still open, and earlier rows had taught the model
        [],
        ["oddwatch.toml:", "1", "incident"],
    ]
    assert "300 rows of the source" in done.stderr
    assert sorted(path.name for path in project.folder.iterdir()) == ["oddwatch.toml", "pump.csv"]


def test_it_keeps_only_the_rows_that_refits_need(project, monkeypatch):
    project.append(metrics(2_000, faults=[1_900]))
    project.watch_file('window = "5h"\nrefit = "10h"')
    project.run_once()
    held, score = [], replay.Replayer.score

    def counting(self, intake):
        score(self, intake)
        held.append(sum(len(stretch.rows) for stretch in self.entities[""].stretches))

    monkeypatch.setattr(from_store, "PAGE_CELLS", 1)
    monkeypatch.setattr(replay.Replayer, "score", counting)
    [found], [stored] = listed(project, "backtest"), listed(project, "history")
    assert float(found["chi2"]) == pytest.approx(float(stored["chi2"]), rel=1e-3)
    assert max(held) < 1_200


def test_rows_that_outlived_retention_for_an_incident_are_not_replayed(any_project):
    project = any_project
    project.append(metrics(400, faults=[100, 350]))
    project.watch_file()
    project.run_once()
    oddwatch(project, "feedback", "real", "1", "heat")
    project.sql("DELETE FROM rows WHERE position < 40 OR position BETWEEN 170 AND 199")
    done = oddwatch(project, "backtest")
    assert "replayed 200 stored rows, 2024-03-01T03:20:00Z to" in done.stderr
    assert done.stdout.splitlines()[-2:] == [
        "oddwatch.toml: 1 incident",
        "Marked incidents that lie outside the replayed rows: 1",
    ]


COUNTING = """
from datetime import UTC, datetime, timedelta
from pathlib import Path
from oddwatch import plugins

class Meter(plugins.Source):
    has_history = {history}

    def read(self, cursor):
        start = datetime(2024, 3, 1, tzinfo=UTC)
        rates = [60 + n * 7 % 5 + 900 * (n > 190) for n in range(200)]
        rows = [plugins.Row(start + timedelta(minutes=n), dict(sent=sum(rates[:n]))) for n in range(200)]
        return plugins.Batch([] if cursor else rows, 1, units=dict(sent="B"), counters=["sent"])

    def ack(self):
        Path(__file__).with_name("acknowledged").touch()

@plugins.hookimpl
def register_sources(register):
    register("meter", Meter)
"""


def test_a_queue_is_read_only_if_it_offers_history_and_is_never_acknowledged(project):
    def blamed():
        [incident] = json.loads(oddwatch(project, "backtest", "--format", "json").stdout)
        return incident["blame"][0]["unit"], round(incident["blame"][0]["seen"])

    project.plugin("meter.py", COUNTING.format(history=None))
    project.configure('[monitors.pump]\nsource = { type = "meter" }')
    assert "its meter source has no history" in oddwatch(project, "backtest", status=1).stderr
    project.plugin("meter.py", COUNTING.format(history=True))
    assert blamed() == ("B/s", 16)
    assert not (project.folder / "plugins" / "acknowledged").exists()
    project.run_once()
    project.plugin("meter.py", COUNTING.format(history=False))
    assert blamed() == ("B/s", 16)  # the store has kept what the source declared


def test_monitors_with_nothing_to_replay_are_named_and_the_others_go_on(project):
    with closing(sqlite3.connect(project.folder / "plant.db")) as connection:
        metrics(200, faults=[150]).to_sql("readings", connection)
    project.append(metrics(200, faults=[100]))
    project.configure("""
        monitors.host.source = { type = "host" }
        monitors.pushed.source = { type = "http" }
        monitors.table.source = { type = "sql", url = "sqlite:///plant.db", table = "readings" }
        monitors.pump.source = { type = "file", path = "pump.csv" }
    """)
    done = oddwatch(project, "backtest", "--format", "json")
    assert [(one["id"], one["monitor"]) for one in json.loads(done.stdout)] == [(2, "pump"), (1, "table")]
    for name, kind in (("host", "host"), ("pushed", "http")):
        assert (
            f"{name}: nothing to replay: no rows are stored, and its {kind} source has no history"
            in done.stderr
        )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--monitor", "pomp"], 'did you mean "pump"?'),
        (["--entity", "host=z"], 'there is no entity "host=z"'),
        (["--since", "yesterday"], "neither an age"),
        (["--compare", "absent.toml"], "absent.toml: no such file"),
        (["--from", "store"], "pump: nothing to replay: no rows are stored"),
    ],
)
def test_mistakes_are_explained(project, arguments, said):
    project.append(fleet(10, {"a": []}))
    project.watch_file('by = "host"')
    assert said in oddwatch(project, "backtest", *arguments, status=1).stderr


def test_a_store_of_an_older_release_is_not_upgraded(project):
    project.append(metrics(10))
    project.watch_file()
    project.run_once()
    project.sql("UPDATE oddwatch_version SET version_num = '0001'")
    assert "older release" in oddwatch(project, "backtest", status=1).stderr
    assert "no row was scored" in oddwatch(project, "backtest", "--from", "source").stderr
    assert project.sql("SELECT * FROM oddwatch_version") == [("0001",)]
