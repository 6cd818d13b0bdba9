"""From the store of 0.1.0."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

log = logging.getLogger("oddwatch")

STEP_ROWS, PROGRESS_SECONDS = 2_000, 2


def upgrade() -> None:
    op.add_column("daemons", sa.Column("error", sa.Text()))
    op.add_column("monitors", sa.Column("refusals", sa.JSON()))
    op.add_column("monitors", _flag("past_backlog"))
    # 0.1.0 held back, without end, an incident that the backlog left open. The end of a backlog closes it.
    op.execute(
        "UPDATE monitors SET past_backlog = true WHERE polled_at IS NOT NULL AND id NOT IN"
        " (SELECT monitor_id FROM incidents WHERE end_time IS NULL AND told = 'nothing' AND kind = 'anomaly')"
    )
    op.add_column("outbox", _flag("summary"))
    _partial("outbox_refused", "outbox", ["sink", "tried_at"], "state = 'refused'")
    _missing_features()
    _one_open_incident()
    _replaced_feedback()
    op.add_column("blame", sa.Column("low", sa.Double()))
    op.add_column("blame", sa.Column("high", sa.Double()))
    op.add_column("blame", sa.Column("time", sa.BigInteger()))
    op.add_column("blame", sa.Column("unit", sa.Text()))
    op.add_column("blame", _flag("frozen"))
    op.add_column("blame", sa.Column("long_run", sa.Double()))
    _shaping()
    _bands()
    op.add_column("models", sa.Column("page_at", sa.Double()))
    op.create_index("models_limits", "models", ["id", "chi2_limit", "page_at"])
    _cells_as_arrays()
    _verdicts_view()
    # The models of 0.1.0 score no more, so a hold on one ends here.
    ended = sa.text("UPDATE feedback SET time = :now WHERE kind = 'rollback' AND time > :now")
    op.execute(ended.bindparams(sa.bindparam("now", time.time_ns() // 1000, sa.BigInteger())))


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)


def _partial(name: str, table: str, columns: list[str], where: str, unique: bool = False) -> None:
    only = sa.text(where)
    op.create_index(name, table, columns, unique=unique, sqlite_where=only, postgresql_where=only)


def _shaping() -> None:
    op.add_column("monitors", sa.Column("declared", sa.JSON()))
    op.add_column("entities", sa.Column("left_out", sa.BigInteger(), server_default="0", nullable=False))
    op.create_table(
        "shaping",
        sa.Column("monitor_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("entity", sa.Text(), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("monitor_id", "entity", name="shaping_pk"),
    )


def _bands() -> None:
    def create(name: str, keys: Sequence[str], *columns: str, key_type: Any = sa.BigInteger) -> None:
        """The last column holds bytes, and the others whole numbers."""
        op.create_table(
            name,
            *(sa.Column(key, key_type, autoincrement=False, nullable=False) for key in keys),
            *(sa.Column(column, sa.BigInteger(), nullable=False) for column in columns[:-1]),
            sa.Column(columns[-1], sa.LargeBinary(), nullable=False),
            sa.PrimaryKeyConstraint(*keys, name=f"{name}_pk"),
        )

    create("band_rows", ["entity_id", "position"], "codes")
    create("band_blocks", ["entity_id", "block"], "codes")
    create("extremes", ["entity_id", "size", "block"], "first_time", "last_time", "cells")
    create("latest", ["entity_id"], "numbers", key_type=sa.BigInteger().with_variant(sa.Integer(), "sqlite"))


def _missing_features() -> None:
    """A new kind. Of it, and of anomalies, an entity may have several open."""
    op.drop_index("incidents_one_open", "incidents")
    sqlite = op.get_bind().dialect.name == "sqlite"
    if sqlite:  # it copies the table, and would refuse to while any view names it, a user's included
        op.execute("PRAGMA legacy_alter_table = ON")
    with op.batch_alter_table("incidents") as table:
        table.drop_constraint("incidents_known_kind", type_="check")
        table.create_check_constraint(
            "incidents_known_kind", "kind IN ('anomaly', 'missing', 'silence', 'broken')"
        )
    if sqlite:
        op.execute("PRAGMA legacy_alter_table = OFF")
    single = "end_time IS NULL AND kind NOT IN ('anomaly', 'missing')"
    _partial("incidents_one_open", "incidents", ["entity_id", "kind"], single, unique=True)


def _cells_as_arrays() -> None:
    """A row held a JSON object. Now it holds an array, and the names are stored once."""
    names_table = op.create_table(
        "feature_names",
        sa.Column("entity_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("first_position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("names", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("entity_id", "first_position", name="feature_names_pk"),
    )
    op.execute("ALTER TABLE rows RENAME COLUMN features TO cells")
    connection, done, said = op.get_bind(), 0, time.monotonic()
    if not (total := connection.scalar(sa.text("SELECT count(*) FROM rows"))):
        return
    log.info("upgrading the store's %s rows; if this is stopped, the store stays as it was", f"{total:,}")
    page = sa.text(
        "SELECT entity_id, position, CAST(cells AS TEXT) FROM rows WHERE (entity_id, position) > (:e, :p)"
        f" ORDER BY entity_id, position LIMIT {STEP_ROWS}"
    )
    entity, position, names = 0, 0, dict[str, None]()
    while found := connection.execute(page, {"e": entity, "p": position}).all():
        changed, new = [], []
        for its_entity, position, text in found:
            values = orjson.loads(text)
            if its_entity != entity or not values.keys() <= names.keys() or len(names) > 2 * len(values) + 8:
                both = {*values, *(names if its_entity == entity else ())}
                entity, names = (
                    its_entity,
                    dict.fromkeys(sorted(both if len(both) <= 2 * len(values) + 8 else values)),
                )
                new.append({"entity_id": entity, "first_position": position, "names": list(names)})
            changed.append((orjson.dumps(list(map(values.get, names))).decode(), entity, position))
        op.bulk_insert(names_table, new)
        _store_cells(connection, changed)
        done += len(found)
        if done == total or time.monotonic() - said > PROGRESS_SECONDS:
            log.info("upgrading the store: %d%% of its rows are done", 100 * done // total)
            said = time.monotonic()


def _store_cells(connection: sa.Connection, changed: Sequence[tuple[str, int, int]]) -> None:
    cursor: Any = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        cursor.executemany("UPDATE rows SET cells = ? WHERE entity_id = ? AND position = ?", changed)
    else:
        cursor.execute(
            "UPDATE rows SET cells = c FROM unnest(%s::json[], %s::bigint[], %s::bigint[]) new (c, e, p)"
            " WHERE entity_id = e AND position = p",
            list(map(list, zip(*changed, strict=True))),
        )


def _verdicts_view() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP VIEW verdicts")
        # The cells are read as text, since SQLite would round them to 15 digits as numbers.
        features = """(
            SELECT json_group_object(json_extract(n.names, '$[' || c.key || ']'), json(c.value))
            FROM feature_names n CROSS JOIN
                 json_each(replace(replace(replace(r.cells, ',', '","'), '[', '["'), ']', '"]')) c
            WHERE c.value NOT IN ('null', '') AND {names})"""
        create, when = "CREATE", "strftime('%Y-%m-%dT%H:%M:%fZ', r.time / 1e6, 'unixepoch')"
        index = "INDEXED BY models_limits"
    else:  # replacing it keeps its grants, and the views built on it
        create, when, index = "CREATE OR REPLACE", "to_timestamp(r.time / 1e6)", ""
        features = """(
            SELECT coalesce(json_object_agg(c.name, c.cell), '{{}}') FROM feature_names n,
                 ROWS FROM (json_array_elements_text(n.names), json_array_elements(r.cells)) c (name, cell)
            WHERE json_typeof(c.cell) <> 'null' AND {names})"""
    names = """n.entity_id = r.entity_id AND n.first_position = (
        SELECT max(first_position) FROM feature_names
        WHERE entity_id = r.entity_id AND first_position <= r.position)"""
    op.execute(f"""
        {create} VIEW verdicts AS
        SELECT m.name AS monitor, e.name AS entity, {when} AS time, r.time AS time_us,
               r.chi2, r.p_value, r.anomaly, r.incident_id AS incident, r.model_id AS model,
               r.blamed, r.label, {features.format(names=names)} AS features,
               d.chi2_limit AS envelope, d.page_at, i.kind
        FROM rows r JOIN entities e ON e.id = r.entity_id JOIN monitors m ON m.id = e.monitor_id
        LEFT JOIN models d {index} ON d.id = r.model_id
        LEFT JOIN incidents i ON i.id = r.incident_id
    """)


def _one_open_incident() -> None:
    """Nothing kept a monitor from having two of a kind. The newest goes on."""
    its_own = "end_time IS NULL AND entity_id IS NULL"
    op.execute(
        f"UPDATE incidents SET end_time = start_time, reason = 'gone' WHERE {its_own}"
        f" AND id NOT IN (SELECT max(id) FROM incidents WHERE {its_own} GROUP BY monitor_id, kind)"
    )
    _partial("incidents_one_open_per_monitor", "incidents", ["monitor_id", "kind"], its_own, unique=True)


def _replaced_feedback() -> None:
    """A judgement was undone at the very time at which the one that replaced it was stored."""
    op.add_column("feedback", sa.Column("replaced", sa.JSON()))
    feedback = sa.table("feedback", sa.column("id"), sa.column("replaced", sa.JSON()))
    pairs = sa.text(
        "SELECT later.id, max(earlier.id) FROM feedback later JOIN feedback earlier"
        " ON earlier.incident_id = later.incident_id AND earlier.undone_at = later.stored_at"
        " AND earlier.id < later.id GROUP BY later.id"
    )
    for later, earlier in op.get_bind().execute(pairs).all():
        replaced = {"feedback": earlier, "alike": []}
        op.get_bind().execute(feedback.update().where(feedback.c.id == later).values(replaced=replaced))
