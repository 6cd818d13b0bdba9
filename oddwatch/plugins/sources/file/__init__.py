"""A file, followed through growth, rotation, truncation and being saved anew; or a folder of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oddwatch.plugins import Batch, Context, RegisterSource, Source, SourceError, hookimpl
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.stream import Signature
from oddwatch.plugins.sources.file.cursor import CURSOR, Cursor, OpenFiles, signature_of
from oddwatch.plugins.sources.file.folder import Folder
from oddwatch.plugins.sources.file.ledger import is_ledger
from oddwatch.plugins.sources.file.listing import names_many
from oddwatch.plugins.sources.file.rotation import Rotation


class FileSource(Source):
    """CSV, TSV, JSON Lines, Parquet or Excel files, followed as they grow and as new ones appear."""

    Options = FileOptions
    options: FileOptions
    poll = 1.0

    def __init__(self, options: FileOptions, context: Context, also: Sequence[Path] = ()) -> None:
        """`also` are further files, folders or globs, to be read together with `options.path`."""
        super().__init__(options, context)
        self._also = also
        self._files = OpenFiles(options, context)
        self._rotation = Rotation(options.path, self._files, context)
        self._folder = Folder([options.path, *also], self._files, context)
        # The cursor, the files' signatures and the error of the last read, if it gave nothing.
        self._idle: tuple[Any, list[Signature | None], str | None] | None = None

    def read(self, cursor: Any) -> Batch:
        batch = Batch()
        try:
            batch = self._read_many(cursor) or self._read_one(cursor)
        finally:
            if not batch.more:
                self.close()  # an open file would keep a deleted one's space, and on Windows block rotation
        return batch

    def _read_many(self, cursor: Any) -> Batch | None:
        """None if there is just one file. A ledger is kept even then, in case `path` is widened again."""
        path = self.options.path
        if not (self._also or is_ledger(cursor) or names_many(path)):
            return None
        try:
            return self._folder.read(cursor)
        except FileNotFoundError as error:
            folder = os.path.isdir(path)  # noqa: PTH112
            if cursor and not is_ledger(cursor) and not folder:  # a name with `[`, between rotations
                return None
            problem = "has no data file yet" if folder else "matches no file"
            raise SourceError(f"{path} {problem}") from error
        except SourceError as error:
            raise SourceError(f"{path}: {error}") from error

    def _read_one(self, cursor: Any) -> Batch:
        files = self._signatures(cursor)
        if self._idle and self._idle[:2] == (cursor, files):
            if self._idle[2]:
                raise SourceError(self._idle[2])  # finding the error again may mean reading the whole file
            return Batch()
        self._idle = None
        try:
            batch = self._read(Cursor() if cursor is None else CURSOR.validate_python(cursor))
        except FileNotFoundError as error:
            raise SourceError(f"{self.options.path} does not exist") from error
        except OSError as error:
            raise SourceError(f"{self.options.path} cannot be read: {error.strerror or error}") from error
        except SourceError as error:
            message = f"{self.options.path}: {error}"
            self._idle = cursor, files, message
            raise SourceError(message) from error
        if batch.cursor is None:
            self._idle = cursor, files, None
        return batch

    def close(self) -> None:
        self._files.close()

    def _signatures(self, cursor: Any) -> list[Signature | None]:
        paths = filter(None, (self.options.path, self._rotation.former, cursor and cursor.get("left_path")))
        return [signature_of(Path(path)) for path in paths]

    def _read(self, cursor: Cursor) -> Batch:
        path = self.options.path
        if late := self._rotation.read_late_rows(cursor):
            return late
        if cursor.fingerprint and not (path.exists() and self._files.holds(path, cursor)):
            return self._rotation.read(cursor)
        self._rotation.reset()
        reader = self._files.reader(path)
        return self._files.batch(reader, cursor, reader.read(cursor.progress, self.context.once))


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("file", FileSource)
