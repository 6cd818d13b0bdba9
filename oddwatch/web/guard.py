"""Decides who may ask what, before any route sees the request."""

from base64 import b64decode
from hashlib import sha256
from hmac import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oddwatch.addresses import is_loopback
from oddwatch.config.settings import Settings
from oddwatch.daemon.service import Daemon
from oddwatch.plugins.sources.http.protocols import PROTOCOLS
from oddwatch.web.assets import EMPTY_SHEET

MAX_BODY = 65_536  # pushed rows have their source's own limit

_TOO_LARGE = f"the body is larger than {MAX_BODY // 1024} KiB"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY_SHEET}; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


def refusal_of(scope: Scope, status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """As `refusal`, but in the form that a pushing sender's protocol asks for."""
    parts = scope["path"].split("/", 3)
    if len(parts) < 4 or parts[1] != "push" or not (protocol := PROTOCOLS.get(f"/{parts[3]}")):
        return refusal(status, message, headers)
    response = protocol.error(Headers(scope=scope), status, message)
    response.headers.update(headers or {})
    return response


class Guard:
    """Sets `scope["trusted"]`, which is false only for a health probe that lacks the token."""

    def __init__(self, app: ASGIApp, daemon: Daemon) -> None:
        self._app = app
        self._daemon = daemon

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message.setdefault("headers", [])
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        settings, headers = self._daemon.config.settings, Headers(scope=scope)  # a reload may change them
        pushed, length = scope["path"].startswith("/push/"), headers.get("content-length", "")
        scope["trusted"] = settings.token is None or _has_token(headers, settings.token.get_secret_value())
        app = self._app
        if settings.token is None and not _known_host(headers, settings):
            app = refusal_of(
                scope, 403, "this host name is not the listener's; behind a proxy, set public_url"
            )
        elif _from_another_site(scope["method"], headers, settings):
            app = refusal_of(scope, 403, "pages of other sites may not call oddwatch")
        elif not scope["trusted"] and scope["path"] != "/healthz":
            app = refusal_of(
                scope,
                401,
                "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`, or as the password",
                {"WWW-Authenticate": 'Basic realm="oddwatch", charset="UTF-8"'},
            )
        elif not pushed and length.isdecimal() and int(length) > MAX_BODY:
            app = refusal(413, _TOO_LARGE)
        await app(scope, receive if pushed else _limited(receive), send_guarded)


def _has_token(headers: Headers, token: str) -> bool:
    scheme, _, rest = headers.get("authorization", "").partition(" ")
    given = rest.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            given = b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() not in ("bearer", "token"):
        return False
    # Compare digests, so that the time taken does not reveal the token's length.
    return compare_digest(sha256(given).digest(), sha256(token.encode()).digest())


def _address(url: str) -> tuple[str, int | None] | None:
    """Host and port. The scheme's own port counts as none, since a proxy may end TLS."""
    try:
        parts = urlsplit(url)
        return (parts.hostname, None if parts.port in (80, 443) else parts.port) if parts.hostname else None
    except ValueError:
        return None


def _known_host(headers: Headers, settings: Settings) -> bool:
    """Guards against DNS rebinding, in which another site points its own name at loopback."""
    asked = _address(f"//{headers.get('host', '')}")
    ours = [place[0] for place in map(_address, (f"//{settings.listen}", settings.public_url or "")) if place]
    return asked is not None and (is_loopback(asked[0]) or asked[0] in ours)


def _from_another_site(method: str, headers: Headers, settings: Settings) -> bool:
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":
        return False
    if site not in (None, "none"):  # a link in an alert has to work
        return method != "GET" or headers.get("sec-fetch-dest") != "document"
    # Browsers send Sec-Fetch-Site only to HTTPS and loopback, but Origin with every change.
    ours = _address(f"//{headers.get('host', '')}"), _address(settings.public_url or "")
    return origin is not None and (_address(origin) is None or _address(origin) not in ours)


def _limited(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return counted
