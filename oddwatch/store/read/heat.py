"""How odd some of a monitor's entities were, in each of a few dozen stretches of time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median_high
from typing import Any, Literal, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, case, func, literal, or_, select

from oddwatch.clock import SECOND
from oddwatch.records import DETECTED
from oddwatch.store.database import Database
from oddwatch.store.read.filters import Found, find_monitor, ids
from oddwatch.store.tables import entities, incidents, models, peaks, rows
from oddwatch.store.write.rows import PEAK_WIDTHS

CELLS = 96  # in a line, at most
MOST_ROWS = 20_000  # a short range is read from its rows while they are no more than this

Level = Literal["none", "calm", "outside", "far", "silent", "incident"]

_incident = incidents.c
_MEMBERS = select(
    *entities.c["id", "name"],
    *models.c["chi2_limit", "page_at"],
    *(
        select(end(rows.c.time)).where(rows.c.entity_id == entities.c.id).scalar_subquery().label(name)
        for name, end in (("first", func.min), ("last", func.max))
    ),
).outerjoin_from(entities, models, models.c.id == entities.c.model_id)


class Heat(NamedTuple):
    start: int
    last: int  # the time of the newest row
    step: int  # the length of a cell
    lines: dict[str, list[Level]]  # by entity
    incidents: list[int]  # how many were open in each cell, in the whole monitor


def find_heat(database: Database, monitor: str, names: Sequence[str], length: int, newest: int) -> Heat:
    """The `length` of time up to the monitor's `newest` row, but none from before these entities' first."""
    with database.read() as connection:
        monitor_id = find_monitor(connection, monitor)
        named = entities.c.monitor_id == monitor_id, entities.c.name.in_(names)
        members = connection.execute(_MEMBERS.where(*named)).all()
        entity_ids = [member.id for member in members]
        # `newest` is of the row that came last, which may have been a late one.
        last = max([newest, *(member.last for member in members if member.last is not None)])
        earliest = min(
            (member.first for member in members if member.first is not None), default=last - length
        )
        step, width = _cell_length(connection, entity_ids, first := max(earliest, last - length), last)
        start, count = first // step * step, last // step - first // step + 1
        highest = _highest(connection, entity_ids, start, last, step, width)
        lines = {member.id: _levels(member, highest.get(member.id, {}), count) for member in members}
        opened = [0] * count
        for entity_id, level, cells, number in _incidents(
            connection, monitor_id, entity_ids, start, last, step
        ):
            for cell in cells:
                opened[cell] += number
                if entity_id in lines and lines[entity_id][cell] != "incident":
                    lines[entity_id][cell] = level
    return Heat(start, last, step, {member.name: lines[member.id] for member in members}, opened)


def _cell_length(
    connection: Connection, entity_ids: list[int], first: int, last: int
) -> tuple[int, int | None]:
    """The length of a cell, and the width of the peaks to read. Without a width, the rows are read."""
    least = (last - first) // (CELLS - 1) + 1
    if least < PEAK_WIDTHS[0] // 2:
        within = rows.c.entity_id.in_(ids(entity_ids)), rows.c.time.between(first, last)
        if connection.scalar(select(rows.c.time).where(*within).offset(MOST_ROWS).limit(1)) is None:
            return -(-least // SECOND) * SECOND, None
    width = max(width for width in PEAK_WIDTHS if width <= max(least, PEAK_WIDTHS[0]))
    return -(-least // width) * width, width


def _cell(time: ColumnElement[Any], start: int, step: int) -> ColumnElement[Any]:
    return (time - literal(start, BigInteger, literal_execute=True)) // literal(
        step, BigInteger, literal_execute=True
    )


def _highest(
    connection: Connection, entity_ids: list[int], start: int, last: int, step: int, width: int | None
) -> dict[int, dict[int, float]]:
    """By entity and cell, the highest chi2."""
    table = peaks if width else rows
    within: list[ColumnElement[bool]] = [rows.c.time.between(start, last), rows.c.chi2.is_not(None)]
    if width:
        within = [peaks.c.width == width, peaks.c.bucket.between(start // width, last // width)]
    cell = _cell(table.c.time, start, step)
    query = select(table.c.entity_id, cell, func.max(table.c.chi2)).group_by(table.c.entity_id, cell)
    found: dict[int, dict[int, float]] = {}
    for entity_id, at, chi2 in connection.execute(
        query.where(table.c.entity_id.in_(ids(entity_ids)), *within)
    ):
        found.setdefault(entity_id, {})[at] = chi2
    return found


def _levels(member: Found, highest: dict[int, float], count: int) -> list[Level]:
    line: list[Level] = ["none"] * count
    if member.chi2_limit is None:
        return line
    far = (member.chi2_limit + (member.page_at or 3 * member.chi2_limit)) / 2
    cells = sorted(highest)
    # Where rows are further apart than cells, each fills the cells up to the next.
    usual = median_high([new - old for old, new in pairwise(cells)] or [1])
    for cell, following in pairwise([*cells, count]):
        chi2, end = highest[cell], following if following - cell <= usual + 1 else cell + usual
        level: Level = "calm" if chi2 <= member.chi2_limit else "outside" if chi2 < far else "far"
        line[cell:end] = [level] * (end - cell)
    return line


def _incidents(
    connection: Connection, monitor_id: int, entity_ids: list[int], start: int, last: int, step: int
) -> Iterator[tuple[int | None, Level, range, int]]:
    """Entity, level, cells and number of the incidents in the range. Other entities count as none."""
    entity = case((_incident.entity_id.in_(ids(entity_ids)), _incident.entity_id))
    times = _incident.start_time, func.coalesce(_incident.end_time, last)
    # The + 0 keeps SQLite on the index by end, which finds the recent ones.
    recent = (
        or_(_incident.end_time.is_(None), _incident.end_time >= start),
        _incident.monitor_id + 0 == monitor_id,
    )
    each = (
        select(entity.label("entity"), _incident.kind)
        .add_columns(*(_cell(time, start, step).label(name) for time, name in zip(times, "ab", strict=True)))
        .where(*recent)
        .subquery()
    )
    final = (last - start) // step
    for entity_id, kind, begins, ends, number in connection.execute(
        select(each, func.count()).group_by(*each.c)
    ):
        # A silence may begin after the newest row, and still belongs in the last cell.
        cells = range(min(max(begins, 0), final), min(max(ends, 0), final) + 1)
        yield entity_id, "incident" if kind in DETECTED else "silent", cells, number
