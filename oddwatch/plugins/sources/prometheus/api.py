"""Prometheus's HTTP API, and the options that reach it."""

import re
import time
from datetime import timedelta
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PlainValidator, ValidationError, field_validator, model_validator

from oddwatch.plugins import Context, Delay, Duration, SourceError
from oddwatch.plugins.sources._http_client import HttpOptions, TooLong, check_header, read_body

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 64 * 2**20
MILLISECOND = timedelta(milliseconds=1)

# Each server words its limits in its own way. A false match costs only a few shorter queries.
_LIMIT = re.compile(r"exceed|too many|cannot \w+ more than|not enough memory")
# Warnings about the query itself do not mean missing data, and a retry would get them again.
_HARMLESS = re.compile(r"PromQL |\d+ more \w+ annotations omitted")
_LABEL = re.compile(r'(?<![\w.])([\w.]++)("?=)"(?:[^"\\]|\\.)*"')

Seconds = Annotated[float, Field(gt=-1e11, lt=1e11)]


class PrometheusOptions(HttpOptions):
    url: str
    """The server's address, without /api/v1."""

    preset: Literal["node"] | None = None
    """A ready set of features: `node` is for node_exporter."""

    match: str = ""
    """PromQL label matchers that pick the preset's hosts, such as `job="node", env!="test"`."""

    queries: dict[str, str] = Field(default_factory=dict)
    """Each feature's name and its PromQL. Wrap counters in `rate()`. They add to the preset."""

    step: Duration = timedelta(minutes=1)
    """The time between rows. Keep it at or above the scrape interval."""

    backfill: Delay = timedelta(days=14)
    """How much history a new monitor reads."""

    delay: Delay = timedelta(seconds=30)
    """How far behind the present to stay, so that slow scrapes and remote writes have arrived."""

    partial: bool = False
    """Accept results that come with a warning of missing data, rather than try again."""

    timeout: Duration = timedelta(seconds=30)
    """How long one query may take."""

    tenant: str | None = None
    """The X-Scope-OrgID header, for Mimir and Cortex."""

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        if "@" in url or "?" in url:
            raise ValueError("must hold no credentials or query: use username and password, or token")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError('expected an address such as "http://127.0.0.1:9090"')
        return url.rstrip("/")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.step < MILLISECOND or self.step % MILLISECOND:
            raise ValueError("step must be a whole number of milliseconds")
        if not self.queries and not self.preset:
            raise ValueError('give queries, or preset = "node"')
        if self.match and not self.preset:
            raise ValueError("match needs a preset; in queries, write the matchers into the PromQL")
        check_header("tenant", self.tenant or "")
        return self


def _pairs(values: Any) -> NDArray[np.float64]:
    try:
        return np.fromiter(map(float, chain.from_iterable(values)), float).reshape(len(values), 2)
    except TypeError:
        raise ValueError("expected pairs of a time and a value") from None


class Series(BaseModel):
    metric: dict[str, str]
    values: Annotated[Any, PlainValidator(_pairs)] = np.empty((0, 2))  # an array of seconds and values
    histograms: list[Any] = []


class _Matrix(BaseModel):
    result: list[Series]


class _Sample(BaseModel):
    value: tuple[Seconds, Seconds]


class _Time(BaseModel):
    result: tuple[Seconds, Seconds] | tuple[_Sample]  # VictoriaMetrics gives a vector


class TooMuch(SourceError):
    """The query hit a limit of size or time. A shorter range may succeed."""


class _Answer(BaseModel):
    status: str
    data: Any = None
    errorType: str = ""
    error: str = ""
    warnings: list[str] | None = None
    isPartial: bool = False  # from a VictoriaMetrics cluster


