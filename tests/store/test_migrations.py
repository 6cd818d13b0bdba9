"""One store is built by the migrations, and one from the tables. Each database describes both."""

import re

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import URL, CheckConstraint, MetaData, inspect, make_url, text

from oddwatch.store.database import REVISION, Database, StoreRefused, alembic_config
from oddwatch.store.tables import metadata
from oddwatch.store.write import feedback


@pytest.fixture(params=["sqlite", "postgresql"])
def new_store(request, tmp_path):
    def new(name):
        if request.param == "sqlite":
            return Database(URL.create("sqlite", database=str(tmp_path / name)))
        return Database(make_url(request.getfixturevalue("postgres_server").database()))

    return new


def describe(database):
    with database.read() as connection:
        found, parts = inspect(connection), set()
        for table in set(found.get_table_names()) - {"oddwatch_version"}:
            for part in (
                *found.get_columns(table),
                found.get_pk_constraint(table),
                *found.get_foreign_keys(table),
                *found.get_unique_constraints(table),
                *found.get_check_constraints(table),
            ):
                parts.add((table, repr(part)))
        if database.path:
            own = "SELECT tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL AND type = "
            parts |= set(map(tuple, connection.execute(text(f"{own} 'index'"))))
            for table, sql in connection.execute(text(f"{own} 'table'")):
                parts |= {(table, option) for option in re.findall("AUTOINCREMENT|WITHOUT ROWID", sql)}
        else:
            indexes = "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = current_schema()"
            parts |= set(map(tuple, connection.execute(text(indexes))))
    return {part for part in parts if part[0] != "oddwatch_version"}


def build(database, tables):
    with database:
        with database.write() as connection:
            tables.create_all(connection)
        return describe(database)


def test_the_migrations_build_exactly_the_tables(new_store):
    with new_store("migrated") as database:
        database.migrate()
        assert describe(database) == build(new_store("declared"), metadata)
        with database.read() as connection:
            for view in inspect(connection).get_view_names():
                assert connection.execute(text(f"SELECT * FROM {view}")).all() == []


def test_a_changed_check_or_partial_index_would_be_noticed(new_store):
    changed = MetaData(naming_convention=metadata.naming_convention)
    for table in metadata.sorted_tables:
        table.to_metadata(changed)
    outbox = changed.tables["outbox"]
    next(c for c in outbox.constraints if isinstance(c, CheckConstraint)).sqltext = text("attempts < 99")
    for options in map(
        next(i for i in outbox.indexes if i.name == "outbox_waiting").dialect_options.__getitem__,
        ("sqlite", "postgresql"),
    ):
        options["where"] = text("attempts < 77")
    differences = str(build(new_store("changed"), changed) - build(new_store("declared"), metadata))
    assert "attempts < 99" in differences
    assert "attempts < 77" in differences


def test_the_revision_is_the_head_and_later_ones_sort_later():
    scripts = ScriptDirectory.from_config(alembic_config(None))
    assert scripts.get_heads() == [REVISION]
    newest_first = [script.revision for script in scripts.walk_revisions()]
    assert newest_first == sorted(newest_first, reverse=True)  # how a newer release's store is told


INCIDENT = (
    """INSERT INTO incidents (id, monitor_id, kind, start_time, stored_at) VALUES ({}, 1, '{}', 5, 5)"""
)
JUDGED = """INSERT INTO feedback (id, monitor_id, incident_id, kind, name, stored_at, undone_at)
    VALUES (1, 1, 4, 'real', 'leak', 10, 20), (2, 1, 4, 'false_alarm', NULL, 20, NULL)"""


def test_a_store_of_the_first_release_is_brought_up_to_date(new_store):
    with new_store("old") as database:
        with database.write() as connection:
            command.upgrade(alembic_config(connection), "0001")
            connection.execute(
                text(
                    "INSERT INTO monitors (name, first_run_at, polled_at) VALUES ('held', 1, 2), ('a', 1, 2)"
                )
            )
            connection.execute(text("INSERT INTO monitors (name, first_run_at) VALUES ('never read', 1)"))
            for pair in enumerate(["broken", "broken", "silence", "anomaly"], 1):
                connection.execute(text(INCIDENT.format(*pair)))
            connection.execute(text(JUDGED))
        database.migrate()
        with database.read() as connection:
            assert connection.scalars(text("SELECT name FROM monitors WHERE past_backlog")).all() == ["a"]
            reasons = connection.scalars(text("SELECT reason FROM incidents ORDER BY id")).all()
        assert reasons == ["gone", None, None, None]
        for kind in ("broken", "silence"):
            with pytest.raises(StoreRefused), database.write() as connection:
                connection.execute(text(INCIDENT.format(5, kind)))
        feedback.undo(database, 2)
        assert [standing.name for standing in feedback.listed(database)] == ["leak"]


PAST = [
    "INSERT INTO monitors (name, first_run_at) VALUES ('pump', 1)",
    "INSERT INTO entities (monitor_id, name, labels) VALUES (1, '', '{}')",
    """INSERT INTO models (entity_id, stored_at, window_start, window_end, row_count, chi2_limit, seconds,
        summary, arrays) VALUES (1, 1, 1, 1, 1, 20, 1, '{}', '')""",
    INCIDENT.format(1, "anomaly"),
    "UPDATE incidents SET entity_id = 1",
    "INSERT INTO blame (incident_id, rank, feature, share) VALUES (1, 1, 'flow', 1)",
    """INSERT INTO rows (entity_id, position, time, stored_at, model_id, chi2, anomaly, incident_id, features)
        VALUES (1, 0, 5, 5, 1, 30, true, 1, '{}')""",
    """INSERT INTO feedback (monitor_id, entity_id, kind, model_id, time, stored_at)
        VALUES (1, 1, 'rollback', 1, 99000000000000000, 1)""",
    "CREATE VIEW mine AS SELECT chi2, feature FROM verdicts JOIN incident_history USING (monitor, chi2)",
]


def test_an_upgrade_keeps_history_and_a_users_view_and_ends_holds(new_store):
    with new_store("old") as database:
        with database.write() as connection:
            command.upgrade(alembic_config(connection), "0001")
            for statement in PAST:
                connection.execute(text(statement))
            [before] = connection.execute(text("SELECT * FROM verdicts")).mappings()
        database.migrate()
        with database.read() as connection:
            [after] = connection.execute(text("SELECT * FROM verdicts")).mappings()
            assert connection.scalars(text("SELECT feature FROM incident_history")).all() == ["flow"]
            assert connection.execute(text("SELECT * FROM mine")).all() == []
        assert [*after.items()] == [*before.items(), ("envelope", 20), ("page_at", None), ("kind", "anomaly")]
        assert feedback.listed(database) == []

        def add(*incidents):
            with database.write() as connection:
                for pair in incidents:
                    connection.execute(text(INCIDENT.format(*pair)))
                    connection.execute(text("UPDATE incidents SET entity_id = 1"))

        add((2, "anomaly"), (3, "missing"), (4, "missing"), (5, "silence"))
        with pytest.raises(StoreRefused):
            add((6, "silence"))
