"""The dashboard's pages. Each is whole HTML at its own URL; static/live.js keeps it up to date."""

from fastapi import APIRouter

from oddwatch.web.pages import entity, feedback, fleet, incidents, model

router = APIRouter(include_in_schema=False)
for _module in (fleet, entity, incidents, model, feedback):
    router.include_router(_module.router)
