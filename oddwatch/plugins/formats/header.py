"""Finding the table in a delimited file: its delimiter, its header, and where its rows begin."""

import csv
import re
from collections.abc import Sequence
from itertools import accumulate, islice

from oddwatch.plugins import SourceError
from oddwatch.plugins.formats import dates
from oddwatch.plugins.formats.chunk import Place, distinct_names
from oddwatch.plugins.formats.lines import Lines
from oddwatch.plugins.formats.numbers import is_number
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.timecolumn import reads_as_time
from oddwatch.plugins.formats.zones import time_name

PREAMBLE = 200
"""Lines within which the first row must come."""


def split(text: str, delimiter: str) -> list[str]:
    """One line's cells; none if it cannot be split."""
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def filled(cells: Sequence[str]) -> int:
    """The number of cells, less the blank ones at the end."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def has_time(cells: Sequence[str], options: FileOptions) -> bool:
    return any(len(cell) > 5 and reads_as_time(cell, options.time_format) for cell in cells)


def names_time(cells: Sequence[str], options: FileOptions) -> bool:
    """Whether one of the cells is the name of a time column."""
    return options.time in map(str.strip, cells) if options.time else time_name(cells) is not None


def uncommented(cells: Sequence[str]) -> list[str]:
    """A header may be written as a comment, as sadf's is."""
    return [cells[0].removeprefix("#"), *cells[1:]]


def _delimiter(texts: Sequence[str]) -> str:
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', texts[0], re.I):  # Excel's way to state the delimiter
        return stated[1]
    # Sample the last lines, which hold no title. In a short file they include the header.
    recent = [text.rstrip("\r\n")[:2000] + "\n" for text in reversed(texts) if text.strip()][:40]
    count = sum(size <= 10_000 for size in accumulate(map(len, recent)))
    sample = "".join(reversed(recent[:count])).replace("\0", "")
    marks = [mark for mark in ",;\t|" if sample.count(mark) > count / 2]
    if len(marks) == 1:
        return marks[0]
    from clevercsv import Detector  # slow to import

    dialect = Detector().detect(sample, delimiters=marks or [*",;\t| "])
    return (dialect and dialect.delimiter) or next(iter(marks), ",")


def find_table(lines: Lines, place: Place, options: FileOptions, final: bool) -> bool:
    """Move `place` past the header, if a row has been written. A file without one keeps `place.header`."""
    texts = lines.texts[:PREAMBLE]
    written = [text for text in texts if text.strip()]
    if not written:
        return False
    delimiter = options.delimiter or _delimiter(texts)
    records = [split(text.rstrip("\r\n"), delimiter) for text in texts]
    rows, timed = _likely_rows(records, place.header, options)
    for row in rows:
        if (above := _header_above(records, row, rows, options)) is not None:
            names = uncommented(records[above])
            below = [records[at] for at in rows if at > above]
            place.delimiter, place.header = delimiter, distinct_names(names)
            place.row_names = _has_row_names(names, below, options)
            if all(filled(cells) > len(names) + place.row_names for cells in below):
                _refuse_misfit(records, row, options)
            titles = (cell for cells in records[:above] for cell in cells[:20])
            dated = list(filter(None, map(dates.date_in, titles)))
            place.dated = dated[0] if len({date.year for date in dated}) == 1 else None
            place.zone = _zone(texts[:above], names, records[above + 1 : row], options)
            lines.advance(place, above + 1)
            return True
    if timed:
        _refuse_misfit(records, rows[0], options)
        if len(rows) > 1 or not any(map(filled, records[: rows[0]])):  # a single line may be a title
            if not filled(place.header) <= len(records[rows[0]]) - place.row_names <= len(place.header):
                place.header, place.row_names = distinct_names([""] * len(records[rows[0]])), False
            place.delimiter = delimiter
            return True
    # A file that is still being written may so far hold only its title.
    if lines.more or (
        len(written) > (2 if final else 10) and not names_time(split(written[-1], delimiter), options)
    ):
        raise SourceError(
            f"its first {len(texts)} lines hold no header above rows with a time and a number; if the "
            "cells are not separated by a comma, semicolon, tab, bar or space, set delimiter (--delimiter)"
        )
    return False


def _zone(titles: Sequence[str], names: list[str], units: list[list[str]], options: FileOptions) -> str:
    """What follows "Time zone" in a title, and what is below the time column's name."""
    found = [stated[1] for text in titles if (stated := re.search(r"(?i)\btime ?zone\b(.{,80})", text))]
    for cells in units[:3]:
        found += [cell[:80] for name, cell in zip(names, cells, strict=False) if names_time([name], options)]
    return " ".join(found).strip()


def _likely_rows(records: list[list[str]], former: list[str], options: FileOptions) -> tuple[list[int], bool]:
    """The first lines that look like rows, and whether they hold both a time and a number."""
    lines = [
        (at, cells)
        for at, cells in enumerate(records)
        if len(cells) > 1 and not cells[0].startswith("#") and not names_time(cells, options)
    ]
    numeric = list(
        islice((at for at, cells in lines if filled(cells) > 1 and any(map(is_number, cells))), 40)
    )
    if rows := [at for at in numeric if has_time(records[at], options) and measures(records[at], options)]:
        return rows, True
    # Accept a table without times or numbers: an error can then name its columns, or values may follow.
    headers = [
        at
        for at, cells in enumerate(records)
        if (names_time(cells, options) or (cells and cells == former)) and not has_time(cells, options)
    ]
    timed = [at for at, cells in lines if headers and at > headers[0] and has_time(cells, options)]
    return timed or numeric, False


def measures(cells: Sequence[str], options: FileOptions) -> bool:
    """Whether a line has two numbers or times. A title like "Serial number,1700000000" has only one."""
    found = (cell for cell in cells if is_number(cell) or reads_as_time(cell, options.time_format))
    return len(list(islice(found, 2))) == 2


def _header_above(records: list[list[str]], row: int, rows: list[int], options: FileOptions) -> int | None:
    """The likeliest header among the lines above `row`, passing over titles, group names and units."""

    def merit(at: int) -> tuple[bool, int, int]:
        names = {cell.strip() for cell in records[at] if cell.strip()[:1] not in "([0123456789"}
        return time in [cell.strip() for cell in records[at]], len(names), at

    cells = records[row]
    fitting = [
        at
        for at, above in enumerate(records[:row])
        if filled(above) <= len(cells)
        and len(above) >= filled(cells) - 1
        and sum(map(bool, above)) >= max(len(above) // 2, 1 if len(above) == len(cells) else 2)
        and at not in rows
        and (names_time(above, options) or not has_time(above, options))
    ]
    time = options.time or time_name(cell.strip() for at in fitting for cell in records[at])
    return max(fitting, key=merit, default=None)


def _has_row_names(names: Sequence[str], rows: Sequence[Sequence[str]], options: FileOptions) -> bool:
    """Whether the header leaves out the first column, rather than the last."""
    if 2 * sum(filled(cells) == len(names) + 1 for cells in rows) <= len(rows):
        return False
    return not names_time(names[:1], options) or any(
        dates.is_clock(cells[1]) or has_time(cells[1:2], options) for cells in rows
    )


def _refuse_misfit(records: list[list[str]], row: int, options: FileOptions) -> None:
    for at, cells in enumerate(records[:row]):
        if len(cells) > 1 and names_time(cells, options):
            raise SourceError(
                f"the header in line {at + 1} has {len(cells)} cells, but line {row + 1} has "
                f"{len(records[row])}; a cell that holds the delimiter, as a decimal comma may, needs quotes"
            )
