"""What a monitor needs to go on where it stopped: its cursor, its entities and their models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, CursorResult, Row, bindparam, func, select

from oddwatch.store.tables import entities, incidents, models, monitors


class Fenced(Exception):
    """Another daemon holds the monitor, or has written to it since this one last read."""


@dataclass
class Fit:
    """The outcome of a refit. It has its `id` once it is stored."""

    arrays: bytes
    summary: Mapping[str, Any]
    window_start: int
    window_end: int
    row_count: int
    chi2_limit: float
    seconds: float
    id: int | None = None


def load_monitor(connection: Connection, name: str) -> Row[Any]:
    return connection.execute(select(monitors).where(monitors.c.name == name)).one()


def fence(connection: Connection, monitor_id: int, owner: str, commits: int, **values: Any) -> None:
    """Update the monitor, or raise Fenced. It comes first in each of the monitor's transactions."""
    ours = (monitors.c.id == monitor_id, monitors.c.owner == owner, monitors.c.commits == commits)
    if connection.execute(monitors.update().where(*ours).values(commits=commits + 1, **values)).rowcount != 1:
        raise Fenced


def load_entities(connection: Connection, monitor_id: int, name: str | None = None) -> Iterator[Row[Any]]:
    """The monitor's present entities, or the one of that name even if it is gone."""
    numbered = select(func.coalesce(func.max(incidents.c.number), 0)).where(
        incidents.c.entity_id == entities.c.id
    )
    yield from connection.execute(
        select(entities, models.c.arrays, numbered.scalar_subquery().label("incident_count"))
        .outerjoin_from(entities, models, models.c.id == entities.c.model_id)
        .where(
            entities.c.monitor_id == monitor_id, ~entities.c.gone if name is None else entities.c.name == name
        )
        .execution_options(yield_per=64)
    )


def insert_entity(connection: Connection, monitor_id: int, name: str, labels: Mapping[str, str]) -> int:
    result = connection.execute(entities.insert(), {"monitor_id": monitor_id, "name": name, "labels": labels})
    return _new_id(result)


def update_entities(connection: Connection, changes: Sequence[Mapping[str, Any]]) -> None:
    """Each mapping holds `entity`, the id, and the same columns."""
    if changes:
        connection.execute(entities.update().where(entities.c.id == bindparam("entity")), changes)


def insert_model(connection: Connection, entity_id: int, fit: Fit, now: int) -> int:
    values = {name: value for name, value in vars(fit).items() if name != "id"}
    values |= {"entity_id": entity_id, "stored_at": now, "page_at": fit.summary.get("page_at")}
    result = connection.execute(models.insert(), values)
    return _new_id(result)


def _new_id(result: CursorResult[Any]) -> int:
    assert result.inserted_primary_key is not None
    return int(result.inserted_primary_key[0])
