import json

import pytest
from click.testing import CliRunner

from oddwatch.cli import main
from tests.project import metrics


@pytest.fixture
def command(project):
    project.watch_file()
    project.append(metrics(400, faults=[335, 390]))
    project.run_once()

    def run(*arguments, status=0):
        done = CliRunner().invoke(main, ["feedback", *arguments, "-c", str(project.config)])
        assert done.exit_code == status, done.output
        return done.output

    return run


def test_each_kind_is_given_listed_and_undone(command):
    assert "oddwatch feedback undo 1" in command("false-alarm", "1")
    assert '"disk full"' in command("real", "2", "disk", "full")
    assert "Too few" not in command("new-normal", "pump", "--since", "2024-03-01T03:00+01:00")
    assert "Too few" in command("new-normal", "--incident", "2")
    assert "silenced until" in command("silence", "pump", "--for", "2h")
    assert "model 1 holds until" in command("rollback", "1")
    command("undo", "1")

    listed = json.loads(command("list", "--format", "json"))
    assert [one["kind"] for one in listed] == ["real", "new_normal", "new_normal", "silence", "rollback"]
    assert [one["since"] for one in listed[1:3]] == ["2024-03-01T02:00:00Z", "2024-03-01T06:30:00Z"]
    assert "undone  incident 1 is a false alarm" in command("list", "--all")


def test_mistakes_are_explained(command):
    assert "there is no incident 7" in command("false-alarm", "7", status=1)
    assert "with its unit" in command("silence", "pump", "--for", "2", status=2)
    assert "neither an age" in command("new-normal", "pump", "--since", "tuesday", status=1)
    assert "either" in command("new-normal", "pump", status=2)


def test_a_second_silence_or_rollback_says_which_it_replaces(command):
    assert "replaces" not in command("silence", "pump", "--for", "2h") + command("rollback", "1")
    assert "replaces feedback 1 (silenced until" in command("silence", "pump", "--for", "1h")
    assert "replaces feedback 2 (model 1 holds" in command("rollback", "1")
    assert "stands" not in command("undo", "3") + command("undo", "4")
    assert json.loads(command("list", "--format", "json")) == []
