import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from oddwatch import History
from oddwatch.cli import main
from tests.past import HOSTILE, usual_past
from tests.project import parse


@pytest.fixture
def run(project):
    usual_past(project)

    def run(*arguments, status=0):
        done = CliRunner().invoke(main, [*arguments, "--config", str(project.config)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


def test_history_filters_and_keeps_the_latest_in_time_order(run):
    listed = parse(
        run("history", "--entity", "web1", "--feature", "latency", "-n", "2", "--format", "csv").stdout
    )
    assert [(line["id"], line["start"]) for line in listed] == [
        ("2", "2024-03-01T01:40:00Z"),
        ("3", "2024-03-01T03:20:00Z"),
    ]
    scores = run("history", "--scores", "-m", "pump", "--since", "2024-03-01T04:58", "--format", "json")
    assert [verdict["incident"] for verdict in json.loads(scores.stdout)] == [5, 5]


def test_an_empty_result_is_said_and_still_parses(run):
    assert "no incidents match" in run("history", "--state", "gone").stderr
    assert json.loads(run("history", "--state", "gone", "--format", "json").stdout) == []
    assert run("history", "--state", "gone", "--format", "csv").stdout.startswith("id,monitor,")


def test_a_mistake_prints_nothing_but_its_message(run):
    for arguments in (
        ["history", "--format", "csv", "--since", "soon"],
        ["show", "9"],
        ["models", "-m", "x"],
    ):
        done = run(*arguments, status=1)
        assert (done.stdout, done.stderr.startswith("oddwatch: ")) == ("", True)


def test_show_says_what_why_and_whether_it_happened_before(run, project):
    with History(project.config) as history:
        history.real(1, "slow disk")
    project.sql("UPDATE incidents SET excused_by = 1, looks_like = 'slow disk' WHERE id = 3")
    text = " ".join(run("show", "3").stdout.split())
    for words in (
        "latency high",
        "recovered after 10m",
        "latency 130 40 90%",
        "looks like slow disk",
        "held back",
    ):
        assert words in text
    assert "slow disk: latency 120 (expected 40)" in text.partition("Similar")[2]
    assert "not sent, as it repeats a false alarm" in " ".join(run("history").stdout.split())
    assert [
        other["label"] for other in json.loads(run("show", "3", "--format", "json").stdout)["similar"]
    ] == ["slow disk"]


def test_status_and_models(run, project):
    with History(project.config) as history:
        history.silence("shop", "1h")
    text = run("status").stdout
    for words in ("No daemon is running", "incident (show 5)", "shop: Silenced until"):
        assert words in text
    assert [line["current"] for line in parse(run("models", "-e", "web1", "--format", "csv").stdout)] == [
        "1",
        "0",
    ]
    assert "idle, busy" in run("models", "1").stdout


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(run, project):
    with History(project.config) as history:
        history.real(5, "=1+1")
    for arguments in (
        ["history"],
        ["history", "--scores"],
        ["show", "5"],
        ["status"],
        ["models"],
        ["models", "6"],
    ):
        text = run(*arguments).stdout
        assert ("\x1b" in text, "\\x1b[2J" in text) == (False, True), arguments
    [line] = parse(run("history", "-m", "pump", "--format", "csv").stdout)
    assert (line["features"], line["label"]) == (f"'{HOSTILE}", "'=1+1")


def test_reading_history_imports_no_heavy_library(project):
    usual_past(project)
    script = (
        "import sys; from oddwatch.cli import main\n"
        "for line in ('--help', 'history', 'history --scores', 'show 1', 'status', 'models'):\n"
        "    main(line.split(), standalone_mode=False)\n"
        "sys.exit(' '.join({'cvxpy', 'scipy', 'sklearn', 'fastapi'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=project.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "latency high" in done.stdout) == (0, "", True)
