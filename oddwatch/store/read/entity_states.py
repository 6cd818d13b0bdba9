"""The state of each entity. The database counts and sorts them, so that a page need not load them all."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from sqlalchemy import ColumnElement, Connection, and_, case, func, select

from oddwatch.clock import SECOND, to_datetime
from oddwatch.records import DETECTED, Record
from oddwatch.store.database import storable
from oddwatch.store.read.filters import Found
from oddwatch.store.tables import entities, incidents, models

State = Literal["incident", "failing", "silent", "noisy", "excused", "warming up", "ok", "stopped", "gone"]
WORST_FIRST: tuple[State, ...] = get_args(State)

_entity, _incident = entities.c, incidents.c
_EXCUSED = _incident.excused_by.is_not(None)
# The open incidents that give an entity each state. The first that it has decides.
_OPEN: dict[State, tuple[ColumnElement[bool], ...]] = {
    "incident": (_incident.kind.in_(DETECTED), ~_EXCUSED),
    "silent": (_incident.kind == "silence",),
    "excused": (_EXCUSED,),
}


class EntityStatus(Record):
    name: str
    state: State
    incident: int | None
    """The newest open one, of those that give it its state."""
    rows: int
    warm_up: float
    """From 0 to 1."""
    last_row: datetime | None
    lag: float | None
    """Seconds from the last row's own time until now."""
    chi2: float | None
    """Of the last row."""
    limit: float | None
    model: int | None
    flagged: float | None
    """The share of recent rows, incidents aside, that lay outside the envelope."""


@dataclass(frozen=True)
class Selection:
    """Which of a monitor's entities to list."""

    name: str | None = None
    find: str = ""  # a part of the name
    state: State | None = None
    skip: int = 0
    limit: int | None = None
    # Within a state, those come first that had an incident in this many microseconds before the newest row.
    lately: int | None = None


def count_states(connection: Connection, monitor_id: int, calm: State) -> tuple[dict[State, int], int | None]:
    """How many entities have each state, worst first, and the time of their newest row.

    `calm` is the state of an entity with no trouble of its own: "ok", or its monitor's trouble.
    """
    ranked = select(_rank(calm).label("rank"), _entity.last_time).where(_entity.monitor_id == monitor_id)
    each = ranked.subquery().c
    query = select(each.rank, func.count(), func.max(each.last_time)).group_by(each.rank).order_by(each.rank)
    found = connection.execute(query).all()
    newest = max((time for *_, time in found if time is not None), default=None)
    return {WORST_FIRST[rank]: count for rank, count, _ in found}, newest


def list_entities(
    connection: Connection, monitor_id: int, calm: State, chosen: Selection, now: int, newest: int | None
) -> list[EntityStatus]:
    """Worst first."""
    rank = _rank(calm).label("rank")
    query = (
        select(*_entity["id", "name", "model_id", "warm_up", "last_time", "last_chi2"], models.c.chi2_limit)
        .add_columns(rank, (_entity.row_count + _entity.left_out).label("row_count"))
        .add_columns(_entity.health["flagged"].as_float().label("flagged"))
        .outerjoin_from(entities, models, models.c.id == _entity.model_id)
        .where(_entity.monitor_id == monitor_id)
        .order_by(rank)
    )
    if chosen.name is not None:
        query = query.where(_entity.name == chosen.name)
    if chosen.find:
        query = query.where(_entity.name.icontains(storable(chosen.find[:200]), autoescape=True))
    if chosen.state:
        query = query.where(_rank(calm) == WORST_FIRST.index(chosen.state))
    if chosen.lately and newest is not None:
        query = query.order_by(
            case((_has_incident(_incident.end_time >= newest - chosen.lately), 0), else_=1)
        )
    # Entities inside the envelope are sorted by name, so that a live page does not keep reordering.
    outside = _entity.last_chi2 > models.c.chi2_limit, models.c.chi2_limit / _entity.last_chi2
    query = query.order_by(case(outside, else_=1), _entity.name).offset(chosen.skip).limit(chosen.limit)
    open_ids = _open_incidents(connection, monitor_id)
    return [_record(row, open_ids.get(row.id), now) for row in connection.execute(query)]


def _has_incident(*where: ColumnElement[bool]) -> ColumnElement[bool]:
    return _entity.id.in_(select(_incident.entity_id).where(*where))


def _rank(calm: State) -> ColumnElement[Any]:
    """The place of an entity's state in WORST_FIRST."""
    signs: dict[State, ColumnElement[bool]] = {
        "gone": _entity.gone,
        **{state: _has_incident(_incident.end_time.is_(None), *where) for state, where in _OPEN.items()},
        "warming up": _entity.model_id.is_(None),
        "noisy": _entity.health["state"].as_string() == "noisy",
    }
    return case(
        *((sign, WORST_FIRST.index(state)) for state, sign in signs.items()), else_=WORST_FIRST.index(calm)
    )


def _open_incidents(connection: Connection, monitor_id: int) -> dict[int, int]:
    """By entity, the newest of the incidents that give it its state."""
    weight = case(*((and_(*where), -place) for place, where in enumerate(_OPEN.values())), else_=-len(_OPEN))
    # The + 0 keeps SQLite on the index by end, where the open ones are few.
    going = _incident.end_time.is_(None), _incident.monitor_id + 0 == monitor_id
    query = select(_incident.entity_id, _incident.id).where(*going).order_by(weight, _incident.id)
    return {row.entity_id: row.id for row in connection.execute(query)}


def _record(row: Found, incident: int | None, now: int) -> EntityStatus:
    return EntityStatus(
        name=row.name,
        state=WORST_FIRST[row.rank],
        incident=incident,
        rows=row.row_count,
        warm_up=row.warm_up,
        last_row=None if row.last_time is None else to_datetime(row.last_time),
        lag=None if row.last_time is None else max(now - row.last_time, 0) / SECOND,
        chi2=row.last_chi2,
        limit=row.chi2_limit,
        model=row.model_id,
        flagged=row.flagged,
    )
