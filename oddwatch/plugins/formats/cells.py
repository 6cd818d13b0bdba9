"""From a column's cells to numbers or text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from oddwatch.plugins.formats.chunk import Cells, as_list
from oddwatch.plugins.formats.numbers import as_text, to_number
from oddwatch.plugins.formats.quantities import Numbers, Quantities, finite, plain, quantities
from oddwatch.plugins.formats.units import BARE, Unit

PROOF = 10
"""A column is numeric for good once it has had this many more numbers than words."""


@dataclass
class Column:
    """What is known of a column from its cells so far."""

    decimal: str | None = None
    lead: int = 0  # numbers minus words so far, kept between -PROOF and PROOF
    numeric: bool = False
    unit: str = ""
    # 980 beside 1.2 GiB may be in any multiple, so a column has bare numbers or multiples, never both.
    form: Literal["bare", "multiples"] | None = None
    counts: bool = False  # it has had cells like 12k

    def read(self, cells: Cells, name: str) -> tuple[Numbers | list[str | None], list[int]]:
        """The column as numbers or as text, and the indexes of words that make their rows bad.

        A number in a unit that does not fit the column counts as a word.
        """
        if self.form != "multiples" and (numbers := plain(cells, self.decimal)) is not None:
            lead = self.lead + int(np.count_nonzero(~np.isnan(numbers)))
            if self.numeric or lead >= 0:
                self.lead = min(lead, PROOF)
                self.numeric |= self.lead == PROOF
                if self.form is None and np.nan_to_num(numbers).any():
                    self.admits(BARE)
                return numbers, []
        found = quantities(cells, self.decimal or ".")
        numbers = self._convert(found, name)
        filled = found.words | ~np.isnan(found.numbers)
        words = filled & np.isnan(numbers)
        leads, top = [], self.lead
        if words.any():
            for word in words[filled].tolist():
                self.lead = max(self.lead - 1, -PROOF) if word else min(self.lead + 1, PROOF)
                top = max(top, self.lead)
                leads += [self.lead] * word
        else:
            top = self.lead = min(self.lead + int(filled.sum()), PROOF)
        self.numeric |= top == PROOF
        if not self.numeric and self.lead < 0:
            self.unit, self.form, self.counts = "", None, False
            return _texts(cells, filled.tolist()), []
        # If a sensor keeps sending ERR, its cells count as empty, so that the other columns stay watched.
        return numbers, np.flatnonzero(words)[np.array(leads) > -PROOF].tolist()

    def admits(self, unit: Unit) -> bool:
        """Whether numbers in `unit` go with the column's so far. If so, the column now has such numbers."""
        # An m may also be minutes or thousandths, and a K thousands, so a bare number beside them is unclear.
        multiple = unit.times != unit.per or unit.base in ("m", "K")
        form: Literal["bare", "multiples"] | None = "multiples" if multiple else None
        form = form if unit.base else "bare"
        if (unit.base and self.unit and unit.base != self.unit) or (form and self.form and form != self.form):
            return False
        self.unit, self.form = self.unit or unit.base, self.form or form
        self.counts |= multiple and not unit.base
        return True

    def _convert(self, found: Quantities, name: str) -> Numbers:
        """The numbers in the base unit; NaN where the unit does not fit. The commonest unit goes first."""
        units = [unit.under(name) for unit in found.units]
        zero = (found.numbers == 0) & (found.codes == 0)  # a bare 0 fits any unit
        counts = np.bincount(found.codes[~np.isnan(found.numbers) & ~zero])
        fits = np.zeros(len(units), bool)
        for code in sorted(np.flatnonzero(counts), key=lambda code: (units[code].doubtful, -counts[code])):
            unit = units[code]
            if not unit.doubtful or self._expects(unit):
                fits[code] = self.admits(unit)
        return _in_base_units(found.numbers, units, found.codes, fits[found.codes] | zero)

    def _expects(self, unit: Unit) -> bool:
        """Whether other cells show that one like 12A or 5G is a number: 1.5A, or 12k."""
        return self.unit == unit.base != "" or (self.counts and unit.base in ("", "B"))


class Series(NamedTuple):
    """The values column of a long table."""

    numbers: Numbers
    words: list[str | None]
    units: dict[str, str]  # by the series' name
    mixed: set[str]  # series whose units do not go together


def read_series(cells: Cells, names: Sequence[str | None], decimal: str | None) -> Series:
    """Each cell is a number or a word by itself, since its neighbours belong to other series."""
    if (numbers := plain(cells, decimal)) is not None:
        return Series(numbers, [None] * len(numbers), {}, set())
    found = quantities(cells, decimal or ".")
    numbers, columns, mixed = found.numbers, dict[str, Column](), set[str]()
    if len(found.units) > 1:
        pairs: dict[tuple[str | None, int], int] = {}
        rows = zip(names, found.codes.tolist(), strict=True)
        codes = np.array([pairs.setdefault(pair, len(pairs)) for pair in rows])
        units = [found.units[code].under(name or "") for name, code in pairs]
        sure = np.array([not unit.doubtful for unit in units])[codes]
        numbers = _in_base_units(numbers, units, codes, sure)
        used = np.bincount(codes, np.nan_to_num(numbers) != 0)
        for (name, _), unit, count in zip(pairs, units, used, strict=True):
            if name and count and not columns.setdefault(name, Column()).admits(unit):
                mixed.add(name)
    words = found.words | (np.isnan(numbers) & ~np.isnan(found.numbers))
    stated = {name: column.unit for name, column in columns.items() if column.unit}
    return Series(numbers, _texts(cells, words.tolist()), stated, mixed)


def _in_base_units(numbers: Numbers, units: list[Unit], codes: Cells, wanted: Cells) -> Numbers:
    times, per = np.array([(unit.times, unit.per) for unit in units])[codes].T
    with np.errstate(over="ignore"):
        return finite(np.where(wanted, numbers * times / per, np.nan))


def _texts(cells: Cells, wanted: list[bool]) -> list[str | None]:
    # `to_number` names a list or another object, rather than spell out what it holds.
    return [
        (as_text(cell if isinstance(cell, str | int | float) else to_number(cell))) if want else None
        for cell, want in zip(as_list(cells), wanted, strict=True)
    ]
