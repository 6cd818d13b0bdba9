"""From one cell to a number or to text, for files, messages and databases alike."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from oddwatch.plugins.formats.units import BARE, Unit, unit_of

Value = float | str | None

CLEAR_VOTES = 10  # counting stops once one decimal mark leads by this many cells

MISSING = frozenset(
    {"", "-", "--", "?", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n"}
)
"""How programs and people write an empty cell, in lower case."""

BOOLEANS = {"true": 1.0, "false": 0.0}
_EMPTY = MISSING | {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity", "-nan", "\u221e", "-\u221e"}
_EMPTY |= {"nan(ind)", "-nan(ind)", "nan(snan)"}  # as Windows prints them
_EMPTY |= {"[n/a]", "[not supported]", "undefined"}  # as nvidia-smi and Grafana do
_SUFFIXED = re.compile(r"([^A-Za-z]{0,40}\d(?:[eE][+-]?\d+)?)(\s?[^\d\s.,].{0,11})")
_PLAIN = re.compile(r"[+-]?(\d+(?:[.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '])(?:\d{2,3}\1)*\d{3}(?:(?!\1)([.,])\d+)?", re.ASCII)
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"})
_SIGNS |= dict.fromkeys(map(ord, "%$\u20ac\u00a3\u00a5"), "")


def tidy(cell: str) -> str:
    """A cell's number without its unit, in the form that the patterns above expect."""
    return _ordinary(_without_unit(cell)[0])


def _without_unit(cell: str) -> tuple[str, Unit]:
    parts = _SUFFIXED.fullmatch(cell.strip())
    unit = parts and unit_of(parts[2], parts[1].isdigit())
    return (parts[1], unit) if parts and unit else (cell, BARE)


def _ordinary(cell: str) -> str:
    """Without a currency or percent sign, with ordinary digits, and with its minus sign in front."""
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip()
    if not text.isascii():
        text = "".join(str(unicodedata.decimal(char, char)) for char in text)
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1].strip()
    return "-" + text[:-1] if text.endswith("-") and len(text) > 1 else text


def to_number(cell: object, decimal: str | None = None, name: str = "") -> Value:
    """A number in its base unit, None for an empty cell, or else the cell as text.

    `decimal` decides an ambiguous cell. Without it, 1,234 is text and 1.234 has a decimal point.
    `name` is the column's.
    """
    value, unit = quantity(cell, decimal)
    if unit is BARE or not isinstance(value, float):
        return value
    unit = unit.under(name)
    return as_text(cell) if unit.doubtful else _number(value * unit.times / unit.per, None)


def quantity(cell: object, decimal: str | None) -> tuple[Value, Unit]:
    """As `to_number`, but the number is as written, and its unit comes with it."""
    if isinstance(cell, str):
        text, unit = _without_unit(cell)
        if unit is not BARE:
            value = _number(text, decimal)
            return (as_text(cell), BARE) if isinstance(value, str) else (value, unit)
    return _number(cell, decimal), BARE


def _number(cell: object, decimal: str | None) -> Value:
    if isinstance(cell, int | float | Decimal):
        try:
            return number if math.isfinite(number := float(cell)) else None
        except OverflowError, ValueError:
            return None
    if not isinstance(cell, str):
        # A list or other object becomes text, so that it is reported rather than silently dropped.
        return None if cell is None else f"({type(cell).__name__})"
    text = _ordinary(cell)
    if (word := text.lower()) in _EMPTY or word in BOOLEANS:
        return BOOLEANS.get(word)
    if EITHER_WAY.fullmatch(text) and (decimal or ".") not in text:
        if decimal is None:
            return as_text(cell)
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
    """The decimal mark of most of the unambiguous cells, or None if they are tied."""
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
        if abs(votes["."] - votes[","]) >= CLEAR_VOTES:
            break
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def as_text(cell: object) -> str | None:
    """A cell as JSON would spell it, but 3.0 as `3`: both name the same entity."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return None if math.isnan(cell) else str(cell).removesuffix(".0")
    # No-break spaces come from spreadsheets and zero bytes from fixed-width exports; neither can be seen.
    return None if cell is None else str(cell).replace("\xa0", " ").replace("\0", "").strip() or None
