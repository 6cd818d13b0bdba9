"""What a release has stored opens, whole, in this one."""

import logging
import shutil

import pandas as pd
import pytest

from oddwatch import History
from oddwatch.clock import to_micros
from oddwatch.config.file import store_url
from oddwatch.store.database import Database
from oddwatch.store.read import chart, cover
from tests.project import parse, webhook
from tests.store.released import FOLDER, ROWS, history

ARCHIVES = sorted(FOLDER.glob("*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_the_daemon_goes_on_from_a_released_store(project, archive, caplog):
    shutil.unpack_archive(archive, project.folder)
    project.append(history()[ROWS:])
    assert project.run_once()
    assert "damaged" not in caplog.text

    verdicts = parse(project.run("history", "--scores", "--format", "csv").stdout)
    assert len(verdicts) == len(history())
    assert all(verdict["chi2"] for verdict in verdicts[100:])
    assert {verdict["incident"] for verdict in verdicts[ROWS - 5 : ROWS + 7]} == {"2"}
    incidents = parse(project.run("history", "--format", "csv").stdout)
    assert [(it["features"], it["reason"]) for it in incidents] == [("temperature", "recovered")] * 2
    assert "overheating" in project.run("feedback", "list").stdout

    with History(project.config) as stored:
        models = [model.summary for model in stored.models()]
    assert ["busy", "idle"] in [summary["regimes"] for summary in models]
    assert {"daily": ["pressure"]} in [summary["habits"] for summary in models]


@pytest.fixture
def first_release(project):
    """Its second incident is open."""
    shutil.unpack_archive(FOLDER / "0.1.0.zip", project.folder)
    return project


@pytest.mark.parametrize("live", [False, True], ids=["once", "a row at a time"])
def test_old_models_are_refitted_quietly_before_the_next_row(first_release, receiver, caplog, live):
    project, rest = first_release, history()[ROWS:]
    project.config.write_text(f"{project.config.read_text()}\n{webhook(receiver)}")
    if live:
        with project.daemon() as daemon:
            for row in range(40):
                project.append(rest[row : row + 1])
                project.tick(daemon)
    else:
        project.append(rest[:40])
        assert project.run_once()
    assert [record.message for record in caplog.records if record.levelno > logging.INFO] == []
    assert (
        project.count(f"verdicts WHERE time_us >= {rest.index[0].value // 1000} AND page_at >= envelope")
        == 40
    )
    assert project.sql("SELECT id, reason FROM incidents ORDER BY id") == [(1, "recovered"), (2, "recovered")]
    assert project.count(f"rows WHERE position BETWEEN {ROWS} AND {ROWS + 6} AND incident_id = 2") == 7
    assert not [request for request in receiver.requests if request.json["event"] == "opened"]


def test_what_the_first_release_stored_lacks_only_what_it_did_not_know(first_release):
    assert first_release.run_once()
    with History(first_release.config) as stored:
        scored = [verdict for verdict in stored.verdicts() if verdict.chi2 is not None]
        assert all(v.anomaly == (v.chi2 > v.envelope) and v.page_at is None for v in scored)
        assert {(v.incident, v.kind) for v in scored} == {(None, None), (1, "anomaly"), (2, "anomaly")}
        for incident in stored.incidents():
            [part] = incident.blame
            assert part.seen > part.expected
            assert (part.low, part.high, part.time) == (None, None, None)
        assert stored.model(1).summary["page_at"] is None
    assert "temperature" in first_release.run("show", "1").stdout


def test_old_rows_have_series_without_bands_and_keep_their_spikes_in_charts(first_release, monkeypatch):
    project, rows = first_release, history()
    project.append(rows[ROWS:])
    assert project.run_once()
    with History(project.config) as stored:
        lines = pd.DataFrame(stored.series("pump", features=["temperature"]))
    assert list(lines.seen) == list(rows.temperature)
    assert list(lines.expected.notna()) == [row >= ROWS for row in range(len(rows))]

    # As if there were too many old rows to read, so that the peaks must say which.
    monkeypatch.setattr(chart, "POINTS", 100)
    monkeypatch.setattr(cover, "MOST_ROWS", 100)
    with Database(store_url(project.config)) as database:
        [line] = chart.chart_series(database, "pump", None, 0, 2**62, ["temperature"])
    assert line.thinned
    assert (
        line.seen[line.times < to_micros(rows.index[ROWS - 60])].max() == rows.temperature[: ROWS - 60].max()
    )
    assert line.seen.max() == rows.temperature.max()


def test_a_rollback_to_an_old_model_is_refused(first_release):
    assert first_release.run_once()
    assert "fitted by an earlier release" in first_release.run("feedback", "rollback", "1", status=1).stderr
    assert first_release.count("feedback WHERE kind = 'rollback'") == 0
