"""The dashboard's views. Each is whole HTML at its own URL; static/live.js keeps it up to date."""

from collections import Counter
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import ConfigDict
from starlette.responses import HTMLResponse, Response

from oddwatch.clock import Clock, iso, to_datetime, to_micros
from oddwatch.history import History
from oddwatch.records import DETECTED, Incident, entity_name
from oddwatch.store.read.filters import EARLIEST, LATEST, moment, span
from oddwatch.store.read.incidents import find_incidents, find_similar
from oddwatch.store.read.models import ModelVersion, find_models
from oddwatch.store.read.status import entity_status
from oddwatch.store.read.timeline import Timeline, around, last_time, timeline
from oddwatch.store.write import feedback
from oddwatch.web import charts
from oddwatch.web.queries import IncidentQuery, Store, Stored, one_page
from oddwatch.web.render import render, url

LISTED = 50
ENTITIES = 200  # on one page of a monitor
VERSIONS = 10
MARKED = 100  # incidents on a timeline
OPEN = 100  # incidents that the overview counts

router = APIRouter(include_in_schema=False)


class _Search(IncidentQuery):
    model_config = ConfigDict(extra="ignore")  # mail and chat programs add parameters to links


def _page(request: Request, template: str, **values: Any) -> Response:
    return HTMLResponse(render(template, prefix=request.scope["prefix"], **values))


def _scores(request: Request, line: Timeline, incidents: list[Any], **more: Any) -> charts.Chart | None:
    def link(incident: Incident) -> str:
        return url(request.scope["prefix"], "/incidents", incident.id)

    return charts.scores(line.points, incidents, link, **more) if line.points else None


def _holds(stored: History, monitor: str, entity: str) -> list[feedback.Feedback]:
    """Feedback in force that is about the entity itself."""
    return [said for said in stored.feedback(monitor) if not said.incident and said.entity in (None, entity)]


@router.get("/")
def overview(request: Request, stored: Stored) -> Response:
    daemon, health = request.app.state.daemon, stored.status()
    # A monitor that was taken out of the config keeps its history, and is no cause for alarm.
    retired = [each for each in health.monitors if not each.running and each.name not in daemon.monitors]
    monitors = [each for each in health.monitors if each not in retired]
    opened = stored.incidents(state="open", newest_first=True, limit=OPEN)
    watched = [each for each in opened if each.monitor not in {gone.name for gone in retired}]
    return _page(
        request,
        "overview.html",
        monitors=monitors,
        retired=retired,
        states=Counter(each.state for each in monitors),
        undelivered=health.undelivered,
        stalls=daemon.stalls(),
        going=[each for each in watched if not each.excused],
        excused=[each for each in watched if each.excused],
        more=len(watched) == OPEN,
        recent=list(stored.incidents(state="resolved", newest_first=True, limit=5)),
        holds=[said for said in stored.feedback() if said.until],
    )


