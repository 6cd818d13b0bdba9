"""Fills the templates. Every value is escaped, so that a name stays text."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from oddwatch.clock import iso
from oddwatch.display import model_words, wording
from oddwatch.display.values import number, when
from oddwatch.records import entity_name
from oddwatch.web import assets


def url(prefix: str, path: str, *parts: object, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, safe=":")
    return (
        prefix + path + "".join(f"/{quote(str(part), safe='')}" for part in parts) + (given and f"?{given}")
    )


@pass_context
def _url(context: Context, path: str, *parts: object, **query: object) -> str:
    return url(context["prefix"], path, *parts, **query)


@pass_context
def _asset(context: Context, name: str) -> str:
    return url(context["prefix"], "/static", name, v=assets.version(name))


def _roughly(seconds: float) -> str:
    """A duration in one unit, so that a live page's text seldom changes."""
    unit, size = next((u for u in (("d", 86_400), ("h", 3_600), ("m", 60)) if seconds >= 2 * u[1]), ("s", 1))
    return f"{int(seconds // size):,}{unit}"


def _ago(moment: datetime) -> str:
    seconds = round((datetime.now(UTC) - moment).total_seconds())
    if abs(seconds) < 10:
        return "just now"
    return f"{_roughly(seconds)} ago" if seconds > 0 else f"in {_roughly(-seconds)}"


_pages = Environment(
    loader=PackageLoader("oddwatch.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_pages.globals |= {
    "asset": _asset,
    "model_words": model_words,
    "plotly_sheet_ids": assets.plotly_sheet_ids,
    "url": _url,
    "when": when,
    "wording": wording,
}
_pages.filters |= {
    "ago": _ago,
    "count": "{:,}".format,
    "roughly": _roughly,
    "entity": entity_name,
    "iso": iso,
    "json": lambda value: orjson.dumps(value).decode(),
    "number": number,
    "percent": "{:.0%}".format,
}


def render(template: str, **values: Any) -> str:
    return _pages.get_template(template).render(values)
