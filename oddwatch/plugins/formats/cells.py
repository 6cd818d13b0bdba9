"""From a column's cells to numbers or text."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oddwatch.plugins.formats.chunk import Cells, as_list
from oddwatch.plugins.formats.records import BOOLEANS, MISSING, as_text

PROOF = 10
"""By how many a column's numbers must outnumber its words to make it numeric for good."""

Value = float | str | None
Numbers = NDArray[np.float64]

_EMPTY = MISSING | {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity", "-nan", "\u221e", "-\u221e"}
_PLAIN = re.compile(r"[+-]?(\d+(?:[.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '])(?:\d{2,3}\1)*\d{3}(?:(?!\1)([.,])\d+)?", re.ASCII)
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"})
_SIGNS |= dict.fromkeys(map(ord, "%$\u20ac\u00a3\u00a5"), "")


def tidy(cell: str) -> str:
    """A number without its dress: wide digits, a currency or percent sign, an accountant's minus."""
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip()
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1].strip()
    return "-" + text[:-1] if text.endswith("-") and len(text) > 1 else text


def to_number(cell: object, decimal: str) -> Value:
    """A number, None for an empty cell, or else the cell as text. `decimal` settles the likes of 1,234."""
    if isinstance(cell, int | float):
        return float(cell) if math.isfinite(cell) else None
    if not isinstance(cell, str):
        return None if cell is None else f"({type(cell).__name__})"
    text = tidy(cell)
    if (word := text.lower()) in _EMPTY or word in BOOLEANS:
        return BOOLEANS.get(word)
    if EITHER_WAY.fullmatch(text) and decimal not in text:
        text = text[:-4] + text[-3:]
    elif not _PLAIN.fullmatch(text):
        grouped = _GROUPED.fullmatch(text)
        if grouped is None or (text.count(".") == 3 and "," not in text):  # the latter is an IP address
            return as_text(cell)
        text = text.replace(grouped[1], "")
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def is_number(cell: str) -> bool:
    return isinstance(to_number(cell, "."), float)


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark that most cells show beyond doubt, if any does."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if not isinstance(cell, str) or ("." not in cell and "," not in cell):
            continue
        if EITHER_WAY.fullmatch(text := tidy(cell)):
            continue
        if _PLAIN.fullmatch(text):
            votes["," if "," in text else "."] += 1
        elif (grouped := _GROUPED.fullmatch(text)) and is_number(text):
            votes[grouped[2] or ("," if grouped[1] == "." else ".")] += 1
        if abs(votes["."] - votes[","]) >= PROOF:
            break
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


@dataclass
class Column:
    """What a column's cells have shown so far."""

    decimal: str | None = None
    lead: int = 0  # of numbers over words, within PROOF either way
    numeric: bool = False

    def read(self, column: Cells) -> tuple[Numbers | list[str | None], list[int]]:
        """Its numbers or else its text, and the indexes of the odd cells that make their rows bad."""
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
        # A sensor that goes on saying ERR must not blind the others: its cells then count as empty.
        return np.array(values, float), [index for index, lead in words if lead > -PROOF]


def _plain(cells: Cells, decimal: str | None) -> Numbers | None:
    """The column as Arrow reads it, if it holds nothing but ordinary numbers and empty cells."""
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
    """Whether any cell of an Arrow array does."""
    return pa.types.is_string(cells.type) and bool(pc.any(pc.match_substring(cells, mark)).as_py())


def _numbers(cells: Any, present: Any) -> Numbers:
    # Arrow's own `to_numpy` would import pandas, which takes longer than reading most files.
    found = np.full(len(cells), np.nan)
    if len(numbers := cells.filter(present).cast(pa.float64(), safe=False)):
        found[np.from_dlpack(present.cast(pa.uint8())) > 0] = np.from_dlpack(numbers)
    return _finite(found)


def _finite(numbers: Numbers) -> Numbers:
    numbers[np.isinf(numbers)] = np.nan
    return numbers
