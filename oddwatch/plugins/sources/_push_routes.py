"""The HTTP side of the `http` source."""

import asyncio
import gzip
import io
import zlib
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from oddwatch.plugins.formats.influx import PRECISIONS
from oddwatch.plugins.formats.messages import MAX_BYTES, Payload, TooLarge
from oddwatch.plugins.sources._pushes import Closed, Full, PushQueue

MAX_IN_FLIGHT = 2 * MAX_BYTES
"""Bytes of all unanswered requests together, after decompression."""

MAX_REQUESTS = 1_000
TIMEOUT = 30.0
"""Seconds for a body to arrive, and again for the store to take it."""

RETRY_AFTER = "5"


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Receiver:
    """Runs on the listener's event loop, so its counts need no lock."""

    def __init__(self, source: PushQueue) -> None:
        self._source = source
        self._sizes: dict[object, int] = {}
        self._decoding = asyncio.Lock()

    async def write(self, dialect: str, request: Request) -> Response:
        ticket = object()
        try:
            payload = await self._receive(request, ticket)
            if payload:
                await self._store(request, payload)
            elif dialect == "plain":  # InfluxDB takes an empty write, and its clients may test with one
                raise Refusal(400, "the body holds no rows")
            return _answer(dialect, payload)
        except TooLarge as error:
            return _error(413, str(error))
        except Full:
            # Telegraf's InfluxDB 1 output drops its batch on any 4xx, this one included.
            return _error(503 if dialect == "v1" else 429, "too many rows are waiting: try again")
        except Closed:
            return _error(503, "the monitor is stopping: try again")
        except (TimeoutError, ClientDisconnect):
            return _error(503, "the rows were not stored in time: try again")
        except Refusal as refusal:
            return _error(refusal.status, str(refusal))
        finally:
            self._sizes.pop(ticket, None)

    async def _receive(self, request: Request, ticket: object) -> Payload:
        precision = request.query_params.get("precision") or None
        if precision is not None and precision not in PRECISIONS:
            raise Refusal(400, "precision must be ns, us, ms or s")
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", ""):
            raise Refusal(415, "Content-Encoding must be gzip or identity")
        length = request.headers.get("content-length", "")
        _check_size(int(length) if length.isdecimal() else 0)
        self._reserve(ticket, 0)
        received = bytearray()
        async with asyncio.timeout(TIMEOUT):
            async for chunk in request.stream():
                received += chunk
                self._reserve(ticket, len(received))
        arrival = self._source.context.now()
        async with self._decoding:  # one at a time, so that many small gzip bodies cannot swell together
            body = await run_in_threadpool(_unzip, received) if encoding == "gzip" else bytes(received)
            self._reserve(ticket, len(body))
            return await run_in_threadpool(self._source.decoder.decode, body, arrival, {}, precision)

    def _reserve(self, ticket: object, size: int) -> None:
        _check_size(size)
        self._sizes[ticket] = size
        if len(self._sizes) > MAX_REQUESTS or sum(self._sizes.values()) > MAX_IN_FLIGHT:
            raise Full

    async def _store(self, request: Request, payload: Payload) -> None:
        push = await run_in_threadpool(self._source.submit, payload)
        stored: asyncio.Future[Any] = asyncio.wrap_future(push.stored)
        # After the body, only a disconnect can come.
        gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([stored, gone], timeout=TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if unanswered := gone.done() or not stored.done():
                self._source.abandon(push)
            gone.cancel()
        if unanswered:
            raise TimeoutError
        if not stored.result():
            raise Closed


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"the body is larger than {MAX_BYTES // 2**20} MiB: send smaller batches")


def _unzip(body: bytearray) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(400, f"the body is not valid gzip: {error}") from None


def _answer(dialect: str, payload: Payload) -> Response:
    first = f"{payload.bad[0].reason} (in {payload.bad[0].text:.200})" if payload.bad else None
    if dialect == "plain":
        counts = {"accepted": len(payload.parts), "bad": len(payload.bad)}
        status = 400 if payload.bad and not payload.parts else 200
        return JSONResponse({**counts, "error": first} if first else counts, status)
    if payload.bad:  # InfluxDB's own wording and status, so that Telegraf logs it and does not resend
        return _error(400, f"partial write: {len(payload.bad)} of {len(payload)} lines were bad: {first}")
    return Response(status_code=204)


def _error(status: int, message: str) -> Response:
    # Clients of InfluxDB 1 show `error`, and those of InfluxDB 2 `code` and `message`.
    headers = {"Retry-After": RETRY_AFTER} if status in (429, 503) else None
    return JSONResponse({"error": message, "code": str(status), "message": message}, status, headers)


async def _create_database(request: Request) -> Response:
    """Telegraf asks InfluxDB 1 for a database before it writes. There is nothing to create."""
    return JSONResponse({"results": [{"statement_id": 0}]})


async def _ping(request: Request) -> Response:
    return Response(status_code=204)


def application(source: PushQueue) -> Starlette:
    write = _Receiver(source).write
    return Starlette(
        routes=[
            Route("/", partial(write, "plain"), methods=["POST"]),
            Route("/write", partial(write, "v1"), methods=["POST"]),
            Route("/api/v2/write", partial(write, "v2"), methods=["POST"]),
            Route("/query", _create_database, methods=["POST"]),
            Route("/ping", _ping),
        ]
    )
