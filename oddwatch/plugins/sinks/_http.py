"""One bounded POST, with errors that never show the URL or the headers."""

import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, SecretStr

from oddwatch.plugins import SinkError
from oddwatch.plugins.sinks._privacy import unlogged

MAX_REPLY = 4096  # bytes read of an answer
MAX_WAIT = 3600.0  # seconds: a wild Retry-After must not stop alerts for days


def _url(secret: SecretStr) -> SecretStr:
    import httpx

    text = secret.get_secret_value().strip()
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if (
            url.scheme in ("http", "https")
            and re.fullmatch(r"[\w.:-]+", url.host)
            and (url.port or 0) < 2**16
        ):
            return SecretStr(text)
    raise ValueError("expected a URL that starts with http:// or https:// and names a host")


def _headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("a header's name is one word with no colon, such as Authorization")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f"{name} is set by oddwatch")
        if not re.fullmatch(r"[ -~]*", value.get_secret_value().strip()):
            raise ValueError(f"the value of {name} must be one line of ASCII")
    return {name: SecretStr(value.get_secret_value().strip()) for name, value in headers.items()}


Url = Annotated[SecretStr, AfterValidator(_url)]
Headers = Annotated[dict[str, SecretStr], AfterValidator(_headers)]


def reveal(headers: Headers) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in headers.items()}


class Reply(NamedTuple):
    status: int
    text: str  # may quote the request and its secrets, so never log it unchecked
    after: float

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def error(self, detail: str = "", *, retry: bool = True) -> SinkError:
        if 300 <= self.status < 400:
            detail = "redirects are not followed, so set `url` to the final address"
        message = f"answered {self.status} {responses.get(self.status, '')}".strip()
        return SinkError(f"{message}: {detail}" if detail else message, retry=retry, after=self.after)


def post(url: str, body: bytes, timeout: float, headers: Mapping[str, str] | None = None) -> Reply:
    """Send JSON. Any answer is returned; getting none is a `SinkError` worth retrying."""
    import httpx

    from oddwatch.proxies import http_client

    sent = httpx.Headers(
        {"content-type": "application/json", "user-agent": "oddwatch", "accept-encoding": "identity"}
    )
    sent.update(headers)
    target = httpx.URL(url)
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if target.scheme == "https":  # loading the system's certificates is slow
        verify.load_default_certs()
    deadline = time.monotonic() + timeout
    try:
        with (
            http_client(verify, timeout=timeout) as client,
            unlogged("httpx", "httpcore"),  # after the client, which imports httpcore
            client.stream("POST", target, content=body, headers=sent) as response,
        ):
            start = b""
            with suppress(httpx.TransportError):  # the status code is enough
                for chunk in response.iter_raw():
                    start += chunk
                    if len(start) >= MAX_REPLY or time.monotonic() > deadline:
                        break
            text = start[:MAX_REPLY].decode(errors="replace").strip()
            return Reply(response.status_code, text, _wait(response.headers.get("retry-after", "")))
    except httpx.TimeoutException:
        raise SinkError(f"no answer within {timeout:g} s") from None
    except httpx.ConnectError as error:
        raise SinkError(f"cannot connect: {error}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # these may quote what was sent
        raise SinkError(f"no valid answer ({type(error).__name__})") from None


def _wait(retry_after: str) -> float:
    """Retry-After is a number of seconds, or a date."""
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    except ValueError, OverflowError:
        return 0.0
    return min(seconds, MAX_WAIT) if seconds > 0 else 0.0
