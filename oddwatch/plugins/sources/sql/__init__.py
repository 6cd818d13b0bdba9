"""Rows from a table or a query."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from oddwatch import plugins
from oddwatch.plugins import (
    BATCH_ROWS,
    BadRow,
    Batch,
    Context,
    Delay,
    Duration,
    RegisterSource,
    Row,
    Source,
    SourceError,
    hookimpl,
)
from oddwatch.plugins.formats.records import flatten, to_values
from oddwatch.plugins.formats.times import parse_time, time_key
from oddwatch.plugins.source import WITHHELD
from oddwatch.plugins.sources.sql.cursor import (
    Record,
    advance_tallies,
    decode_floor,
    digest,
    encode_floor,
    undelivered,
)

if TYPE_CHECKING:
    import sqlalchemy as sa

LOOKBACK_ROWS = 2_000
MAX_MARKS = 100_000

_BOUND = re.compile(r">=\s*:cursor\b(?!:)")
_GROUPS = re.compile(r"\bgroup\s+by\b", re.IGNORECASE)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--.*""")
_COLON = re.compile(r"(?<![:\w\\]):(?=\w)")  # SQLAlchemy takes it for a parameter, even in quotes


class SqlSource(Source):
    """A table or a query, in any database that SQLAlchemy can reach."""

    class Options(plugins.Options):
        url: SecretStr
        """A SQLAlchemy URL. A relative SQLite path starts at the config file's folder."""

        table: str | None = None
        """A table or view to read, as `name` or `schema.name`. Give this or `query`."""

        query: str | None = None
        """A SELECT, without LIMIT. It is ordered and paged for you; `>= :cursor` inside it is optional."""

        time: str | None = None
        """The column that holds the time. By default a usual name such as `time`, `timestamp` or `ts`."""

        order_by: str | None = None
        """A column that grows with each new row, such as an id. By default the time."""

        lookback: Delay = timedelta(minutes=1)
        """How far behind the newest row another may be committed and still be found."""

        backfill_rows: Annotated[int, Field(ge=1)] = 1_000_000
        """How many of the newest rows a new monitor reads."""

        timeout: Duration = timedelta(seconds=60)
        """How long a connection or a query may take."""

        @field_validator("url")
        @classmethod
        def _absolute(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
            from oddwatch.plugins.sources.sql.database import parse_url

            parsed = parse_url(url.get_secret_value(), Path((info.context or {}).get("folder", "")))
            return SecretStr(parsed.render_as_string(hide_password=False))

        @field_validator("query")
        @classmethod
        def _loses_nothing(cls, query: str | None) -> str | None:
            query = query and query.strip().rstrip(";")
            if query and re.search(r"(?<!:):cursor\b", _BOUND.sub("", query)):
                raise ValueError(
                    "write `column >= :cursor`, or leave it out: `>` loses rows that share a value"
                )
            if query and re.search(r"\blimit\s+\d+\s*$", query, re.IGNORECASE):
                raise ValueError("leave out LIMIT, which would hide rows: the query is paged for you")
            return query

        @model_validator(mode="after")
        def _one_origin(self) -> Self:
            if bool(self.table) == bool(self.query):
                raise ValueError("give either table or query")
            return self

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        from oddwatch.plugins.sources.sql.database import Database

        super().__init__(options, context)
        self._database = Database(options.url.get_secret_value(), options.timeout.total_seconds())
        self._grouped = bool(_GROUPS.search(_QUOTED.sub("", options.query or "")))
        # Late rows are not counted with GROUP BY, where that is slow, or `:cursor`, which changes the count.
        self._countable = not self._grouped and not _BOUND.search(options.query or "")

    def read(self, cursor: Any) -> Batch:
        return self._database.read(lambda connection: self._read(connection, cursor))

    def _read(self, connection: sa.Connection, cursor: Any) -> Batch:
        time, order = self._columns(connection)
        if cursor is None:
            floor, marks = self._start(connection, time, order), {}
        elif cursor["column"] != order:
            raise SourceError(
                f'this monitor has read in the order of "{cursor["column"]}", not "{order}": '
                "set order_by back, or give the monitor a new name"
            )
        else:
            floor, marks = decode_floor(cursor["floor"]), cursor["marks"]
        marked = sum(map(len, marks.values()))
        if marked > MAX_MARKS:
            raise SourceError(
                f'over {MAX_MARKS:,} rows share a value of "{order}", or have a future or unreadable '
                "time: check the monitor's timezone, or read in the order of an id with order_by"
            )
        limit = marked + BATCH_ROWS
        result = connection.execute(self._select(order, floor).limit(limit), {"cursor": floor})
        names = list(result.keys())
        records = [self._record(dict(zip(names, cells, strict=True)), time, order) for cells in result.all()]
        if not records and floor is not None and order != time:
            self._refuse_restart(connection, order, floor)
        new, more = undelivered(records, marks), len(records) == limit
        if self._grouped and order == time:
            new = self._finished_periods(new, records)
        tallies = (cursor or {}).get("tallies", [])
        tallies, late = self._recount(connection, order, floor, tallies)
        if not new:
            recounted = tallies and tallies != cursor["tallies"]
            return Batch(cursor={**cursor, "tallies": tallies} if recounted else None, bad=late)
        first = self._next_floor(records, by_time=order == time)
        if first is not None:
            floor = records[first].position
            if order == time and self._countable:
                tallies = advance_tallies(tallies, records[: first + 1], order)
        # Marks stay for rows that a full page did not reach, and go for those below the new floor.
        marks = defaultdict(list, {group: list(some) for group, some in marks.items()})
        for record in new:
            marks[record.group].append(record.mark)
        above = {record.group for record in records[first or 0 :]}
        beyond = marks.keys() - {record.group for record in records} if more else set()
        kept = {group: some for group, some in marks.items() if group in above or group in beyond}
        return Batch(
            [record.row for record in new if isinstance(record.row, Row)],
            {"column": order, "floor": encode_floor(floor, order), "marks": kept, "tallies": tallies},
            more,
            late + [record.row for record in new if isinstance(record.row, BadRow)],
        )

    def _finished_periods(self, new: Sequence[Record], records: Sequence[Record]) -> list[Record]:
        """Leave out grouped rows whose period is not over: they may change, and a row is read only once."""
        times = sorted({record.row.time for record in records if isinstance(record.row, Row)})
        period = min((later - earlier for earlier, later in pairwise(times)), default=self.options.lookback)
        now = self.context.now()
        return [r for r in new if isinstance(r.row, BadRow) or abs(now - r.row.time) >= period]

    def _recount(
        self, connection: sa.Connection, order: str, floor: Any, tallies: list[Any]
    ) -> tuple[list[Any], list[BadRow]]:
        """Count the rows below the floor again. Returns the new tallies, and a bad row if some came late."""
        import sqlalchemy as sa

        def count(start: Any) -> int:
            rows = self._select(order, start).where(sa.column(order) < sa.bindparam("floor")).order_by(None)
            counting = sa.select(sa.func.count()).select_from(rows.subquery("passed"))
            return connection.execute(counting, {"cursor": start, "floor": floor}).scalar_one()

        if not tallies or not self._countable:
            return [], []
        now: list[Any] = [[start, count(decode_floor(start))] for start, _ in tallies]
        if (late := now[0][1] - tallies[0][1]) <= 0:
            return now, []
        reason = (
            f"{late:,} {'row was' if late == 1 else 'rows were'} committed too late to be found: "
            "read in the order of an id with order_by, or raise lookback"
        )
        return now, [BadRow(f"between {now[0][0][1]} and {floor}", reason)]

    def _select(self, order: str | None, floor: Any = None, newest_first: bool = False) -> sa.Select[Any]:
        import sqlalchemy as sa

        origin: sa.FromClause
        if query := self.options.query:
            # Before there is a cursor its type is unknown, so no value could stand for "from the start".
            query = _BOUND.sub(" IS NOT NULL", query) if floor is None else query
            query = _QUOTED.sub(lambda quoted: _COLON.sub(r"\\:", quoted[0]), query)
            origin = sa.text(f"{query}\n").columns().subquery("source")
        else:
            schema, _, name = (self.options.table or "").rpartition(".")
            origin = sa.table(name, schema=schema or None)
        select: sa.Select[Any] = sa.select(sa.literal_column("*")).select_from(origin)
        if order is None:
            return select.where(sa.false())
        column: sa.ColumnClause[Any] = sa.column(order)
        bound = column.is_not(None) if floor is None else column >= sa.bindparam("cursor")
        return select.where(bound).order_by(column.desc() if newest_first else column)

    def _columns(self, connection: sa.Connection) -> tuple[str, str]:
        """The time column and the ordering column."""
        names = list(connection.execute(self._select(None).limit(1)).keys())
        # SQLite renames the second of two columns in a subquery to `name:1`.
        counts = Counter(re.sub(r":\d+$", "", name) for name in names)
        if twice := [name for name, count in counts.items() if count > 1 and name in names]:
            raise SourceError(f'two columns are named "{twice[0]}": rename one with AS')
        time = self.options.time or time_key(names)
        if time is None:
            raise SourceError(
                f"no column has a usual name for a time: set `time` to one of {', '.join(names)}"
            )
        order = self.options.order_by or time
        for name in (time, order):
            if name not in names:
                raise SourceError(f'there is no column "{name}", only {", ".join(names)}')
        return time, order

    def _start(self, connection: sa.Connection, time: str, order: str) -> Any:
        """The floor of a new monitor; None if it reads everything."""
        back = self.options.backfill_rows
        newest = self._select(order, newest_first=True).limit(1)
        while cells := connection.execute(newest.offset(back - 1)).mappings().first():
            record = self._record(dict(cells), time, order)
            if _can_be_floor(record) if order != time else self._past(record):
                return record.position
            back *= 2
        return None

    def _refuse_restart(self, connection: sa.Connection, order: str, floor: Any) -> None:
        """Raise if the ids have restarted, as after a TRUNCATE. Rows below the floor would never be read."""
        if newest := connection.execute(self._select(order, newest_first=True).limit(1)).mappings().first():
            raise SourceError(
                f'"{order}" has gone back from {floor} to {newest[order]}: if the table was made anew, '
                "give the monitor a new name"
            )

    def _record(self, cells: dict[str, Any], time: str, order: str) -> Record:
        position = cells[order]
        group = digest([position, *(cells.get(name) for name in self.context.by)])
        row: Row | BadRow
        try:
            moment = parse_time(cells[time], self.context.timezone)
            features = {
                name: cell.total_seconds() if isinstance(cell, timedelta) else cell
                for name, cell in cells.items()
                if name not in (time, order) or name in self.context.text_columns
            }
            row = Row(moment, to_values(flatten(features, self.context.ignore), self.context))
        except ValueError as error:
            reason = str(error)
            if time in self.context.ignore:
                reason = reason.replace(f"{cells[time]!r:.60}", time)
            row = BadRow(self._to_text(cells), reason)
        return Record(position, group, digest(list(cells.values())), row)

    def _to_text(self, cells: dict[str, Any]) -> str:
        if self.context.ignore:
            try:
                cells = flatten(cells, self.context.ignore)
            except ValueError:
                return WITHHELD
        return ", ".join(f"{name}={cell!s:.200}" for name, cell in cells.items())

    def _past(self, record: Record) -> bool:
        return isinstance(record.row, Row) and record.row.time <= self.context.now()

    def _next_floor(self, records: Sequence[Record], by_time: bool) -> int | None:
        """The first record at the new floor; None leaves the floor where it is."""
        # A row with a time in the future, or none, never moves the floor: the rows to come would be below it.
        times = {i: r.row.time for i, r in enumerate(records) if isinstance(r.row, Row) and self._past(r)}
        passed = [i for i in (times if by_time else range(len(records))) if i < len(records) - LOOKBACK_ROWS]
        if times:
            settled = max(times.values()) - self.options.lookback
            passed += [i for i, time in times.items() if time <= settled]
        last = next((i for i in sorted(passed, reverse=True) if _can_be_floor(records[i])), None)
        if last is None:
            return None
        return next(i for i, record in enumerate(records) if record.position == records[last].position)


def _can_be_floor(record: Record) -> bool:
    from oddwatch.plugins.sources.sql.database import Unrepresentable

    return not isinstance(record.position, Unrepresentable)


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("sql", SqlSource)
