"""Requests as Prometheus and OpenTelemetry's exporters send them."""

import cramjam
from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from oddwatch.plugins.formats.remote_write import MESSAGES
from tests.plugins.sources.driver import nanos

PROTOBUF = {"Content-Type": "application/x-protobuf"}
SNAPPY = PROTOBUF | {"Content-Encoding": "snappy"}


def series(name, *samples, **labels):
    """`samples` are pairs of a second and a value."""
    pairs = {"__name__": name, **labels}.items()
    return {
        "labels": [MESSAGES["Label"](name=key, value=value).SerializeToString() for key, value in pairs],
        "samples": [{"timestamp": nanos(second) // 10**6, "value": value} for second, value in samples],
    }


def write_request(*timeseries, metadata=()):
    return MESSAGES["WriteRequest"](timeseries=timeseries, metadata=metadata).SerializeToString()


def snappy(body):
    return bytes(cramjam.snappy.compress_raw(body))


def attributes(labels):
    return [{"key": key, "value": {"stringValue": value}} for key, value in labels.items()]


def point(second, labels=None, **fields):
    return {"timeUnixNano": str(nanos(second)), "attributes": attributes(labels or {}), **fields}


def metric(name, kind, *points, unit="", **fields):
    return {"name": name, "unit": unit, kind: {"dataPoints": list(points), **fields}}


def export(labels, *metrics):
    resource = {"resource": {"attributes": attributes(labels)}, "scopeMetrics": [{"metrics": list(metrics)}]}
    return {"resourceMetrics": [resource]}


def as_protobuf(request):
    return json_format.ParseDict(request, ExportMetricsServiceRequest()).SerializeToString()
