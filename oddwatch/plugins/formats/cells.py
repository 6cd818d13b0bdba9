"""From a column's cells to numbers or text. Arrow is imported late, as in reader.py."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.plugins.formats.chunk import Cells, as_list
from oddwatch.plugins.formats.numbers import as_text, to_number

PROOF = 10
"""A column is numeric for good once it has had this many more numbers than words."""

Numbers = NDArray[np.float64]


@dataclass
class Column:
    """What is known of a column from its cells so far."""

    decimal: str | None = None
    lead: int = 0  # numbers minus words so far, kept between -PROOF and PROOF
    numeric: bool = False

    def read(self, column: Cells) -> tuple[Numbers | list[str | None], list[int]]:
        """The column as numbers or as text, and the indexes of words that make their rows bad."""
        if (plain := _plain(column, self.decimal)) is not None:
            lead = self.lead + int(np.count_nonzero(~np.isnan(plain)))
            if self.numeric or lead >= 0:
                self.lead = min(lead, PROOF)
                self.numeric |= self.lead == PROOF
                return plain, []
        cells = as_list(column)
        decimal = self.decimal or "."
        known = {cell: to_number(cell, decimal) for cell in {c for c in cells if isinstance(c, str)}}
        values = [known[cell] if isinstance(cell, str) else to_number(cell, decimal) for cell in cells]
        words, lead, top = [], self.lead, self.lead
        for index, value in enumerate(values):
            if isinstance(value, str):
                lead = max(lead - 1, -PROOF)
                words.append((index, lead))
            elif value is not None:
                lead = min(lead + 1, PROOF)
                top = max(top, lead)
        self.lead, self.numeric = lead, self.numeric or top == PROOF
        if not self.numeric and lead < 0:
            texts = zip(values, cells, strict=True)
            return [as_text(cell) if isinstance(value, float) else value for value, cell in texts], []
        for index, _ in words:
            values[index] = None
        # If a sensor keeps sending ERR, its cells count as empty, so that the other columns stay watched.
        return np.array(values, float), [index for index, lead in words if lead > -PROOF]


def _plain(cells: Cells, decimal: str | None) -> Numbers | None:
    """The column as Arrow reads it, if it holds nothing but ordinary numbers and empty cells."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        if isinstance(cells, Sequence):
            if (kinds := set(map(type, cells)) - {NoneType}) != {str}:
                return _finite(np.array(cells, float)) if kinds <= {float, int, bool} else None
            cells = pa.array(cells, pa.string())
        present = cells.is_valid()
        if pa.types.is_string(cells.type):
            if decimal == ",":
                if holds(cells, "."):
                    return None
                cells = pc.replace_substring(cells, ",", ".")
            with suppress(pa.ArrowInvalid):
                return _numbers(cells, present)
            present = pc.and_kleene(present, pc.invert(pc.match_substring_regex(cells, "^(NA)?$")))
        return _numbers(cells, present)
    except (ValueError, OverflowError):
        return None


def holds(cells: Any, mark: str) -> bool:
    """Whether any cell of an Arrow array contains `mark`."""
    import pyarrow.compute as pc

    return cells.type == "string" and bool(pc.any(pc.match_substring(cells, mark)).as_py())


def _numbers(cells: Any, present: Any) -> Numbers:
    # Arrow's own `to_numpy` would import pandas, which takes longer than reading most files.
    found = np.full(len(cells), np.nan)
    if len(numbers := cells.filter(present).cast("float64", safe=False)):
        found[np.from_dlpack(present.cast("uint8")) > 0] = np.from_dlpack(numbers)
    return _finite(found)


def _finite(numbers: Numbers) -> Numbers:
    numbers[np.isinf(numbers)] = np.nan
    return numbers
