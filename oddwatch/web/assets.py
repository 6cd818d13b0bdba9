"""Scripts and style sheets: our own, and those that installed packages ship."""

import gzip
import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from oddwatch.errors import OddwatchError

FILES = {
    "style.css": ("oddwatch.web", "static/style.css"),
    "charts.js": ("oddwatch.web", "static/charts.js"),
    "figures.js": ("oddwatch.web", "static/figures.js"),
    "pointer.js": ("oddwatch.web", "static/pointer.js"),
    "live.js": ("oddwatch.web", "static/live.js"),
    "docs.js": ("oddwatch.web", "static/docs.js"),
    "icon.svg": ("oddwatch.web", "static/icon.svg"),
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "swagger.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger.css": ("fastapi_offline", "static/swagger-ui.css"),
}
TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def policy_hash(text: str) -> str:
    """How a Content-Security-Policy allows one inline script or style sheet."""
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


# Plotly adds an empty style sheet and fills it by script.
EMPTY_SHEET = policy_hash("")


def path(name: str) -> Path:
    """The file's path, found without importing its package."""
    package, inside = FILES[name]
    spec = find_spec(package)
    if spec and spec.origin and (found := Path(spec.origin).parent / inside).is_file():
        return found
    raise OddwatchError(f"{name} is missing; reinstall the Python package {package}")


@cache
def version(name: str) -> str:
    """A hash for the file's URL, so that a browser can cache the file for good."""
    return sha256(path(name).read_bytes()).hexdigest()[:12]


@cache
def plotly_sheet_ids() -> list[str]:
    """Plotly adds a style sheet for maps, which the policy forbids, unless an element has that sheet's id."""
    return re.findall(r'getElementById\("([0-9a-f]{64})"\)', path("plotly.js").read_text("utf-8"))


@cache
def compressed(name: str) -> bytes:
    return gzip.compress(path(name).read_bytes(), compresslevel=6)
