"""The list of incidents, and one incident's page."""

from typing import Any, cast, get_args

from fastapi import APIRouter, Request
from starlette.responses import Response

from oddwatch.clock import to_micros
from oddwatch.errors import NotFound, OddwatchError
from oddwatch.records import DETECTED, StoredIncident, entity_name
from oddwatch.series.thinning import FeatureSeries
from oddwatch.store.database import Database, StoreError
from oddwatch.store.read.chart import chart_series
from oddwatch.store.read.filters import Filters, IncidentKind, IncidentState
from oddwatch.store.read.incidents import check_feature, find_incidents, find_similar
from oddwatch.store.read.marks import find_marks
from oddwatch.store.read.timeline import around, timeline
from oddwatch.store.write import feedback
from oddwatch.web import charts
from oddwatch.web.pages.common import holds, page, problem, silenced_among, time_axis, time_text
from oddwatch.web.queries import Listing, Store, Stored, one_page

LISTED = 50

router = APIRouter()


@router.get("/incidents")
def incident_list(request: Request, database: Store, after: str = "") -> Response:
    """The filters are checked here, so that a mistake keeps the form."""
    filters = cast(Filters, {name: request.query_params.get(name, "") for name in Filters.__annotations__})
    listed: list[StoredIncident] = []
    following = mistake = None
    try:
        found = find_incidents(database, filters, True, Listing(after=after).place(2), LISTED + 1)
        listed, following = one_page(request, found, LISTED)
        if not listed and (feature := filters["feature"]):
            check_feature(database, feature)
    except StoreError:
        raise
    except OddwatchError as error:
        mistake = problem(request, error)
    monitors = sorted(request.app.state.daemon.monitors)
    return page(
        request,
        "incidents.html",
        incidents=listed,
        silenced=silenced_among(database, listed),
        following=following,
        filters=filters,
        problem=mistake,
        choices={"monitor": monitors, "kind": get_args(IncidentKind), "state": get_args(IncidentState)},
    )


@router.get("/incidents/{incident_id}")
def incident_page(request: Request, database: Store, stored: Stored, incident_id: int) -> Response:
    found = stored.incident(incident_id)
    entity, similar = entity_name(found.entity), find_similar(database, found)
    has_rows = found.kind in DETECTED or bool(entity)
    return page(
        request,
        "incident.html",
        incident=found,
        entity=entity,
        rows=_rows_around(request, database, found, entity) if has_rows else None,
        similar=similar,
        silenced=silenced_among(database, [found, *similar]),
        given=stored.feedback(incident=found.id) + holds(stored, found.monitor, entity),
        names=feedback.names(database, found.monitor),
    )


def _rows_around(
    request: Request, database: Database, incident: StoredIncident, entity: str
) -> dict[str, Any]:
    monitor, (since, until) = incident.monitor, around(database, incident)
    line = timeline(database, monitor, entity, since, until)
    first = max(since, to_micros(line.first)) if line.first else since
    last = min(until, to_micros(line.last)) if line.last else until
    marks = find_marks(database, monitor, entity, since, until, 0)
    return {
        "axis": time_axis(request, monitor, entity, first, last, marks),
        "scores": charts.scores(line.points, line.thinned),
        "features": list(map(charts.feature, _blamed(database, incident, entity, since, until))),
        "during": {"since": time_text(since), "until": time_text(until) if incident.end else ""},
        "has_model": any(point.model == incident.model and point.limit for point in line.points),
    }


def _blamed(
    database: Database, incident: StoredIncident, entity: str, since: int, until: int
) -> list[FeatureSeries]:
    """Most blamed first."""
    names = charts.worth_plotting(incident)
    try:
        found = chart_series(database, incident.monitor, entity, since, until, names) if names else []
    except NotFound:  # retention has deleted its rows
        return []
    return sorted(found, key=lambda one: names.index(one.feature))
