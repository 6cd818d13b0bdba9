"""From labelled series, as remote write and OTLP send them, to features."""

import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import orjson

from oddwatch.plugins import BadRow, Context
from oddwatch.plugins.formats.messages import EXCERPT, Payload, TooLarge, suffix

MAX_NAME = 380
"""The longest feature name. It leaves room for the labels that tell senders apart."""

MAX_PARTS = 1_000_000
"""The most parts in one request: series, samples, labels, and whatever holds them."""

MAX_BAD = 10_000
"""The most bad rows that one request leaves."""

REMEMBERED = 500_000
"""For how many series a decoder keeps the names that it has worked out."""

IDENTITY = ("job", "instance", "service.name", "host.name")
CLASH = "another series gave this feature for the same time; check that `ignore` drops no label between them"

_EARLIEST, _LATEST = 32 * 10**12, 253 * 10**15  # 1971 and 9987, in microseconds
_PAIR = re.compile(r'("(?:[^"\\]|\\.)*+"|[^=]*+)=("(?:[^"\\]|\\.)*+"|[^,]*+),?')

# Attributes that a restart or an upgrade changes.
_CHANGING = re.compile(
    r"(telemetry|os|container\.image)\..*|process\.(?!executable\.name).*|.*\.(version|uid)"
    r"|container\.id|host\.(ip|mac)|k8s\.(pod|replicaset)\..*"
)
_RANDOM = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)

Labels = Mapping[str, str]
Values = dict[str, float | str | None]


class Unreadable(ValueError):
    """The body is not a message of the protocol."""


class Sender(NamedTuple):
    """The labels of a scrape target or an OTLP resource, sorted by what becomes of them."""

    shown: Labels  # treated as the labels of each series
    hidden: Labels  # added to names only where an entity has several senders
    run: str  # a digest of the rest, which tells one run of a program from another


class Origin(NamedTuple):
    """Whose values these are. It is passed around as JSON text, which is quick to hash and to store."""

    texts: Labels  # the labels in `by` and `label`
    hidden: Labels
    run: str

    @classmethod
    def of(cls, text: str) -> Origin:
        return cls(*orjson.loads(text))


class Series(NamedTuple):
    origin: str
    feature: str
    metric: str


@dataclass
class Samples(Payload):
    """One request's values, in a piece for each origin and time. `parts` stays empty."""

    pieces: defaultdict[tuple[str, int], Values] = field(default_factory=lambda: defaultdict(dict))
    counters: set[str] = field(default_factory=set)
    units: dict[str, str] = field(default_factory=dict)
    mark: str = ""  # a digest of the request
    refused: int = 0  # series or points; one bad row may stand for many

    def __len__(self) -> int:
        return len(self.pieces) + len(self.bad)

    def add(self, series: Series, micros: int, value: float | None) -> None:
        """NaN and infinity, stale markers among them, become None."""
        if not _EARLIEST < micros < _LATEST:
            raise ValueError("its time is missing, or in the wrong unit")
        if value is not None and value - value != 0:
            value = None
        if self.pieces[series.origin, micros].setdefault(series.feature, value) != value:
            raise ValueError(CLASH)

    def declare(self, metric: str, unit: str, is_counter: bool) -> None:
        if is_counter:
            self.counters.add(metric)
        if unit and unit.isprintable():
            self.units[metric] = unit
            if metric.endswith("_sum"):
                self.units[f"{metric.removesuffix('_sum')}_mean"] = unit

    def refuse(self, name: str, reason: object, count: int = 1) -> None:
        self.refused += count
        if len(self.bad) < MAX_BAD:
            self.bad.append(BadRow(name[:EXCERPT], str(reason)))


class Namer:
    """Applies the monitor's `by`, `label`, `ignore` and `only` to series."""

    def __init__(self, context: Context) -> None:
        self._context = context
        # Unless `by` says which host an entity is, the names do.
        self._shown = ("instance", "service.name", "host.name") if set(context.by) <= {"job"} else ()

    def sender(self, labels: Labels) -> Sender:
        shown, hidden, rest = dict[str, str](), dict[str, str](), dict[str, str]()
        for name, value in sorted(labels.items()):
            if name in self._context.text_columns:
                shown[name] = value
            elif name in self._context.ignore or _changes(name, value):
                rest[name] = value
            else:
                (shown if name in self._shown else hidden)[name] = value
        return Sender(shown, hidden, digest(orjson.dumps(rest)))

    def series(self, metric: str, labels: Labels, sender: Sender) -> Series | None:
        """None if the monitor has no use for it."""
        text, ignore = self._context.text_columns, self._context.ignore
        if metric in ignore:
            return None
        labels = _merged(labels, sender.shown)
        named = {name: value for name, value in labels.items() if name not in text and name not in ignore}
        ending = suffix(named)
        identity = {name: sender.hidden[name] for name in IDENTITY if name in sender.hidden}
        endings = (ending, suffix(identity | named)) if identity else (ending,)
        stem, _, role = metric.rpartition("_")
        names = (metric, f"{stem}_mean") if role in ("count", "sum") else (metric,)  # a mean needs both
        if not any(self._context.wants(name + end) for name in names for end in endings):
            return None
        feature = metric + ending
        if not metric or "{" in metric or "\0" in feature:
            raise ValueError("a series needs a name, without { or NUL")
        if len(feature) > MAX_NAME:
            raise ValueError(f"its name and labels are longer than {MAX_NAME} characters: `ignore` a label")
        if feature in text:
            raise ValueError("it has the name of a label in `by` or `label`")
        texts = {name: labels[name] for name in sorted(text) if name in labels}
        origin = orjson.dumps([texts, sender.hidden, sender.run]).decode()
        if len(origin) > 20 * EXCERPT:
            raise ValueError(f"its sender's labels are longer than {20 * EXCERPT:,} characters")
        return Series(sys.intern(origin), sys.intern(feature), sys.intern(metric))


@lru_cache(50_000)
def with_labels(feature: str, labels: tuple[tuple[str, str], ...]) -> str:
    """The feature's name with its sender's labels added."""
    metric, _, ending = feature.partition("{")
    pairs = [
        [orjson.loads(word) if word[:1] == '"' else word for word in pair]
        for pair in _PAIR.findall(ending[:-1])
    ]
    return metric + suffix(_merged(dict(pairs), dict(labels)))


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


def check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLarge(f"the request has more than {most:,} {what}: send smaller batches")


def _changes(name: str, value: str) -> bool:
    return bool(_CHANGING.fullmatch(name) or (name == "service.instance.id" and _RANDOM.fullmatch(value)))


def _merged(own: Labels, senders: Labels) -> Labels:
    """Where a series and its sender disagree on a label, both values are kept."""
    return {**own, **{k if own.get(k, v) == v else f"resource.{k}": v for k, v in senders.items()}}
