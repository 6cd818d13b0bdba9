"""The whole path, with `oddwatch` as a process."""

import json
import shutil
import signal

import httpx
import pandas as pd
import pytest

from tests.project import metrics, parse, webhook
from tests.servers import free_port, listening, wait_for

TABLES = ["rows", "models", "incidents", "outbox"]


def test_a_pump_fault_is_stored_and_delivered_once(any_project, data, receiver):
    project = any_project
    shutil.copy(data / "files" / "skab-valve1-0.csv", project.folder / "pump.csv")
    project.watch_file('ignore = ["anomaly", "changepoint"]\nnotify_backlog = true', webhook(receiver))
    project.run("run", "--once")

    fault = pd.read_csv(project.folder / "pump.csv", sep=";").query("anomaly == 1").datetime
    first, last = (time.replace(" ", "T") + "Z" for time in (fault.min(), fault.max()))
    opened = [request.json["incident"] for request in receiver.requests if request.json["event"] == "opened"]
    assert any(first <= incident["start"] <= last and incident["features"] for incident in opened)
    listed = parse(project.run("history", "--format", "csv").stdout)
    assert [int(line["id"]) for line in listed] == [incident["id"] for incident in opened]

    before = [project.count(table) for table in TABLES], len(receiver.requests)
    project.run("run", "--once")
    assert ([project.count(table) for table in TABLES], len(receiver.requests)) == before

    scanned = project.run(
        "scan", "pump.csv", "--format", "csv", "--ignore", "anomaly", "--ignore", "changepoint"
    )
    assert project.run("history", "--scores", "--format", "csv").stdout == scanned.stdout


def test_a_label_gives_a_projection_that_verdicts_depend_on(project, data):
    lines = (data / "files" / "steel-plant.csv").read_bytes().splitlines(keepends=True)
    (project.folder / "pump.csv").write_bytes(b"".join(lines[:1400]))
    project.watch_file('label = "Load_Type"')
    project.run_once()
    [(summary,)] = project.sql("SELECT summary FROM models ORDER BY id DESC LIMIT 1")
    assert "Maximum_Load" in json.loads(summary)["regimes"]
    labelled = project.sql("SELECT chi2 FROM rows ORDER BY position DESC LIMIT 100")

    project.store = "sqlite:///unlabelled.db"
    project.watch_file()
    project.run_once()
    assert project.sql("SELECT chi2 FROM rows ORDER BY position DESC LIMIT 100") != labelled


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_live_daemon_refits_alerts_and_goes_on_after_a_restart(project, receiver, ending):
    frame, port = metrics(700, faults=[600], start="2099-01-01"), free_port()
    project.watch_file('poll = "100ms"\nrefit = "1h"', webhook(receiver), listen=f"127.0.0.1:{port}")

    def feed(start, end):
        project.append(frame[start:end])
        wait_for(lambda: project.count("rows") == end)

    with project.process() as daemon:
        feed(0, 500)
        models = project.count("models")
        feed(500, 590)
        wait_for(lambda: project.count("models") > models)
        feed(590, 606)
        wait_for(lambda: receiver.requests and listening(port))
        assert httpx.get(f"http://127.0.0.1:{port}/healthz").status_code == 200
        daemon.send_signal(ending)
        assert daemon.wait(60) == 0
    with project.process():
        feed(606, 700)
        wait_for(lambda: len(receiver.requests) > 1)

    opened, resolved = (request.json for request in receiver.requests)
    assert (opened["event"], opened["incident"]["features"][0]) == ("opened", "temperature")
    assert (resolved["event"], resolved["incident"]["reason"]) == ("resolved", "recovered")
    assert resolved["incident"]["id"] == opened["incident"]["id"]
    assert "Traceback" not in project.log.read_text()