@router.get("/monitors/{name}")
def monitor(
    request: Request, stored: Stored, name: str, find: str = "", skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    [found] = stored.status(name).monitors
    matching = [entity for entity in found.entities if find.strip().casefold() in entity.name.casefold()]
    return _page(
        request,
        "monitor.html",
        monitor=found,
        entities=matching[skip : skip + ENTITIES],
        find=find,
        following=skip + ENTITIES if len(matching) > skip + ENTITIES else None,
        holds=_holds(stored, name, ""),
    )


@router.get("/incidents")
def incidents(request: Request, database: Store, query: Annotated[_Search, Query()]) -> Response:
    found = find_incidents(database, query.filters(), True, query.place(2), LISTED + 1)
    listed, following = one_page(request, found, LISTED)
    monitors = sorted({*request.app.state.daemon.monitors, *filter(None, [query.monitor])})
    return _page(
        request,
        "incidents.html",
        incidents=listed,
        following=following,
        filters=query.filters(),
        monitors=monitors,
    )


@router.get("/incidents/{incident_id}")
def incident(request: Request, database: Store, stored: Stored, incident_id: int) -> Response:
    found = stored.incident(incident_id)
    entity, scores, features, thinned = entity_name(found.entity), None, [], False
    models = set()  # those that are still stored
    has_rows = found.kind in DETECTED or bool(entity)
    if has_rows:
        line = timeline(
            database, found.monitor, entity, *around(database, found), charts.worth_plotting(found)
        )
        models = {point.model for point in line.points if point.limit}
        if scores := _scores(request, line, [found]):
            features, thinned = charts.features(line.points, found), line.thinned
    return _page(
        request,
        "incident.html",
        incident=found,
        entity=entity,
        has_rows=has_rows,
        scores=scores,
        features=features,
        thinned=thinned,
        models=models,
        similar=find_similar(database, found),
        given=stored.feedback(incident=found.id) + _holds(stored, found.monitor, entity),
        names=feedback.names(database, found.monitor),
    )


@router.get("/timeline")
def entity_timeline(
    request: Request,
    database: Store,
    stored: Stored,
    monitor: str,
    entity: str = "",
    since: str = "",
    until: str = "",
    last: str = "",
) -> Response:
    """`last` counts back from the entity's newest row, so that it also suits a file of old rows."""
    now = Clock().now()
    start, end = span(since, until, now)
    if last:
        start, end = moment(last, last_time(database, monitor, entity) or now, "last"), LATEST
    line = timeline(database, monitor, entity, start, end)
    shown = None
    if line.first and line.last and (start, end) != (EARLIEST, LATEST):
        shown = max(to_datetime(start), line.first), min(to_datetime(end), line.last)
        shown = shown if shown[0] < shown[1] else (to_datetime(start), to_datetime(end))
    found = stored.incidents(
        monitor=monitor,
        entity=line.entity,
        since=to_datetime(start),
        until=to_datetime(end),
        newest_first=True,
        limit=MARKED,
    )
    marked = [each for each in found if entity_name(each.entity) in ("", line.entity)]
    own = entity_status(database, monitor, line.entity)
    return _page(
        request,
        "timeline.html",
        line=line,
        own=own,
        scores=_scores(request, line, marked, shown=shown),
        incidents=marked,
        more=len(marked) == MARKED,
        chosen=last or (None if since or until else ""),
        moves=_range_buttons(line, start, end),
        holds=_holds(stored, monitor, line.entity),
        since=since,
        until=until,
    )


def _range_buttons(line: Timeline, start: int, end: int) -> dict[str, dict[str, str] | None]:
    """The time range of each pan and zoom button, or None to disable it. They work without a mouse."""
    if line.first is None or line.last is None:
        return {}
    first, last = to_micros(line.first), to_micros(line.last) + 1
    start, end = min(max(start, first), last - 1), max(min(end, last), first + 1)
    length = max(end - start, 1)

    def to(since: int, size: int) -> dict[str, str]:
        since = max(min(since, last - size), first)
        return {"since": iso(to_datetime(since)), "until": iso(to_datetime(min(since + size, last, LATEST)))}

    return {
        "Earlier": to(start - length // 2, length) if start > first else None,
        "Zoom in": to(start + length // 4, length // 2) if len(line.points) > 10 else None,
        "Zoom out": to(start - length // 2, 2 * length) if length < last - first else None,
        "Later": to(start + length // 2, length) if end < last else None,
    }


@router.get("/models/{model_id}")
def model(request: Request, database: Store, stored: Stored, model_id: int) -> Response:
    found = stored.model(model_id)
    # The newest few, then this one and those before it: each click goes further back.
    versions: dict[int, ModelVersion] = {}
    for after, count in ((None, 3), ((found.id + 1,), VERSIONS)):
        kin = (each for _, each in find_models(database, found.monitor, found.entity, after))
        versions |= {each.id: each for each in islice((k for k in kin if k.entity == found.entity), count)}
    return _page(
        request,
        "model.html",
        model=found,
        plots=charts.model(found.summary),
        versions=versions.values(),
        holds=[said for said in _holds(stored, found.monitor, found.entity) if said.kind != "silence"],
    )


@router.get("/feedback")
def all_feedback(request: Request, stored: Stored) -> Response:
    given = stored.feedback(everything=True)[::-1]
    active = [said for said in given if said.state == "active"]
    return _page(
        request, "feedback.html", active=active, past=[s for s in given if s.state != "active"][:LISTED]
    )
