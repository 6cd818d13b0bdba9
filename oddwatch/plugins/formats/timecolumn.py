"""Which column holds the time, and how it is spelled."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cache
from itertools import pairwise

from oddwatch.plugins import SourceError
from oddwatch.plugins.formats import dates
from oddwatch.plugins.formats.chunk import Cells, Table, as_list, no_column
from oddwatch.plugins.formats.numbers import MISSING, is_number
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.times import EPOCH_UNITS, from_epoch
from oddwatch.plugins.formats.zones import stated_zone, time_name

SET_FORMAT = 'set time_format (--time-format) to its pattern, such as "%d.%m.%Y %H:%M"'
_SET_ORDER = "set dayfirst = true (--dayfirst) or false (--monthfirst)"
_TIMELY = re.compile(r"time|date|datum|zeit|fecha|hora|heure|epoch|stamp|clock|(^|_)(t|ts|at)($|_)", re.I)
_SAMPLE = 25


@dataclass
class TimeColumn:
    indexes: list[int]  # the columns' positions, used only for those without a name
    names: list[str]  # the time's column, or the date's and the time of day's
    format: str  # a `time_format`; or "numeric" for dates like 03/04/2024; or "plain" for unambiguous ones
    dayfirst: bool | None = None
    yearless: bool = False
    first: datetime | None = None  # the first row's time as written

    def among(self, names: Sequence[str]) -> list[int]:
        """The positions of the time columns in this header, or [] if one is missing."""
        if not all(name in names for name in self.names):
            return []
        return [names.index(name) if name else at for name, at in zip(self.names, self.indexes, strict=True)]

    def zone(self, own: tzinfo, titled: str) -> tzinfo:
        """The zone of times without an offset. A title may omit daylight saving, so `own` beats it."""
        if self.first is None:
            return own
        if titled and str(own) == "UTC":
            own = stated_zone(titled, self.first, own)
        return stated_zone(" ".join(self.names), self.first, own)

    def cells(self, table: Table) -> list[str]:
        cells = self._joined(table)
        return list(map(dates.with_year, cells)) if self.yearless else cells

    def _joined(self, table: Table) -> list[str]:
        if not (indexes := self.among(table.names)):
            return [""] * len(table.lines)
        columns = [_texts(table.columns[index]) for index in indexes]
        if len(columns) == 1:
            return columns[0]
        pairs = zip(*columns, strict=True)
        if "%" in self.format:
            return [f"{day} {clock}" for day, clock in pairs]
        return [f"{dates.bare_date(day)} {dates.as_clock(clock, self.names[1])}" for day, clock in pairs]

    def parser(self, zone: tzinfo | None) -> Callable[[str], datetime]:
        form, dayfirst = self.format, self.dayfirst
        if form in ("plain", "numeric"):
            return lambda text: dates.parse(text, dayfirst, zone)
        if form in EPOCH_UNITS:
            return lambda text: from_epoch(text.strip().replace(",", "."), form)
        if form == "excel":
            return dates.from_excel
        return lambda text: datetime.strptime(text.strip(), form)  # noqa: DTZ007

    def read(
        self, cells: Sequence[str], zone: tzinfo, complete: Callable[[datetime], datetime] | None = None
    ) -> tuple[list[datetime], dict[int, str]]:
        """The times of the cells that hold one, and by index what is wrong with the others.

        `complete` gives each time its year.
        """
        if self.format == "plain" and not complete and {cell[4:8:3] for cell in cells} == {"--"}:
            try:
                moments = list(map(datetime.fromisoformat, cells))
                if all(1900 <= moment.year < 2200 for moment in moments):
                    return moments, {}
            except ValueError:
                pass
        parse, moments, faults = cache(self.parser(zone)), [], {}  # a fleet's rows share their times
        for index, cell in enumerate(cells):
            try:
                if not 1900 <= (moment := parse(cell)).year < 2200:
                    raise ValueError("its year is outside 1900 to 2199")
                moments.append(complete(moment) if complete else moment)
            except (ValueError, ArithmeticError) as error:
                why = f": {error}" if str(error) else ""
                faults[index] = f'"{cell:.40}" is not a time{why:.120}' if cell.strip() else "it has no time"
        return moments, faults


def _text(cell: object) -> str:
    return "" if cell is None else str(cell)


def _texts(cells: Cells) -> list[str]:
    return [cell if type(cell) is str else _text(cell) for cell in as_list(cells)]


def reads_as_time(text: str, time_format: str | None) -> bool:
    if time_format is None:
        return dates.is_time(text)
    try:
        TimeColumn([], [], time_format).parser(None)(text)
    except ValueError, ArithmeticError:
        return False
    return True


def _sample(table: Table, index: int) -> list[str]:
    """Cells from all along a column."""
    cells = (
        _text(cell).strip() for cell in as_list(table.columns[index])[:: len(table.lines) // _SAMPLE + 1]
    )
    return [cell for cell in cells if cell.lower() not in MISSING]


def _mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return bool(cells) and 2 * sum(bool(test(cell)) for cell in cells) >= len(cells)


def find_time(table: Table, options: FileOptions, ignore: Set[str]) -> TimeColumn:
    names = table.names
    if options.time is not None and options.time not in names:
        raise SourceError(f"time (--time): {no_column(options.time, names)}")
    named = options.time or time_name(name for name in names if name not in ignore)
    order = sorted(
        range(len(names)),
        key=lambda at: (names[at] != named, names[at] in ignore, not _TIMELY.search(names[at])),
    )
    if options.time is not None and not _holds_clocks(table, order[0]):
        del order[1:]
    elif named is not None and named.lower() == "time" and _holds_clocks(table, order[0]):
        order.append(order.pop(0))  # 10.11.12 is a date only if no other column has one
    yearless = None  # used only if no column has whole dates
    for index in order:
        for indexes in _with_clock(table, index, options.time):
            column = TimeColumn(indexes, [names[at] for at in indexes], options.time_format or "plain")
            cells = _sample(Table([""], table.lines, [column.cells(table)]), 0)
            # Numbers count as times only in a first or time-named column: a byte count looks the same.
            counts = names[index] == named or index == 0 or bool(_TIMELY.search(names[index]))
            column.yearless = not options.time_format and _mostly(dates.lacks_year, cells)
            cells = list(map(dates.with_year, cells)) if column.yearless else cells
            if form := _format(cells, names[index], counts, options.time_format):
                column.format = form
                if options.time is None:
                    _refuse_side_by_side(table, index)
                if not column.yearless:
                    return column
                yearless = yearless or column
    if yearless:
        return yearless
    raise SourceError(_why_no_time(table, named, options, ignore))


def _refuse_side_by_side(table: Table, index: int) -> None:
    """Refuse series that each have their own times, under "Time, a, Time, b" or "a Time, a Value, b Time"."""
    names, word = table.names, table.names[index].rpartition(" ")[2]
    for at, (name, following) in enumerate(pairwise(names)):
        series, _, last = name.rpartition(" ")
        alike = series == names[index] and last.startswith("(")
        alike |= last == word and following.startswith(f"{series} ")
        if word and alike and at > index + 1 and _texts(table.columns[at]) != _texts(table.columns[index]):
            raise SourceError(
                f'the series have times of their own, under "{names[index]:.60}" and "{name:.60}"; export '
                "them joined by time, or set time (--time) to the column that is to stand for all"
            )


def _with_clock(table: Table, index: int, chosen: str | None) -> Iterator[list[int]]:
    """Candidate columns: this one with each time-of-day column if it holds dates, then alone."""

    def is_date(cell: str) -> bool:
        cell = dates.bare_date(cell)
        if ":" in cell or (len(cell) != 8 and is_number(cell)):
            return False
        return dates.is_time(cell) or dates.is_time(f"{cell} 00:00")  # the latter may lack its year

    cells, names = _sample(table, index), table.names
    if not _mostly(lambda cell: re.search(r"\d", cell), cells):
        return
    if _mostly(is_date, cells):
        others = [
            at for at, name in enumerate(names) if at == index + 1 or name == chosen or _TIMELY.search(name)
        ]
        for other in sorted(others, key=lambda at: (names[at] != chosen, abs(at - index))):
            if other != index and _holds_clocks(table, other):
                yield [index, other]
    yield [index]


def _holds_clocks(table: Table, index: int) -> bool:
    return _mostly(
        lambda cell: dates.is_clock(dates.as_clock(cell, table.names[index])), _sample(table, index)
    )


def _format(cells: Sequence[str], name: str, counts: bool, given: str | None) -> str | None:
    numbers = _mostly(re.compile(r"[\d+eE]*([.,][\d+eE]*)?").fullmatch, cells)
    if numbers and not counts:
        return None
    if _mostly(lambda cell: reads_as_time(cell, given), cells):
        return given or ("numeric" if _mostly(dates.numeric_date, cells) else "plain")
    # 45000 under "time" may well be seconds since a start, but hardly under "date", or with many decimals.
    dated = re.search("date|datum|fecha|stamp", name, re.I)
    days = re.compile(r"[3-5]\d{4}([.,]\d+)?" if dated else r"[3-5]\d{4}[.,]\d{5,}")
    return "excel" if given is None and _TIMELY.search(name) and _mostly(days.fullmatch, cells) else None


def _why_no_time(table: Table, named: str | None, options: FileOptions, ignore: Set[str]) -> str:
    if named is None:
        shown = table.without(ignore, 0)[:6]
        names, row = (", ".join(f"{_text(pair[part]).strip():.24}" for pair in shown) for part in (0, 1))
        where = f"under {names}" if any(table.names) else f"in line {table.lines[0]}"
        return (
            f"no column holds a date and time ({where} there is {row}); "
            f"name it with time (--time), and {SET_FORMAT}"
        )
    cells = _sample(table, table.names.index(named))
    cell = next((cell for cell in cells if not reads_as_time(cell, options.time_format)), "")
    problem = f'the time column "{named}" holds "{cell:.40}"'
    if options.time_format:
        return f'{problem}, which does not fit time_format (--time-format) "{options.time_format}"'
    if dates.is_clock(cell):
        return f"{problem}, a time of day, and no column holds its date"
    if "E+" in cell:
        return f"{problem}: a spreadsheet has rounded its last digits away; export the column as text"
    if re.fullmatch(r"[\d.,]+", cell):
        return f"{problem}; to count from 1970, set time_format (--time-format) to s, ms, us or ns"
    return f"{problem}, which is not a time that oddwatch knows; {SET_FORMAT}"


def settle_order(cells: Iterable[str], earlier: bool | None) -> bool | None:
    """Whether the day comes first, from the whole column; None while that makes no difference.

    `earlier` is the answer for the file that this one follows.
    """
    found = Counter(filter(None, map(dates.numeric_date, cells)))
    firsts, seconds, years = ({date[part] for date in found} for part in range(3))
    if all(len(str(year)) == 2 for year in years) and len(years) > max(len(firsts), len(seconds)):
        raise SourceError(f"its dates have two-digit years, which may come first or last; {SET_FORMAT}")
    days = sum(count for date, count in found.items() if date.first > 12 >= date.second)
    months = sum(count for date, count in found.items() if date.second > 12 >= date.first)
    if min(days, months) > max(1, max(days, months) / 10):
        raise SourceError(f"{days:,} dates have the day first and {months:,} the month; {_SET_ORDER}")
    if days != months:
        return days > months
    if all(date.separator == "." for date in found):  # no country puts the month first with dots
        return True
    if earlier is None and (date := next((date for date in found if date.first != date.second), None)):
        example = date.separator.join((f"{date.first:02}", f"{date.second:02}", date.year))
        raise SourceError(
            f"dates such as {example} are ambiguous: the day or the month may be first; {_SET_ORDER}"
        )
    return earlier
