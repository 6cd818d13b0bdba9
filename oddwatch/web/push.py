"""Hands `/push/<monitor>` to that monitor's source."""

from starlette.types import ASGIApp, Receive, Scope, Send

from oddwatch.daemon.service import Daemon
from oddwatch.errors import suggest
from oddwatch.web.guard import refusal_of


class Push:
    def __init__(self, app: ASGIApp, daemon: Daemon) -> None:
        self._app = app
        self._daemon = daemon

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"].startswith("/push/"):
            name, _, rest = scope["path"].removeprefix("/push/").partition("/")
            app = self._source(scope, name)
            scope = {**scope, "path": f"/{rest}", "raw_path": None, "root_path": ""}
        await app(scope, receive, send)

    def _source(self, scope: Scope, name: str) -> ASGIApp:
        """Looked up each time: a reload, a restarted source and a moved lease all replace it."""
        monitors = self._daemon.monitors
        if name not in monitors:
            return refusal_of(
                scope, 404, f'no monitor is named "{name:.100}"; {suggest(name[:100], monitors)}'
            )
        app: ASGIApp | None = monitors[name].app
        why = "it is starting, another daemon runs it, or its source is not one that is pushed to"
        return app or refusal_of(scope, 503, f'"{name}" takes no rows now: {why}', {"Retry-After": "5"})
