from tests.kills import kill_live_runs, kill_once_runs
from tests.project import Project


def test_killed_once_runs_end_as_an_undisturbed_one_does(any_project, tmp_path_factory):
    phases = kill_once_runs(any_project, Project(tmp_path_factory.mktemp("undisturbed")), kills=3, seed=0)
    assert phases["delivery"] == 1
    assert phases["ingest"] + phases["refit"] >= 1


def test_a_killed_live_daemon_loses_and_doubles_nothing(any_project):
    assert kill_live_runs(any_project, kills=2, seed=0).total() == 2
