"""The HTTP API: the Python API's queries and feedback, as JSON or CSV."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query, Request
from pydantic import BaseModel, create_model
from starlette.responses import Response, StreamingResponse

from oddwatch.display import export
from oddwatch.display.series import series_csv, series_json
from oddwatch.records import StoredIncident, Verdict
from oddwatch.series.values import Line
from oddwatch.store.read import paging
from oddwatch.store.read.chart import find_thinned
from oddwatch.store.read.filters import Filters
from oddwatch.store.read.incidents import find_incidents
from oddwatch.store.read.models import ModelVersion, find_models
from oddwatch.store.read.paging import Place
from oddwatch.store.read.series import find_series
from oddwatch.store.read.status import Status
from oddwatch.store.read.timeline import Timeline
from oddwatch.store.read.verdicts import find_verdicts
from oddwatch.store.write.feedback import Feedback
from oddwatch.web.queries import Asked, IncidentQuery, Listing, Store, Stored, VerdictQuery, one_page

PAGE = 100


class Problem(BaseModel):
    error: str


router = APIRouter(prefix="/api", responses={"4XX": {"model": Problem}, "503": {"model": Problem}})


def _object(record: type, name: str) -> Any:
    """Describes a named tuple as the object that it is sent as."""
    fields: dict[str, Any] = {field: (kind, ...) for field, kind in record.__annotations__.items()}
    return create_model(name, __doc__=record.__doc__, **fields)


def _list_of(record: Any) -> dict[str, Any]:
    link = {"description": 'The next page, as `<URL>; rel="next"`.', "schema": {"type": "string"}}
    return {
        "response_model": list[record],
        "responses": {200: {"content": {"text/csv": {}}, "headers": {"Link": link}}},
    }


@router.get("/incidents", tags=["history"], **_list_of(StoredIncident))
def list_incidents(request: Request, database: Store, query: Annotated[IncidentQuery, Query()]) -> Response:
    """By their start. An incident lies in a time range if any part of it does."""
    found = find_incidents(
        database, query.filters(), query.order == "newest", query.place(2), _to_read(query)
    )
    return _listed(request, query, found, export.incidents_csv)


@router.get("/incidents/{incident}", tags=["history"])
def get_incident(stored: Stored, incident: int) -> StoredIncident:
    return stored.incident(incident)


@router.get("/incidents/{incident}/similar", tags=["history"])
def list_similar_incidents(stored: Stored, incident: int) -> list[StoredIncident]:
    """Up to five earlier incidents of its monitor, the most alike first."""
    return stored.similar(incident)


@router.get("/verdicts", tags=["history"], **_list_of(_object(Verdict, "Verdict")))
def list_verdicts(request: Request, database: Store, query: Annotated[VerdictQuery, Query()]) -> Response:
    """One for each stored row, by its time."""
    found = find_verdicts(database, query.filters(), query.order == "newest", query.place(3), _to_read(query))
    return _listed(request, query, found, export.verdicts_csv)


class SeriesQuery(Asked):
    monitor: str | None = None
    entity: str | None = None
    since: str | None = None
    until: str | None = None
    feature: tuple[str, ...] = ()
    """By default, all."""
    thin: bool = True
    """Of more than 600 rows, keep only the lowest, highest and oddest reading in each stretch of time."""
    format: Literal["json", "csv"] = "json"


@router.get(
    "/series",
    tags=["history"],
    response_model=list[_object(Line, "Reading")],  # type: ignore[misc]
    responses={200: {"content": {"text/csv": {}}}},
)
def list_series(database: Store, query: Annotated[SeriesQuery, Query()]) -> Response:
    """Each reading beside what was expected: an entity at a time, in time order."""
    filters = Filters(monitor=query.monitor, entity=query.entity, since=query.since, until=query.until)
    parts = (find_thinned if query.thin else find_series)(database, filters, query.feature)
    if query.format == "csv":
        return StreamingResponse(series_csv(parts), media_type="text/csv")
    return StreamingResponse(series_json(parts), media_type="application/json")


class TimelineQuery(Asked):
    monitor: str
    entity: str | None = None
    since: str | None = None
    until: str | None = None
    feature: tuple[str, ...] = ()
    """Features whose values to give with each point."""


@router.get("/timeline", tags=["history"])
def get_timeline(stored: Stored, query: Annotated[TimelineQuery, Query()]) -> Timeline:
    """About 600 of an entity's rows: the oddest of each stretch of time, so that no spike is lost."""
    return stored.timeline(
        query.monitor, query.entity, since=query.since, until=query.until, features=query.feature
    )


