"""From a file to rows, a batch at a time."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from hashlib import sha256
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oddwatch.plugins import BadRow, Context, Row, SourceError
from oddwatch.plugins.columns import Columns
from oddwatch.plugins.formats import dates
from oddwatch.plugins.formats.chunk import Chunk, Place, Table, no_column
from oddwatch.plugins.formats.header import find_table
from oddwatch.plugins.formats.jsonl import read_jsonl
from oddwatch.plugins.formats.lines import TOO_LONG, begin, encoding_of, read_lines
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.stream import Stream
from oddwatch.plugins.formats.timecolumn import TimeColumn, find_time, settle_order
from oddwatch.plugins.formats.values import Features, Values
from oddwatch.plugins.formats.wallclock import WallClock
from oddwatch.plugins.formats.workbook import sheet_as_csv
from oddwatch.plugins.formats.years import Years
from oddwatch.plugins.formats.zones import PERFMON
from oddwatch.plugins.patterns import Patterns
from oddwatch.plugins.source import WITHHELD

if TYPE_CHECKING:
    from oddwatch.plugins.formats.parquet import Parquet

FLEET_BATCHES = 5  # with `by`, batches are this much larger, since each commit saves every entity's state


@dataclass
class Progress:
    """The place in a file, and what has been detected about its columns so far."""

    place: Place = field(default_factory=Place)
    time: TimeColumn | None = None
    time_options: str = ""  # the options that were set when `time` was found
    dayfirst: bool | None = None  # in the file before this one
    clock: WallClock = field(default_factory=WallClock)
    features: Features = field(default_factory=Features)
    years: Years = field(default_factory=Years)

    def copy(self) -> Progress:
        time, clock = self.time and replace(self.time), replace(self.clock)
        place, features, years = replace(self.place), self.features.copy(), replace(self.years)
        return replace(self, place=place, time=time, clock=clock, features=features, years=years)

    def for_next_file(self) -> Progress:
        """A start for the next file. It keeps the header and formats, which that file may not show."""
        place = Place(header=self.place.former or self.place.header, row_names=self.place.row_names)
        dayfirst = self.dayfirst if self.time is None or self.time.dayfirst is None else self.time.dayfirst
        features, years = self.features.for_next_file(), replace(self.years, begun=False)
        return Progress(place, None, "", dayfirst, deepcopy(self.clock), features, years)


class Portion(NamedTuple):
    rows: Sequence[Row]
    bad: dict[int, BadRow]  # by line
    progress: Progress
    more: bool
    units: Mapping[str, str] = MappingProxyType({})  # by feature


class Reader:
    """Reads one version of one file. It keeps no position: each read starts from a `Progress`."""

    def __init__(self, stream: Stream, options: FileOptions, context: Context, said: set[str]) -> None:
        self.stream = stream
        if stream.workbook:
            stream.convert = partial(sheet_as_csv, stream.file, options)
            options = options.model_copy(update={"delimiter": ",", "encoding": "utf-8"})
        self._options, self._context, self._said = options, context, said
        self._parquet: Parquet | None = None

    def fingerprint(self, place: Place) -> str:
        """A hash of the bytes just before `place`, by which the file is recognised after a rename."""
        end = self.stream.status.st_size if place.format == "parquet" else place.offset
        return sha256(self.stream.before(end)).hexdigest()[:32]

    def read(self, progress: Progress, final: bool, keep_cut: bool = False) -> Portion:
        """The next rows.

        If `final`, the last line needs no newline. If it looks cut off, it is left unread unless `keep_cut`.
        """
        final = final or self.stream.compressed
        portion, unended = self._read(progress, final)
        if unended in portion.bad and not (keep_cut or self.stream.compressed):
            self._say(f"the last line is left until it is complete ({portion.bad[unended or 0].reason})")
            portion, _ = self._read(progress, False)
        if progress.time is None and not portion.rows and len(portion.bad) > 10:
            raise SourceError(f"no row can be read; {next(iter(portion.bad.values())).reason}")
        return portion

    def _read(self, before: Progress, final: bool) -> tuple[Portion, int | None]:
        progress = before.copy()
        chunk = self._chunk(progress.place, final)
        if progress.place.format is None:
            return Portion([], {}, before, False), None

        if before.place.former not in ([], before.place.header) and not progress.place.former:
            new = progress.place.header == before.place.header
            what = "rows follow a new header" if new else "a line is skipped as a footer"
            self._say(f"{what}: {', '.join(before.place.header):.200}")

        def rest() -> Iterator[Table]:
            yield from chunk.tables
            place, ahead = replace(progress.place), chunk
            while ahead.more:
                ahead = self._chunk(place, final)
                yield from ahead.tables

        tables = [table for table in chunk.tables if table.lines]
        rows: Sequence[Row] = []
        units: dict[str, str] = {}
        ignore = self._ignored(tables, progress)
        if tables and (time := self._time_column(tables, progress, chunk, ignore)):
            if time.yearless and not (self._options.year or progress.place.dated or progress.years.last):
                raise SourceError(
                    f'the times under "{time.names[0]:.60}" have no year, and the lines above the header '
                    "settle none; set year (--year) to that of the first row"
                )
            if time.format == "numeric":
                self._settle_order(time, progress, tables, rest())
            context = replace(self._context, ignore=ignore)
            values = Values(progress.features, time, self._options, context, rest, self._say, units)
            semicolons = progress.place.format == "delimited" and progress.place.delimiter == ";"
            rows = self._rows(tables, time, values, semicolons, progress, chunk.bad)
        unit = "row" if progress.place.format == "parquet" or self.stream.workbook else "line"
        hide = chunk.bad and self._context.ignore
        text = self._without_ignored(chunk, progress, ignore) if hide else chunk.text
        bad = {
            line: BadRow(text(line)[:2000].replace("\0", "\ufffd"), f"{unit} {line}: {reason}")
            for line, reason in sorted(chunk.bad.items())
        }
        if (line := before.place.line) in bad:
            reason = f"line {line}: more was added to it after it had been read without its newline"
            bad[line] = bad[line]._replace(reason=reason)
        return Portion(rows, bad, progress, chunk.more, units), chunk.unended

    def _ignored(self, tables: list[Table], progress: Progress) -> Set[str]:
        """The names to leave out. A pattern that matches none as it is written matches in any case."""
        context, keyed = self._context, progress.place.format == "jsonl"
        if not (context.ignore and tables):
            return context.ignore
        names = dict.fromkeys(name for table in tables for name in table.names)
        unnamed = (f"column {at + 1}" for at, name in enumerate(tables[0].names) if not name)
        names |= dict.fromkeys(unnamed)
        ignored, used = {name for name in names if name in context.ignore}, {*context.text_columns}
        used.update(context.pivot or ())
        for pattern in sorted(context.ignore):
            if any(map(Patterns([pattern]).__contains__, names)):
                continue
            loose = Patterns([pattern.casefold(), f"{pattern.casefold()}.*"])  # with what is nested in it
            if near := [name for name in names if name.casefold() in loose and name not in used]:
                ignored.update(near)
                self._say(f'ignore: "{pattern}" is taken to mean "{near[0]:.60}"')
            elif not (context.pivot or (keyed and progress.time)):  # with `pivot`, it may name a series
                unknown = no_column(pattern, names)
                if not keyed or "did you mean" in unknown:  # JSON has dropped ignored keys already
                    self._say(f"ignore: {unknown}")
        return ignored

    def _without_ignored(self, chunk: Chunk, progress: Progress, ignore: Set[str]) -> Callable[[int], str]:
        """A function that gives a bad line's text without its ignored cells, or WITHHELD if unsure."""
        place, time, texts = progress.place, progress.time, {}
        for table in chunk.tables:
            for index, line in enumerate(table.lines):
                if line not in chunk.bad:
                    continue
                one = table.record(index)
                # If the time is unreadable the cells may be shifted, so the ignored ones are unknown.
                if place.format == "delimited" and (not time or time.read(time.cells(one), UTC)[1]):
                    chunk.bad[line] = "its time cannot be read"
                else:
                    cells = one.without(ignore, 0)
                    texts[line] = ", ".join(f"{name}={cell}" for name, cell in cells)
        return lambda line: texts.get(line, WITHHELD)

    def _chunk(self, place: Place, final: bool) -> Chunk:
        # These bring Arrow, whose memory a daemon without files does not need.
        from oddwatch.plugins.formats.delimited import read_delimited
        from oddwatch.plugins.formats.parquet import Parquet

        stream, options = self.stream, self._options
        if place.format is None and stream.read(0, 4) == b"PAR1" and stream.read(4, 1) in b"\x15\x19":
            place.format = "parquet"
        if place.format == "parquet":
            self._parquet = self._parquet or Parquet(stream, self._context.ignore)
            return self._parquet.read(place)
        if place.format is None:
            begin(stream, place, options.encoding)
        elif options.encoding and not place.encoding.startswith(("utf-16", "utf-32")):
            place.encoding = encoding_of(b"", options.encoding) or place.encoding
        batches = FLEET_BATCHES if self._context.by else 1
        lines = read_lines(stream, place, final, batches if place.format else 1)
        if place.format is None:
            opening = "".join([text for text in lines.texts[:20] if not text.startswith("```")])[:4000]
            if re.match(r"\s*(\[\s*\{\s*[\r\n]|\[ *\{|\{\s*[\r\n])", opening):
                raise SourceError(
                    "it is one JSON document; write one object to a line, as `jq -c '.[]'` does"
                )
            if place.overlong:
                raise SourceError(f"line 1: {TOO_LONG}")
            if re.search(r'^\s*\{\s*"', opening, re.M):
                place.format = "jsonl"
            elif find_table(lines, place, options, final):
                place.format = "delimited"
                lines = read_lines(stream, place, final, batches)
            else:
                return Chunk()
        if place.overlong and lines.texts:
            lines.advance(place, 1)
            return Chunk(bad={lines.first: TOO_LONG}, text=lines.text, more=True)
        if place.format == "jsonl":
            return read_jsonl(lines, place, self._context.ignore)
        return read_delimited(lines, place, options, final)

    def _time_column(
        self, tables: list[Table], progress: Progress, chunk: Chunk, ignore: Set[str]
    ) -> TimeColumn | None:
        options, time = self._options, progress.time
        stated = repr((options.time, options.time_format, options.dayfirst))
        keyed = progress.place.format == "jsonl"  # in JSON Lines, any object may lack any key
        if time is None or not keyed:
            self._check_names({name: None for table in tables for name in table.names})
        if time and stated == progress.time_options and (keyed or time.among(tables[0].names)):
            return time
        errors = []
        for table in sorted(tables, key=lambda table: -len(table.lines))[:10]:
            try:
                progress.time = find_time(table, options, ignore)
            except SourceError as error:
                errors.append(error)
                continue
            progress.time.dayfirst, progress.time_options = options.dayfirst, stated
            if progress.time.format == "excel" and options.time_format is None:
                self._say(f'"{progress.time.names[0]}" is read as a spreadsheet\'s day numbers')
            return progress.time
        if [list(table.lines) for table in tables] != [[chunk.unended]]:
            raise errors[0]
        chunk.bad[tables[0].lines[0]] = str(errors[0])  # the only row may just be cut off
        return None

    def _check_names(self, names: dict[str, None]) -> None:
        context = self._context
        needed = dict.fromkeys(context.by, "by") | dict.fromkeys(context.pivot or (), "pivot")
        if context.label and not context.pivot:  # else it may be one of the series
            needed[context.label] = "label"
        for name in sorted(needed.keys() - names.keys()):
            raise SourceError(f"{needed[name]}: {no_column(name, names)}")

    def _settle_order(
        self, time: TimeColumn, progress: Progress, tables: list[Table], rest: Iterator[Table]
    ) -> None:
        if time.dayfirst is None:
            found = [dates.numeric_date(cell.strip()) for table in tables for cell in time.cells(table)]
            if any(date and (date.first != date.second or len(date.year) == 2) for date in found):
                cells = (cell.strip() for table in rest for cell in time.cells(table))
                likely = progress.dayfirst
                if likely is None and PERFMON.match(time.names[0]):  # it puts the month first
                    likely = False
                elif likely is None and time.yearless:
                    likely = progress.years.dayfirst(found, progress.place.dated)
                time.dayfirst = settle_order(cells, likely)

    def _rows(
        self,
        tables: list[Table],
        time: TimeColumn,
        values: Values,
        semicolons: bool,
        progress: Progress,
        bad: dict[int, str],
    ) -> Sequence[Row]:
        lines: list[int] = []
        moments: list[datetime] = []
        parts: list[Columns] = []
        start = self._options.year or progress.place.dated
        complete = partial(progress.years.complete, start=start) if time.yearless else None
        for table in tables:
            own, faults = time.read(time.cells(table), self._context.timezone, complete)
            if faults:  # drop these first, so that units or totals do not affect the columns' types
                bad.update((table.lines[index], reason) for index, reason in faults.items())
                table = table.only([index for index in range(len(table.lines)) if index not in faults])
            if own:
                lines += table.lines
                moments += own
                parts.append(values.read(table, semicolons, bad))
        order = np.argsort(lines)

        @cache
        def entities() -> list[list[str | None]]:
            columns = ([part.text(name) for name in self._context.by] for part in parts)
            return [
                [own[at] for own in by]
                for by, part in zip(columns, parts, strict=True)
                for at in range(len(part))
            ]

        ordered = [moments[at] for at in order.tolist()] if len(parts) > 1 else moments
        times = np.empty(len(lines), np.int64)
        if ordered and time.first is None:
            time.first = ordered[0].replace(tzinfo=None)
        zone = self._context.timezone
        if any(moment.tzinfo is None for moment in ordered):  # else an unclear zone does not matter
            zone = time.zone(zone, progress.place.zone)
        times[order] = progress.clock.place(ordered, zone, lambda at: repr(entities()[order[at]]))
        own_times = np.split(times, np.cumsum([len(part) for part in parts]))
        parts = [replace(part, times=own) for part, own in zip(parts, own_times, strict=False)]
        good = order[~np.isin(lines, list(bad))[order]]
        if len(parts) == 1:
            return parts[0] if len(good) == len(lines) else parts[0].only(good)
        rows = [row for part in parts for row in part]  # sparse rows would make one large, empty table
        return [rows[at] for at in good.tolist()]

    def _say(self, notice: str) -> None:
        if notice not in self._said and len(self._said) < 1000:
            self._said.add(notice)
            self._context.log.warning("%s: %s", self.stream.path.name, notice)
