"""The store's present figures, for /metrics. Nothing here reads rows or arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from oddwatch.store.database import Database
from oddwatch.store.tables import entities, incidents, models, monitors
from oddwatch.store.write import outbox


@dataclass(frozen=True)
class Figures:
    entities: Sequence[Any]  # the present ones, each with its current model
    bad_rows: dict[str, int]  # by monitor
    open_incidents: dict[tuple[str, str], int]  # by monitor and kind
    waiting: dict[str, int]  # by sink
    refused: dict[str, int]


def load_figures(database: Database, owner: str, now: int) -> Figures:
    """Figures for the monitors that this daemon runs. Those of the outbox cover the whole store."""
    entity, monitor, ours = entities.c, monitors.c.name, monitors.c.owner == owner
    present = (
        select(monitor.label("monitor"), entity.name, entity.last_chi2, entity.last_time, entity.stored_at)
        .add_columns(models.c.chi2_limit, models.c.seconds, models.c.stored_at.label("fitted_at"))
        .join_from(entities, monitors)
        .outerjoin(models, models.c.id == entity.model_id)
        .where(ours, ~entity.gone)
    )
    still_open = (
        select(monitor, incidents.c.kind, func.count())
        .join_from(incidents, monitors)
        .where(ours, incidents.c.end_time.is_(None))
        .group_by(monitor, incidents.c.kind)
    )
    with database.read() as connection:
        return Figures(
            connection.execute(present).all(),
            {row.name: row.bad_rows for row in connection.execute(select(monitor, monitors.c.bad_rows))},
            {(name, kind): count for name, kind, count in connection.execute(still_open)},
            outbox.depth(connection),
            outbox.count_by_sink(connection, *outbox.lately_refused(now)),
        )
