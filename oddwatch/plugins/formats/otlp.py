"""OpenTelemetry's metrics over HTTP, as protobuf or JSON.

Protobuf's own reader of JSON is many times slower, and refuses a whole request for one bad point. So each
encoding has its own walk down to the points.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from google.protobuf import json_format  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from oddwatch.plugins import Context
from oddwatch.plugins.formats.messages import TooLarge
from oddwatch.plugins.formats.protobuf import message_types, parse
from oddwatch.plugins.formats.series import (
    MAX_PARTS,
    REMEMBERED,
    Namer,
    Samples,
    Sender,
    Series,
    Unreadable,
    check_count,
    digest,
)

_KINDS = {"gauge", "sum", "histogram", "exponentialHistogram", "summary"}  # as JSON has them
_STATUS = message_types({"Status": {2: "string message"}})["Status"]  # google.rpc.Status
_DELTA = (1, "AGGREGATION_TEMPORALITY_DELTA")
_NO_VALUE = 1  # a flag of a point
_ANNOTATION = re.compile(r"\{[^{}]*\}|^1(?=/|$)")
# Unknown keys are ignored, so what these hold would be lost in silence.
_SNAKE_CASE = re.compile(
    rb'"((?:resource|scope)_metrics|data_points|as_(?:double|int)|is_monotonic|string_value)"\s*+:'
)
_WRONG_SHAPE = (ValueError, TypeError, AttributeError, OverflowError, RecursionError, json_format.ParseError)

# Plain tuples, since named ones are slow to make.
_Header = tuple[str, str, str, bool, bool]  # a metric's name, unit, kind, is delta, is monotonic
_Metrics = list[tuple[_Header, Sequence[Any]]]  # each with its points
_Values = dict[str | float, float | None]  # by role: "" for a plain number, "_count", "_sum", or a quantile
_Point = tuple[Hashable, int, int, _Values]  # its attributes as bytes, nanoseconds, flags, values


class _Encoding(NamedTuple):
    resources: Callable[[bytes], Iterator[tuple[Hashable, Any, _Metrics]]]
    point: Callable[[Any, str], _Point]
    attributes: Callable[[Any], Iterable[KeyValue]]


class OtlpDecoder:
    def __init__(self, context: Context) -> None:
        self._namer, self._ignore = Namer(context), context.ignore
        # Both by a hash of all that goes into them.
        self._senders: dict[int, Sender] = {}
        self._known: dict[int, Series | None] = {}

    def decode(self, body: bytes, is_json: bool) -> Samples:
        if len(self._known) + 10 * len(self._senders) > REMEMBERED:
            self._senders, self._known = {}, {}
        encoding, resources = _JSON if is_json else _PROTOBUF, []
        try:
            for attributes, resource, metrics in encoding.resources(body):
                if (key := hash(attributes)) not in self._senders:
                    self._senders[key] = self._namer.sender(_labels(encoding.attributes(resource)))
                resources.append((key, metrics))
        except TooLarge, Unreadable:
            raise
        except (DecodeError, *_WRONG_SHAPE):
            raise Unreadable(f"the body is not OTLP metrics in {'JSON' if is_json else 'protobuf'}") from None
        check_count(
            sum([len(points) for _, metrics in resources for _, points in metrics]), MAX_PARTS, "parts"
        )
        samples, seen = Samples(mark=digest(body)), dict[str, _Header]()
        for sender, metrics in resources:
            self._read(samples, seen, sender, metrics, encoding)
        for name, (stem, unit, _, delta, monotonic) in seen.items():
            role = name.removeprefix(stem)
            unit = _ANNOTATION.sub("", unit[:100]).replace("By", "B").replace("Cel", "°C")
            samples.declare(name, "" if role == "_count" else unit, not delta and (bool(role) or monotonic))
        return samples

    def _read(
        self, samples: Samples, seen: dict[str, _Header], sender: int, metrics: _Metrics, encoding: _Encoding
    ) -> None:
        """Add one resource's points. `seen` gets the metric behind each name."""
        known, read_point = self._known, encoding.point
        for header, points in metrics:
            name, _, kind, delta, _ = header
            for point in points:
                try:
                    attributes, nanos, flags, values = read_point(point, kind)
                    if delta and "_sum" in values:  # the mean of running totals needs the point before
                        total, count = values["_sum"], values["_count"]
                        values["_mean"] = total / count if total is not None and count else None
                    for role, value in values.items():
                        if (key := hash((sender, name, role, attributes))) not in known:
                            labels = _labels(encoding.attributes(point))
                            known[key] = self._series(name, role, labels, self._senders[sender])
                        if series := known[key]:
                            samples.add(series, nanos // 1000, None if flags & _NO_VALUE else value)
                            seen[series.metric] = header
                except _WRONG_SHAPE as error:
                    samples.refuse(
                        name, error if type(error) is ValueError else "the point is not valid OTLP"
                    )

    def _series(self, name: str, role: str | float, labels: dict[str, str], sender: Sender) -> Series | None:
        if name in self._ignore:
            return None
        if isinstance(role, str):
            return self._namer.series(name and name + role, labels, sender)
        return self._namer.series(name, labels | {"quantile": f"{role:.15g}"}, sender)


def encode_response(rejected: int, reason: str, is_json: bool) -> bytes:
    response = ExportMetricsServiceResponse()
    if rejected:
        response.partial_success.rejected_data_points = rejected
        response.partial_success.error_message = reason
    return _encode(response, is_json)


def encode_status(message: str, is_json: bool) -> bytes:
    """The body of any answer but 200."""
    return _encode(_STATUS(message=message), is_json)


def _encode(message: Any, is_json: bool) -> bytes:
    return orjson.dumps(json_format.MessageToDict(message)) if is_json else bytes(message.SerializeToString())


def _labels(attributes: Iterable[KeyValue]) -> dict[str, str]:
    labels = {}
    for pair in attributes:
        kind = pair.value.WhichOneof("value")
        labels[pair.key] = pair.value.string_value if kind in ("string_value", None) else _spelt(pair.value)
    return labels


def _spelt(value: Any) -> str:
    """An attribute that is not a string, as JSON."""
    kind = value.WhichOneof("value")
    inner = kind and getattr(value, kind)
    if kind == "array_value":
        return f"[{','.join(map(_spelt, inner.values))}]"
    if kind == "kvlist_value":
        inner = _labels(inner.values)
    return inner.hex() if kind == "bytes_value" else orjson.dumps(inner).decode()


def _protobuf_resources(body: bytes) -> Iterator[tuple[Hashable, Any, _Metrics]]:
    for resource in parse(ExportMetricsServiceRequest, body).resource_metrics:
        metrics: _Metrics = []
        for metric in [metric for scope in resource.scope_metrics for metric in scope.metrics]:
            if kind := metric.WhichOneof("data"):
                data = getattr(metric, kind)
                delta = kind not in ("gauge", "summary") and data.aggregation_temporality in _DELTA
                header = metric.name, metric.unit, kind, delta, kind == "sum" and data.is_monotonic
                metrics.append((header, data.data_points[:]))
        if metrics:
            yield resource.resource.SerializeToString(), resource.resource, metrics


def _protobuf_point(point: Any, kind: str) -> _Point:
    values: _Values
    if kind in ("gauge", "sum"):
        field = point.WhichOneof("value")
        values = {"": field and float(getattr(point, field))}
    elif kind == "summary":
        values = {"_count": float(point.count), "_sum": point.sum}
        values.update((each.quantile, each.value) for each in point.quantile_values)
    else:
        values = {"_count": float(point.count), "_sum": point.sum if point.HasField("sum") else None}
    attributes = tuple(map(KeyValue.SerializeToString, point.attributes[:]))
    return attributes, point.time_unix_nano, point.flags, values


def _json_resources(body: bytes) -> Iterator[tuple[Hashable, Any, _Metrics]]:
    check_count(body.count(b"{") + body.count(b"["), MAX_PARTS, "parts")
    if key := _SNAKE_CASE.search(body):
        raise Unreadable(f"OTLP spells its JSON keys in lowerCamelCase, unlike {key[1].decode()}")
    request = orjson.loads(body or b"{}")
    for each in _list(request, "resourceMetrics"):
        metrics: _Metrics = []
        for metric in [metric for scope in _list(each, "scopeMetrics") for metric in _list(scope, "metrics")]:
            for kind, data in metric.items():
                if kind in _KINDS and data:
                    name, unit = str(metric.get("name") or ""), str(metric.get("unit") or "")
                    delta, monotonic = data.get("aggregationTemporality") in _DELTA, data.get("isMonotonic")
                    metrics.append(((name, unit, kind, delta, bool(monotonic)), _list(data, "dataPoints")))
        if metrics:
            yield orjson.dumps(resource := each.get("resource") or {}), resource, metrics


def _json_point(point: Any, kind: str) -> _Point:
    """JSON leaves out a zero or writes null for it, and may write any number as a string."""
    values: _Values
    try:
        if kind in ("gauge", "sum"):
            if (value := point.get("asDouble")) is None:
                value = point.get("asInt")
            values = {"": None if value is None else float(value)}
        else:
            total = point.get("sum", 0 if kind == "summary" else None)
            values = {
                "_count": float(point.get("count") or 0),
                "_sum": None if total is None else float(total),
            }
            for each in _list(point, "quantileValues"):
                values[float(each.get("quantile") or 0)] = float(each.get("value") or 0)
        nanos, flags = int(point.get("timeUnixNano") or 0), int(point.get("flags") or 0)
    except ValueError:
        raise ValueError("its value or its time is not a number") from None
    return orjson.dumps(point.get("attributes")), nanos, flags, values


def _json_attributes(owner: Any) -> list[KeyValue]:
    return [_json_attribute(orjson.dumps(pair)) for pair in _list(owner, "attributes")]


@lru_cache(10_000)
def _json_attribute(pair: bytes) -> Any:
    return json_format.Parse(pair, KeyValue(), ignore_unknown_fields=True)


def _list(owner: Any, key: str) -> list[Any]:
    if not isinstance(items := owner.get(key) or [], list):
        raise TypeError
    return items


_PROTOBUF = _Encoding(_protobuf_resources, _protobuf_point, lambda owner: owner.attributes)
_JSON = _Encoding(_json_resources, _json_point, _json_attributes)
