"""What a backtest needs to know of a monitor before it reads its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, exists, select

from oddwatch.records import DETECTED, StoredIncident
from oddwatch.store.database import Database
from oddwatch.store.read.filters import Found, ids
from oddwatch.store.read.incidents import as_stored
from oddwatch.store.tables import entities, feature_names, feedback, incidents, monitors, rows
from oddwatch.store.write.incidents import select_incidents


@dataclass(frozen=True)
class StoredMonitor:
    """A monitor as it stood at one moment. A daemon may go on adding rows to it."""

    entities: Sequence[Found]  # id, name, labels, row_count and last_time of those with rows, oldest first
    features: set[str]
    declared: Mapping[str, Any]
    shaping: Mapping[str, Any] | None  # the settings that shaped its latest rows, if they were recorded
    marked: list[StoredIncident]  # the incidents that were called real or a false alarm


def find_stored_monitor(database: Database, name: str) -> StoredMonitor | None:
    with database.read() as connection:
        if not (monitor := connection.execute(select(monitors).where(monitors.c.name == name)).first()):
            return None
        its = entities.c.monitor_id == monitor.id
        # An entity whose rows have all expired has no `stored_at`.
        with_rows = select(*entities.c["id", "name", "labels", "row_count", "last_time"]).where(
            its, entities.c.stored_at.is_not(None)
        )
        names = select(feature_names.c.names).join(entities, entities.c.id == feature_names.c.entity_id)
        judged = select(feedback.c.incident_id).where(feedback.c.undone_at.is_(None))
        marked = select_incidents().where(
            incidents.c.monitor_id == monitor.id, incidents.c.id.in_(judged), incidents.c.kind.in_(DETECTED)
        )
        return StoredMonitor(
            entities=connection.execute(with_rows.order_by(entities.c.id)).all(),
            features={name for some in connection.scalars(names.where(its)) for name in some},
            declared=monitor.declared or {},
            shaping=(monitor.cursor or {}).get("shaping"),
            marked=as_stored(connection, connection.execute(marked.order_by(incidents.c.id)).all()),
        )


def first_unbroken(connection: Connection, entity_ids: Sequence[int]) -> dict[int, int]:
    """By entity, the position from which no row has expired. Earlier rows were kept for their incidents."""
    before = rows.alias().c
    follows = exists().where(before.entity_id == rows.c.entity_id, before.position == rows.c.position - 1)
    starts = select(*rows.c["entity_id", "position"]).where(
        rows.c.entity_id.in_(ids(entity_ids)), rows.c.position >= 0, ~follows
    )
    return dict(sorted(map(tuple, connection.execute(starts))))
