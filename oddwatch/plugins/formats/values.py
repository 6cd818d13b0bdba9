"""From a table's columns to the values of rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.columns import Columns
from oddwatch.plugins.formats.cells import PROOF, Column, read_series
from oddwatch.plugins.formats.chunk import Cells, Table, as_list
from oddwatch.plugins.formats.numbers import EITHER_WAY, as_text, decimal_mark, is_number, tidy
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.quantities import Numbers, holds
from oddwatch.plugins.formats.records import MAX_COLUMNS
from oddwatch.plugins.formats.timecolumn import TimeColumn

_SET_DECIMAL = 'set decimal (--decimal) to "," or "."'
_FLUX = ("result", "table", "_start", "_stop")  # InfluxDB's own columns, which describe the query


@dataclass
class Features:
    """What is known of a file's columns."""

    columns: dict[str, Column] = field(default_factory=dict)
    decimal: str | None = None  # the decimal mark of the previous file

    def copy(self) -> Features:
        return Features({name: Column(**vars(column)) for name, column in self.columns.items()}, self.decimal)

    def for_next_file(self) -> Features:
        columns = {name: replace(old, decimal=None) for name, old in self.columns.items()}
        return Features(columns, self.usual_decimal() or self.decimal)

    def usual_decimal(self) -> str | None:
        marks = [column.decimal for column in self.columns.values() if column.decimal]
        return max(".,", key=marks.count) if marks else None

    def column(self, name: str) -> Column:
        if name not in self.columns and len(self.columns) >= MAX_COLUMNS:  # keys may come and go for ever
            del self.columns[next(iter(self.columns))]
        return self.columns.get(name) or self.columns.setdefault(name, Column())


@dataclass
class Values:
    """Reads a batch's tables, and notes in `features` what they show."""

    features: Features
    time: TimeColumn
    options: FileOptions
    context: Context
    rest: Callable[[], Iterator[Table]]  # this batch and all that follows it
    say: Callable[[str], None]
    units: dict[str, str] = field(default_factory=dict)  # of the features read

    def read(self, table: Table, semicolons: bool, bad: dict[int, str]) -> Columns:
        """The table's rows, with their times still 0. The reasons for refusing rows go in `bad`, by line."""
        columns, text = self._columns(table), self.context.text_columns
        self._settle_decimals(
            {name: cells for name, cells in columns.items() if name not in text}, semicolons
        )
        pivot = self.context.pivot
        numbers: dict[str, Numbers] = {}
        texts = {name: _texts(cells) for name, cells in columns.items() if name in text}
        for name, cells in columns.items():
            if name in text:
                continue
            column = self.features.column(name)
            if pivot and name == pivot.values:
                names = texts.get(pivot.names) or [None] * len(cells)
                numbers[name], texts[name], units, mixed = read_series(cells, names, column.decimal)
                self.units |= units
                for series in mixed:
                    self.say(f'the values of "{series:.60}" are in units that do not go together')
                continue
            values, odd = column.read(cells, name)
            if isinstance(values, list):
                texts[name] = values
            else:
                numbers[name] = values
                if column.unit:
                    self.units[name] = column.unit
            for index in odd:
                [cell] = as_list(cells[index : index + 1])
                why = "not a number"
                if is_number(str(cell)):
                    why = f"but its other cells are {f'in {column.unit}' if column.unit else 'bare numbers'}"
                bad.setdefault(table.lines[index], f'{name:.60} is "{cell!s:.40}", {why}')
            if column.numeric and column.lead == -PROOF:
                self.say(f'"{name:.60}" goes on holding words or other units, which now count as empty cells')
        matrix = np.array(list(numbers.values())).reshape(len(numbers), len(table.lines)).T
        return Columns(np.zeros(len(matrix), np.int64), tuple(numbers), matrix, texts)

    def _columns(self, table: Table) -> dict[str, Cells]:
        times, headed = self.time.among(table.names), any(table.names)
        flux = tuple(table.names[:3]) == ("", "result", "table")
        columns: dict[str, Cells] = {}
        for index, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
            if index in times or (flux and name in _FLUX and name not in self.context.text_columns):
                continue
            if not name:
                # Unnamed leading columns are R's row names or pandas' index.
                if headed and not any(table.names[:index]):
                    continue
                name = f"column {index + 1}"
                if name not in self.features.columns and all(cell in ("", None) for cell in as_list(cells)):
                    continue
            if name not in self.context.ignore:
                columns[name] = cells
        return columns

    def _settle_decimals(self, columns: dict[str, Cells], semicolons: bool) -> None:
        """Choose each column's decimal mark by its cells, else by other columns, else by later rows."""
        ambiguous = {}
        for name, cells in columns.items():
            column = self.features.column(name)
            column.decimal = self.options.decimal or column.decimal
            if column.decimal is None and (marked := _marked(cells)):
                column.decimal = decimal_mark(marked)
                if column.decimal is None and (cell := next(filter(_either_way, marked), None)):
                    ambiguous[name] = cell
        if not ambiguous:
            return
        mark = self.features.usual_decimal() or self.features.decimal
        if mark is None and (semicolons or any("," in cell for cell in ambiguous.values())):
            mark = decimal_mark(
                cell
                for table in self.rest()
                for cells in self._columns(table).values()
                for cell in _marked(cells)
            )
        for name, cell in ambiguous.items():
            if mark is None:
                self._report_ambiguous(name, cell, as_list(columns[name]), semicolons)
            self.features.column(name).decimal = mark or "."

    def _report_ambiguous(self, name: str, cell: str, cells: Sequence[Any], semicolons: bool) -> None:
        """Raise if the mark may well separate thousands. Otherwise a point is taken as the decimal mark."""
        texts = [other for other in cells if isinstance(other, str)]
        if 2 * sum(map(is_number, texts)) < sum(map(bool, texts)):
            return
        # Semicolons come with decimal commas, and there 987 beside 1.234 suggests thousands.
        if "," in cell or (semicolons and any(re.fullmatch(r"-?\d{3}", tidy(other)) for other in texts)):
            raise SourceError(
                f'"{cell}" under "{name:.60}" is ambiguous: its mark may set off decimals or thousands; '
                + _SET_DECIMAL
            )
        if semicolons:
            self.say(f"the point in numbers such as {cell} is read as a decimal mark; if not, {_SET_DECIMAL}")


def _texts(cells: Cells) -> list[str | None]:
    """Names repeat, so each is cleaned once, and held once."""
    if isinstance(cells, Sequence) or cells.type != "string":
        return list(map(as_text, as_list(cells)))
    coded = cells.dictionary_encode(null_encoding="encode")
    known = list(map(as_text, coded.dictionary.to_pylist()))
    return [known[code] for code in np.from_dlpack(coded.indices).tolist()]


def _marked(cells: Cells) -> list[str]:
    """The cells that hold a point or a comma."""
    if not isinstance(cells, Sequence) and not (holds(cells, ".") or holds(cells, ",")):
        return []
    return [cell for cell in as_list(cells) if type(cell) is str and ("." in cell or "," in cell)]


def _either_way(cell: str) -> bool:
    return EITHER_WAY.fullmatch(tidy(cell)) is not None
