"""The HTTP side of the `http` source."""

import asyncio
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from oddwatch.plugins.formats.messages import MAX_BYTES, Payload, TooLarge
from oddwatch.plugins.formats.series import Unreadable
from oddwatch.plugins.sources.http.protocols import PROTOCOLS, Plain, Refusal, check_size
from oddwatch.plugins.sources.http.pushes import Closed, Full, PushQueue

MAX_IN_FLIGHT = 2 * MAX_BYTES
"""Bytes of all unanswered requests together, after decompression."""

MAX_REQUESTS = 1_000
TIMEOUT = 30.0
"""Seconds for a body to arrive, and again for the store to take it."""

RETRY_AFTER = "5"


class _Receiver:
    """Runs on the listener's event loop, so its counts need no lock."""

    def __init__(self, source: PushQueue) -> None:
        self._source = source
        self._sizes: dict[object, int] = {}
        self._decoding = asyncio.Lock()

    async def write(self, protocol: Plain, request: Request) -> Response:
        ticket = object()
        try:
            payload = await self._receive(protocol, request, ticket)
            if payload:
                await self._store(request, payload)
            return protocol.answer(request, payload)
        except Unreadable as error:
            status, message = 400, str(error)
        except TooLarge as error:
            status, message = 413, str(error)
        except Full:
            status, message = protocol.busy, "too many rows are waiting: try again"
        except Closed:
            status, message = 503, "the monitor is stopping: try again"
        except TimeoutError, ClientDisconnect:
            status, message = 503, "the rows were not stored in time: try again"
        except Refusal as refusal:
            status, message = refusal.status, str(refusal)
        finally:
            self._sizes.pop(ticket, None)
        response = protocol.error(request.headers, status, message)
        if status in (429, 503):
            response.headers["Retry-After"] = RETRY_AFTER
        return response

    async def _receive(self, protocol: Plain, request: Request, ticket: object) -> Payload:
        protocol.check(request)
        encoding = protocol.encoding(request)
        length = request.headers.get("content-length", "")
        check_size(int(length) if length.isdecimal() else 0)
        self._reserve(ticket, 0)
        received = bytearray()
        async with asyncio.timeout(TIMEOUT):
            async for chunk in request.stream():
                received += chunk
                self._reserve(ticket, len(received))
        arrival, body = self._source.context.now(), bytes(received)
        async with (
            self._decoding
        ):  # one at a time, so that many small compressed bodies cannot swell together
            if encoding != "identity":
                body = await run_in_threadpool(protocol.unpack, body, encoding)
            self._reserve(ticket, len(body))
            return await run_in_threadpool(protocol.decode, request, body, arrival)

    def _reserve(self, ticket: object, size: int) -> None:
        check_size(size)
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


async def _create_database(request: Request) -> Response:
    """Telegraf asks InfluxDB 1 for a database before it writes. There is nothing to create."""
    return JSONResponse({"results": [{"statement_id": 0}]})


async def _ping(request: Request) -> Response:
    return Response(status_code=204)


def application(source: PushQueue) -> Starlette:
    write = _Receiver(source).write
    return Starlette(
        routes=[
            *(
                Route(path, partial(write, kind(source)), methods=["POST"])
                for path, kind in PROTOCOLS.items()
            ),
            Route("/query", _create_database, methods=["POST"]),
            Route("/ping", _ping),
        ]
    )
