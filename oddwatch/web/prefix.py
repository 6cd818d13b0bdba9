"""Serves the same routes under the path of `public_url`, whether or not a proxy takes that path off."""

from urllib.parse import unquote, urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from oddwatch.daemon.service import Daemon

# A prefix that starts with one of these is ambiguous, so only the proxy can strip it.
ROUTES = {
    "api",
    "feedback",
    "healthz",
    "incidents",
    "metrics",
    "models",
    "monitors",
    "push",
    "static",
    "timeline",
}


class Prefix:
    """Sets `scope["prefix"]`, with which every link begins."""

    def __init__(self, app: ASGIApp, daemon: Daemon) -> None:
        self._app = app
        self._daemon = daemon

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = urlsplit(self._daemon.config.settings.public_url or "").path.rstrip("/")
        path, plain = scope["path"], unquote(prefix)
        if plain and plain.split("/")[1] not in ROUTES and f"{path}/".startswith(f"{plain}/"):
            path = path.removeprefix(plain) or "/"
        await self._app({**scope, "path": path, "prefix": prefix}, receive, send)
