"""Writes what entities have scored and fitted: models, incidents, rows and their own state."""

from collections.abc import Sequence
from functools import cache
from math import isnan
from typing import Any

from sqlalchemy import Connection

from oddwatch.detect.rows import Change
from oddwatch.engine.entity import Entity, Stretch, changes_in_order
from oddwatch.series.banded import IsCounter
from oddwatch.store.write import state
from oddwatch.store.write.incidents import UnitOf, describe_incident, open_incident, update_incident
from oddwatch.store.write.rows import Scored, insert_rows


def save_entities(
    connection: Connection, monitor_id: int, entities: Sequence[Entity], unit: UnitOf, now: int
) -> None:
    if not entities:
        return
    is_counter = cache(entities[0].stream.policy.is_counter)
    new = [entity for entity in entities if entity.id is None]
    ids = state.insert_entities(connection, monitor_id, [(entity.name, entity.labels) for entity in new])
    for entity, entity_id in zip(new, ids, strict=True):
        entity.id = entity_id
    state.insert_models(connection, [(entity.id, fit) for entity in entities for fit in entity.fits], now)
    for entity, stretch, change in changes_in_order(entities):
        _save_change(connection, monitor_id, entity, stretch, change, unit, now)
    names = {entity.id or 0: entity.stored_names for entity in entities}
    scored = [_scored(entity, stretch) for entity in entities for stretch in entity.stretches]
    insert_rows(connection, scored, names, now, is_counter)
    for entity, stored_names in zip(entities, names.values(), strict=True):
        entity.stored_names = stored_names
        _settle(connection, entity, unit, now)
    _save_left_out(connection, [entity for entity in entities if entity.left_out], now, is_counter)
    state.update_entities(connection, [_columns(entity) for entity in entities])


def _save_left_out(
    connection: Connection, entities: Sequence[Entity], now: int, is_counter: IsCounter
) -> None:
    names = {entity.id or 0: entity.left_out_names for entity in entities}
    unscored = [_scored(entity, s)._replace(model_id=None) for entity in entities for s in entity.left_out]
    insert_rows(connection, unscored, names, now, is_counter)
    for entity, stored_names in zip(entities, names.values(), strict=True):
        entity.left_out, entity.left_out_names, entity.stored_at = [], stored_names, now


def _model_id(entity: Entity, stretch: Stretch) -> int | None:
    return stretch.fit.id if stretch.fit else entity.model_id


def _save_change(
    connection: Connection,
    monitor_id: int,
    entity: Entity,
    stretch: Stretch,
    change: Change,
    unit: UnitOf,
    now: int,
) -> None:
    incident = change.incident
    if change.event == "opened":
        entity.incident_ids[incident.number] = open_incident(
            connection,
            monitor_id=monitor_id,
            entity_id=entity.id,
            kind=incident.kind,
            number=incident.number,
            start_time=incident.start,
            first_position=incident.position,
            model_id=_model_id(entity, stretch),
            stored_at=now,
        )
        return
    assert incident.end is not None
    incident_id = entity.incident_ids[incident.number]
    describe_incident(connection, incident_id, incident, unit)
    update_incident(
        connection,
        incident_id,
        end_time=max(incident.end, incident.start),  # a late row can resolve it
        reason=incident.reason,
        end_position=stretch.position + change.row,
    )


def _scored(entity: Entity, stretch: Stretch) -> Scored:
    assert entity.id is not None
    model_id = _model_id(entity, stretch)
    return Scored(entity.id, stretch.position, stretch.rows, stretch.verdicts, model_id, entity.incident_ids)


def _settle(connection: Connection, entity: Entity, unit: UnitOf, now: int) -> None:
    """Keep in memory only what the next commit needs."""
    going = entity.stream.open_incidents
    entity.incident_ids = {incident.number: entity.incident_ids[incident.number] for incident in going}
    for incident in going:
        if incident not in entity.described:
            describe_incident(connection, entity.incident_ids[incident.number], incident, unit)
    entity.described = going
    if entity.stretches:
        verdicts = entity.stretches[-1].verdicts
        chi2, p_value = float(verdicts.chi2[-1]), float(verdicts.p_value[-1])
        entity.stored_at, entity.latest = now, (None, None) if isnan(chi2) else (chi2, p_value)
    if entity.fits:
        entity.model_id = entity.fits[-1].id
    entity.stretches, entity.fits = [], []


def _columns(entity: Entity) -> dict[str, Any]:
    stream = entity.stream
    return {
        "id": entity.id,
        "gone": False,
        "row_count": stream.seen,
        "left_out": entity.left_out_count,
        "model_id": entity.model_id,
        "last_time": entity.gaps.last_time,
        "last_chi2": entity.latest[0],
        "last_p_value": entity.latest[1],
        "stored_at": entity.stored_at,
        "warm_up": stream.warm_up,
        "health": stream.health(),
        "rhythm": entity.gaps.stored(),
        "taught": vars(entity.learnt),
        "refit_errors": entity.refit_errors,
        "state": stream.dump(),
    }
