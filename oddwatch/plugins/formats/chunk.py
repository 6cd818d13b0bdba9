"""What every file format returns: unparsed cells, and the place in the file after them."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from typing import Any, Literal

from oddwatch.errors import first_few
from oddwatch.plugins import SourceError
from oddwatch.plugins.formats.records import MAX_COLUMNS


@dataclass
class Place:
    """How far a file has been read, and how its text is laid out there."""

    format: Literal["delimited", "jsonl", "parquet"] | None = None
    offset: int = 0  # in bytes; in Parquet, rows
    line: int = 0  # lines that begin before the offset
    overlong: bool = False  # the offset is inside a line that was refused for its length
    encoding: str = "ascii"
    delimiter: str = ","
    header: list[str] = field(default_factory=list)
    former: list[str] = field(default_factory=list)  # the previous header, until a row fits the new one
    begun: bool = False  # a record has been read; before that, a line of words is units, not a header
    row_names: bool = False  # rows begin with a cell that the header leaves out, as R writes them
    units: list[str] = field(default_factory=list)  # a line below the header that would pass for a new one
    zone: str = ""  # what the lines around the header say of the time zone
    dated: datetime | None = None  # a date above the header, for times that have no year


Cells = Any  # a column: an Arrow array, or a sequence of Python's values


def as_list(cells: Cells) -> Sequence[Any]:
    found: Sequence[Any] = cells if isinstance(cells, Sequence) else cells.to_pylist()
    return found


@dataclass
class Table:
    """Records that have the same names. A blank name is that of a column without one."""

    names: Sequence[str]
    lines: Sequence[int]
    columns: Sequence[Cells]

    @classmethod
    def of(cls, names: Sequence[str], records: Mapping[int, Sequence[Any]]) -> Table:
        """Build a table from records keyed by line number."""
        return cls(names, list(records), list(zip(*records.values(), strict=True)) or [()] * len(names))

    def only(self, indexes: Sequence[int]) -> Table:
        columns = [[cells[at] for at in indexes] for cells in map(as_list, self.columns)]
        return Table(self.names, [self.lines[at] for at in indexes], columns)

    def record(self, index: int) -> Table:
        at = slice(index, index + 1)
        return Table(self.names, self.lines[at], [as_list(cells[at]) for cells in self.columns])

    def without(self, ignore: Set[str], index: int) -> list[tuple[str, Any]]:
        """A record's names and cells, less the ignored ones."""
        pairs = zip(self.names, self.record(index).columns, strict=True)
        return [(name, cell) for name, [cell] in pairs if name not in ignore]


@dataclass
class Chunk:
    """About one batch of a file."""

    tables: list[Table] = field(default_factory=list)
    bad: dict[int, str] = field(default_factory=dict)  # reasons, by line
    text: Callable[[int], str] = lambda line: ""
    more: bool = False
    unended: int | None = None  # the last line's number, if it lacks its newline


def distinct_names(cells: Sequence[str]) -> list[str]:
    """A header's cells as names. Repeats are numbered, and pandas' "Unnamed: 0" becomes blank."""
    if len(cells) > MAX_COLUMNS:
        raise SourceError(f"it has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}")
    names, counts = [], dict[str, int]()
    for cell in cells:
        stand_in = cell.startswith(("Unnamed: ", "__index_level_"))
        name = "" if stand_in else " ".join(cell.replace("\0", "").split())
        while name and name in counts:
            counts[name] += 1
            name = f"{name} ({counts[name]})"
        counts[name] = 1
        names.append(name)
    return names


def no_column(name: str, names: Iterable[str]) -> str:
    """Says that a column is absent, and which one may have been meant."""
    known = {other.casefold(): other for other in names if other}
    if near := get_close_matches(name.casefold(), known, n=1, cutoff=0.7):
        return f'there is no column "{name}"; did you mean "{known[near[0]]}"?'
    listed = first_few([f"{other:.40}" for other in known.values()], 20)
    return f'there is no column "{name}"; the columns are {listed}'
