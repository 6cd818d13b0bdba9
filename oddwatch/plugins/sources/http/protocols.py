"""How each protocol of the `http` source is read and answered."""

import gzip
import io
import zlib
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

import cramjam
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from oddwatch.plugins.formats.influx import PRECISIONS
from oddwatch.plugins.formats.messages import MAX_BYTES, MAX_RECORDS, Payload, TooLarge
from oddwatch.plugins.formats.series import Samples, check_count
from oddwatch.plugins.sources._metric_units import unit_of
from oddwatch.plugins.sources.http.pushes import PushQueue

PROTOBUF, JSON = "application/x-protobuf", "application/json"


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"the body is larger than {MAX_BYTES // 2**20} MiB: send smaller batches")


def _gunzip(body: bytes) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)


def _inflate(body: bytes) -> bytes:
    stream = zlib.decompressobj()
    check_size(len(plain := stream.decompress(body, MAX_BYTES + 1)))
    if not stream.eof:
        raise EOFError("it is cut short")
    return plain


def _unsnap(body: bytes) -> bytes:
    check_size(cramjam.snappy.decompress_raw_len(body))
    return bytes(cramjam.snappy.decompress_raw(body))


class Plain:
    """JSON or line protocol, on the monitor's own path. The other protocols change what differs."""

    encodings: ClassVar[Mapping[str, Callable[[bytes], bytes]]] = {"identity": bytes, "gzip": _gunzip}
    """By Content-Encoding. The first is assumed where a request names none."""

    busy = 429

    def __init__(self, source: PushQueue) -> None:
        self._source = source

    def check(self, request: Request) -> None:
        """Refuse what the headers or the URL rule out, before the body is read."""
        if (request.query_params.get("precision") or "ns") not in PRECISIONS:
            raise Refusal(400, "precision must be ns, us, ms or s")

    def encoding(self, request: Request) -> str:
        encoding = request.headers.get("content-encoding", "").lower() or next(iter(self.encodings))
        if encoding not in self.encodings:
            raise Refusal(415, f"Content-Encoding must be {' or '.join(sorted(self.encodings))}")
        return encoding

    def unpack(self, body: bytes, encoding: str) -> bytes:
        try:
            return self.encodings[encoding](body)
        except (OSError, EOFError, zlib.error, cramjam.DecompressionError) as error:
            raise Refusal(400, f"the body is not valid {encoding}: {error}") from None

    def decode(self, request: Request, body: bytes, arrival: datetime) -> Payload:
        return self._source.decoder.decode(body, arrival, {}, request.query_params.get("precision") or None)

    def answer(self, request: Request, payload: Any) -> Response:
        """The payload is committed, or is empty."""
        if not payload:
            raise Refusal(400, "the body holds no rows")
        counts = {"accepted": len(payload.parts), "bad": len(payload.bad)}
        body = {**counts, "error": _first_reason(payload)} if payload.bad else counts
        return JSONResponse(body, 200 if payload.parts else 400)

    @staticmethod
    def error(headers: Headers, status: int, message: str) -> Response:
        # Clients of InfluxDB 1 show `error`, and those of InfluxDB 2 `code` and `message`.
        return JSONResponse({"error": message, "code": str(status), "message": message}, status)


class Influx2(Plain):
    def answer(self, request: Request, payload: Payload) -> Response:
        if payload.bad:  # InfluxDB's own wording and status, so that Telegraf logs it and does not resend
            count = f"{len(payload.bad)} of {len(payload)}"
            raise Refusal(400, f"partial write: {count} lines were bad: {_first_reason(payload)}")
        return Response(status_code=204)  # also for an empty write, with which clients may test


class Influx1(Influx2):
    busy = 503  # Telegraf's output for it drops its batch on any 4xx


class RemoteWrite(Plain):
    encodings: ClassVar = {"snappy": _unsnap}
    busy = 503  # by default, Prometheus drops its batch on 429 too

    @cached_property
    def _decoder(self) -> Any:
        from oddwatch.plugins.formats.remote_write import RemoteWriteDecoder

        return RemoteWriteDecoder(self._source.context, unit_of)

    def check(self, request: Request) -> None:
        kind, _, parameters = request.headers.get("content-type", PROTOBUF).partition(";")
        is_later = "proto=" in parameters and "prometheus.WriteRequest" not in parameters
        if kind.strip().lower() != PROTOBUF or is_later:
            raise Refusal(
                415,
                f"only remote write 1.0 is read: {PROTOBUF}, with protobuf_message: prometheus.WriteRequest",
            )

    def decode(self, request: Request, body: bytes, arrival: datetime) -> Payload:
        return _limited(self._decoder.decode(body))

    def answer(self, request: Request, payload: Samples) -> Response:
        if payload.bad:  # as Prometheus itself answers: the sender logs it, and does not resend
            raise Refusal(
                400, f"series refused: {payload.refused}, the rest are stored; {_first_reason(payload)}"
            )
        return Response(status_code=204)

    @staticmethod
    def error(headers: Headers, status: int, message: str) -> Response:
        return PlainTextResponse(message + "\n", status)


class Otlp(Plain):
    encodings: ClassVar = {**Plain.encodings, "deflate": _inflate}

    @cached_property
    def _decoder(self) -> Any:
        from oddwatch.plugins.formats.otlp import OtlpDecoder

        return OtlpDecoder(self._source.context)

    def check(self, request: Request) -> None:
        if _content_type(request.headers) not in (PROTOBUF, JSON):
            raise Refusal(415, f"Content-Type must be {PROTOBUF} or {JSON}")

    def decode(self, request: Request, body: bytes, arrival: datetime) -> Payload:
        return _limited(self._decoder.decode(body, _content_type(request.headers) == JSON))

    def answer(self, request: Request, payload: Samples) -> Response:
        from oddwatch.plugins.formats.otlp import encode_response

        kind, reason = _content_type(request.headers), _first_reason(payload) if payload.bad else ""
        return Response(encode_response(payload.refused, reason, kind == JSON), media_type=kind)

    @staticmethod
    def error(headers: Headers, status: int, message: str) -> Response:
        from oddwatch.plugins.formats.otlp import encode_status

        kind = PROTOBUF if _content_type(headers) == PROTOBUF else JSON
        return Response(encode_status(message, kind == JSON), status, media_type=kind)


PROTOCOLS = {
    "/": Plain,
    "/write": Influx1,
    "/api/v2/write": Influx2,
    "/api/v1/write": RemoteWrite,
    "/v1/metrics": Otlp,
}


def _content_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _limited(samples: Samples) -> Samples:
    check_count(len(samples.pieces), MAX_RECORDS, "rows")
    return samples


def _first_reason(payload: Payload) -> str:
    return f"{payload.bad[0].reason} (in {payload.bad[0].text:.200})"
