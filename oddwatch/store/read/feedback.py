"""Feedback as the daemon reads it, and the rows of the incidents that it compares."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, case, exists, func, or_, select

from oddwatch.records import DETECTED
from oddwatch.store.tables import blame, entities, feedback, incidents, models, outbox, rows
from oddwatch.store.write.outbox import UNTOLD

_ENTITY_NAME = entities.c.name.label("entity_name")


def version(connection: Connection, monitor_id: int) -> tuple[int, int]:
    """Changes whenever feedback is given or undone, in whatever order those commit."""
    # An undo may bring back an earlier judgement. That keeps the count of undone ones, but not this sum.
    undone_ids = func.sum(case((feedback.c.undone_at.is_not(None), feedback.c.id)))
    counts = select(func.count(), func.coalesce(undone_ids, 0))
    given, undone = connection.execute(counts.where(feedback.c.monitor_id == monitor_id)).one()
    return given, int(undone)


def standing(connection: Connection, monitor_id: int) -> Sequence[Row[Any]]:
    """The monitor's feedback, except silences and what was undone, oldest first, each with its incident."""
    its = incidents.c
    return connection.execute(
        select(feedback, its.number, its.first_position, its.end_position, its.reason, its.excused_by)
        .add_columns(its.kind.label("incident_kind"), _ENTITY_NAME)
        .outerjoin_from(feedback, incidents, its.id == feedback.c.incident_id)
        .outerjoin(entities, entities.c.id == its.entity_id)
        .where(feedback.c.monitor_id == monitor_id, feedback.c.undone_at.is_(None))
        .where(feedback.c.kind != "silence")
        .order_by(feedback.c.id)
    ).all()


def reach(connection: Connection, feedback_id: int) -> Sequence[Row[Any]]:
    """A row of this feedback for each present entity that it applies to. `reached` is the entity's id."""
    its = or_(feedback.c.entity_id.is_(None), feedback.c.entity_id == entities.c.id)
    return connection.execute(
        select(feedback, entities.c.id.label("reached"))
        .join_from(feedback, entities, entities.c.monitor_id == feedback.c.monitor_id)
        .where(feedback.c.id == feedback_id, its, ~entities.c.gone)
    ).all()


def undecided(connection: Connection, monitor_id: int) -> Sequence[Row[Any]]:
    """Incidents from verdicts that are open, or whose end has not been announced."""
    ours = incidents.c.monitor_id == monitor_id, incidents.c.kind.in_(DETECTED)
    query = select(incidents, _ENTITY_NAME).join_from(incidents, entities).where(*ours, UNTOLD)
    return connection.execute(query.order_by(incidents.c.id)).all()


def unannounced(connection: Connection, monitor_id: int, most: int) -> Sequence[Row[Any]]:
    """The newest incidents from verdicts that ended without a page, and have no feedback."""
    its = incidents.c
    paged = exists().where(outbox.c.incident_id == its.id)
    judged = exists().where(feedback.c.incident_id == its.id, feedback.c.undone_at.is_(None))
    query = select(incidents, _ENTITY_NAME).join_from(incidents, entities)
    query = query.where(
        its.monitor_id == monitor_id, its.kind.in_(DETECTED), its.told == "all", ~paged, ~judged
    )
    return connection.execute(query.order_by(its.start_time.desc(), its.id.desc()).limit(most)).all()


def last_number(connection: Connection, entity_id: int, up_to: int | None = None) -> int:
    """The number of the entity's newest incident, among those with ids up to `up_to`."""
    query = select(func.max(incidents.c.number)).where(incidents.c.entity_id == entity_id)
    return connection.scalar(query if up_to is None else query.where(incidents.c.id <= up_to)) or 0


def alike(connection: Connection, monitor_id: int) -> dict[int, set[int]]:
    """By entity, the numbers of the recovered incidents that resembled a real one or a false alarm."""
    its, found = incidents.c, dict[int, set[int]]()
    false_alarms = select(feedback.c.id).where(feedback.c.kind == "false_alarm")  # also those undone
    like = or_(its.looks_like.is_not(None), its.excused_by.in_(false_alarms))
    query = select(its.entity_id, its.number).where(
        its.monitor_id == monitor_id, like, its.reason == "recovered"
    )
    for entity_id, number in connection.execute(query):
        found.setdefault(entity_id, set()).add(number)
    return found


def spans(connection: Connection, entity_id: int) -> dict[int, tuple[int, int | None]]:
    """The first and the end position of each of the entity's anomalies, by number."""
    its = incidents.c
    query = select(its.number, its.first_position, its.end_position)
    found = connection.execute(query.where(its.entity_id == entity_id, its.kind == "anomaly"))
    return {number: (first, end) for number, first, end in found}


def blame_during(connection: Connection, entity_id: int, first: int, end: int) -> Sequence[Row[Any]]:
    """The blame of the entity's incidents that were open at any of these positions."""
    its = incidents.c
    query = select(*its["number", "first_position", "end_position"], *blame.c["feature", "share"])
    during = its.first_position < end, or_(its.end_position.is_(None), its.end_position > first)
    return connection.execute(
        query.join_from(incidents, blame).where(its.entity_id == entity_id, *during)
    ).all()


def model_arrays(connection: Connection, model_id: int) -> bytes:
    return bytes(connection.execute(select(models.c.arrays).where(models.c.id == model_id)).scalar_one())


def flagged(connection: Connection, entity_id: int, first: int, end: int) -> dict[int, list[str]]:
    """The features that each row names, by its position in [first, end)."""
    within = rows.c.entity_id == entity_id, rows.c.position >= first, rows.c.position < end
    query = select(rows.c.position, rows.c.blamed).where(*within, rows.c.blamed.is_not(None))
    return {row.position: row.blamed for row in connection.execute(query)}
