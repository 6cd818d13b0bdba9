"""The page of all feedback."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from oddwatch.store.read.incidents import incidents_by_id
from oddwatch.web.pages.common import page
from oddwatch.web.queries import Store, Stored

PAST = 50

router = APIRouter()


@router.get("/feedback")
def feedback_page(request: Request, database: Store, stored: Stored) -> Response:
    given = stored.feedback(everything=True)[::-1]
    active = [said for said in given if said.state == "active"]
    past = [said for said in given if said.state != "active"][:PAST]
    judged = incidents_by_id(database, {said.incident for said in active + past if said.incident})
    return page(request, "feedback.html", active=active, past=past, judged=judged)
