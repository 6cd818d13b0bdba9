"""What oddwatch creates is for its owner only. What is there already keeps its mode."""

import os
import stat

import pytest

from tests.project import metrics

STORE = ["test.db", "test.db-shm", "test.db-wal", "test.db.lock"]


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder, pattern):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.glob(pattern)}


def test_the_store_its_backup_and_a_new_config_are_private(project):
    project.store = "sqlite:///state/test.db"
    project.watch_file()
    project.append(metrics(10))
    with project.daemon() as daemon:
        project.tick(daemon)
        assert modes(project.folder, "state/*") == dict.fromkeys(STORE, 0o600)
    project.run("backup", "new.db")
    project.run("init", "new.toml")
    assert modes(project.folder, "new.*") == {"new.db": 0o600, "new.toml": 0o600}
    assert modes(project.folder, "state") == {"state": 0o700}


def test_a_store_that_was_opened_to_a_group_stays_so_and_its_backup_does_not(project):
    project.watch_file()
    project.append(metrics(10))
    project.run_once()
    for path in project.folder.glob("test.db*"):
        path.chmod(0o640)
    with project.daemon() as daemon:
        project.tick(daemon)
        found = modes(project.folder, "test.db*")
    assert [found[name] for name in STORE[:3]] == [0o640] * 3
    project.run("backup", "new.db")
    assert modes(project.folder, "new.db") == {"new.db": 0o600}


def test_status_makes_no_lock_file_that_could_keep_the_daemon_out(project):
    project.watch_file()
    project.run_once()
    (project.folder / "test.db.lock").unlink()
    project.run("status")
    assert not modes(project.folder, "*.lock")
