"""An entity's page: its score and every feature with its band, on one time axis."""

from collections.abc import Sequence

from fastapi import APIRouter, Request
from starlette.responses import Response

from oddwatch.clock import SECOND, Clock, format_duration, to_micros
from oddwatch.errors import NotFound, OddwatchError, suggest
from oddwatch.series.thinning import FeatureSeries
from oddwatch.store.database import Database, storable
from oddwatch.store.read.chart import chart_series
from oddwatch.store.read.filters import EARLIEST, LATEST, moment, span
from oddwatch.store.read.incidents import incidents_by_id
from oddwatch.store.read.marks import find_marks
from oddwatch.store.read.status import entity_status
from oddwatch.store.read.timeline import Timeline, first_of_latest, last_time, timeline
from oddwatch.web import charts
from oddwatch.web.pages.common import holds, page, problem, silenced_among, skipped, time_axis, time_text
from oddwatch.web.queries import Store, Stored

FEATURES = 12  # on a page
LISTED = 10  # incidents
FEWEST_POINTS = 10  # with no more, there is nothing to zoom in on
WIDE, OPENING_CELLS = 200, 400_000  # an entity with that many features opens on this many readings

Range = dict[str, str]  # as a URL gives it
ALL: Range = {"last": "all"}

router = APIRouter()


@router.get("/timeline")
def entity_page(
    request: Request,
    database: Store,
    stored: Stored,
    monitor: str,
    entity: str = "",
    since: str = "",
    until: str = "",
    last: str = "",
    find: str = "",
    skip: str = "",
) -> Response:
    newest, mistake = last_time(database, monitor, entity), None
    asked = {"since": since, "until": until} if since or until else {"last": last}
    if not any(asked.values()):
        asked = _opening_range(database, monitor, entity, newest)
    try:
        start, end = _span(asked, newest)
    except OddwatchError as error:
        start, end, mistake = EARLIEST, LATEST, problem(request, error)
    line = timeline(database, monitor, entity, start, end)
    first, final = _shown(line, start, end)
    # An incident, such as a silence, may begin after the last row.
    marks = find_marks(database, monitor, line.entity, first, end, LISTED + 1)
    found = incidents_by_id(database, marks.latest[:LISTED])
    incidents = [found[each] for each in marks.latest if each in found]
    every = chart_series(database, monitor, line.entity, start, end)
    try:
        matching = _matching(every, find.strip())
    except NotFound as error:
        matching, mistake = [], problem(request, error)
    before = skipped(skip) if skipped(skip) < len(matching) else 0
    return page(
        request,
        "timeline.html",
        line=line,
        own=entity_status(database, monitor, line.entity),
        axis=time_axis(request, monitor, line.entity, first, final, marks),
        scores=charts.scores(line.points, line.thinned),
        features=[charts.feature(one) for one in matching[before : before + FEATURES]],
        total=len(matching),
        skip=before,
        size=FEATURES,
        find=find,
        asked=asked,
        during={"since": time_text(first), "until": time_text(end) if end < LATEST else ""},
        problem=mistake,
        moves=_moves(line, start, end, max([len(line.points), *(len(one.times) for one in every)])),
        incidents=incidents,
        more=len(marks.latest) > LISTED,
        silenced=silenced_among(database, incidents),
        holds=holds(stored, monitor, line.entity),
    )


def _opening_range(database: Database, monitor: str, entity: str, newest: int | None) -> Range:
    """All of the rows, unless the entity has so many features that they would be slow to read."""
    first = first_of_latest(database, monitor, entity, OPENING_CELLS, OPENING_CELLS // WIDE)
    return _latest(newest - first) if first and newest else ALL


def _latest(length: int) -> Range:
    return {"last": format_duration(max(length / SECOND, 0.001))}


def _span(asked: Range, newest: int | None) -> tuple[int, int]:
    """`last` counts back from the entity's newest row, so that it also suits a file of old rows."""
    now = Clock().now()
    if asked != ALL and (last := asked.get("last")):
        return moment(last, newest or now, "last"), LATEST
    return span(asked.get("since"), asked.get("until"), now)


def _shown(line: Timeline, start: int, end: int) -> tuple[int, int]:
    """The part of the range in which the entity has rows, or else the range itself."""
    if line.first and line.last:
        first, last = max(start, to_micros(line.first)), min(end, to_micros(line.last))
        if first <= last:
            return first, last
    return start, end


def _matching(features: Sequence[FeatureSeries], find: str) -> list[FeatureSeries]:
    """Oddest first. Those that are about as odd go by name, so that a live page seldom reorders."""
    found = [one for one in features if find.casefold() in one.feature.casefold()]
    if features and not found:
        hint = suggest(find[:100], (one.feature for one in features))
        raise NotFound(f'no feature in this range has "{storable(find):.100}" in its name; {hint}')
    return sorted(found, key=lambda one: (-round(one.oddness, 1), one.feature))


def _moves(line: Timeline, start: int, end: int, points: int) -> dict[str, Range | None]:
    """The range of each pan and zoom button, or None to disable it. They work without a mouse."""
    if line.first is None or line.last is None:
        return {}
    first, last = to_micros(line.first), to_micros(line.last) + 1
    start, end = min(max(start, first), last - 1), max(min(end, last), first + 1)
    length = max(end - start, 1)

    def to(since: int, size: int) -> Range:
        since = max(min(since, last - size), first)
        if since + size < last:
            return {"since": time_text(since), "until": time_text(since + size)}
        # A range that reaches the newest row follows it.
        return _latest(size) if since > first else ALL

    closer = start + length // 4 if end < last else last
    return {
        "Earlier": to(start - length // 2, length) if start > first else None,
        "Zoom in": to(closer, length // 2) if points > FEWEST_POINTS else None,
        "Zoom out": to(start - length // 2, 2 * length) if length < last - first else None,
        "Later": to(start + length // 2, length) if end < last else None,
    }
