"""Reads records from CSV, TSV and other delimited text."""

import csv
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from oddwatch.plugins.formats import dates
from oddwatch.plugins.formats.chunk import Cells, Chunk, Place, Table, distinct_names
from oddwatch.plugins.formats.header import filled, has_time, measures, names_time, split, uncommented
from oddwatch.plugins.formats.lines import Lines
from oddwatch.plugins.formats.numbers import is_number
from oddwatch.plugins.formats.options import FileOptions

MAX_SPAN = 100
"""Lines that a quoted cell may span."""

_OPEN_QUOTE = "a quote is opened and not closed"
_ANNOTATIONS = ("#group", "#datatype", "#default")  # InfluxDB writes these above each table


def read_delimited(lines: Lines, place: Place, options: FileOptions, final: bool) -> Chunk:
    """The records up to the next change of header. Moves `place` past them."""
    columns, records = [""] * place.row_names + place.header, dict[int, list[str]]()
    chunk = Chunk(text=lines.text, more=lines.more, unended=lines.unended)
    width, least, used = len(columns), filled(columns), 0
    # A quick way to tell a row from a header: its time cell starts with a digit.
    time_index = next((at for at, name in enumerate(columns) if names_time([name], options)), 0)
    if not place.former and (regular := _regular(lines, place.delimiter, width, time_index)):
        chunk.tables = [Table(columns, range(lines.first, lines.first + len(lines.texts)), regular)]
        lines.advance(place, len(lines.texts))
        place.begun = True
        return chunk
    for start, used, cells in _records(lines, place.delimiter, width, options, final):
        line = lines.first + start
        if isinstance(cells, str):
            chunk.bad[line] = cells
            continue
        if cells and cells[0] in _ANNOTATIONS:
            continue
        if place.former and measures(cells, options) and not _is_header(cells, place, options):
            former, place.former = place.former, []
            if _was_footer(place.header, former, cells[place.row_names :], options):
                place.header = former
                return read_delimited(lines, place, options, final)
        if place.former or len(cells) != width or not cells[time_index][:1].isdigit():
            if not filled(cells) or _is_comment(cells, least, place, options):
                continue
            if _is_header(cells, place, options):
                if line == lines.unended:
                    used = start
                    break
                if (names := distinct_names(uncommented(cells))) != place.header:
                    place.former = place.former or place.header * place.begun
                    place.header, chunk.more = names, True
                    break
                continue
            if not place.begun and names_time(cells, options):
                place.units = cells  # such as Campbell's "TS","RN", which comes again with the header
            if place.former:
                chunk.bad[line] = "it does not hold a time and a number"
                continue
            if len(cells) < least or filled(cells) > width:
                chunk.bad[line] = f"it has {len(cells)} cell{'s' * (len(cells) != 1)}, and the header {width}"
                continue
            cells = (cells + [""] * width)[:width]
        if line == lines.unended and _cut_short(cells, list(records.values()), time_index):
            chunk.bad[line] = "its last cell is cut off"
            continue
        place.begun = True
        records[line] = cells
    chunk.tables = [Table.of(columns, records)]
    lines.advance(place, used)
    return chunk


def _regular(lines: Lines, delimiter: str, width: int, time: int) -> list[Cells] | None:
    """The fast path: parse with Arrow. None unless every line is a complete, regular row."""
    text = "".join(lines.texts)
    if not text or lines.unended or delimiter == " " or not delimiter.isascii() or "\0" in text:
        return None
    if '"' in text and (' "' in text or any(line.count('"') % 2 for line in lines.texts)):
        return None
    names, data = list(map(str, range(width))), text.encode()
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(delimiter=delimiter),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [pc.ascii_ltrim(column.combine_chunks(), " ") for column in table.columns]
    timed = pc.all(pc.match_substring_regex(columns[time], "^[0-9]")).as_py()
    return columns if timed and len(table) == len(lines.texts) else None


def _fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    return filled(cells) <= len(header) and filled(header) <= len(cells)


