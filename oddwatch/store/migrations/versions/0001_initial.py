"""The first tables and views."""

from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _tables()
    _views()
    op.execute(sa.text("INSERT INTO identity (uuid) VALUES (:uuid)").bindparams(uuid=uuid4().hex))


def _views() -> None:
    def when(column: str) -> str:
        if op.get_bind().dialect.name == "sqlite":
            return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column} / 1e6, 'unixepoch')"
        return f"to_timestamp({column} / 1e6)"

    op.execute(f"""
        CREATE VIEW verdicts AS
        SELECT m.name AS monitor, e.name AS entity, {when("r.time")} AS time, r.time AS time_us,
               r.chi2, r.p_value, r.anomaly, r.incident_id AS incident, r.model_id AS model,
               r.blamed, r.label, r.features
        FROM rows r JOIN entities e ON e.id = r.entity_id JOIN monitors m ON m.id = e.monitor_id
    """)
    op.execute(f"""
        CREATE VIEW incident_history AS
        SELECT i.id, m.name AS monitor, coalesce(e.name, '') AS entity, i.kind,
               {when("i.start_time")} AS start_time, {when("i.end_time")} AS end_time, i.reason,
               i.chi2, i.p_value, b.feature, b.seen, b.expected, i.detail, i.looks_like,
               CASE f.kind WHEN 'false_alarm' THEN 'false alarm' ELSE f.name END AS label, i.excused_by
        FROM incidents i JOIN monitors m ON m.id = i.monitor_id
        LEFT JOIN entities e ON e.id = i.entity_id
        LEFT JOIN blame b ON b.incident_id = i.id AND b.rank = 1
        LEFT JOIN feedback f ON f.incident_id = i.id AND f.undone_at IS NULL
    """)


