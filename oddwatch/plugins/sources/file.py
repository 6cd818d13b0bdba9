"""A file, followed through growth, rotation, truncation and being saved anew."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from oddwatch.plugins import Batch, Context, RegisterSource, Row, Source, SourceError, hookimpl
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.reader import Portion, Progress, Reader
from oddwatch.plugins.formats.stream import Signature, Stream, signature
from oddwatch.plugins.formats.succession import Seen, former_files, later_files


@dataclass
class Cursor:
    """Names a file by what it holds, not by its inode, which editors change and file systems reuse."""

    progress: Progress = field(default_factory=Progress)
    fingerprint: str = ""
    inode: str = "0"  # these two only narrow the search for a rotated file; as text, for JSON's sake
    modified: str = "0"
    seen: Seen | None = None
    repeats: Seen | None = None  # rows of the file before, which this one holds again


_CURSOR = TypeAdapter(Cursor)


class FileSource(Source):
    """A CSV, TSV or JSON Lines file, followed as it grows; or a gzipped or Parquet file, read whole."""

    class Options(FileOptions):
        pass

    options: Options
    poll = 1.0

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._readers: dict[Path, Reader] = {}
        self._former: Path | None = None  # the rotated file that the cursor is in
        self._idle: tuple[Any, list[Signature | None], str | None] | None = None
        self._said: set[str] = set()

    def read(self, cursor: Any) -> Batch:
        files = self._signatures()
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

    def _signatures(self) -> list[Signature | None]:
        paths = filter(None, (self.options.path, self._former))
        return [_signature(path) for path in paths]

    def _reader(self, path: Path) -> Reader:
        """A reader of the file as it is now."""
        reader = self._readers.get(path)
        if reader is None or signature(reader.stream.status) != _signature(path):
            self.close()
            reader = self._readers[path] = Reader(Stream(path), self.options, self.context, self._said)
        return reader

    def _read(self, cursor: Cursor) -> Batch:
        path, once = self.options.path, self.context.once
        if not cursor.fingerprint or (path.exists() and self._holds(path, cursor)):
            self._former = None
            reader = self._reader(path)
            return self._batch(reader, cursor, reader.read(cursor.progress, once))
        self._former = self._find_former(cursor)
        following = [path]
        if self._former:
            following = [*later_files(path, self._former), path]
            # Until the next file is written to, the writer may still be adding to this one.
            done = any(file.exists() and file.stat().st_size for file in following)
            reader = self._reader(self._former)
            batch = self._batch(reader, cursor, reader.read(cursor.progress, done or once, done), more=True)
            if batch.cursor is not None:
                return batch
        for file in following:
            if first := self._begin(file, cursor):
                return first
        return Batch()

    def _holds(self, path: Path, cursor: Cursor) -> bool:
        return self._reader(path).fingerprint(cursor.progress.place) == cursor.fingerprint

    def _find_former(self, cursor: Cursor) -> Path | None:
        for path in former_files(self.options.path, int(cursor.inode), int(cursor.modified)):
            with suppress(OSError, SourceError):  # a neighbour that cannot be read is not the one
                if self._holds(path, cursor):
                    return path
        return None

    def _begin(self, path: Path, old: Cursor) -> Batch | None:
        """The first batch of a file that follows another; None while it has no rows."""
        reader, rotated = self._reader(path), path != self.options.path
        progress, final = old.progress.for_next_file(), rotated or self.context.once
        portion = reader.read(progress, final, rotated)
        if not (portion.rows or portion.more):
            return None
        # If the last file was caught half rewritten, the one before it is the fuller record.
        known = old.repeats or old.seen
        if old.repeats and old.seen and old.seen.newest >= old.repeats.newest:
            known = old.seen
        elif old.repeats and old.seen:
            old.repeats.rows += old.seen.rows
        repeats = known if known and known.repeated_in(_all_rows(reader, portion, final)) else None
        if repeats:
            self.context.log.info("%s was saved anew; rows up to %s are not read again", path, repeats.newest)
        return self._batch(reader, Cursor(progress, repeats=repeats), portion, more=rotated)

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
        )
        return Batch(rows, _CURSOR.dump_python(after, mode="json"), more or portion.more, list(bad.values()))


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
