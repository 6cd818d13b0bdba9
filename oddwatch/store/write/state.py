"""What a monitor needs to go on where it stopped: its cursor, its entities and their models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, func, select

from oddwatch.store.database import to_json
from oddwatch.store.tables import entities, feature_names, incidents, models, monitors, shaping
from oddwatch.store.write import bulk
from oddwatch.store.write.incidents import chunks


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


def load_entities(
    connection: Connection, monitor_id: int, names: Sequence[str] | None = None
) -> Iterator[Row[Any]]:
    """The monitor's present entities, or those of these names even if they are gone."""
    numbered = select(func.coalesce(func.max(incidents.c.number), 0)).where(
        incidents.c.entity_id == entities.c.id
    )
    latest = select(feature_names.c.names).where(
        feature_names.c.entity_id == entities.c.id, feature_names.c.first_position >= 0
    )
    query = (
        select(entities, models.c.arrays, numbered.scalar_subquery().label("incident_count"))
        .add_columns(latest.order_by(feature_names.c.first_position.desc()).limit(1).label("names"))
        .outerjoin_from(entities, models, models.c.id == entities.c.model_id)
        .where(entities.c.monitor_id == monitor_id)
        .execution_options(yield_per=64)
    )
    if names is None:
        yield from connection.execute(query.where(~entities.c.gone))
    else:
        for some in chunks(names):
            yield from connection.execute(query.where(entities.c.name.in_(some)))


def insert_entities(
    connection: Connection, monitor_id: int, new: Sequence[tuple[str, Mapping[str, str]]]
) -> Sequence[int]:
    """Each is a name with its labels. Returns their ids."""
    records = [{"monitor_id": monitor_id, "name": name, "labels": labels} for name, labels in new]
    return _insert(connection, entities, records)


def update_entities(connection: Connection, changes: Sequence[Mapping[str, Any]]) -> None:
    """Each mapping holds the `id`, and the same columns."""
    if changes:
        columns = {name: [change[name] for change in changes] for name in changes[0]}
        for name in columns.keys() & {"health", "rhythm", "taught", "refit_errors"}:
            columns[name] = list(map(to_json, columns[name]))
        bulk.update(connection, entities, columns)


def retire_entity(connection: Connection, entity_id: int | None, forget_state: bool) -> None:
    values = {"gone": True, **({"state": None} if forget_state else {})}
    connection.execute(entities.update().where(entities.c.id == entity_id).values(values))


def load_shaping(connection: Connection, monitor_id: int) -> Sequence[bytes]:
    return connection.scalars(select(shaping.c.state).where(shaping.c.monitor_id == monitor_id)).all()


def save_shaping(connection: Connection, monitor_id: int, states: Mapping[str, bytes | None]) -> None:
    """By entity name. None deletes."""
    for names in chunks([name for name, state in states.items() if state is None]):
        ours = shaping.c.monitor_id == monitor_id, shaping.c.entity.in_(names)
        connection.execute(shaping.delete().where(*ours))
    if kept := {name: state for name, state in states.items() if state is not None}:
        columns: dict[str, Sequence[Any]] = {
            "monitor_id": [monitor_id] * len(kept),
            "entity": list(kept),
            "state": list(kept.values()),
        }
        bulk.upsert(connection, shaping, columns, "(monitor_id, entity) DO UPDATE SET state = excluded.state")


def insert_models(connection: Connection, fits: Sequence[tuple[int | None, Fit]], now: int) -> None:
    """Each comes with its entity's id, and is given its own."""
    records = [
        {name: value for name, value in vars(fit).items() if name != "id"}
        | {"entity_id": entity_id, "stored_at": now, "page_at": fit.summary.get("page_at")}
        for entity_id, fit in fits
    ]
    for (_, fit), model_id in zip(fits, _insert(connection, models, records), strict=True):
        fit.id = model_id


def _insert(connection: Connection, table: Table, records: Sequence[Mapping[str, Any]]) -> Sequence[int]:
    if not records:
        return []
    if connection.dialect.name != "sqlite":
        statement = table.insert().returning(table.c.id, sort_by_parameter_order=True)
        return connection.scalars(statement, records).all()
    # RETURNING needs SQLite 3.35. There is only one writer, so the ids are consecutive.
    connection.execute(table.insert(), records)
    last: int = connection.scalar(select(func.last_insert_rowid()))
    return range(last - len(records) + 1, last + 1)
