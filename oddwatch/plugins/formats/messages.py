"""From the payload of a request or a message, in JSON or line protocol, to rows."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

import orjson

from oddwatch.plugins import BadRow, Context, Delay, Options, Row
from oddwatch.plugins.formats import influx, telegraf
from oddwatch.plugins.formats.numbers import as_text
from oddwatch.plugins.formats.records import MAX_COLUMNS, flatten, to_row
from oddwatch.plugins.source import WITHHELD

MAX_BYTES = 16 * 2**20
MAX_RECORDS = 100_000
"""The most bytes, and the most lines or objects, in one payload."""

MAX_ROW_BYTES = 128 * 2**20
"""About how large one payload's rows may be. Tags are repeated in each name, so rows outgrow the text."""

MAX_TAGS = 1_000
EXCERPT = 1_000


_REPLACED = "\ufffd"  # stands for a byte that is not UTF-8
_BARE = re.compile(r"[-+]?\.?[0-9][-+.0-9eE]*+|true|false", re.IGNORECASE)
_WORDS = re.compile(r"[^=\n{\[]{1,200}")  # such as a machine's state, on a topic of its own
_JSON_LINE = re.compile(r"\S[^\n]*+")
_PLAIN = re.compile(r'[^,={}"]*+')


class MessageOptions(Options):
    time: str | None = None
    """The JSON key that holds the time. By default a usual name such as `time`, `timestamp` or `ts`;
    a message without one takes its time of arrival."""

    precision: Literal["ns", "us", "ms", "s"] = "ns"
    """The unit of line protocol's timestamps."""

    join: Delay = timedelta(seconds=2)
    """How far apart in time lines, or values on separate topics, may be and still form one row."""

    wait: Delay = timedelta(seconds=30)
    """How long a row that lacks some of its usual features waits for them. Keep it above the sender's
    flush interval."""


class TooLarge(ValueError):
    """A payload is past a limit, and none of it was read."""


class Part(NamedTuple):
    """A row, or a piece of one."""

    row: Row
    whole: bool  # nothing else belongs to this row
    timed: bool  # the time is the sender's, not that of arrival


@dataclass
class Payload:
    parts: list[Part] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.parts) + len(self.bad)


def suffix(labels: Mapping[str, str]) -> str:
    """What follows a feature's name to tell its series from others: `{path=/}`. No two sets share one."""

    def spell(text: str) -> str:
        return text if _PLAIN.fullmatch(text) else orjson.dumps(text).decode()

    pairs = ",".join(f"{spell(name)}={spell(value)}" for name, value in sorted(labels.items()))
    return f"{{{pairs}}}" if pairs else ""


