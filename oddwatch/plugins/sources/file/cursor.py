"""The file source's cursor, and the open files whose batches move it forward."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from oddwatch.plugins import Batch, Context
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.reader import Portion, Progress, Reader
from oddwatch.plugins.formats.stream import BLOCK, Signature, Stream, signature
from oddwatch.plugins.sources.file.resaved import Seen

_MAX_OPEN = 4


@dataclass
class Cursor:
    """Identifies a file by its content. Inodes will not do: editors change them, file systems reuse them."""

    progress: Progress = field(default_factory=Progress)
    fingerprint: str = ""
    inode: str = "0"  # `inode` and `modified` only speed the search; as text, since JSON limits integers
    modified: str = "0"
    seen: Seen | None = None
    repeats: Seen | None = None  # rows of the previous file that this one repeats
    left: Cursor | None = None  # the end of the last rotated file, to which a writer may still add
    left_path: str = ""
    followed: str = ""  # the inode that the path had when it was last read

    def dump(self) -> Any:
        return CURSOR.dump_python(self, mode="json")


CURSOR = TypeAdapter(Cursor)


class _Beginning(Stream):
    """A file as it was before it grew past `end`."""

    def __init__(self, path: Path, end: int) -> None:
        super().__init__(path)
        self._end = end

    def read(self, offset: int, size: int = BLOCK) -> bytes:
        return super().read(offset, max(min(size, self._end - offset), 0))


class OpenFiles:
    def __init__(self, options: FileOptions, context: Context) -> None:
        self._options, self._context = options, context
        self._readers: dict[Path, Reader] = {}
        self._said: set[str] = set()

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].stream.close()

    def reader(self, path: Path) -> Reader:
        """A reader of the file's current version. It stays open, so a compressed file is unpacked once."""
        reader = self._readers.pop(path, None)
        if reader and signature(reader.stream.status) != signature_of(path):
            reader.stream.close()
            reader = None
        if len(self._readers) >= _MAX_OPEN:
            self._readers.pop(next(iter(self._readers))).stream.close()
        self._readers[path] = reader or Reader(Stream(path), self._options, self._context, self._said)
        return self._readers[path]

    def holds(self, path: Path, cursor: Cursor) -> bool:
        return self.reader(path).fingerprint(cursor.progress.place) == cursor.fingerprint

    def progress_at(self, path: Path, offset: int, progress: Progress) -> Progress:
        """Read a text file again, from `progress` up to an offset."""
        with closing(_Beginning(path, offset)) as stream:
            reader = Reader(stream, self._options, self._context, self._said)
            for portion in portions_from(reader, reader.read(progress, True, True), True):
                progress = portion.progress
        return progress

    def batch(self, reader: Reader, cursor: Cursor, portion: Portion, more: bool = False) -> Batch:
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
            str(status.st_ino) if reader.stream.path == self._options.path else cursor.followed,
        )
        return Batch(rows, after.dump(), more or portion.more, list(bad.values()), units=portion.units)


def portions_from(reader: Reader, portion: Portion, final: bool) -> Iterator[Portion]:
    yield portion
    while portion.more:
        yield (portion := reader.read(portion.progress, final))


def signature_of(path: Path) -> Signature | None:
    try:
        return signature(path.stat())
    except OSError:
        return None
