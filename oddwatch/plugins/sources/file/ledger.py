"""The cursor for many files: what has been read of each."""

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from oddwatch.clock import to_datetime, to_micros
from oddwatch.plugins.formats.chunk import Place
from oddwatch.plugins.formats.reader import Progress, Reader
from oddwatch.plugins.formats.wallclock import WallClock
from oddwatch.plugins.formats.years import Years
from oddwatch.plugins.sources.file.cursor import CURSOR, Cursor

PROGRESS = TypeAdapter(Progress)
DIGITS = 10  # of a digest that are kept; it is only compared with those of the same time
ANY_SERIES = (0, 2**32)
TEXT_FORMATS = (None, "delimited", "jsonl")  # these grow by lines, and their offsets count bytes


class Entry(NamedTuple):
    """What has been read of one file. Until it has `rows`, times and series are those of a first look."""

    state: Literal["waiting", "unended", "done", "failed"] = "waiting"  # unended: but for its last line
    stamp: int = 0  # when it was last looked at
    family: int = 0  # the same in files that are known to repeat each other's rows
    rows: int = 0
    oldest: int = 0  # in microseconds
    newest: int = 0
    ties: int = 0  # rows at the newest time
    oldest_digest: str = ""
    newest_digest: str = ""
    low: int = ANY_SERIES[0]  # the range of the hashes of its entities' names
    high: int = ANY_SERIES[1]
    ended: bool = False  # it was once read to its end, so older rows that follow are late ones
    format: Any = None  # with the next three: the end of the last portion that was begun
    offset: int = 0
    line: int = 0
    fingerprint: str = ""
    mark: str = ""  # a `Progress` to go on from; dropped, to save space, once the file is unlikely to grow
    marked: int = 0  # rows before the mark
    inode: int = 0  # these two help to find a rotated file; 0 where there is none to look for
    modified: int = 0
    rotated: bool = False  # it is followed although its name does not match
    error: str = ""  # why it cannot be read
    reported: bool = False
    unordered: bool = False  # its times have gone back, as where one series follows another

    def is_in(self, reader: Reader) -> bool:
        return reader.fingerprint(Place(self.format, self.offset)).startswith(self.fingerprint)

    def resumed(self, reader: Reader, stamp: int) -> Entry:
        """The entry for a new version of its file, which holds all that was read."""
        grown = self.format in TEXT_FORMATS and reader.stream.read(self.offset, 1)
        unread = grown or (self.mark and self.state != "done")
        return self._replace(state="waiting" if unread else "done", stamp=stamp)

    def overlaps(self, other: Entry) -> bool:
        """Whether the two may have a row in common."""
        return (
            self.oldest <= other.newest
            and other.oldest <= self.newest
            and self.low <= other.high
            and other.low <= self.high
        )

    def same_series(self, other: Entry) -> bool:
        return self.low == other.low or self.high == other.high


@dataclass
class Ledger:
    """Entries by file name. Those of files that are gone stay, to recognise their rows in other files."""

    series: list[str]  # the columns that name a row's entity
    entries: dict[str, Entry] = field(default_factory=dict)
    start: Progress = field(default_factory=Progress)  # the header and formats that the files have shown

    def start_of(self, entry: Entry) -> Progress:
        """Where to read a file from. Its times come out as at the first look, whatever was read since."""
        oldest = to_datetime(entry.oldest)
        return replace(self.start, clock=WallClock(oldest), years=Years(oldest.replace(tzinfo=None)))


class _Packed:
    """Entries as compact text. The last result is kept, since the next is mostly the same."""

    def __init__(self) -> None:
        self._text, self._entries = "", dict[str, Entry]()

    def pack(self, entries: dict[str, Entry]) -> str:
        if entries != self._entries:
            columns = list(zip(*((name, *entry) for name, entry in entries.items()), strict=True))
            packed = zlib.compress(json.dumps(columns, separators=(",", ":")).encode())
            self._text, self._entries = b64encode(packed).decode(), entries
        return self._text

    def unpack(self, text: str) -> dict[str, Entry]:
        if text != self._text:
            columns = json.loads(zlib.decompress(b64decode(text))) if text else []
            self._text, self._entries = text, {name: Entry(*own) for name, *own in zip(*columns, strict=True)}
        return self._entries


class Cursors:
    """Turns ledgers into cursors and back. Entries that rest are packed apart from those that change."""

    def __init__(self, series: list[str]) -> None:
        self._series, self._active, self._resting = series, _Packed(), _Packed()

    def dump(self, ledger: Ledger) -> Any:
        return {
            "active": self._active.pack({name: e for name, e in ledger.entries.items() if e.mark}),
            "resting": self._resting.pack({name: e for name, e in ledger.entries.items() if not e.mark}),
            "series": self._series,
            "start": PROGRESS.dump_python(ledger.start, mode="json"),
        }

    def load(self, cursor: Any) -> Ledger:
        if not is_ledger(cursor):
            return self._of_one_file(Cursor() if cursor is None else CURSOR.validate_python(cursor))
        entries = self._resting.unpack(cursor["resting"]) | self._active.unpack(cursor["active"])
        if cursor["series"] != self._series:
            entries = {n: e._replace(low=ANY_SERIES[0], high=ANY_SERIES[1]) for n, e in entries.items()}
        return Ledger(self._series, entries, PROGRESS.validate_python(cursor["start"]))

    def _of_one_file(self, cursor: Cursor) -> Ledger:
        """The cursor does not name its file, which is therefore recognised as a renamed one would be."""
        ledger = Ledger(self._series, start=cursor.progress.for_next_file())
        former = Cursor(fingerprint="unknown", seen=cursor.repeats)
        for own in cursor, cursor.left, former:
            if own and (seen := own.seen):
                place, rows = own.progress.place, max(seen.rows, 1)
                entry = Entry(
                    rows=rows,
                    oldest=to_micros(seen.first),
                    newest=to_micros(seen.newest),
                    ties=seen.ties,
                    oldest_digest=seen.first_digest[:DIGITS],
                    newest_digest=seen.newest_digest[:DIGITS],
                    format=place.format,
                    offset=place.offset,
                    line=place.line,
                    fingerprint=own.fingerprint,
                    mark=PROGRESS.dump_json(own.progress).decode(),
                    marked=rows,
                )
                ledger.entries[former_name("", entry)] = entry
        return ledger


def is_ledger(cursor: Any) -> bool:
    return cursor is not None and "resting" in cursor


def former_name(name: str, entry: Entry) -> str:
    """A key, which no file can have, for an entry whose file has been replaced."""
    return f"{name}\0{entry.fingerprint}"
