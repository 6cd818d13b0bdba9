import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from oddwatch.cli import main
from oddwatch.config.file import store_url
from oddwatch.store.database import Database
from oddwatch.store.maintenance import transfer
from oddwatch.store.tables import metadata
from oddwatch.store.write import feedback
from tests.project import metrics
from tests.servers import wait_for


def oddwatch(project, command, argument, status=0):
    result = CliRunner().invoke(
        main, [command, "--config", str(project.config), str(argument)], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def contents(project):
    with Database(store_url(project.config)) as database, database.read() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in metadata.sorted_tables
        }


@pytest.fixture
def small(project):
    project.watch_file()
    project.append(metrics(10))
    project.run_once()
    return project


def test_a_backup_of_a_live_store_is_whole_and_can_take_its_place(project):
    project.configure('[monitors.host]\nsource = { type = "host" }\npoll = "10ms"')
    backup = project.folder / "a backup?.db"
    with project.process():
        before = wait_for(lambda: project.count("rows"))
        oddwatch(project, "backup", backup)
        taken = project.count("rows")
        wait_for(lambda: project.count("rows") > taken)
    assert [file.name for file in project.folder.glob("*backup*")] == [backup.name]
    old_uuid = project.sql("SELECT uuid FROM identity")
    (project.folder / "test.db").unlink()
    backup.rename(project.folder / "test.db")
    [(rows,)] = project.sql("SELECT row_count FROM entities")
    assert before <= rows == project.count("rows") <= taken
    assert project.sql("SELECT * FROM pragma_journal_mode, pragma_auto_vacuum") == [("wal", 2)]
    assert project.sql("SELECT uuid FROM identity") != old_uuid
    assert project.run_once()
    assert project.count("rows") == rows + 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pump.csv", "exists already"),
        ("test.db", "exists already"),
        ("test.db-wal", "exists already"),
        (".", "is a folder"),
        ("absent/copy.db", "No such file"),
    ],
)
def test_a_backup_overwrites_nothing(small, name, message):
    before = {file: file.read_bytes() for file in small.folder.iterdir()}
    assert message in oddwatch(small, "backup", small.folder / name, status=1)
    assert {file: file.read_bytes() for file in small.folder.iterdir()} == before


def test_a_damaged_store_leaves_no_backup_to_be_trusted(small):
    with closing(sqlite3.connect(small.folder / "test.db")) as store:
        [(page,)] = store.execute("SELECT rootpage FROM sqlite_master WHERE name = 'rows'")
    with (small.folder / "test.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    oddwatch(small, "backup", small.folder / "copy.db", status=1)
    assert not list(small.folder.glob("*copy*")) + list(small.folder.glob(".oddwatch*"))


def test_after_a_copy_the_daemon_goes_on_in_postgresql_and_alerts_nothing_again(
    any_project, postgres_server, receiver
):
    project, frame = any_project, metrics(600, faults=[250, 395, 520])
    config = (
        'notify_backlog = true\nonly_when = "flow > 0"',
        f'[sinks.ops]\ntype = "webhook"\nurl = "{receiver.url}"',
    )
    project.watch_file(*config)
    project.append(frame[:400])
    with (project.folder / "pump.csv").open("a") as file:
        file.write("nev\\er\té,1,2,3\n")
    project.run_once()
    with Database(store_url(project.config)) as database:
        feedback.real(database, 1, "overheating")
    before, target = contents(project), postgres_server.database()
    assert [name for name, records in before.items() if not records] == ["daemons"]

    said = oddwatch(project, "copy", target)
    assert "rows: 400" in said
    assert postgres_server.password not in said
    assert contents(project) == before
    project.store = target
    project.watch_file(*config)
    assert contents(project) == before

    project.append(frame[400:])
    with (project.folder / "pump.csv").open("a") as file:
        file.write("never,1,2,3\n")
    assert project.run_once()
    assert (project.count("rows"), project.count("bad_rows")) == (600, 2)
    assert project.count("models") > len(before["models"])
    told = [(request.json["incident"]["id"], request.json["event"]) for request in receiver.requests]
    assert sorted(told) == [(incident, event) for incident in (1, 2, 3) for event in ("opened", "resolved")]


def test_a_copy_is_refused_while_the_daemon_runs(any_project, postgres_server):
    any_project.watch_file()
    with any_project.daemon():
        assert "stop it first" in oddwatch(any_project, "copy", postgres_server.database(), status=1)


def test_a_copy_is_refused_by_a_target_in_use(small, postgres_server):
    target = postgres_server.database()
    oddwatch(small, "copy", target)
    assert "is in use" in oddwatch(small, "copy", target, status=1)
    assert "must be PostgreSQL" in oddwatch(small, "copy", "sqlite:///other.db", status=1)
    assert "expected a URL" in oddwatch(small, "copy", "other.db", status=1)


def test_a_copy_that_reads_back_differently_leaves_nothing_and_can_be_repeated(
    small, postgres_server, monkeypatch
):
    def records(connection, table, real=transfer._records):
        for record in real(connection, table):
            changed = connection.dialect.name == "postgresql" and table.name == "rows"
            yield (*record[:-1], "{}") if changed else record

    target = postgres_server.database()
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "_records", records)
        assert '"rows" did not read back the same' in oddwatch(small, "copy", target, status=1)
    assert "rows: 10" in oddwatch(small, "copy", target)
