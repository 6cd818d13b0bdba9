"""From the store of 0.1.0."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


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
    _one_open_incident()
    _replaced_feedback()


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)


def _partial(name: str, table: str, columns: list[str], where: str, unique: bool = False) -> None:
    only = sa.text(where)
    op.create_index(name, table, columns, unique=unique, sqlite_where=only, postgresql_where=only)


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
