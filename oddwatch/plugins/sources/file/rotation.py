"""Reads on when a file was rotated or replaced: the rest of the old one, then each later one."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from oddwatch.plugins import BadRow, Batch, Context, Row, SourceError
from oddwatch.plugins.formats.stream import Damaged, Signature, signature
from oddwatch.plugins.sources.file.cursor import Cursor, OpenFiles, portions_from
from oddwatch.plugins.sources.file.neighbours import PACKED, Neighbours

_NOT_FOUND = "the file that was being read is not in or below its folder any more, or cannot be unpacked"


class Rotation:
    def __init__(self, path: Path, files: OpenFiles, context: Context) -> None:
        self._path, self._files, self._context = path, files, context
        self.former: Path | None = None  # the rotated file that the cursor is in
        self._starts: dict[Signature, datetime | None] = {}

    def reset(self) -> None:
        self.former = None
        self._starts.clear()

    def read_late_rows(self, cursor: Cursor) -> Batch | None:
        """Rows that a writer has added to the last rotated file since it was finished."""
        if (left := cursor.left) is None:
            return None
        with suppress(OSError, SourceError):
            path = Path(cursor.left_path)
            if path.stat().st_size > left.progress.place.offset and self._files.holds(path, left):
                reader = self._files.reader(path)
                batch = self._files.batch(reader, left, reader.read(left.progress, False), more=True)
                if batch.cursor is not None:
                    return replace(batch, cursor={**cursor.dump(), "left": batch.cursor})
        return None

    def read(self, cursor: Cursor) -> Batch:
        """The rest of the cursor's file, or else the start of the next one."""
        path, neighbours = self._path, Neighbours(self._path, int(cursor.inode))
        tries = filter(None, (self.former, *neighbours.former(int(cursor.modified))))
        self.former = former = next((file for file in tries if self._was(file, cursor)), None)
        later, unreadable = self._later_files(neighbours, cursor)
        lost = None if former else _NOT_FOUND
        if former:
            # Until the next file is written to, the writer may be in the middle of a line of this one.
            done = bool(later or (path.exists() and path.stat().st_size))
            reader = self._files.reader(former)
            try:
                portion = reader.read(cursor.progress, done or self._context.once, done)
                if (batch := self._files.batch(reader, cursor, portion, more=True)).cursor is not None:
                    return batch
            except Damaged as error:
                lost = f"{former.name}: {error}"
        for file in (*later, path):
            # Each unreadable file is reported with the first file that was written after it.
            until = math.inf if file == path else file.stat().st_mtime_ns
            if first := self._begin(file, cursor, lost, [why for at, why in unreadable if at <= until]):
                return first
        return Batch()

    def _was(self, path: Path, cursor: Cursor) -> bool:
        with suppress(OSError, SourceError):  # a neighbour that cannot be read is not the one
            return self._files.holds(path, cursor)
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
        for file, status in neighbours.series(self.former, since):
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
            reader = self._files.reader(path)
            if PACKED.fullmatch(path.suffix) and not reader.stream.compressed:
                raise Damaged("only gzip, xz and bzip2 can be unpacked")
            rows = reader.read(cursor.progress.for_next_file(), True, True).rows
            self._starts[version] = rows[0].time if rows else None
        return self._starts[version]

    def _begin(self, path: Path, old: Cursor, lost: str | None, skipped: list[str]) -> Batch | None:
        """The first batch of a file that follows another; None while it has no rows.

        `lost` is why the other could not be finished, and `skipped` why files between them are not read.
        """
        reader, rotated = self._files.reader(path), path != self._path
        progress, final = old.progress.for_next_file(), rotated or self._context.once
        portion = reader.read(progress, final, rotated)
        if not (portion.rows or portion.more):
            return None

        def rows() -> Iterator[Row]:
            # Damage in a rotated file is reported when reading gets there.
            with suppress(Damaged) if rotated else nullcontext():
                for each in portions_from(reader, portion, final):
                    yield from each.rows

        # If the last file was read while half rewritten, the one before it knows more of the old rows.
        known = old.repeats or old.seen
        if old.repeats and old.seen and old.seen.newest >= old.repeats.newest:
            known = old.seen
        elif old.repeats and old.seen:
            old.repeats.rows += old.seen.rows
        cursor, gap = Cursor(progress), None
        if known and known.repeated_in(rows()):
            cursor.repeats, newest = known, known.newest.isoformat()
            self._context.log.info("%s was saved anew; rows up to %s are not read again", path, newest)
            if late := known.inserted_in(rows()):
                known.rows += late
                gap = (
                    f"it was saved anew with {late:,} more row{'s' * (late > 1)} up to {newest}, which "
                    "cannot be told from those read before and are skipped; add late rows at the end"
                )
        elif skipped or (lost and not (known and known.continued_by(portion.rows))):
            after = known.newest.isoformat() if known else f"line {old.progress.place.line}"
            gap = f"rows after {after} may be lost: {'; '.join(skipped) or lost:.1000}"
        # Keep following only a renamed file, which a writer may have open. A growing copy is an archive.
        if self.former and not (lost or cursor.repeats) and str(self.former.stat().st_ino) == old.followed:
            cursor.left, cursor.left_path = replace(old, left=None, left_path=""), str(self.former)
        batch = self._files.batch(reader, cursor, portion, more=rotated)
        if gap is None:
            return batch
        self._context.log.warning("%s: %s", self._path.name, gap)
        return replace(batch, bad=[BadRow(self._path.name, gap), *batch.bad])
