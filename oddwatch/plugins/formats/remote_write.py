"""Prometheus remote write 1.0."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from oddwatch.plugins import Context
from oddwatch.plugins.formats.protobuf import message_types, parse
from oddwatch.plugins.formats.series import (
    REMEMBERED,
    Namer,
    Samples,
    Series,
    Unreadable,
    digest,
)

# The fields of prompb that are read. Labels stay bytes until a series is new, since parsing them costs most.
_FIELDS = {
    "WriteRequest": {1: "repeated TimeSeries timeseries", 3: "repeated Metadata metadata"},
    "TimeSeries": {
        1: "repeated bytes labels",
        2: "repeated Sample samples",
        4: "repeated Histogram histograms",
    },
    "Label": {1: "string name", 2: "string value"},
    "Sample": {1: "double value", 2: "int64 timestamp"},
    "Histogram": {
        1: "uint64 count_int",
        2: "double count_float",
        3: "double sum",
        14: "int32 reset_hint",
        15: "int64 timestamp",
    },
    "Metadata": {1: "int32 type", 2: "string family"},
}
_COUNTER, _GAUGE = 1, 2  # Metadata.type
_GAUGE_HISTOGRAM = 3  # Histogram.reset_hint


MESSAGES = message_types(_FIELDS)


class RemoteWriteDecoder:
    def __init__(self, context: Context, unit_of: Callable[[str], str]) -> None:
        self._namer, self._unit_of = Namer(context), lru_cache(10_000)(unit_of)
        self._known: dict[int, Series | None] = {}  # by the hash of their labels
        self._metrics: set[str] = set()  # every name seen, wanted or not
        self._types: dict[str, int] = {}

    def decode(self, body: bytes) -> Samples:
        try:
            request = parse(MESSAGES["WriteRequest"], body)
        except DecodeError:
            raise Unreadable("the body is not a WriteRequest of remote write 1.0") from None
        if len(self._known) + len(self._types) > REMEMBERED:
            self._known, self._metrics, self._types = {}, set(), {}
        self._types.update((each.family, each.type) for each in request.metadata)
        samples, metrics, known = Samples(mark=digest(body)), set[str](), self._known
        for entry in request.timeseries:
            labels, series = entry.labels[:], None
            try:
                key = hash(tuple(labels))
                series = known[key] if key in known else known.setdefault(key, self._series(labels))
                if not (floats := entry.samples[:]):
                    for series, time, value in self._native(labels, entry.histograms):
                        samples.add(series, time * 1000, value)
                        metrics.add(series.metric)
                elif series:
                    metrics.add(series.metric)
                    for sample in floats:
                        samples.add(series, sample.timestamp * 1000, sample.value)
            except ValueError as error:
                samples.refuse(series.feature if series else _metric(labels), error)
        for metric in metrics:
            samples.declare(metric, self._unit_of(metric.removesuffix("_sum")), self._is_counter(metric))
        return samples

    def _series(self, raw: list[bytes], ending: str = "") -> Series | None:
        try:
            pairs = [(label.name, label.value) for label in map(MESSAGES["Label"].FromString, raw)]
        except DecodeError:
            raise ValueError("a label is damaged, or is not UTF-8") from None
        if len(dict(pairs)) < len(pairs):
            raise ValueError("it has the same label twice")
        labels = {name: value for name, value in pairs if value}  # an empty label is an absent one
        metric = labels.pop("__name__", "")
        metric += metric and ending
        self._metrics.add(metric)
        is_bucket = metric.endswith("_bucket") and ("le" in labels or "vmrange" in labels)
        if is_bucket or metric.endswith("_created"):  # the latter is the time at which a counter started
            return None
        target = {name: labels.pop(name) for name in ("job", "instance") if name in labels}
        return self._namer.series(metric, labels, self._namer.sender(target))

    def _native(self, labels: list[bytes], histograms: Any) -> Iterator[tuple[Series, int, float]]:
        """The counts and sums of native histograms, under the names that classic ones have."""
        for each in histograms:
            count = each.count_int or each.count_float or 0 * each.sum  # a stale marker has only a NaN sum
            start = "_g" if each.reset_hint == _GAUGE_HISTOGRAM else "_"
            for ending, value in ((f"{start}count", count), (f"{start}sum", each.sum)):
                if (key := hash((ending, *labels))) not in self._known:
                    self._known[key] = self._series(labels, ending)
                if series := self._known[key]:
                    yield series, each.timestamp, float(value)

    def _is_counter(self, metric: str) -> bool:
        stem, _, last = metric.rpartition("_")
        if (kind := self._types.get(metric)) == _GAUGE:
            return False
        if last == "total" or (
            last in ("count", "sum") and {f"{stem}_count", f"{stem}_sum"} <= self._metrics
        ):
            return True
        # OpenMetrics declares the counter `x_total` as `x`, and a gauge may have that name too.
        return kind == _COUNTER and f"{metric}_total" not in self._metrics


def _metric(labels: list[bytes]) -> str:
    """Names a bad series without its other labels, which may be in `ignore`."""
    start = MESSAGES["Label"](name="__name__").SerializeToString()
    try:
        return str(next(MESSAGES["Label"].FromString(raw).value for raw in labels if raw.startswith(start)))
    except DecodeError, StopIteration:
        return "(no name)"
