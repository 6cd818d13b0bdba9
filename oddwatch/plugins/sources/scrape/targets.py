"""The pages that a scrape source fetches, and the options that reach them."""

import ssl
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Annotated, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, field_validator

from oddwatch.plugins import Duration, SourceError
from oddwatch.plugins.call_thread import CallThread
from oddwatch.plugins.sources._http_client import HttpOptions, TooLong, read_body

MAX_BYTES = 32 * 2**20
MAX_LINES = 300_000
MAX_REDIRECTS = 3
ACCEPT = "text/plain;version=0.0.4,application/openmetrics-text;version=1.0.0;q=0.5,*/*;q=0.1"


class ScrapeOptions(HttpOptions):
    urls: Annotated[tuple[SecretStr, ...], Field(min_length=1)]
    """The pages. Each is an `instance`, named by its host and port, or by what follows a `#`."""

    preset: Literal["node"] | None = None
    """Watch a ready set of features in place of the whole page: `node` is for node_exporter."""

    runtime: bool = False
    """Also watch the client library's own workings, such as `go_memstats_*` and `python_gc_*`."""

    timeout: Duration = timedelta(seconds=10)
    """How long one page may take."""

    @field_validator("urls")
    @classmethod
    def _distinct_addresses(cls, urls: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        instances(urls)
        return urls


def instances(urls: Iterable[SecretStr]) -> dict[str, str]:
    """The addresses by name. Any part but the host and port may be secret, so names hold no other."""
    named: dict[str, str] = {}
    for number, url in enumerate(urls, 1):
        try:
            parts = urlsplit(url.get_secret_value().strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # it may quote a password
            usable = False
        if not usable or "@" in parts.fragment:
            raise ValueError(f'URL {number} must be an address such as "http://127.0.0.1:8000/metrics"')
        address = parts._replace(path=parts.path or "/metrics", fragment="").geturl()
        name = unquote(parts.fragment) or parts.netloc.rpartition("@")[2]
        if not (parts.fragment or parts.port):
            name += ":443" if parts.scheme == "https" else ":80"
        if name in named and not parts.fragment:
            name += "/" + blake2b(f"{parts.path}?{parts.query}".encode(), digest_size=3).hexdigest()
        if name in named or address in named.values():
            raise ValueError(f"URL {number} repeats an earlier one, or its name")
        named[name] = address
    return named


class Answer(NamedTuple):
    body: bytes
    open_metrics: bool
    at: float  # seconds since 1970


class Request(NamedTuple):
    instance: str
    time: datetime
    deadline: float  # on the monotonic clock
    answer: Future[Answer]


class Target:
    """Fetches one page, on a thread of its own so that it holds up no other."""

    def __init__(
        self,
        instance: str,
        url: str,
        options: ScrapeOptions,
        tls: ssl.SSLContext,
        now: Callable[[], datetime],
    ) -> None:
        self._instance, self._url, self._now = instance, url, now
        self._timeout = options.timeout.total_seconds()
        self._client = options.client(tls, {"Accept": ACCEPT}, timeout=self._timeout)
        self._thread = CallThread(f"scrape {instance}")
        self.slow = f"took over {self._timeout:g} s to answer"

    def ask(self, moment: datetime) -> Request:
        deadline = time.monotonic() + self._timeout
        return Request(self._instance, moment, deadline, self._thread.submit(lambda: self._fetch(deadline)))

    def close(self) -> None:
        self._thread.submit(self._client.close)
        self._thread.close()

    def _fetch(self, deadline: float) -> Answer:
        import httpx

        try:
            if time.monotonic() < deadline:  # or it has waited behind a request that hung
                return self._follow(deadline)
        except httpx.TimeoutException:
            pass
        except TooLong:
            raise SourceError(f"gives over {MAX_BYTES // 2**20} MiB or {MAX_LINES:,} lines") from None
        except httpx.InvalidURL, UnicodeError:
            raise SourceError("has a URL that cannot be sent") from None
        except httpx.RemoteProtocolError:  # it may quote the server, which may quote the URL
            raise SourceError("broke off its answer, or does not speak HTTP") from None
        except httpx.HTTPError as error:
            raise SourceError(f"cannot be read: {str(error) or type(error).__name__}") from None
        raise SourceError(self.slow)

    def _follow(self, deadline: float) -> Answer:
        request = self._client.build_request("GET", self._url)
        for _ in range(MAX_REDIRECTS + 1):  # as from /metrics to /metrics/
            response = self._client.send(request, stream=True)
            try:
                if response.status_code == 200:
                    at, body = self._now().timestamp(), read_body(response, MAX_BYTES, deadline)
                    if body.count(b"\n") > MAX_LINES:
                        raise TooLong
                    return Answer(body, "openmetrics" in response.headers.get("Content-Type", ""), at)
            finally:
                response.close()
            further, asked = response.next_request, request.url
            if not further or (further.url.scheme, further.url.netloc) != (asked.scheme, asked.netloc):
                break  # the credentials are for this server alone
            request = further
        status = response.status_code
        if status in (401, 403):
            raise SourceError(f"refused access ({status}): check username and password, or token")
        hint = "give the address that it redirects to" if response.is_redirect else "check the URL's path"
        raise SourceError(f"answered with status {status}" + (f": {hint}" if status < 500 else ""))
