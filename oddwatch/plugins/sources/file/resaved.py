"""Recognises the rows that were already read, when a file is saved or exported anew."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from itertools import islice

from oddwatch.clock import to_micros
from oddwatch.plugins import Row
from oddwatch.plugins.columns import Columns


def digest(row: Row) -> str:
    return sha256(repr((row.time, sorted(row.values.items()))).encode()).hexdigest()[:16]


@dataclass
class Seen:
    """A summary of the rows read from a file, enough to recognise them in a new version of it."""

    first: datetime
    first_digest: str
    newest: datetime
    newest_digest: str
    ties: int = 0  # rows at the newest time
    rows: int = 0
    lines: int = 0
    last_digest: str = ""

    @classmethod
    def after(cls, seen: Seen | None, rows: Sequence[Row], lines: int) -> Seen | None:
        if rows:
            times = (
                rows.times.tolist() if isinstance(rows, Columns) else [to_micros(row.time) for row in rows]
            )
            top = rows[times.index(max(times))]
            seen = seen or cls(rows[0].time, digest(rows[0]), top.time, digest(top))
            if top.time > seen.newest:
                seen.newest, seen.newest_digest, seen.ties = top.time, digest(top), 0
            seen.ties += times.count(to_micros(seen.newest))
            seen.rows, seen.last_digest = seen.rows + len(rows), digest(rows[-1])
        if seen:
            seen.lines = lines
        return seen

    def repeated_in(self, rows: Iterable[Row]) -> bool:
        """Whether a file begins as this one did, or has its newest row among rows of other times."""
        for index, row in enumerate(rows):
            if (
                index == 0
                and row.time == self.first
                and (self.first < self.newest or digest(row) == self.first_digest)
            ):
                return True
            if index > 0 and row.time == self.newest and digest(row) == self.newest_digest:
                return True
        return False

    def continued_by(self, rows: Sequence[Row]) -> bool:
        """Whether a file's first rows come when the next ones were due, so that none can be missing."""
        steps = self.rows // max(self.ties, 1) - 1
        if not rows or steps < 1:  # a file that only ever holds the latest reading has no step
            return bool(rows) and rows[0].time == rows[-1].time
        return rows[0].time - self.newest <= 1.5 * (self.newest - self.first) / steps

    def inserted_in(self, rows: Iterable[Row]) -> int:
        """How many old rows a file has gained above the row that was read last."""
        old = (row for row in rows if row.time <= self.newest)
        ends = enumerate(islice(old, max(self.rows - 1, 0), None))
        return next((gained for gained, row in ends if digest(row) == self.last_digest), 0)

    def drop_from(self, rows: Sequence[Row]) -> list[Row]:
        """The rows that are new. Dropped rows are counted down, so no more are dropped than were seen."""
        fresh = []
        for row in rows:
            if self.rows and (row.time < self.newest or (row.time == self.newest and self.ties)):
                self.rows -= 1
                self.ties -= row.time == self.newest
            else:
                fresh.append(row)
        return fresh
