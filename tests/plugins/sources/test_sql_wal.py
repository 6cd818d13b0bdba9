"""Another program's SQLite database in WAL mode."""

import os
import pwd
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from oddwatch.plugins import SourceError
from oddwatch.plugins.sources.sql import SqlSource
from tests.plugins.sources.driver import Driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file locks")

INSERT = "INSERT INTO readings SELECT 1709294400 + count(*), count(*), zeroblob(500) FROM readings"
OWNER = f"""
import sqlite3, sys, time
for n in range(600):
    connection = sqlite3.connect(sys.argv[1], isolation_level=None)
    connection.execute("PRAGMA synchronous = OFF")
    connection.execute("{INSERT}")
    if n % 7 == 0:
        connection.execute("PRAGMA wal_checkpoint")
    connection.close()
    time.sleep(n % 5 / 1000)
"""


@pytest.fixture
def file():
    # Not under pytest's own folder, which other users cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plant.db")
        with connect(file) as owner:
            owner.execute("PRAGMA journal_mode = WAL")
            owner.execute("CREATE TABLE readings (ts integer PRIMARY KEY, x, padding)")
            owner.execute(INSERT)
        yield file


def connect(file):
    return closing(sqlite3.connect(file, isolation_level=None))


def reader(file, **options):
    return Driver(SqlSource, {"url": f"sqlite:///{file}", "table": "readings", **options})


def beside(file):
    return sorted(path.name for path in file.parent.iterdir() if path != file)


@contextmanager
def another_user():
    """Where the tests run as root, to whom modes mean nothing."""
    user = os.geteuid()
    os.seteuid(user or pwd.getpwnam("nobody").pw_uid)
    try:
        yield
    finally:
        os.seteuid(user)


@contextmanager
def read_only(folder):
    folder.chmod(0o555)
    try:
        with another_user():
            yield
    finally:
        folder.chmod(0o755)


def test_a_closed_database_is_read_without_a_trace(file):
    driver = reader(file).drain()
    assert beside(file) == []
    with connect(file) as owner:
        owner.execute(INSERT)
    assert driver.drain().column("x") == [0, 1]
    assert beside(file) == []


def test_rows_that_are_only_in_the_log_are_read_also_through_a_link(file, tmp_path):
    (tmp_path / "link.db").symlink_to(file)
    with connect(file) as owner:
        owner.execute(INSERT)
        assert reader(tmp_path / "link.db").drain().column("x") == [0, 1]
    assert beside(file) == []


def test_a_read_only_folder(file):
    reader(file).drain()  # the other user may be unable to import
    assert beside(file) == []
    with read_only(file.parent):
        driver = reader(file).drain()
    crash = (
        f"import os, sqlite3; c = sqlite3.connect('{file}'); c.execute('{INSERT}'); c.commit(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash], check=True)
    with read_only(file.parent):
        assert driver.drain().column("x") == [0, 1]


def test_a_read_that_the_owner_cuts_across_is_done_again(file):
    with connect(file) as owner:
        for _ in range(50):
            owner.execute(INSERT)
    pending = [True]

    def rewrite(connection, cursor, statement, *_):
        if "ORDER BY ts\n" in statement and pending and pending.pop():
            with connect(file) as owner:
                owner.execute("UPDATE readings SET x = -1")
                owner.execute("PRAGMA wal_checkpoint")

    sa.event.listen(sa.Engine, "after_cursor_execute", rewrite)
    try:
        assert reader(file).drain().column("x") == [-1] * 51
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", rewrite)


def test_an_owner_that_comes_and_goes_is_not_hindered_and_no_row_is_missed(file):
    driver = reader(file, lookback="0s").drain()
    file.parent.chmod(0o777)
    with subprocess.Popen([sys.executable, "-c", OWNER, file]) as owner, another_user():
        while owner.poll() is None:
            driver.step()
    assert owner.returncode == 0
    assert {path.stat().st_uid for path in file.parent.iterdir()} == {os.geteuid()}
    assert driver.drain().column("x") == list(range(601))


def test_other_connections_of_this_process_keep_their_locks(file):
    with connect(file) as ours:
        ours.execute(INSERT)
        reader(file).drain().close()
        # A program that believes it is the last to close deletes the log.
        visit = f"import sqlite3; c = sqlite3.connect('{file}'); c.execute('{INSERT}'); c.commit(); c.close()"
        subprocess.run([sys.executable, "-c", visit], check=True)
        assert beside(file) == ["plant.db-shm", "plant.db-wal"]


def test_a_file_that_is_replaced_is_read_anew(file):
    driver = reader(file).drain()
    copy = shutil.copy(file, file.with_name("copy"))
    with connect(copy) as owner:
        owner.execute(INSERT)
    copy.replace(file)
    assert driver.drain().column("x") == [0, 1]


def test_an_owner_that_locks_everyone_out(file):
    with connect(file) as owner:
        owner.execute("PRAGMA locking_mode = EXCLUSIVE")
        owner.execute(INSERT)
        with pytest.raises(SourceError, match="locked"):
            reader(file, timeout="50ms").step()


def test_a_log_without_its_index_is_not_passed_over(file):
    copy = file.with_name("copy.db")
    with connect(file) as owner:
        owner.execute(INSERT)
        for ending in ("", "-wal"):
            shutil.copy(f"{file}{ending}", f"{copy}{ending}")
    reader(file).drain()
    with read_only(file.parent), pytest.raises(SourceError, match="cannot read"):
        reader(copy).step()
    assert reader(copy).drain().column("x") == [0, 1]
