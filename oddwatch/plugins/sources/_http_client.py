"""The options and the client of a source that asks a web server."""

import gzip
import io
import ssl
import time
import zlib
from typing import TYPE_CHECKING, Any, Self

from pydantic import SecretStr, model_validator

from oddwatch.plugins.sources._tls import TlsOptions

if TYPE_CHECKING:
    import httpx


class HttpOptions(TlsOptions):
    username: str | None = None
    """The user, for basic authentication."""

    password: SecretStr | None = None
    """That user's password."""

    token: SecretStr | None = None
    """A bearer token."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.password and not self.username:
            raise ValueError("password needs username")
        if self.token and self.username:
            raise ValueError("give either token or username, not both")
        check_header("token", self.token.get_secret_value().strip() if self.token else "")
        return self

    def client(self, verify: ssl.SSLContext, headers: dict[str, str], **options: Any) -> httpx.Client:
        from oddwatch.proxies import http_client

        headers = {**headers, "Accept-Encoding": "gzip"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token.get_secret_value().strip()}"
        password = self.password.get_secret_value() if self.password else ""
        auth = (self.username, password) if self.username else None
        return http_client(verify, headers=headers, auth=auth, **options)


class TooLong(Exception):
    """A body is past its limit."""


def check_header(option: str, value: str) -> None:
    # The HTTP client would quote a header that it cannot send.
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"{option} must be printable ASCII on one line")


def read_body(response: httpx.Response, limit: int, deadline: float) -> bytes:
    """Raises TooLong past `limit` bytes, and ReadTimeout past `deadline` on the monotonic clock."""
    import httpx

    body = io.BytesIO()
    for chunk in response.iter_raw():  # httpx would unpack without a limit
        body.write(chunk)
        if body.tell() > limit:
            raise TooLong
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("")
    if "gzip" not in response.headers.get("Content-Encoding", "").lower():
        return body.getvalue()
    body.seek(0)
    try:
        unpacked = gzip.GzipFile(fileobj=body).read(limit + 1)
    except OSError, EOFError, zlib.error:
        raise httpx.DecodingError("the answer is not valid gzip") from None
    if len(unpacked) > limit:
        raise TooLong
    return unpacked
