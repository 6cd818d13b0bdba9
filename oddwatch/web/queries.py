"""What the API and the dashboard take from a request."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal, cast
from urllib.parse import urlencode

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from oddwatch.errors import OddwatchError
from oddwatch.history import History
from oddwatch.store.database import Database
from oddwatch.store.read.filters import Filters, IncidentKind, IncidentState, VerdictState
from oddwatch.store.read.paging import Place

MOST = 10_000  # records on a page


async def _database(request: Request) -> Database:
    return cast(Database, request.app.state.daemon.database)


async def _history(request: Request) -> History:
    return History(await _database(request))


Store = Annotated[Database, Depends(_database)]
Stored = Annotated[History, Depends(_history)]


class Asked(BaseModel):
    """A request's parameters. Unknown ones are refused, so that a misspelt filter is not ignored."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Listing(Asked):
    monitor: str | None = None
    entity: str | None = None
    """Labels that the entity must have, as in `host=web1`, or just `web1`."""
    format: Literal["json", "csv"] = "json"
    limit: int | None = Field(None, ge=1, le=MOST)
    """The size of a page: by default 100 for JSON. Without it, CSV streams everything."""
    after: str | None = None
    """Where the last page ended. The `Link` header of each page gives the next one's URL."""

    def place(self, parts: int) -> Place | None:
        if not self.after:
            return None
        if not re.fullmatch("_".join(["-?[0-9]{1,18}"] * parts), self.after):
            raise OddwatchError("after: take it from the Link header of the page before")
        return tuple(map(int, self.after.split("_")))


class _Filtered(Listing):
    since: str | None = None
    """An age such as `7d`, or a time such as `2026-03-01T14:00Z`."""
    until: str | None = None
    """Up to, but without, this age or time."""
    feature: str | None = None
    """Only where this feature is blamed."""
    kind: IncidentKind | Literal[""] | None = None
    """Of the incident, or of the one that the row is in."""
    order: Literal["newest", "oldest"] = "newest"

    def filters(self) -> Filters:
        return cast(Filters, self.model_dump(include=set(Filters.__optional_keys__)))


class IncidentQuery(_Filtered):
    state: IncidentState | Literal[""] | None = None
    label: str | None = None
    """Feedback: the name of a real incident, or `false alarm`."""


class VerdictQuery(_Filtered):
    state: VerdictState | Literal[""] | None = None
    label: str | None = None
    """The row's regime, from the monitor's `label` column."""


def one_page[T](request: Request, found: Iterator[tuple[Place, T]], size: int) -> tuple[list[T], str | None]:
    """The records, and the URL of the next page if there is one."""
    page = list(islice(found, size + 1))
    records = [record for _, record in page[:size]]
    if len(page) <= size:
        return records, None
    query: dict[str, Any] = {**request.query_params, "after": "_".join(map(str, page[size - 1][0]))}
    return records, f"{request.scope['prefix']}{request.scope['path']}?{urlencode(query)}"