class Api:
    def __init__(self, options: PrometheusOptions, context: Context) -> None:
        self._options, self._log, self._ignore = options, context.log, context.ignore
        self._client: httpx.Client | None = None
        self._warned: set[str] = set()

    def now(self) -> int:
        """The server's clock, in milliseconds."""
        result = self._ask("a query for the time", "query", {"query": "time()"}, _Time).result
        # VictoriaMetrics' value is behind its timestamp. For steps in between it may repeat older values.
        return round(min(result[0].value if len(result) == 1 else result) * 1000)

    def series(self, name: str, query: str, start: int, end: int, step: int) -> list[Series]:
        """The query at every step from `start` to `end`, both included, in milliseconds."""
        form = {
            "query": query,
            "start": f"{start / 1000:.3f}",
            "end": f"{end / 1000:.3f}",
            "step": f"{step / 1000:.3f}",
            "nocache": "1",  # or VictoriaMetrics may answer as it did before late samples came
        }
        return self._ask(f'the query "{name}"', "query_range", form, _Matrix).result

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    def _ask[Data: BaseModel](self, what: str, path: str, form: dict[str, str], shape: type[Data]) -> Data:
        url = self._options.url
        status, body = self._post(what, path, form)
        if status in (401, 403):
            raise SourceError(f"{url} refused access ({status}): check username and password, or token")
        try:
            answer = _Answer.model_validate(orjson.loads(body))
            if answer.status == "success" and status == 200:
                absent = ["some storage nodes did not answer"] if answer.isPartial else []
                self._check_warnings(what, absent + (answer.warnings or []))
                return shape.model_validate(answer.data)
        except orjson.JSONDecodeError, ValidationError:
            # A front end or a proxy refuses in plain text.
            kind = _failure(status, body[:1000].decode(errors="replace"))
            raise kind(f"{url} gave no answer of Prometheus's API to {what} (status {status})") from None
        kind = TooMuch if answer.errorType == "timeout" else _failure(status, answer.error)
        raise kind(f"{url} refused {what} ({status}): {self._quote(answer.error)}")

    def _check_warnings(self, what: str, warnings: list[str]) -> None:
        for warning in warnings:
            if not _HARMLESS.match(warning) and not self._options.partial:
                raise _failure(200, warning)(
                    f"{what} may lack data: {self._quote(warning)} (set partial = true to accept that)"
                )
            if what not in self._warned:
                self._warned.add(what)
                self._log.warning("%s: %s", what, self._quote(warning))

    def _quote(self, words: str) -> str:
        """The server's message, shortened, and without the values of ignored labels."""
        words = _LABEL.sub(lambda m: f"{m[1]}{m[2]}..." if m[1] in self._ignore else m[0], words)
        # VictoriaMetrics repeats the query first, and gives the cause last.
        return words if len(words) <= 500 else f"{words[:200]} ... {words[-300:]}"

    def _post(self, what: str, path: str, form: dict[str, str]) -> tuple[int, bytes]:
        import httpx

        options, timeout = self._options, self._options.timeout.total_seconds()
        if self._client is None:
            headers = {"X-Scope-OrgID": options.tenant} if options.tenant else {}
            self._client = options.client(options.ssl_context(), headers, timeout=timeout)
        deadline = time.monotonic() + timeout
        # The server gives up a little sooner, and says so: that tells a heavy query from a dead server.
        form = {**form, "timeout": f"{0.9 * timeout:.3f}"}
        try:
            with self._client.stream("POST", f"{options.url}/api/v1/{path}", data=form) as response:
                return response.status_code, read_body(response, MAX_BYTES, deadline)
        except TooLong:
            raise TooMuch(f"{what} gives over {MAX_BYTES // 2**20} MiB: aggregate it") from None
        except httpx.ReadTimeout:
            raise TooMuch(f"{options.url} took over {timeout:g} s to answer {what}") from None
        except httpx.HTTPError as error:
            raise SourceError(f"cannot reach {options.url}: {str(error) or type(error).__name__}") from None


def _failure(status: int, words: str) -> type[SourceError]:
    # 429 limits the number of queries, and shorter ranges would only add more.
    return TooMuch if status == 504 or (status != 429 and _LIMIT.search(words)) else SourceError