def _was_footer(line: list[str], header: list[str], row: list[str], options: FileOptions) -> bool:
    """Whether a line that looked like a new header was a footer, such as "Date,March", by the next row."""
    if not _fits(row, header):
        return False
    if not _fits(row, line[: filled(line)]):
        return True
    at = next((at for at, name in enumerate(line) if names_time([name], options)), None)
    if at is None or line == header or not any(header):
        return False
    if not (has_time(row[at : at + 1], options) or dates.is_clock(row[at])):
        return True
    if any(map(dates.is_month, line[at + 1 : at + 2])):
        return True
    # The row fits both. A footer labels a value with "Date" or "Time", and has none of the header's names.
    known = {name.casefold() for name in header if name}
    return line[at].strip(":").upper() in ("DATE", "TIME") and known.isdisjoint(map(str.casefold, line))


def _is_comment(cells: list[str], least: int, place: Place, options: FileOptions) -> bool:
    return cells[0].startswith(("#", "```")) and len(cells) < least and not _same_time(cells, place, options)


def _same_time(cells: list[str], place: Place, options: FileOptions) -> bool:
    """Whether a line has the name of the time column where the header has it."""
    pairs = zip(map(str.strip, cells), place.header, strict=False)
    return any(new == old and names_time([new], options) for new, old in pairs)


def _is_header(cells: list[str], place: Place, options: FileOptions) -> bool:
    if filled(cells) < 2 or cells == place.units or has_time(cells, options):
        return False
    if _same_time(cells, place, options):
        return True
    names = [cell.strip() for cell in cells]
    if not place.begun or any(is_number(name) and name not in place.header for name in names):
        return False  # a row that lacks its time, even if one of its cells says "date"
    if names_time(names, options):
        return True
    return 2 * len(set(filter(None, names)) & set(place.header)) > len(place.header)


def _cut_short(cells: Sequence[str], before: Sequence[Sequence[str]], time: int) -> bool:
    """Whether a last line without a newline has all its cells, but its last cell looks cut off."""
    last = cells[-1].strip()
    if last in ("", "-"):
        return not any(record[-1].strip() == last for record in before)
    return time == len(cells) - 1 and bool(before) and len(last) < min(len(r[-1].strip()) for r in before)


def _records(
    lines: Lines, delimiter: str, width: int, options: FileOptions, final: bool
) -> Iterator[tuple[int, int, list[str] | str]]:
    """Each record's first line, the line after its last, and its cells or else what is wrong with it."""
    texts = [text.strip(" \r\n") + "\n" for text in lines.texts] if delimiter == " " else lines.texts
    try:
        # An unclosed quote swallows the extra line, which shows in the count of records.
        records = list(csv.reader([*texts, "\n"], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        records = []
    if len(records) == len(texts) + 1:
        yield from zip(range(len(texts)), range(1, len(texts) + 1), records, strict=False)
        return
    start = 0
    while start < len(texts):
        end, cells = _record(texts, start, delimiter, width, options)
        if cells is None:  # the quote is still open: wait for more, unless it fills a whole block
            if (start > 0) if lines.more else not final:
                return
            cells = _OPEN_QUOTE
        yield start, end, cells
        start = end


def _record(
    texts: Sequence[str], start: int, delimiter: str, width: int, options: FileOptions
) -> tuple[int, list[str] | str | None]:
    """Parse a record that may span lines. A stray quote spoils only its own line."""
    reader = csv.reader([texts[start], "\n"], delimiter=delimiter, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        return start + 1, str(error)
    if reader.line_num == 1:
        return start + 1, cells
    span = texts[start : start + MAX_SPAN]
    reader = csv.reader([*span, "\n"], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        cells = []
    inner = (split(text, delimiter) for text in span[1 : reader.line_num] if '"' not in text)
    if any(len(row) == width and has_time(row, options) for row in inner):
        return start + 1, _OPEN_QUOTE
    if len(cells) == width:
        return start + reader.line_num, cells
    return start + 1, None if len(span) < min(reader.line_num, MAX_SPAN) else _OPEN_QUOTE
