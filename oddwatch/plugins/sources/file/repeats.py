"""Finds the rows of a file that other files have given already."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from oddwatch.clock import to_micros
from oddwatch.plugins import Row
from oddwatch.plugins.columns import Columns, from_cells
from oddwatch.plugins.sources.file.ledger import DIGITS, Entry
from oddwatch.plugins.sources.file.resaved import digest

Ints = NDArray[np.int64]

_UNRELATED_ROWS = 1_000  # files that have run side by side this long with no row in common are not compared


def times_of(rows: Sequence[Row]) -> Ints:
    return (
        rows.times if isinstance(rows, Columns) else np.array([to_micros(row.time) for row in rows], np.int64)
    )


def hashes_of(rows: Sequence[Row]) -> Ints:
    """Equal for equal rows, whatever the order of their columns. They hold only within this process."""
    if not isinstance(rows, Columns):
        tables = (rows[at : at + 200] for at in range(0, len(rows), 200))  # sparse rows make wide tables
        return np.concatenate([np.empty(0, np.int64), *(hashes_of(_as_columns(table)) for table in tables)])
    cells = _mix(_mix((rows.values + 0.0).view(np.int64)) ^ np.array(list(map(hash, rows.names)), np.int64))
    total: Ints = _mix(rows.times) + np.where(np.isnan(rows.values), 0, cells).sum(axis=1)
    for name, column in rows.texts.items():
        total += np.array([0 if cell is None else hash((name, cell)) for cell in column], np.int64)
    return total


def _mix(bits: Ints) -> Ints:
    mixed = bits.view(np.uint64)
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(factor)
    return mixed.view(np.int64)


def _as_columns(rows: Sequence[Row]) -> Columns:
    names = {name for row in rows for name in row.values}
    return from_cells(times_of(rows).tolist(), {n: [row.values.get(n) for row in rows] for n in names})[0]


def with_rows(entry: Entry, rows: Sequence[Row], series: Sequence[str]) -> Entry:
    """The entry after these rows of its file."""
    if not rows:
        return entry
    times = times_of(rows)
    oldest, newest, first = int(times.min()), int(times.max()), not entry.rows
    if (not first and oldest < entry.newest) or (np.diff(times) < 0).any():
        entry = entry._replace(unordered=True)
    if first or oldest < entry.oldest:
        entry = entry._replace(oldest=oldest, oldest_digest=digest(rows[int(times.argmin())])[:DIGITS])
    if first or newest > entry.newest:
        entry = entry._replace(
            newest=newest, newest_digest=digest(rows[int(times.argmax())])[:DIGITS], ties=0
        )
    columns = [rows.text(n) if isinstance(rows, Columns) else [r.values.get(n) for r in rows] for n in series]
    keys = [crc32(ascii(key).encode()) for key in set(zip(*columns, strict=True))] or [0]
    keys += [] if first else [entry.low, entry.high]
    ties = entry.ties + int((times == entry.newest).sum())
    return entry._replace(rows=entry.rows + len(rows), ties=ties, low=min(keys), high=max(keys))


def survey(portions: Iterable[Sequence[Row]], gone: dict[str, Entry]) -> tuple[set[str], Counter[str], int]:
    """The gone files whose oldest or newest row a file holds, its rows in each one's span, and its end."""
    ends = {(e.oldest, e.oldest_digest) for e in gone.values()}
    ends |= {(e.newest, e.newest_digest) for e in gone.values()}
    found, inside, newest = set(), Counter[str](), -(2**62)
    for rows in portions:
        times = times_of(rows)
        newest = int(times.max(initial=newest))
        for at in np.flatnonzero(np.isin(times, [time for time, _ in ends])).tolist():
            found.add((int(times[at]), digest(rows[at])[:DIGITS]))
        inside.update(
            {name: int(((e.oldest <= times) & (times < e.newest)).sum()) for name, e in gone.items()}
        )
    shared = {
        n for n, e in gone.items() if {(e.oldest, e.oldest_digest), (e.newest, e.newest_digest)} & found
    }
    return shared, inside, newest


@dataclass
class Part:
    """One file's share of a batch."""

    name: str
    rows: Sequence[Row]
    before: Entry
    span: Entry  # of these rows alone
    fresh: NDArray[np.bool_]


def drop_repeats(
    parts: Sequence[Part],
    entries: dict[str, Entry],
    present: Container[str],
    read_before: Callable[[str], tuple[Ints, Ints] | None],
) -> None:
    """Clear `fresh` for the rows that another file gave, and note in `entries` which files are related.

    `read_before` gives the times and hashes of the rows that were read from a file, or None if it is gone.
    """
    start, end = min(part.span.oldest for part in parts), max(part.span.newest for part in parts)
    near = {n: e for n, e in entries.items() if e.rows and e.oldest <= end and start <= e.newest}
    compared = set()
    for part in parts:
        for name, other in near.items():
            if name != part.name and part.span.overlaps(other) and not _unrelated(part, other):
                compared |= {name, part.name}
        if any(other is not part and part.span.overlaps(other.span) for other in parts):
            compared.add(part.name)
    # A file may hold a row twice. It is given as often as the file that has it most often has it.
    counts, given = {name: Counter[int]() for name in compared}, dict[int, tuple[int, str]]()
    gone = []
    for name in sorted(compared & near.keys()):
        if name in present and (before := read_before(name)):
            times, hashes = before
            counts[name].update(hashes[(start <= times) & (times <= end)].tolist())
            given |= {row: (n, name) for row, n in counts[name].items() if n > given.get(row, (0,))[0]}
        else:
            gone.append(name)
    for part in (part for part in parts if part.name in compared):
        own, related = counts[part.name], {part.name}
        for at, row in enumerate(hashes_of(part.rows).tolist()):
            own[row] += 1
            if row in given and own[row] <= given[row][0]:
                part.fresh[at] = False
                related.add(given[row][1])
            else:
                given[row] = own[row], part.name
        relate(entries, related)
        for name in gone:
            if name != part.name and entries[name].family == entries[part.name].family:
                part.fresh &= ~_within(part, entries[name])


def relate(entries: dict[str, Entry], names: set[str]) -> None:
    family = min(entries[name].family for name in names)
    entries.update({name: entries[name]._replace(family=family) for name in names})


def _unrelated(part: Part, other: Entry) -> bool:
    """Only files in order of time can be judged by their start. Others may yet come to a shared series."""
    one = part.before
    if one.unordered or other.unordered or part.span.unordered or part.span.oldest < one.newest:
        return False
    side_by_side = one.oldest < other.newest and other.oldest < one.newest
    return side_by_side and one.family != other.family and min(one.rows, other.rows) >= _UNRELATED_ROWS


def _within(part: Part, gone: Entry) -> NDArray[np.bool_]:
    """The rows of a file that is gone cannot be compared, so its times stand for them."""
    times, before = times_of(part.rows), part.before
    start = max(gone.oldest, before.newest) if before.ended else gone.oldest
    tied = times == gone.newest
    earlier = before.ties if before.rows and before.newest == gone.newest else 0
    old: NDArray[np.bool_] = (times < gone.newest) | (tied & (earlier + tied.cumsum() <= gone.ties))
    return old & (start <= times)