def _tables() -> None:
    op.create_table(
        "daemons",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("monitors", sa.JSON(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="daemons_pk"),
    )
    op.create_table(
        "identity",
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("last_incident", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("uuid", name="identity_pk"),
    )
    op.create_table(
        "monitors",
        sa.Column("id", Id, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("first_run_at", sa.BigInteger(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("home", sa.Text()),
        sa.Column("commits", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("batch", sa.Text()),
        sa.Column("cursor", sa.JSON()),
        sa.Column("polled_at", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("text_columns", sa.JSON()),
        sa.Column("swept", sa.JSON()),
        sa.Column("bad_rows", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("id", name="monitors_pk"),
        sa.UniqueConstraint("name", name="monitors_one_per_name"),
    )
    op.create_table(
        "peaks",
        sa.Column("entity_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("width", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("bucket", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("chi2", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("entity_id", "width", "bucket", name="peaks_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rows",
        sa.Column("entity_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("model_id", sa.BigInteger()),
        sa.Column("chi2", sa.Double()),
        sa.Column("p_value", sa.Double()),
        sa.Column("anomaly", sa.Boolean(), nullable=False),
        sa.Column("incident_id", sa.BigInteger()),
        sa.Column("blamed", sa.JSON()),
        sa.Column("label", sa.Text()),
        sa.Column("features", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("entity_id", "position", name="rows_pk"),
    )
    op.create_index("rows_by_entity_id_time_position", "rows", ["entity_id", "time", "position"])
    op.create_table(
        "bad_rows",
        sa.Column("id", Id, nullable=False),
        sa.Column("monitor_id", Id, nullable=False),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["monitor_id"], ["monitors.id"], name="bad_rows_monitor_id_fk"),
        sa.PrimaryKeyConstraint("id", name="bad_rows_pk"),
    )
    op.create_index("bad_rows_by_monitor_id", "bad_rows", ["monitor_id"])
    op.create_table(
        "entities",
        sa.Column("id", Id, nullable=False),
        sa.Column("monitor_id", Id, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("gone", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("row_count", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("model_id", sa.BigInteger()),
        sa.Column("last_time", sa.BigInteger()),
        sa.Column("last_chi2", sa.Double()),
        sa.Column("last_p_value", sa.Double()),
        sa.Column("stored_at", sa.BigInteger()),
        sa.Column("warm_up", sa.Double(), server_default="0", nullable=False),
        sa.Column("health", sa.JSON()),
        sa.Column("rhythm", sa.JSON()),
        sa.Column("state", sa.LargeBinary()),
        sa.Column("taught", sa.JSON()),
        sa.Column("refit_errors", sa.JSON()),
        sa.ForeignKeyConstraint(["monitor_id"], ["monitors.id"], name="entities_monitor_id_fk"),
        sa.PrimaryKeyConstraint("id", name="entities_pk"),
        sa.UniqueConstraint("monitor_id", "name", name="entities_one_per_name"),
    )
    op.create_table(
        "incidents",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("monitor_id", Id, nullable=False),
        sa.Column("entity_id", Id),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer()),
        sa.Column("start_time", sa.BigInteger(), nullable=False),
        sa.Column("end_time", sa.BigInteger()),
        sa.Column("reason", sa.Text()),
        sa.Column("first_position", sa.BigInteger()),
        sa.Column("end_position", sa.BigInteger()),
        sa.Column("model_id", sa.BigInteger()),
        sa.Column("chi2", sa.Double()),
        sa.Column("p_value", sa.Double()),
        sa.Column("detail", sa.Text()),
        sa.Column("looks_like", sa.Text()),
        sa.Column("excused_by", sa.BigInteger()),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("told", sa.Text(), server_default="nothing", nullable=False),
        sa.CheckConstraint("kind IN ('anomaly', 'silence', 'broken')", name="incidents_known_kind"),
        sa.CheckConstraint("told IN ('nothing', 'opening', 'all')", name="incidents_known_told"),
        sa.CheckConstraint("(end_time IS NULL) = (reason IS NULL)", name="incidents_end_has_reason"),
        sa.ForeignKeyConstraint(["entity_id"], ["entities.id"], name="incidents_entity_id_fk"),
        sa.ForeignKeyConstraint(["monitor_id"], ["monitors.id"], name="incidents_monitor_id_fk"),
        sa.PrimaryKeyConstraint("id", name="incidents_pk"),
    )
    op.create_index("incidents_by_end_time", "incidents", ["end_time"])
    op.create_index("incidents_by_entity_id_start_time", "incidents", ["entity_id", "start_time"])
    op.create_index("incidents_by_monitor_id_start_time_id", "incidents", ["monitor_id", "start_time", "id"])
    op.create_index("incidents_by_start_time_id", "incidents", ["start_time", "id"])
    op.create_index(
        "incidents_one_open",
        "incidents",
        ["entity_id", "kind"],
        unique=True,
        sqlite_where=sa.text("end_time IS NULL"),
        postgresql_where=sa.text("end_time IS NULL"),
    )
    op.create_index(
        "incidents_untold",
        "incidents",
        ["monitor_id"],
        sqlite_where=sa.text("told <> 'all'"),
        postgresql_where=sa.text("told <> 'all'"),
    )
    op.create_table(
        "models",
        sa.Column("id", Id, nullable=False),
        sa.Column("entity_id", Id, nullable=False),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("window_start", sa.BigInteger(), nullable=False),
        sa.Column("window_end", sa.BigInteger(), nullable=False),
        sa.Column("row_count", sa.Integer(), nullable=False),
        sa.Column("chi2_limit", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.Column("arrays", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["entity_id"], ["entities.id"], name="models_entity_id_fk"),
        sa.PrimaryKeyConstraint("id", name="models_pk"),
        sqlite_autoincrement=True,
    )
    op.create_index("models_by_entity_id", "models", ["entity_id"])
    op.create_table(
        "blame",
        sa.Column("incident_id", Id, nullable=False),
        sa.Column("rank", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("feature", sa.Text(), nullable=False),
        sa.Column("seen", sa.Double()),
        sa.Column("expected", sa.Double()),
        sa.Column("share", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="blame_incident_id_fk"),
        sa.PrimaryKeyConstraint("incident_id", "rank", name="blame_pk"),
    )
    op.create_index("blame_by_feature", "blame", ["feature"])
    op.create_table(
        "feedback",
        sa.Column("id", Id, nullable=False),
        sa.Column("monitor_id", Id, nullable=False),
        sa.Column("entity_id", Id),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("incident_id", Id),
        sa.Column("name", sa.Text()),
        sa.Column("time", sa.BigInteger()),
        sa.Column("last_incident", sa.BigInteger()),
        sa.Column("model_id", Id),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("undone_at", sa.BigInteger()),
        sa.CheckConstraint(
            "kind IN ('false_alarm', 'real', 'new_normal', 'silence', 'rollback')", name="feedback_known_kind"
        ),
        sa.ForeignKeyConstraint(["entity_id"], ["entities.id"], name="feedback_entity_id_fk"),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="feedback_incident_id_fk"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="feedback_model_id_fk"),
        sa.ForeignKeyConstraint(["monitor_id"], ["monitors.id"], name="feedback_monitor_id_fk"),
        sa.PrimaryKeyConstraint("id", name="feedback_pk"),
    )
    op.create_index("feedback_by_incident_id", "feedback", ["incident_id"])
    op.create_index("feedback_by_monitor_id", "feedback", ["monitor_id"])
    op.create_table(
        "outbox",
        sa.Column("id", Id, nullable=False),
        sa.Column("incident_id", Id, nullable=False),
        sa.Column("sink", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), server_default="waiting", nullable=False),
        sa.Column("notification", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("attempts", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("tried_at", sa.BigInteger()),
        sa.CheckConstraint("event IN ('opened', 'resolved')", name="outbox_known_event"),
        sa.CheckConstraint("state IN ('waiting', 'sent', 'refused')", name="outbox_known_state"),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="outbox_incident_id_fk"),
        sa.PrimaryKeyConstraint("id", name="outbox_pk"),
        sa.UniqueConstraint("incident_id", "sink", "event", name="outbox_once"),
    )
    op.create_index("outbox_by_key", "outbox", ["key"])
    op.create_index(
        "outbox_waiting",
        "outbox",
        ["sink", "id"],
        sqlite_where=sa.text("state = 'waiting'"),
        postgresql_where=sa.text("state = 'waiting'"),
    )
