"""OpenTelemetry's metrics over HTTP, as protobuf or JSON.

Protobuf's own reader of JSON is many times slower, and refuses a whole request for one bad point. So each
encoding has its own walk down to the points.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from oddwatch.plugins.formats.protobuf import message_types
from oddwatch.plugins.formats.series import (
    MAX_VALUES,
    REMEMBERED,
    Namer,
    Samples,
    Sender,
    Series,
    Unreadable,
    check_count,
    digest,
)

_KINDS = {
    "gauge": "gauge",
    "sum": "sum",
    "histogram": "histogram",
    "exponentialHistogram": "exponential_histogram",
    "summary": "summary",
}
_STATUS = message_types({"Status": {2: "string message"}})["Status"]  # google.rpc.Status
_DELTA = (1, "AGGREGATION_TEMPORALITY_DELTA")
_NO_VALUE = 1  # a flag of a point
_ANNOTATION = re.compile(r"\{[^{}]*\}|^1(?=/|$)")
_WRONG_SHAPE = (ValueError, TypeError, AttributeError, OverflowError, RecursionError, json_format.ParseError)

# A point's attributes as bytes, its time in nanoseconds, its flags, and its values by role:
# "" for a plain number, "_count", "_sum", or a quantile.
_Point = tuple[tuple[bytes, ...], int, int, dict[str | float, float | None]]


class _Metric(NamedTuple):
    name: str
    unit: str
    kind: str
    delta: bool
    monotonic: bool
    points: Sequence[Any]


class _Encoding(NamedTuple):
    resources: Callable[[bytes], Iterator[tuple[Iterable[KeyValue], list[_Metric]]]]
    point: Callable[[Any, str], _Point]
    attributes: Callable[[Any], Iterable[KeyValue]]


class OtlpDecoder:
    def __init__(self, context: Context) -> None:
        self._namer = Namer(context)
        self._known: dict[int, Series | None] = {}  # by the hash of all that makes their name

    def decode(self, body: bytes, is_json: bool) -> Samples:
        encoding = _JSON if is_json else _PROTOBUF
        try:
            resources = [(_labels(attributes), metrics) for attributes, metrics in encoding.resources(body)]
        except (DecodeError, *_WRONG_SHAPE):
            raise Unreadable(f"the body is not OTLP metrics in {'JSON' if is_json else 'protobuf'}") from None
        check_count(sum(len(one.points) for _, metrics in resources for one in metrics), MAX_VALUES, "points")
        if len(self._known) > REMEMBERED:
            self._known = {}
        samples = Samples(mark=digest(body))
        for labels, metrics in resources:
            sender, resource = self._namer.sender(labels), hash(tuple(labels.items()))
            for metric in metrics:
                _declare(samples, metric, self._read(samples, metric, sender, resource, encoding))
        return samples

    def _read(
        self, samples: Samples, metric: _Metric, sender: Sender, resource: int, encoding: _Encoding
    ) -> set[str]:
        """Add the metric's points, and give the names under which they went."""
        names, known, name, kind = set(), self._known, metric.name, metric.kind
        for point in metric.points:
            try:
                attributes, nanos, flags, values = encoding.point(point, kind)
                if metric.delta and "_sum" in values:  # a running total's mean needs the point before
                    total, count = values["_sum"], values["_count"]
                    values["_mean"] = total / count if total is not None and count else None
                for role, value in values.items():
                    if (key := hash((resource, name, role, attributes))) not in known:
                        known[key] = self._series(name, role, _labels(encoding.attributes(point)), sender)
                    if series := known[key]:
                        samples.add(series, nanos // 1000, None if flags & _NO_VALUE else value)
                        names.add(series.metric)
            except _WRONG_SHAPE as error:
                samples.refuse(name, error if type(error) is ValueError else "the point is not valid OTLP")
        return names

    def _series(self, name: str, role: str | float, labels: dict[str, str], sender: Sender) -> Series | None:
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


def _declare(samples: Samples, metric: _Metric, names: set[str]) -> None:
    unit = _ANNOTATION.sub("", metric.unit[:100]).replace("By", "B").replace("Cel", "°C")
    for name in names:
        role = name.removeprefix(metric.name)
        is_total = not metric.delta and (bool(role) or metric.monotonic)
        samples.declare(name, "" if role == "_count" else unit, is_total)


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


def _protobuf_resources(body: bytes) -> Iterator[tuple[Iterable[KeyValue], list[_Metric]]]:
    for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        metrics = []
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            if kind := metric.WhichOneof("data"):
                data = getattr(metric, kind)
                delta = kind not in ("gauge", "summary") and data.aggregation_temporality in _DELTA
                monotonic = kind == "sum" and data.is_monotonic
                metrics.append(_Metric(metric.name, metric.unit, kind, delta, monotonic, data.data_points))
        if metrics:
            yield resource.resource.attributes, metrics


def _protobuf_point(point: Any, kind: str) -> _Point:
    values: dict[str | float, float | None]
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


def _json_resources(body: bytes) -> Iterator[tuple[Iterable[KeyValue], list[_Metric]]]:
    request = orjson.loads(body or b"{}")
    if "resource_metrics" in request:  # unknown keys are ignored, so all of it would be lost in silence
        raise ValueError
    for resource in _list(request, "resourceMetrics"):
        metrics = []
        for metric in (each for scope in _list(resource, "scopeMetrics") for each in _list(scope, "metrics")):
            name, unit = str(metric.get("name") or ""), str(metric.get("unit") or "")
            for key in _KINDS.keys() & metric.keys():
                data = metric[key] or {}
                delta, monotonic = data.get("aggregationTemporality") in _DELTA, bool(data.get("isMonotonic"))
                metrics.append(_Metric(name, unit, _KINDS[key], delta, monotonic, _list(data, "dataPoints")))
        if metrics:
            yield _json_attributes(resource.get("resource") or {}), metrics


def _json_point(point: Any, kind: str) -> _Point:
    """JSON leaves out a zero or writes null for it, and may write any number as a string."""
    values: dict[str | float, float | None]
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
    return (orjson.dumps(point.get("attributes")),), nanos, flags, values


def _json_attributes(owner: Any) -> list[KeyValue]:
    pairs = _list(owner, "attributes")
    return [json_format.ParseDict(pair, KeyValue(), ignore_unknown_fields=True) for pair in pairs]


def _list(owner: Any, key: str) -> list[Any]:
    if not isinstance(items := owner.get(key) or [], list):
        raise TypeError
    return items


_PROTOBUF = _Encoding(_protobuf_resources, _protobuf_point, lambda point: point.attributes)
_JSON = _Encoding(_json_resources, _json_point, _json_attributes)
