"""The SQL source's place in its table.

The cursor holds a floor, which is a value of the ordering column, and a hash (a mark) of each row delivered
from the floor up. Each read starts at the floor and skips marked rows, so it finds ties and slightly late
commits. Rows committed below the floor are not read, only counted.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b
from itertools import dropwhile
from typing import Any, NamedTuple

from oddwatch.plugins import BadRow, Row, SourceError
from oddwatch.plugins.formats.times import parse_time

RECOUNT_ROWS, RECOUNT_SPAN = 50_000, timedelta(hours=1)
"""Late rows are counted this far below the floor, by whichever limit comes first, or up to twice that."""

_KINDS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "str": str,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


class Record(NamedTuple):
    position: Any  # in the ordering column, as the driver gives it
    group: str  # a digest of position and entity, which an update leaves as it is
    mark: str  # a digest of the whole row
    row: Row | BadRow


def undelivered(records: Sequence[Record], marks: Mapping[str, list[str]]) -> list[Record]:
    """The records not delivered yet. Only a group's growth counts, so an updated row is not new."""
    growth = Counter(record.group for record in records)
    growth.subtract({group: len(some) for group, some in marks.items()})
    unmatched = Counter((group, mark) for group, some in marks.items() for mark in some)
    new = []
    for record in records:
        if unmatched[record.group, record.mark] > 0:
            unmatched[record.group, record.mark] -= 1
        elif growth[record.group] > 0:
            growth[record.group] -= 1
            new.append(record)
    return new


def digest(cells: list[Any]) -> str:
    # The same instant is the same cell, whatever the session's time zone.
    plain = [cell.timestamp() if isinstance(cell, datetime) and cell.tzinfo else cell for cell in cells]
    return blake2b(repr([str(cell) for cell in plain]).encode(), digest_size=8).hexdigest()


def encode_floor(floor: Any, order: str) -> list[str] | None:
    if floor is None:
        return None
    kind = type(floor).__name__
    if kind not in _KINDS:
        raise SourceError(f'cannot keep a place in "{order}", which is a {kind}: order by a number or a time')
    return [kind, str(floor)]


def decode_floor(floor: list[str] | None) -> Any:
    return None if floor is None else _KINDS[floor[0]](floor[1])


def advance_tallies(tallies: list[Any], passed: Sequence[Record], order: str) -> list[Any]:
    """Move the tallies to the new floor, the last of `passed`. Each is [earlier floor, rows since]."""
    if not tallies:
        start = next((record for record in passed if isinstance(record.row, Row)), passed[-1]).position
        passed = list(dropwhile(lambda record: record.position != start, passed))
        tallies = [[encode_floor(start, order), 0]]
    tallies = [[start, count + len(passed) - 1] for start, count in tallies]
    (start, count), floor = tallies[-1], passed[-1].position
    if count >= RECOUNT_ROWS or parse_time(floor, UTC) - parse_time(decode_floor(start), UTC) >= RECOUNT_SPAN:
        return [tallies[-1], [encode_floor(floor, order), 0]]
    return tallies
