"""init, check, plugins and scan, as a user types them."""

import json
import re

import pytest

from tests.project import metrics, parse, webhook
from tests.receiver import Answer
from tests.servers import wait_for


def test_the_starter_config_passes_check_and_is_never_overwritten(project):
    project.run("init")
    assert "cpu_percent" in project.run("check").stdout
    project.config.write_text("mine")
    assert "exists already" in project.run("init", status=1).stderr
    assert [path.read_text() for path in project.folder.iterdir()] == ["mine"]


def test_check_shows_what_would_be_read_and_sends_a_trial_when_asked(project, receiver):
    project.append(metrics(20).assign(note="fine"))
    project.watch_file('counters = ["flwo"]', webhook(receiver))
    said = project.run("check").stdout
    for expected in (
        "20 rows, 2024-03-01T00:00:00Z to",
        "temperature = ",
        "not watched (1): note",
        '"flow"?',
    ):
        assert expected in said
    assert receiver.requests == []
    project.run("check", "--notify")
    assert [request.json["event"] for request in receiver.requests] == ["opened", "resolved"]
    assert not (project.folder / "test.db").exists()


def test_check_reports_each_failure(project, receiver):
    receiver.answer = Answer(500)
    project.watch_file("", webhook(receiver))
    said = project.run("check", "--notify", status=1).stdout
    assert "monitor pump: FAILED" in said
    assert "sink ops: FAILED" in said


def test_without_a_config_it_watches_this_machine_into_the_data_folder(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    with project.process():
        wait_for(lambda: "warming up" in project.log.read_text())
    assert len(list(project.folder.glob("*/**/oddwatch/oddwatch.db"))) == 1
    assert parse(project.run("history", "--scores", "--format", "csv").stdout)[0]["monitor"] == "host"


def test_scan_sorts_stably_explains_and_leaves_nothing_behind(project):
    frame = metrics(400, faults=[300])
    project.append(frame, "sorted.csv")
    project.append(frame.sample(frac=1, random_state=0), "shuffled.csv")
    lines, shuffled = (
        parse(project.run("scan", f"{n}.csv", "--format", "csv").stdout) for n in ("sorted", "shuffled")
    )
    assert [{**line, "monitor": "sorted"} for line in shuffled] == lines
    assert (lines[0]["time"], lines[0]["chi2"], lines[0]["anomaly"]) == ("2024-03-01T00:00:00Z", "", "0")
    assert (lines[305]["anomaly"], lines[305]["incident"]) == ("1", "1")
    assert lines[305]["features"].startswith("temperature")
    told = re.search(r"temperature (\S+) \(expected (\S+)\)", project.run("scan", "sorted.csv").stdout)
    assert [float(number) for number in told.groups()] == pytest.approx([110, 70], abs=3)
    assert sorted(path.name for path in project.folder.iterdir()) == ["shuffled.csv", "sorted.csv"]


def test_scan_keeps_a_name_as_text_in_a_spreadsheet_and_whole_in_json(project, monkeypatch):
    name = "=1+1; @a;b \u2103"
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as for a pipe on Windows
    project.append(metrics(320, faults=[300]).rename(columns={"temperature": name}))
    as_csv, as_json = (project.run("scan", "pump.csv", "--format", form).stdout for form in ("csv", "json"))
    assert parse(as_csv)[305]["features"].startswith("'=1+1;' @a;b \u2103")
    assert json.loads(as_json)[305]["features"][0] == name


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        (None, [], "pump.csv"),
        ("time,value\n", [], "has no rows"),
        ("time,note\n2024-01-01,fine\n", [], "no column of numbers"),
        ("time,value\n2024-01-01,1\n", ["--counter", "valeu"], 'did you mean "value"?'),
    ],
)
def test_scan_refuses_what_it_cannot_watch(project, content, options, said):
    if content:
        (project.folder / "pump.csv").write_text(content)
    assert said in project.run("scan", "pump.csv", *options, status=1).stderr
