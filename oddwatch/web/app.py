"""Puts the routes together, behind their guard."""

import asyncio
import gzip
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.types import ASGIApp

from oddwatch.daemon.health.features import feature_exposition
from oddwatch.daemon.health.metrics import CONTENT_TYPE, exposition
from oddwatch.daemon.service import Daemon
from oddwatch.errors import NotFound, OddwatchError
from oddwatch.store.database import StoreError, storable
from oddwatch.store.read.latest import load_latest
from oddwatch.web import api, assets, pages
from oddwatch.web.guard import Guard, refusal
from oddwatch.web.prefix import Prefix
from oddwatch.web.push import Push
from oddwatch.web.queries import Asked
from oddwatch.web.render import render

READERS = 4  # requests served at a time, to leave the store's connections to the monitors

_plain = APIRouter(include_in_schema=False)


def make_app(daemon: Daemon) -> ASGIApp:
    app = FastAPI(
        title="oddwatch",
        version=version("oddwatch"),
        summary="Incidents, verdicts, models and feedback.",
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((OddwatchError, HTTPException, RequestValidationError), _explain),
    )
    app.state.daemon = daemon
    readers = asyncio.Semaphore(READERS)

    async def take_turn() -> AsyncIterator[None]:
        async with readers:
            yield

    app.include_router(_plain)
    for router in (api.router, pages.router):
        app.include_router(router, dependencies=[Depends(take_turn, scope="function")])
    return Prefix(Guard(Push(GZipMiddleware(app, compresslevel=4), daemon), daemon), daemon)


@_plain.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz(request: Request) -> Response:
    stalls = request.app.state.daemon.stalls()
    details = {"stalls": stalls} if request.scope["trusted"] else {}
    return JSONResponse({"ok": not stalls, **details}, 503 if stalls else 200)


@_plain.get("/metrics")
def metrics(request: Request) -> Response:
    body, content_type = exposition(request.app.state.daemon)
    return Response(body, headers={"Content-Type": content_type})


class _FeatureQuery(Asked):
    monitor: str | None = None
    entity: str | None = None
    feature: tuple[str, ...] = ()


@_plain.get("/metrics/features")
def feature_metrics(request: Request, query: Annotated[_FeatureQuery, Query()]) -> Response:
    daemon = request.app.state.daemon

    def keep(monitor: str, feature: str) -> bool:
        # The store still has the last reading of a feature that the config has since left out.
        config = daemon.config.monitors.get(monitor)
        return bool(config and config.settings.columns.watches(feature)) and feature in (
            query.feature or [feature]
        )

    found = load_latest(daemon.database, daemon.id, query.monitor, query.entity, keep)
    return StreamingResponse(
        feature_exposition(found, daemon.clock.now()), headers={"Content-Type": CONTENT_TYPE}
    )


@_plain.get("/static/{name}")
def static(request: Request, name: str) -> Response:
    if name not in assets.FILES:
        raise HTTPException(404)
    body, headers = assets.compressed(name), {"Cache-Control": "private, max-age=31536000, immutable"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers |= {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
    else:
        body = gzip.decompress(body)
    return Response(body, headers=headers, media_type=assets.TYPES[name.rpartition(".")[2]])


@_plain.get("/api/openapi.json")
def openapi(request: Request) -> Response:
    return JSONResponse(request.app.openapi() | {"servers": [{"url": request.scope["prefix"] or "/"}]})


@_plain.get("/api/docs")
def docs(request: Request) -> Response:
    return HTMLResponse(render("docs.html", prefix=request.scope["prefix"]))


async def _explain(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        status = 400
        message = "; ".join(
            f"{mistake['loc'][-1]!s:.60}: {mistake['msg']:.200}" for mistake in error.errors()[:5]
        )
    else:
        status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreError) else 400
        message = str(error)
    message = storable(request.app.state.daemon.config.secrets.hide(message))
    if request.scope["path"].startswith(("/api/", "/metrics/")):
        return refusal(status, message, headers)
    page = render("error.html", prefix=request.scope["prefix"], status=status, message=message)
    return HTMLResponse(page, status, headers)
