"""Splits a column's cells into numbers and units. Arrow is imported late, as in reader.py."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.plugins.formats.chunk import Cells, as_list
from oddwatch.plugins.formats.numbers import quantity
from oddwatch.plugins.formats.units import BARE, Unit, unit_of

Numbers = NDArray[np.float64]


class Quantities(NamedTuple):
    numbers: Numbers  # as written; NaN for words and empty cells
    words: NDArray[np.bool_]
    codes: NDArray[np.int64]  # each cell's index in `units`
    units: list[Unit]  # BARE comes first


def quantities(cells: Cells, decimal: str) -> Quantities:
    """Arrow reads the ordinary cells, and `quantity` each distinct one of the rest."""
    numbers, words = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    codes, units = np.full(len(cells), -1), {BARE: 0}

    def code(unit: Unit | None) -> int:
        return -1 if unit is None else units.setdefault(unit, len(units))

    if (strings := _strings(cells)) is not None:
        fit, written, keys, suffixes = _split(strings, decimal)
        found = [code(unit_of(text, whole) if text else BARE) for text in suffixes for whole in (False, True)]
        numbers[fit], codes[fit] = written, np.array(found, np.int64)[keys]
    if len(rest := np.flatnonzero(codes < 0)):

        @cache
        def read(cell: object) -> tuple[float | None, bool, int]:
            value, unit = quantity(cell, decimal)
            return (None, True, 0) if isinstance(value, str) else (value, False, code(unit))

        listed = as_list(cells)
        # Any other cell may be a list, which cannot be hashed.
        others = [
            read(cell) if type(cell := listed[at]) is str else read.__wrapped__(cell) for at in rest.tolist()
        ]
        numbers[rest], words[rest], codes[rest] = np.array(others, float).T
    return Quantities(numbers, words, codes, list(units))


def _strings(cells: Cells) -> Any:
    """The cells as an Arrow array, if they are all text."""
    import pyarrow as pa

    if not isinstance(cells, Sequence):
        return cells if pa.types.is_string(cells.type) else None
    return pa.array(cells, pa.string()) if set(map(type, cells)) - {NoneType} == {str} else None


def _split(cells: Any, decimal: str) -> tuple[Any, Any, Any, list[str]]:
    """Which cells begin with a simple number; the numbers; twice their suffix's index, plus 1 if whole."""
    import pyarrow.compute as pc

    pattern = rf"^(?P<number>-?\d{{1,30}}(?:[{decimal}]\d+)?)(?P<unit>(?: ?[^\d\s.,].{{0,11}})?)$"
    parts = pc.extract_regex(cells, pattern)
    if not len(found := parts.filter(fit := parts.is_valid())):
        return [], [], [], []
    written, encoded = found.field("number"), found.field("unit").dictionary_encode()
    keys = 2 * np.from_dlpack(encoded.indices) + _mask(pc.ascii_is_decimal(written))
    numbers = np.from_dlpack(pc.replace_substring(written, ",", ".").cast("float64"))
    return _mask(fit), numbers, keys, encoded.dictionary.to_pylist()


def plain(cells: Cells, decimal: str | None) -> Numbers | None:
    """The column as Arrow reads it, if it holds nothing but ordinary numbers and empty cells."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        if isinstance(cells, Sequence):
            if (kinds := set(map(type, cells)) - {NoneType}) != {str}:
                return finite(np.array(cells, float)) if kinds <= {float, int, bool} else None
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
    except ValueError, OverflowError:
        return None


def holds(cells: Any, mark: str) -> bool:
    """Whether any cell of an Arrow array contains `mark`."""
    import pyarrow.compute as pc

    return cells.type == "string" and bool(pc.any(pc.match_substring(cells, mark)).as_py())


def _numbers(cells: Any, present: Any) -> Numbers:
    # Arrow's own `to_numpy` would import pandas, which takes longer than reading most files.
    found = np.full(len(cells), np.nan)
    if len(numbers := cells.filter(present).cast("float64", safe=False)):
        found[_mask(present)] = np.from_dlpack(numbers)
    return finite(found)


def _mask(flags: Any) -> NDArray[np.bool_]:
    return np.from_dlpack(flags.cast("uint8")) > 0


def finite(numbers: Numbers) -> Numbers:
    numbers[np.isinf(numbers)] = np.nan
    return numbers
