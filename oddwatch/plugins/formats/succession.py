"""When the path holds another file than before: where the old one went, and what the new one repeats."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from oddwatch.plugins import Row
from oddwatch.plugins.columns import Columns

_SLACK_NS = 2 * 10**9  # compressing or copying a file may round its time


def _neighbours(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with suppress(OSError):
        for other in path.parent.iterdir():
            with suppress(OSError):
                if other != path and other.is_file():
                    yield other, other.stat()


def former_files(path: Path, inode: int, modified: int) -> list[Path]:
    """Files beside the path that may be what it held, renamed or copied; the likeliest first."""
    stem = path.name.partition(".")[0]
    folders = {path, path.resolve()}  # the path may be a link to the current file
    found = [
        (status.st_ino != inode, status.st_mtime_ns, other)
        for beside in folders
        for other, status in _neighbours(beside)
        if status.st_ino == inode
        or (other.name.startswith(stem) and status.st_mtime_ns > modified - _SLACK_NS)
    ]
    return [other for *_, other in sorted(found)[:20]]


def later_files(path: Path, former: Path) -> list[Path]:
    """The files rotated after `former`, oldest first: those named like it but for their digits."""

    def pattern(file: Path) -> str:
        return path.stem + re.sub("[0-9]+", "0", file.name.removeprefix(path.stem)).removesuffix(".gz")

    def age(file: Path, status: os.stat_result) -> tuple[int, int]:
        # Within one tick of the clock the name decides: pump.csv.1 is newer than .2, but dates count up.
        number = int("".join(re.findall("[0-9]", file.name.removeprefix(path.stem))) or 0)
        return status.st_mtime_ns, -number if number < 10_000 else number

    if not former.name.startswith(path.stem):
        return []
    since = age(former, former.stat())
    alike = [
        (age(other, status), other)
        for other, status in _neighbours(path)
        if other.name.startswith(path.stem) and pattern(other) == pattern(former)
    ]
    return [other for when, other in sorted(alike) if when > since]


def _digest(row: Row) -> str:
    return sha256(repr((row.time, sorted(row.values.items()))).encode()).hexdigest()[:16]


@dataclass
class Seen:
    """Enough of a file's rows to know them again in a file that was saved anew."""

    first: datetime
    first_digest: str
    newest: datetime
    newest_digest: str
    ties: int = 0  # rows at the newest time
    rows: int = 0
    lines: int = 0

    @classmethod
    def after(cls, seen: "Seen | None", rows: Sequence[Row], lines: int) -> "Seen | None":
        if rows:
            times = rows.times if isinstance(rows, Columns) else [row.time for row in rows]
            top = rows[times.index(max(times))]
            seen = seen or cls(rows[0].time, _digest(rows[0]), top.time, _digest(top))
            if top.time > seen.newest:
                seen.newest, seen.newest_digest, seen.ties = top.time, _digest(top), 0
            seen.ties += times.count(seen.newest)
            seen.rows += len(rows)
        if seen:
            seen.lines = lines
        return seen

    def repeated_in(self, rows: Iterable[Row]) -> bool:
        """Whether a file begins as this one did, or has its newest row among rows of other times."""
        for index, row in enumerate(rows):
            if (
                index == 0
                and row.time == self.first
                and (self.first < self.newest or _digest(row) == self.first_digest)
            ):
                return True
            if index > 0 and row.time == self.newest and _digest(row) == self.newest_digest:
                return True
        return False

    def drop_from(self, rows: Sequence[Row]) -> list[Row]:
        """The rows that are new. Counts the others off, so that no more are dropped than were seen."""
        fresh = []
        for row in rows:
            if self.rows and (row.time < self.newest or (row.time == self.newest and self.ties)):
                self.rows -= 1
                self.ties -= row.time == self.newest
            else:
                fresh.append(row)
        return fresh