@dataclass(frozen=True)
class Decoder:
    options: MessageOptions
    context: Context

    def message(self, body: bytes, arrival: datetime, tags: Mapping[str, str]) -> Payload:
        """As `decode`, but too large a payload becomes a bad row, since a broker cannot be sent an error."""
        try:
            return self.decode(body, arrival, tags)
        except TooLarge as error:
            return Payload(bad=[self._bad(body, error)])

    def decode(
        self, body: bytes, arrival: datetime, tags: Mapping[str, str], precision: str | None = None
    ) -> Payload:
        """Read JSON (an object, an array or lines), a bare value, or line protocol.

        `tags` are what the transport knows, such as the topic. They are treated as line protocol's are.
        """
        if len(body) > MAX_BYTES:
            raise TooLarge(f"the payload is larger than {MAX_BYTES // 2**20} MiB")
        text = body.decode("utf-8-sig", "replace").strip()
        damaged = text.count(_REPLACED) > body.count(_REPLACED.encode())
        if _BARE.fullmatch(text) or (tags and _WORDS.fullmatch(text)):
            return self._collect([text], partial(self._from_value, arrival, tags), damaged)
        if text.lstrip(_REPLACED).startswith(("{", "[")):
            return self._collect(_json_records(text), partial(self._from_json, arrival, tags), damaged)
        read = partial(self._from_line, arrival, tags, precision or self.options.precision)
        return self._collect(influx.lines(text), read, damaged)

    def _collect[Record](
        self, records: Iterable[Record], read: Callable[[Record], Part], damaged: bool
    ) -> Payload:
        taken = list(islice(records, MAX_RECORDS + 1))
        if len(taken) > MAX_RECORDS:
            raise TooLarge(f"the payload has more than {MAX_RECORDS:,} lines or objects")
        payload, size, text_only = Payload(), 0, []
        for record in taken:
            try:
                if damaged and _REPLACED in _to_text(record):
                    raise ValueError("it has a byte that is not UTF-8")
                part = read(record)
                if not (reason := self._why_unusable(part)):
                    payload.parts.append(part)
                    size += sum(map(len, part.row.values)) + 80 * len(part.row.values)
                elif part.whole:
                    raise ValueError(reason)
                else:
                    text_only.append((record, part, reason))
            except ValueError as error:
                payload.bad.append(self._bad(record, error))
            if size > MAX_ROW_BYTES:
                raise TooLarge("the payload has too many values: send smaller batches")
        # Telegraf mixes in lines with only text, such as the uptime. They are bad only if no line is usable.
        if payload.parts:
            payload.parts += [part for _, part, _ in text_only]
        else:
            payload.bad += [self._bad(record, reason) for record, _, reason in text_only]
        return payload

    def _why_unusable(self, part: Part) -> str | None:
        """Why the part has nothing to watch, or None. An empty cell is usable, as is a lone state."""
        values, text = part.row.values, self.context.text_columns
        for name, value in values.items():
            if not isinstance(value, str) and name not in text:
                return None
        words = [name for name in values if name not in text]
        if any(map(self.context.is_state, values)) or (not part.whole and not words):
            return None
        if (pivot := self.context.pivot) and pivot.values in values:
            return None
        if "resourceMetrics" in words:
            return "it is OTLP, which is read only at an http monitor's /v1/metrics"
        cause = (
            f': "{words[0]:.60}" is {"a list" if values[words[0]] == "(list)" else "text"}' if words else ""
        )
        return f"it holds no number to watch{cause}"

    def _bad(self, record: object, reason: object) -> BadRow:
        # A plain line of line protocol names its columns, so the daemon can check it for ignored ones later.
        # Other records, which may be the tail of a quoted text, lose their ignored columns here.
        if self.context.ignore and not (isinstance(record, str) and "=" in record and '"' not in record):
            try:
                record = flatten(record, self.context.ignore)
            except ValueError:
                record = WITHHELD
        return BadRow(_to_text(record)[:EXCERPT], str(reason))

    def _from_value(self, arrival: datetime, tags: Mapping[str, str], text: str) -> Part:
        return self._tagged(to_row({"value": text.strip('"')}, self.context, arrival), tags, timed=False)

    def _from_json(self, arrival: datetime, tags: Mapping[str, str], record: object) -> Part:
        if isinstance(record, _Unparsed):
            raise ValueError(f"not JSON: {record.problem}")
        if point := telegraf.point(record, self.context):
            return self._from_point(arrival, tags, point)
        # A key that the config names must be there: a misspelt one would date every row by its arrival.
        row = to_row(record, self.context, None if self.options.time else arrival, self.options.time)
        return self._tagged(row, tags, timed=row.time is not arrival)

    def _from_line(self, arrival: datetime, tags: Mapping[str, str], precision: str, line: str) -> Part:
        return self._from_point(arrival, tags, influx.parse(line, precision, self.context.ignore))

    def _from_point(self, arrival: datetime, tags: Mapping[str, str], point: influx.Point) -> Part:
        if len(point.measurement) > MAX_TAGS:
            raise ValueError(f"the measurement's name is longer than {MAX_TAGS:,} characters")
        if len(point.fields) > MAX_COLUMNS:
            raise ValueError(f"more than {MAX_COLUMNS:,} values")
        text, start = self.context.text_columns, f"{point.measurement}."
        values = {key if key in text else start + key: value for key, value in point.fields.items()}
        values.update({name: as_text(values[name]) for name in text if name in values})
        row, timed = Row(point.time or arrival, values), point.time is not None
        return Part(self._tagged(row, {**tags, **point.tags}, timed).row, whole=False, timed=timed)

    def _tagged(self, row: Row, tags: Mapping[str, str], timed: bool) -> Part:
        """A tag named in `by` or `label` becomes a text value. Others are added to each feature's name."""
        if not tags:
            return Part(row, whole=True, timed=timed)
        text, ignore = self.context.text_columns, self.context.ignore
        ending = suffix({tag: value for tag, value in tags.items() if tag not in text and tag not in ignore})
        if len(ending) > MAX_TAGS:
            raise ValueError(f"the tags are longer than {MAX_TAGS:,} characters")
        values: dict[str, float | str | None] = {tag: tags[tag] for tag in text if tag in tags}
        if row.values.keys() == {
            self.context.label
        }:  # its tags mark it as a state, which holds until the next
            text = frozenset()
        values.update(
            {n if n in text else n + ending: v for n, v in row.values.items()} if ending else row.values
        )
        return Part(Row(row.time, values), whole=not ending, timed=timed)


class _Unparsed(NamedTuple):
    text: str
    problem: str


def _parsed(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return _Unparsed(text, str(error))


def _json_records(text: str) -> Iterable[object]:
    document = _parsed(text)
    # In JSON Lines each line closes its object, so one damaged line need not cost the others.
    if isinstance(document, _Unparsed) and text[0] != "[" and text.partition("\n")[0].strip() != "{":
        return telegraf.unbatched(_parsed(line[0]) for line in _JSON_LINE.finditer(text))
    return telegraf.unbatched(document if isinstance(document, list) else [document])


def _to_text(record: object) -> str:
    if isinstance(record, _Unparsed):
        return record.text
    if isinstance(record, bytes):
        return record[:EXCERPT].decode(errors="backslashreplace")
    try:
        return record if isinstance(record, str) else orjson.dumps(record).decode()
    except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes
        return "(deeply nested JSON)"
