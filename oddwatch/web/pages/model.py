"""A model's page."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from oddwatch.store.read.models import versions_near
from oddwatch.web import charts
from oddwatch.web.pages.common import holds, page
from oddwatch.web.queries import Store, Stored

VERSIONS = 8

router = APIRouter()


@router.get("/models/{model_id}")
def model_page(request: Request, database: Store, stored: Stored, model_id: int) -> Response:
    found = stored.model(model_id)
    return page(
        request,
        "model.html",
        model=found,
        plots=charts.model(found.summary),
        versions=versions_near(database, found, VERSIONS),
        holds=[said for said in holds(stored, found.monitor, found.entity) if said.kind != "silence"],
    )
