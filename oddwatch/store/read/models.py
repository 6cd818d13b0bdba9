"""Reads the versions of models: what each was fitted on and found, but not its arrays."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import select

from oddwatch.clock import to_datetime
from oddwatch.errors import NotFound
from oddwatch.records import Record
from oddwatch.store.database import Database, is_id
from oddwatch.store.read.filters import Found, find_entities, find_monitor, ids
from oddwatch.store.read.paging import Place
from oddwatch.store.tables import entities, models, monitors

PAGE = 100
NEWEST = 3
PLOTS = ("quantiles", "projection")

_QUERY = (
    select(*(column for column in models.c if column.name not in ("arrays", "page_at")))
    .add_columns(monitors.c.name.label("monitor"), entities.c.name, entities.c.model_id)
    .select_from(models.join(entities, entities.c.id == models.c.entity_id).join(monitors))
)


class ModelVersion(Record):
    """The outcome of one refit."""

    id: int
    monitor: str
    entity: str
    current: bool
    """It scores its entity's rows now."""
    stored: datetime
    window_start: datetime
    window_end: datetime
    rows: int
    limit: float
    """The chi2 beyond which a row is outside the envelope."""
    seconds: float
    """How long the refit took."""
    summary: dict[str, Any]
    """What it found. Lists of models leave out the points of its plots."""


def find_models(
    database: Database, monitor: str | None, entity: str | None, after: Place | None = None
) -> Iterator[tuple[Place, ModelVersion]]:
    """Newest first."""
    query = _QUERY.order_by(models.c.id.desc()).limit(PAGE)
    with database.read() as connection:
        if entity:
            chosen = find_entities(connection, monitor, entity)
            query = query.where(entities.c.id.in_(ids(row.id for row in chosen)))
        elif monitor:
            query = query.where(monitors.c.id == find_monitor(connection, monitor))

    def pages(place: Place | None) -> Iterator[tuple[Place, ModelVersion]]:
        while True:
            with database.read() as connection:
                found = connection.execute(query.where(models.c.id < place[0]) if place else query).all()
            for row in found:
                brief = {key: value for key, value in row.summary.items() if key not in PLOTS}
                yield (place := (row.id,)), _record(row, brief)
            if len(found) < PAGE:
                return

    return pages(after)


def find_model(database: Database, model_id: int) -> ModelVersion:
    with database.read() as connection:
        if is_id(model_id) and (row := connection.execute(_QUERY.where(models.c.id == model_id)).first()):
            return _record(row, row.summary)
    raise NotFound(f"there is no model {model_id}; retention deletes old ones")


def versions_near(database: Database, model: ModelVersion, count: int) -> list[ModelVersion]:
    """Its entity's newest few models, then this one and `count` - 1 before it. They have no summaries."""
    entity_id = select(models.c.entity_id).where(models.c.id == model.id).correlate(None).scalar_subquery()
    brief = _QUERY.with_only_columns(*(c for c in _QUERY.selected_columns if c.name != "summary"))
    query = brief.where(models.c.entity_id == entity_id).order_by(models.c.id.desc())
    with database.read() as connection:
        parts = query.limit(NEWEST), query.where(models.c.id <= model.id).limit(count)
        found = {row.id: row for part in parts for row in connection.execute(part)}
    return [_record(row, {}) for row in found.values()]


def _record(row: Found, summary: dict[str, Any]) -> ModelVersion:
    return ModelVersion(
        id=row.id,
        monitor=row.monitor,
        entity=row.name,
        current=row.id == row.model_id,
        stored=to_datetime(row.stored_at),
        window_start=to_datetime(row.window_start),
        window_end=to_datetime(row.window_end),
        rows=row.row_count,
        limit=row.chi2_limit,
        seconds=row.seconds,
        summary=summary | {"page_at": summary.get("page_at")},  # the models of 0.1.0 have none
    )
