"""From the payload of a request or a message, in JSON or line protocol, to rows."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

import orjson

from oddwatch.plugins import BadRow, Context, Delay, Options, Row
from oddwatch.plugins.formats import influx
from oddwatch.plugins.formats.records import MAX_COLUMNS, as_text, to_row

MAX_BYTES = 16 * 2**20
MAX_RECORDS = 100_000
"""The most bytes, and the most lines or objects, in one payload."""

MAX_ROW_BYTES = 128 * 2**20
"""About how large one payload's rows may be. Tags are repeated in each name, so rows outgrow the text."""

MAX_TAGS = 1_000
EXCERPT = 1_000

Record = TypeVar("Record")

_BARE = re.compile(r"[-+]?\.?[0-9][-+.0-9eE]*+|true|false", re.IGNORECASE)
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
        """As `decode`, for a sender that cannot be refused: too large a payload is a bad row."""
        try:
            return self.decode(body, arrival, tags)
        except TooLarge as error:
            return Payload(bad=[_bad(body, error)])

    def decode(
        self, body: bytes, arrival: datetime, tags: Mapping[str, str], precision: str | None = None
    ) -> Payload:
        """Read JSON (an object, an array or lines), a bare number, or line protocol.

        `tags` are what the transport knows, such as the topic. They are treated as line protocol's are.
        """
        if len(body) > MAX_BYTES:
            raise TooLarge(f"the payload is larger than {MAX_BYTES // 2**20} MiB")
        try:
            text = body.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            return Payload(bad=[_bad(body, "expected JSON or line protocol in UTF-8")])
        if _BARE.fullmatch(text):
            return _collect([text], partial(self._from_number, arrival, tags))
        if text.startswith(("{", "[")):
            return _collect(_json_records(text), partial(self._from_json, arrival, tags))
        read = partial(self._from_line, arrival, tags, precision or self.options.precision)
        return _collect(influx.lines(text), read)

    def _from_number(self, arrival: datetime, tags: Mapping[str, str], text: str) -> Part:
        values = to_row({"value": text}, self.context, arrival).values
        if isinstance(values.get("value"), str):
            raise ValueError("expected a number")
        return self._tagged(Row(arrival, values), tags, timed=False)

    def _from_json(self, arrival: datetime, tags: Mapping[str, str], record: object) -> Part:
        if isinstance(record, _Unparsed):
            record = orjson.loads(record.text)
        # A key that the config names must be there: a misspelt one would date every row by its arrival.
        row = to_row(record, self.context, None if self.options.time else arrival, self.options.time)
        return self._tagged(row, tags, timed=row.time is not arrival)

    def _from_line(self, arrival: datetime, tags: Mapping[str, str], precision: str, line: str) -> Part:
        point = influx.parse(line, precision)
        if len(point.measurement) > MAX_TAGS:
            raise ValueError(f"the measurement's name is longer than {MAX_TAGS:,} characters")
        if len(point.fields) > MAX_COLUMNS:
            raise ValueError(f"more than {MAX_COLUMNS:,} values")
        values: dict[str, float | str | None] = {}
        text, ignore = self.context.text_columns, self.context.ignore
        for key, value in point.fields.items():
            name = f"{point.measurement}.{key}"
            if key in text or name in text:
                values[key if key in text else name] = as_text(value)
            elif name not in ignore and point.measurement not in ignore:
                values[name] = value
        part = self._tagged(
            Row(point.time or arrival, values), {**tags, **point.tags}, point.time is not None
        )
        return part._replace(whole=False)

    def _tagged(self, row: Row, tags: Mapping[str, str], timed: bool) -> Part:
        """Tags become text values where the monitor asks for them, and else part of each name."""
        text, ignore = self.context.text_columns, self.context.ignore
        ending = suffix({tag: value for tag, value in tags.items() if tag not in text and tag not in ignore})
        if len(ending) > MAX_TAGS:
            raise ValueError(f"the tags are longer than {MAX_TAGS:,} characters")
        values: dict[str, float | str | None] = {tag: tags[tag] for tag in text if tag in tags}
        for name, value in row.values.items():
            values[name if name in text else name + ending] = value
        return Part(Row(row.time, values), whole=not ending, timed=timed)


class _Unparsed(NamedTuple):
    text: str


def _json_records(text: str) -> Iterable[object]:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError:
        # In JSON Lines each line closes its object, so one damaged line need not cost the others.
        if text.startswith("[") or text.partition("\n")[0].strip() == "{":
            return [_Unparsed(text)]
        return (_Unparsed(line[0]) for line in _JSON_LINE.finditer(text))
    return document if isinstance(document, list) else [document]


def _collect(records: Iterable[Record], read: Callable[[Record], Part]) -> Payload:
    taken = list(islice(records, MAX_RECORDS + 1))
    if len(taken) > MAX_RECORDS:
        raise TooLarge(f"the payload has more than {MAX_RECORDS:,} lines or objects")
    payload, size = Payload(), 0
    for record in taken:
        try:
            payload.parts.append(part := read(record))
            size += sum(len(name) + 80 for name in part.row.values)
        except orjson.JSONDecodeError as error:
            payload.bad.append(_bad(record, f"not JSON: {error}"))
        except ValueError as error:
            payload.bad.append(_bad(record, error))
        if size > MAX_ROW_BYTES:
            raise TooLarge("the payload has too many values: send smaller batches")
    return payload


def _bad(record: object, reason: object) -> BadRow:
    if isinstance(record, _Unparsed):
        record = record.text
    elif isinstance(record, bytes):
        record = record[:EXCERPT].decode(errors="backslashreplace")
    elif not isinstance(record, str):
        try:
            record = orjson.dumps(record).decode()
        except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes
            record = "(deeply nested JSON)"
    return BadRow(record[:EXCERPT], str(reason))
