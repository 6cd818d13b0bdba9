"""The filters that the CLI, Python and HTTP share, and what they mean in the store's terms."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict, get_args

import orjson
from sqlalchemy import BindParameter, Connection, Row, Text, bindparam, cast, select

from oddwatch.clock import SECOND, from_iso, parse_duration, to_micros
from oddwatch.errors import NotFound, OddwatchError, suggest
from oddwatch.store.database import storable
from oddwatch.store.tables import entities, feature_names, monitors

When = datetime | timedelta | str
"""A time (UTC unless it says otherwise), or how long ago. As text: "2026-03-01T14:00Z" or "7d"."""

IncidentState = Literal["open", "resolved", "recovered", "accepted", "gone", "removed"]
IncidentKind = Literal["anomaly", "missing", "silence", "broken"]
VerdictState = Literal["anomaly", "normal", "incident", "warm-up"]

Found = Row[*tuple[Any, ...]]

EARLIEST = to_micros(datetime.min.replace(tzinfo=UTC))
LATEST = to_micros(datetime.max.replace(tzinfo=UTC))

_ENTITIES = select(*entities.c["id", "name", "labels"], monitors.c.name.label("monitor")).join(monitors)


class Filters(TypedDict, total=False):
    """A record must pass all that are given. None and "" count as not given."""

    monitor: str | None
    entity: str | None
    since: When | None
    until: When | None
    feature: str | None
    state: IncidentState | VerdictState | None
    label: str | None
    kind: IncidentKind | None


def check_filters(filters: Filters, states: Any, records: str) -> None:
    """Raise on an unknown filter or value, which would otherwise be ignored."""
    for name in filters.keys() - Filters.__optional_keys__:
        raise TypeError(f'there is no filter "{name}"; {suggest(name, Filters.__optional_keys__)}')
    if (state := filters.get("state")) and state not in get_args(states):
        raise OddwatchError(f'{records} have no state "{state}"; {suggest(state, get_args(states))}')
    if (kind := filters.get("kind")) and kind not in get_args(IncidentKind):
        raise OddwatchError(f'incidents have no kind "{kind}"; {suggest(kind, get_args(IncidentKind))}')


def moment(when: When, now: int, name: str) -> int:
    return min(max(_moment(when, now, name), EARLIEST), LATEST)


def _moment(when: When, now: int, name: str) -> int:
    if isinstance(when, timedelta):
        return now - when // timedelta(microseconds=1)
    if isinstance(when, datetime):
        return to_micros(when if when.tzinfo else when.replace(tzinfo=UTC))
    text = str(when).strip().removesuffix(" ago")
    try:
        if text == "now":
            return now
        if text.endswith(tuple("wdhms")):
            return now - round(parse_duration(text) * SECOND)
        return _moment(from_iso(text.upper().removesuffix("UTC").strip()), now, name)
    except ValueError:
        raise OddwatchError(
            f'{name}: "{storable(text):.60}" is neither an age such as 90m or 7d, '
            "nor a time such as 2026-03-01 or 2026-03-01T14:00Z"
        ) from None


def span(since: When | None, until: When | None, now: int) -> tuple[int, int]:
    """The range in microseconds. It includes its start, but not its end."""
    start = EARLIEST if since is None or since == "" else moment(since, now, "since")
    end = LATEST if until is None or until == "" else moment(until, now, "until")
    if start > end:
        raise OddwatchError("since is later than until; an age counts back from now, so since has the larger")
    return start, end


def find_monitor(connection: Connection, name: str) -> int:
    known: dict[str, int] = {
        row.name: row.id for row in connection.execute(select(*monitors.c["id", "name"]))
    }
    if name not in known:
        raise NotFound(f'no monitor "{storable(name):.100}" has run yet; {suggest(name[:100], known)}')
    return known[name]


def find_entities(connection: Connection, monitor: str | None, entity: str | None) -> Sequence[Found]:
    """Id, name, labels and monitor of those that match. "host=web1" and "web1" match all of that host's."""
    query = _ENTITIES.where(monitors.c.id == find_monitor(connection, monitor)) if monitor else _ENTITIES
    wanted = _parts(entity or "")
    # The database leaves out most that cannot match. A backslash is spelt differently in a name.
    likely = [
        entities.c.name.contains(storable(part[:200]), autoescape=True) for part in wanted if "\\" not in part
    ]
    found = connection.execute(query.where(*likely[:10]).order_by(entities.c.id)).all()
    if not entity:
        return found
    if matches := [row for row in found if is_entity(entity, row.name, row.labels)]:
        return matches
    known = set(connection.scalars(query.with_only_columns(entities.c.name))) - {""}
    raise NotFound(f'there is no entity "{storable(entity):.100}"; {suggest(entity[:100], known)}')


def is_entity(wanted: str | None, name: str, labels: Mapping[str, str]) -> bool:
    """Whether the filter `entity` lets it pass."""
    return not wanted or (bool(parts := _parts(wanted)) and parts <= _parts(name) | set(labels.values()))


def check_features(
    connection: Connection, features: Sequence[str], among: Iterable[int] | None = None
) -> None:
    """Raise if one of the features is unknown to these entities, or else to all."""
    if not features:
        return
    whose = [] if among is None else [feature_names.c.entity_id.in_(ids(among))]
    lists = connection.scalars(select(cast(feature_names.c.names, Text)).where(*whose).distinct())
    known = {name for names in lists for name in orjson.loads(names)}
    for name in features:
        if name not in known:
            raise NotFound(f'there is no feature "{storable(name):.100}"; {suggest(name[:100], known)}')


def one_entity(connection: Connection, monitor: str, entity: str | None) -> Found:
    named = monitors.c.name == storable(monitor), entities.c.name == storable(entity or "")
    found = connection.execute(_ENTITIES.where(*named)).all() or find_entities(connection, monitor, entity)
    if not found:
        raise NotFound(f"{monitor} has no rows yet")
    if len(found) > 1:
        raise OddwatchError(f'this is for one entity, and {len(found)} match; name one, as "{found[0].name}"')
    return found[0]


def _parts(name: str) -> set[str]:
    return {part.strip() for part in re.findall(r"(?:\\.|[^,\\])+", name, re.DOTALL)}


def ids(numbers: Iterable[int]) -> BindParameter[Any]:
    """A list for IN. It is written into the statement, since it may be longer than a driver can bind."""
    return bindparam(None, list(numbers), expanding=True, literal_execute=True, type_=entities.c.id.type)
