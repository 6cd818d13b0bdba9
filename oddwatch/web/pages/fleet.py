"""The overview and a monitor's page: entities by time."""

from collections.abc import Sequence

from fastapi import APIRouter, Request
from starlette.responses import Response

from oddwatch.clock import SECOND, Clock, parse_duration, to_micros
from oddwatch.errors import suggest
from oddwatch.store.database import Database, storable
from oddwatch.store.read.entity_states import WORST_FIRST, Selection
from oddwatch.store.read.heat import find_heat
from oddwatch.store.read.status import MonitorStatus, Status, status
from oddwatch.web.heat_map import HeatMap, heat_map
from oddwatch.web.pages.common import holds, page, silenced_among, skipped
from oddwatch.web.queries import Store, Stored

RANGES = {name: round(parse_duration(name) * SECOND) for name in ("1h", "6h", "1d", "7d", "30d")}
USUAL_RANGE = "1d"
IN_OVERVIEW, ON_A_PAGE = 8, 40  # entities of a monitor
OPEN = 100  # incidents that the overview counts

router = APIRouter()


@router.get("/")
def overview(request: Request, database: Store, stored: Stored, last: str = "") -> Response:
    last, daemon = last if last in RANGES else USUAL_RANGE, request.app.state.daemon
    health = status(database, None, Selection(limit=IN_OVERVIEW, lately=RANGES[last]))
    # A monitor that was taken out of the config keeps its history, and is no cause for alarm.
    retired = [each.name for each in health.monitors if not each.running and each.name not in daemon.monitors]
    monitors = [each for each in health.monitors if each.name not in retired]
    opened = stored.incidents(state="open", newest_first=True, limit=OPEN)
    watched = [each for each in opened if each.monitor not in retired]
    going, stalls = [each for each in watched if not each.excused], daemon.stalls()
    recent = list(stored.incidents(state="resolved", newest_first=True, limit=5))
    count = f"{len(going)}{'+' * (len(watched) == OPEN)} open incident{'s' * (len(going) > 1)}"
    tone, summary = ("red", count) if going else _summary(monitors, health, stalls)
    return page(
        request,
        "overview.html",
        tone=tone,
        summary=summary,
        monitors=[(each, _heat_map(database, each, last)) for each in monitors],
        ranges=RANGES,
        last=last,
        retired=retired,
        undelivered=health.undelivered,
        stalls=stalls,
        going=going,
        excused=[each for each in watched if each.excused],
        recent=recent,
        silenced=silenced_among(database, watched + recent),
        holds=[said for said in stored.feedback() if said.until],
    )


def _summary(monitors: Sequence[MonitorStatus], health: Status, stalls: Sequence[str]) -> tuple[str, str]:
    """The colour and the words of the overview's heading, while no incident is open."""

    def some(names: list[str]) -> str:
        return f"{names[0]} is" if len(names) == 1 else f"{len(names)} monitors are"

    if stalls:
        return "amber", "The daemon has stalled"
    if troubled := [m.name for m in monitors if m.state in ("failing", "stopped", "silent")]:
        return "amber", f"{some(troubled)} not watching"
    if health.undelivered:
        return "amber", "Alerts are undelivered"
    if waiting := [m.name for m in monitors if m.counts.keys() <= {"warming up", "gone"}]:
        return "blue", f"{some(waiting)} not watching yet"
    return ("green", "All quiet") if monitors else ("amber", "Nothing is being watched")


@router.get("/monitors/{name}")
def monitor(
    request: Request,
    database: Store,
    stored: Stored,
    name: str,
    find: str = "",
    state: str = "",
    last: str = "",
    skip: str = "",
) -> Response:
    last, first = last if last in RANGES else USUAL_RANGE, skipped(skip)
    known = next((each for each in WORST_FIRST if each == state), None)
    unknown = f'there is no state "{storable(state):.60}"; {suggest(state[:60], WORST_FIRST)}'
    # One more than a page tells whether another follows.
    chosen = Selection(find=find.strip(), state=known, skip=first, limit=ON_A_PAGE + 1, lately=RANGES[last])
    [found] = status(database, name, chosen).monitors
    shown = found.model_copy(update={"entities": found.entities[:ON_A_PAGE]})
    return page(
        request,
        "monitor.html",
        monitor=shown,
        heat=_heat_map(database, shown, last),
        ranges=RANGES,
        asked={"find": find, "state": known, "last": last},
        problem=unknown if state and not known else None,
        skip=first,
        size=ON_A_PAGE,
        more=len(found.entities) > ON_A_PAGE,
        holds=holds(stored, name, ""),
    )


def _heat_map(database: Database, monitor: MonitorStatus, last: str) -> HeatMap | None:
    """It ends at the monitor's newest row, so that it also suits a file of old rows."""
    if not monitor.entities:
        return None
    newest = to_micros(monitor.last_row) if monitor.last_row else Clock().now()
    names = [entity.name for entity in monitor.entities]
    return heat_map(find_heat(database, monitor.name, names, RANGES[last], newest))