class StatusQuery(Asked):
    monitor: str | None = None


@router.get("/status", tags=["health"])
def get_status(stored: Stored, query: Annotated[StatusQuery, Query()]) -> Status:
    return stored.status(query.monitor)


@router.get("/models", tags=["health"], **_list_of(ModelVersion))
def list_models(request: Request, database: Store, query: Annotated[Listing, Query()]) -> Response:
    """Newest first."""
    found = find_models(database, query.monitor, query.entity, query.place(1))
    return _listed(request, query, found, export.models_csv)


@router.get("/models/{model}", tags=["health"])
def get_model(stored: Stored, model: int) -> ModelVersion:
    return stored.model(model)


class FalseAlarm(Asked):
    """The incident's rows join normal, and the same pattern does not page again."""

    kind: Literal["false_alarm"]
    incident: int


class Real(Asked):
    """The incident's rows stay out of refits, and later incidents can be said to look like `name`."""

    kind: Literal["real"]
    incident: int
    name: str


class NewNormal(Asked):
    """Relearn from the rows since then."""

    kind: Literal["new_normal"]
    monitor: str
    entity: str | None = None
    since: str
    """An age such as `2h`, or a time."""


class Silence(Asked):
    """Announce no new incident for a time."""

    kind: Literal["silence"]
    monitor: str
    entity: str | None = None
    duration: str
    """Such as `2h`."""


class Rollback(Asked):
    """Return to an earlier model, and hold off refits: by default for a week."""

    kind: Literal["rollback"]
    model: int
    duration: str | None = None


@router.post("/feedback", tags=["feedback"], status_code=201)
def give_feedback(
    stored: Stored,
    said: Annotated[FalseAlarm | Real | NewNormal | Silence | Rollback, Body(discriminator="kind")],
) -> Feedback:
    give: Callable[..., Feedback] = getattr(stored, said.kind)
    return give(**said.model_dump(exclude={"kind"}))


class FeedbackQuery(Asked):
    monitor: str | None = None
    incident: int | None = None
    everything: bool = False


@router.get("/feedback", tags=["feedback"])
def list_feedback(stored: Stored, query: Annotated[FeedbackQuery, Query()]) -> list[Feedback]:
    """The feedback in force, oldest first. `everything` adds what has expired or been undone."""
    return stored.feedback(query.monitor or None, query.incident, everything=query.everything)


@router.delete("/feedback/{feedback}", tags=["feedback"])
def undo_feedback(stored: Stored, feedback: int) -> Feedback:
    """Take its effect away. The record stays."""
    return stored.undo(feedback)


def _size(query: Listing) -> int | None:
    return query.limit or (PAGE if query.format == "json" else None)


def _to_read(query: Listing) -> int:
    """How many to read at once. One past the page tells whether another follows."""
    return (_size(query) or paging.PAGE) + 1


def _listed(
    request: Request,
    query: Listing,
    found: Iterator[tuple[Place, Any]],
    as_csv: Callable[[Iterable[Any]], Iterator[str]],
) -> Response:
    size = _size(query)
    if size is None:
        return StreamingResponse(as_csv(record for _, record in found), media_type="text/csv")
    records, following = one_page(request, found, size)
    headers = {"Link": f'<{following}>; rel="next"'} if following else None
    if query.format == "csv":
        return Response("".join(as_csv(records)), headers=headers, media_type="text/csv")
    return Response("".join(export.as_json(records)), headers=headers, media_type="application/json")
