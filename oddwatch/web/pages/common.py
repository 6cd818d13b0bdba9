"""What several pages need."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request
from starlette.responses import HTMLResponse, Response

from oddwatch.clock import iso, to_datetime
from oddwatch.history import History
from oddwatch.records import StoredIncident
from oddwatch.store.database import Database, storable
from oddwatch.store.read.incidents import silenced
from oddwatch.store.read.marks import Marks, Span
from oddwatch.store.write.feedback import Feedback
from oddwatch.web import charts
from oddwatch.web.render import render, url


def skipped(text: str) -> int:
    """A mistake in `skip` gives the first page."""
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def page(request: Request, template: str, **values: Any) -> Response:
    return HTMLResponse(render(template, prefix=request.scope["prefix"], **values))


def problem(request: Request, error: Exception) -> str:
    """The cause of a mistake in a form, to show beside it."""
    return storable(request.app.state.daemon.config.secrets.hide(str(error)))


def silenced_among(database: Database, incidents: Sequence[StoredIncident]) -> set[int]:
    return silenced(database, (incident.id for incident in incidents))


def holds(stored: History, monitor: str, entity: str) -> list[Feedback]:
    """Feedback in force that is about the entity itself."""
    return [said for said in stored.feedback(monitor) if not said.incident and said.entity in (None, entity)]


def time_text(time: int) -> str:
    return iso(to_datetime(time))


def time_axis(
    request: Request, monitor: str, entity: str, first: int, last: int, marks: Marks
) -> charts.Chart:
    def link(span: Span) -> str:
        if span.incidents == 1:
            return url(request.scope["prefix"], "/incidents", span.incident)
        during = {"since": time_text(span.start), "until": time_text(span.end)}
        return url(request.scope["prefix"], "/incidents", monitor=monitor, entity=entity, **during)

    return charts.time_axis(first, last, marks.spans, marks.refits, link)
