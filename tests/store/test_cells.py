"""A row's values are an array, and their names are stored once."""

import json
import signal

import numpy as np
import pytest
from alembic import command
from sqlalchemy import text

from oddwatch.config.file import store_url
from oddwatch.store.database import Database, alembic_config
from oddwatch.store.maintenance.pruning import prune_rows
from tests.project import metrics
from tests.servers import wait_for

FEATURES = "SELECT CAST(features AS TEXT) FROM verdicts ORDER BY entity, time_us"


def changing_rows(seed, count):
    """Features come and go, a few at a time or all at once. Values have all their digits."""
    rng, rows = np.random.default_rng(seed), []
    for row in range(count):
        names = [f'pod "{row // 40}",{n}' for n in range(12) if rng.random() < 0.8]
        values = rng.normal(size=len(names)) * 10.0 ** rng.integers(-30, 30, len(names))
        rows.append(dict(zip(names, values.tolist(), strict=True)))
    return rows


def test_the_view_gives_every_digit_under_its_name_until_retention_takes_the_row(any_project):
    project, rows = any_project, changing_rows(0, 160)
    project.configure('[monitors.pump]\nsource = { type = "file", path = "pump.jsonl" }')
    for start in range(0, len(rows), 20):
        with (project.folder / "pump.jsonl").open("a") as file:
            for at, row in enumerate(rows[start : start + 20], 1_700_000_000 + start):
                print(json.dumps({"time": at, **row}), file=file)
        project.run_once()
    assert [json.loads(found) for (found,) in project.sql(FEATURES)] == rows
    before = project.count("feature_names")
    assert 2 <= before <= 4

    with Database(store_url(project.config)) as database:
        with database.write() as connection:
            for table in ("outbox", "blame", "incidents"):  # or the rows round them would be kept
                connection.execute(text(f"DELETE FROM {table}"))
        list(prune_rows(database, 1, 0, 130))
    assert [json.loads(found) for (found,) in project.sql(FEATURES)] == rows[130:]
    assert project.count("feature_names") == 1


def first_release_with(project, rows):
    """Two entities that both have these rows, as 0.1.0 stored them."""
    project.watch_file('by = "host"')
    project.append(metrics(0).assign(host=""))
    insert = text(
        "INSERT INTO rows (entity_id, position, time, stored_at, anomaly, features)"
        " VALUES (:entity, :at, :at, 4000000000000000, false, :features)"
    )
    with Database(store_url(project.config)) as database, database.write() as connection:
        command.upgrade(alembic_config(connection), "0001")
        connection.execute(text("INSERT INTO monitors (name, first_run_at) VALUES ('old', 1)"))
        for entity in (1, 2):
            connection.execute(
                text(f"INSERT INTO entities (monitor_id, name, labels) VALUES (1, 'e{entity}', '{{}}')")
            )
            records = [
                {"entity": entity, "at": at, "features": json.dumps(row)} for at, row in enumerate(rows)
            ]
            connection.execute(insert, records)


@pytest.mark.parametrize("seed", range(2))
def test_an_upgrade_keeps_every_value(any_project, seed):
    rows = [{}, *changing_rows(seed, 1_500)]
    first_release_with(any_project, rows)
    said = any_project.run("run", "--once").stderr
    assert "upgrading the store's 3,002 rows" in said
    assert "100% of its rows are done" in said
    assert [json.loads(found) for (found,) in any_project.sql(FEATURES)] == 2 * rows


def test_an_upgrade_that_is_killed_leaves_the_store_as_it_was(any_project):
    project, rows = any_project, changing_rows(0, 10_000)
    first_release_with(project, rows)
    # It stops itself in the middle of its rows, so that the kill cannot come too late.
    project.plugin("pause.py", PAUSE)
    project.watch_file('by = "host"')
    with project.process("--once") as run:
        wait_for((project.folder / "paused").exists)
        run.send_signal(signal.SIGKILL)
    assert project.sql("SELECT * FROM oddwatch_version") == [("0001",)]
    assert [json.loads(found) for (found,) in project.sql(FEATURES)] == 2 * rows
    project.run("run", "--once")
    assert [json.loads(found) for (found,) in project.sql(FEATURES)] == 2 * rows


PAUSE = """
import itertools, pathlib, time
from sqlalchemy import Engine, event

pages, flag = itertools.count(), pathlib.Path("paused")

@event.listens_for(Engine, "before_cursor_execute")
def pause(connection, cursor, statement, *_):
    if "CAST(cells AS TEXT)" in statement and next(pages) == 4 and not flag.exists():
        flag.touch()
        time.sleep(600)
"""
