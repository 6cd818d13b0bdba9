"""A file, followed through growth, rotation, truncation and being saved anew."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from oddwatch.plugins import BadRow, Batch, Context, RegisterSource, Row, Source, SourceError, hookimpl
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.reader import Portion, Progress, Reader
from oddwatch.plugins.formats.resaved import Seen
from oddwatch.plugins.formats.rotated import PACKED, Neighbours
from oddwatch.plugins.formats.stream import Damaged, Signature, Stream, signature

_MAX_OPEN = 4
_NOT_FOUND = "the file that was being read is not in or below its folder any more, or cannot be unpacked"


@dataclass
class Cursor:
    """Names a file by what it holds, not by its inode, which editors change and file systems reuse."""

    progress: Progress = field(default_factory=Progress)
    fingerprint: str = ""
    inode: str = "0"  # these two only narrow the search for a rotated file; as text, for JSON's sake
    modified: str = "0"
    seen: Seen | None = None
    repeats: Seen | None = None  # rows of the file before, which this one holds again
    left: "Cursor | None" = None  # the end of the last rotated file, to which a writer may still add
    left_path: str = ""
    followed: str = ""  # the inode that the path had when it was last read


_CURSOR = TypeAdapter(Cursor)


class FileSource(Source):
    """A CSV, TSV or JSON Lines file, followed as it grows; or a compressed or Parquet file, read whole."""

    class Options(FileOptions):
        pass

    options: Options
    poll = 1.0

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._readers: dict[Path, Reader] = {}
        self._former: Path | None = None  # the rotated file that the cursor is in
        self._starts: dict[Signature, datetime | None] = {}
        self._idle: tuple[Any, list[Signature | None], str | None] | None = None
        self._said: set[str] = set()

    def read(self, cursor: Any) -> Batch:
        files = self._signatures(cursor)
        if self._idle and self._idle[:2] == (cursor, files):
            if self._idle[2]:
                raise SourceError(self._idle[2])  # finding it out again may take a pass over the file
            return Batch()
        self._idle, batch = None, Batch()
        try:
            batch = self._read(Cursor() if cursor is None else _CURSOR.validate_python(cursor))
        except FileNotFoundError as error:
            raise SourceError(f"{self.options.path} does not exist") from error
        except OSError as error:
            raise SourceError(f"{self.options.path} cannot be read: {error.strerror or error}") from error
        except SourceError as error:
            message = f"{self.options.path}: {error}"
            self._idle = cursor, files, message
            raise SourceError(message) from error
        finally:
            if not batch.more:
                self.close()  # an open file would keep a deleted one's space, and on Windows block rotation
        if batch.cursor is None:
            self._idle = cursor, files, None
        return batch

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].stream.close()

    def _signatures(self, cursor: Any) -> list[Signature | None]:
        paths = filter(None, (self.options.path, self._former, cursor and cursor.get("left_path")))
        return [_signature(Path(path)) for path in paths]

    def _reader(self, path: Path) -> Reader:
        """A reader of the file as it is now. It stays open, so that a compressed file is unpacked once."""
        reader = self._readers.pop(path, None)
        if reader and signature(reader.stream.status) != _signature(path):
            reader.stream.close()
            reader = None
        if len(self._readers) >= _MAX_OPEN:
            self._readers.pop(next(iter(self._readers))).stream.close()
        self._readers[path] = reader or Reader(Stream(path), self.options, self.context, self._said)
        return self._readers[path]

    def _read(self, cursor: Cursor) -> Batch:
        path = self.options.path
        if late := self._read_left(cursor):
            return late
        if cursor.fingerprint and not (path.exists() and self._holds(path, cursor)):
            return self._read_rotated(cursor)
        self._former = None
        self._starts.clear()
        reader = self._reader(path)
        return self._batch(reader, cursor, reader.read(cursor.progress, self.context.once))

    def _read_left(self, cursor: Cursor) -> Batch | None:
        """What a writer has added to the last rotated file since reading left it."""
        if (left := cursor.left) is None:
            return None
        with suppress(OSError, SourceError):
            path = Path(cursor.left_path)
            if path.stat().st_size > left.progress.place.offset and self._holds(path, left):
                reader = self._reader(path)
                batch = self._batch(reader, left, reader.read(left.progress, False), more=True)
                if batch.cursor is not None:
                    return replace(batch, cursor={**_dump(cursor), "left": batch.cursor})
        return None

    def _read_rotated(self, cursor: Cursor) -> Batch:
        """The rest of the cursor's file, or else the start of the next one."""
        path, neighbours = self.options.path, Neighbours(self.options.path, int(cursor.inode))
        tries = filter(None, (self._former, *neighbours.former(int(cursor.modified))))
        self._former = former = next((file for file in tries if self._was(file, cursor)), None)
        later, unreadable = self._later_files(neighbours, cursor)
        lost = None if former else _NOT_FOUND
        if former:
            # Until the next file is written to, the writer may be in the middle of a line of this one.
            done = bool(later or (path.exists() and path.stat().st_size))
            reader = self._reader(former)
            try:
                portion = reader.read(cursor.progress, done or self.context.once, done)
                if (batch := self._batch(reader, cursor, portion, more=True)).cursor is not None:
                    return batch
            except Damaged as error:
                lost = f"{former.name}: {error}"
        for file in (*later, path):
            # Each unreadable file is reported with the first file that was written after it.
            until = math.inf if file == path else file.stat().st_mtime_ns
            if first := self._begin(file, cursor, lost, [why for at, why in unreadable if at <= until]):
                return first
        return Batch()

    def _holds(self, path: Path, cursor: Cursor) -> bool:
        return self._reader(path).fingerprint(cursor.progress.place) == cursor.fingerprint

    def _was(self, path: Path, cursor: Cursor) -> bool:
        with suppress(OSError, SourceError):  # a neighbour that cannot be read is not the one
            return self._holds(path, cursor)
        return False

    def _later_files(
        self, neighbours: Neighbours, cursor: Cursor
    ) -> tuple[list[Path], list[tuple[int, str]]]:
        """The files rotated after the cursor's, oldest first; and when and why others are unreadable.

        Their first rows give the order: numbers count up or down, and compressing may renew a file's time.
        """
        modified, seen = int(cursor.modified), cursor.seen
        since = min(modified, int(seen.newest.timestamp()) * 10**9) if seen else modified
        later, unreadable = [], []
        for file, status in neighbours.series(self._former, since):
            try:
                start = self._start(file, signature(status), cursor)
            except (PermissionError, SourceError) as error:
                if status.st_mtime_ns > modified:
                    unreadable.append((status.st_mtime_ns, f"{file.name}: {error}"))
                continue
            if start and (start, status.st_mtime_ns) > (seen.first if seen else start, modified):
                later.append((start, status.st_mtime_ns, file))
        return [file for *_, file in sorted(later)], unreadable

    def _start(self, path: Path, version: Signature, cursor: Cursor) -> datetime | None:
        """The time of a rotated file's first row."""
        if version not in self._starts:
            reader = self._reader(path)
            if PACKED.fullmatch(path.suffix) and not reader.stream.compressed:
                raise Damaged("only gzip, xz and bzip2 can be unpacked")
            rows = reader.read(cursor.progress.for_next_file(), True, True).rows
            self._starts[version] = rows[0].time if rows else None
        return self._starts[version]

    def _begin(self, path: Path, old: Cursor, lost: str | None, skipped: list[str]) -> Batch | None:
        """The first batch of a file that follows another; None while it has no rows.

        `lost` is why the other could not be finished, and `skipped` why files between them are not read.
        """
        reader, rotated = self._reader(path), path != self.options.path
        progress, final = old.progress.for_next_file(), rotated or self.context.once
        portion = reader.read(progress, final, rotated)
        if not (portion.rows or portion.more):
            return None

        def rows() -> Iterator[Row]:
            # Damage in a rotated file is reported when reading gets there.
            with suppress(Damaged) if rotated else nullcontext():
                yield from _all_rows(reader, portion, final)

        # If the last file was caught half rewritten, the one before it is the fuller record.
        known = old.repeats or old.seen
        if old.repeats and old.seen and old.seen.newest >= old.repeats.newest:
            known = old.seen
        elif old.repeats and old.seen:
            old.repeats.rows += old.seen.rows
        cursor, gap = Cursor(progress), None
        if known and known.repeated_in(rows()):
            cursor.repeats, newest = known, known.newest.isoformat()
            self.context.log.info("%s was saved anew; rows up to %s are not read again", path, newest)
            if late := known.inserted_in(rows()):
                known.rows += late
                gap = (
                    f"it was saved anew with {late:,} more row{'s' * (late > 1)} up to {newest}, which "
                    "cannot be told from those read before and are skipped; add late rows at the end"
                )
        elif skipped or (lost and not (known and known.continued_by(portion.rows))):
            after = known.newest.isoformat() if known else f"line {old.progress.place.line}"
            gap = f"rows after {after} may be lost: {'; '.join(skipped) or lost:.1000}"
        # A writer stays only with a file that was renamed. A copy that grows is an archive.
        if self._former and not (lost or cursor.repeats) and _inode(self._former) == old.followed:
            cursor.left, cursor.left_path = replace(old, left=None, left_path=""), str(self._former)
        batch = self._batch(reader, cursor, portion, more=rotated)
        if gap is None:
            return batch
        self.context.log.warning("%s: %s", self.options.path.name, gap)
        return replace(batch, bad=[BadRow(self.options.path.name, gap), *batch.bad])

    def _batch(self, reader: Reader, cursor: Cursor, portion: Portion, more: bool = False) -> Batch:
        place, rows, bad = portion.progress.place, portion.rows, portion.bad
        if place.offset == cursor.progress.place.offset or not (rows or bad or portion.more or cursor.seen):
            return Batch()
        seen, repeats = Seen.after(cursor.seen, rows, place.line), cursor.repeats
        if repeats:
            rows = repeats.drop_from(rows)
            bad = {line: row for line, row in bad.items() if line > repeats.lines}
            if not portion.more and seen and (not repeats.rows or seen.newest >= repeats.newest):
                repeats = None
        status = reader.stream.status
        after = Cursor(
            portion.progress,
            reader.fingerprint(place),
            str(status.st_ino),
            str(status.st_mtime_ns),
            seen,
            repeats,
            cursor.left,
            cursor.left_path,
            str(status.st_ino) if reader.stream.path == self.options.path else cursor.followed,
        )
        return Batch(rows, _dump(after), more or portion.more, list(bad.values()))


def _inode(path: Path) -> str:
    return str(path.stat().st_ino)


def _dump(cursor: Cursor) -> Any:
    return _CURSOR.dump_python(cursor, mode="json")


def _all_rows(reader: Reader, portion: Portion, final: bool) -> Iterator[Row]:
    yield from portion.rows
    while portion.more:
        portion = reader.read(portion.progress, final)
        yield from portion.rows


def _signature(path: Path) -> Signature | None:
    try:
        return signature(path.stat())
    except OSError:
        return None


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("file", FileSource)
