"""The queries of a retention sweep: monitors, their entities, and where an entity's window begins."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, exists, func, select

from oddwatch.store.database import Database
from oddwatch.store.tables import entities, feature_names, feedback, incidents, latest, models, monitors, rows
from oddwatch.store.write.leases import listed_monitors

EDGE_ROWS = 1_000  # many more than a refit looks at to find its window's first row


def monitors_to_sweep(database: Database, me: str) -> list[Row[Any]]:
    """The monitors that this daemon holds, and those that are in no running daemon's config."""
    with database.read() as connection:
        listed = listed_monitors(connection)
        found = connection.execute(select(monitors.c.id, monitors.c.name, monitors.c.owner, monitors.c.swept))
        return [row for row in found if row.owner == me or (row.owner is None and row.name not in listed)]


def record_sweep(database: Database, monitor_id: int, swept: Mapping[str, Any]) -> None:
    with database.write() as connection:
        connection.execute(monitors.update().where(monitors.c.id == monitor_id).values(swept=swept))


def entities_to_sweep(database: Database, monitor_id: int) -> Sequence[Any]:
    """The monitor's entities, each with `oldest`: when its first remaining row was stored."""
    entity = entities.c
    first = select(rows.c.stored_at).where(rows.c.entity_id == entity.id, rows.c.position >= 0)
    oldest = first.order_by(rows.c.position).limit(1).label("oldest")
    query = select(*entity["id", "monitor_id", "gone", "stored_at", "row_count", "left_out"], oldest)
    with database.read() as connection:
        return connection.execute(
            query.where(entity.monitor_id == monitor_id, entity.stored_at.is_not(None))
        ).all()


def latest_rows(connection: Connection, entity_id: int, count: int) -> tuple[list[int], list[int]]:
    """The positions and times of the entity's latest rows, in order of arrival."""
    query = select(rows.c.position, rows.c.time).where(rows.c.entity_id == entity_id, rows.c.position >= 0)
    found = connection.execute(query.order_by(rows.c.position.desc()).limit(count)).all()[::-1]
    return [row.position for row in found], [row.time for row in found]


def window_first(connection: Connection, entity_id: int, start: int, end: int) -> int:
    """The lowest position among the EDGE_ROWS earliest rows between these times."""
    inside = select(rows.c.position).where(rows.c.entity_id == entity_id, rows.c.time.between(start, end))
    edge = (
        inside.where(rows.c.position + 0 >= 0)
        .order_by(rows.c.time, rows.c.position)
        .limit(EDGE_ROWS)
        .subquery()
    )
    return connection.scalar(select(func.min(edge.c.position))) or 0


def forget_entity(database: Database, entity: Row[Any], owner: str | None) -> None:
    """Drop a pruned entity's state and last model, and the entity too unless something names it.

    Nothing happens if it has had a row since it was read, or if its monitor has changed hands.
    """
    unchanged = (
        entities.c.id == entity.id,
        entities.c.row_count + entities.c.left_out == entity.row_count + entity.left_out,
    )
    with database.write() as connection:
        holder = select(monitors.c.owner).where(monitors.c.id == entity.monitor_id)
        if connection.scalar(holder.with_for_update(key_share=True)) != owner:
            return
        emptied = entities.update().where(*unchanged).values(gone=True, state=None, model_id=None)
        if not connection.execute(emptied.values(stored_at=None)).rowcount:
            return
        connection.execute(latest.delete().where(latest.c.entity_id == entity.id))
        named = [select(t.c.model_id).where(t.c.entity_id == entity.id) for t in (incidents, feedback, rows)]
        kept = {model for query in named for model in connection.scalars(query.distinct())}
        its = set(connection.scalars(select(models.c.id).where(models.c.entity_id == entity.id)))
        for model in its - kept:
            connection.execute(models.delete().where(models.c.id == model))
        if connection.execute(entities.delete().where(*unchanged, *(~exists(q) for q in named))).rowcount:
            connection.execute(feature_names.delete().where(feature_names.c.entity_id == entity.id))
