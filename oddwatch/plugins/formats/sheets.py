"""Turns a workbook's sheets into CSV. workbook.py runs this file as a process of its own.

A small file can make calamine ask for gigabytes, and it aborts the process if it gets none.
The workbook comes on standard input, and an argument may name the sheet. The answer is JSON.
"""

import csv
import io
import json
import re
import sys
import zipfile
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any

MAX_CELLS = 10_000_000
MAX_UNPACKED = 1 << 30
MAX_MEMORY = 2 << 30

_THREE_DECIMALS = re.compile(r"-?\d{1,3}\.\d{3}")


def _answer(data: bytes, wanted: str | None) -> dict[str, Any]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise MemoryError
    book, texts = CalamineWorkbook.from_filelike(io.BytesIO(data)), {}
    for about in book.sheets_metadata:
        shown = about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
        if about.name == wanted or (shown and wanted is None):
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            if sheet.height * sheet.width > MAX_CELLS:
                raise MemoryError
            texts[about.name] = "\n" * (sheet.start or (0, 0))[0] + _as_csv(sheet.to_python())
    return {"names": book.sheet_names, "texts": texts}


def _as_csv(rows: list[list[Any]]) -> str:
    """A line for each row, less the empty columns. An error such as #DIV/0! is an empty cell."""
    # Times that are filled in ahead are not rows yet. If read now, their values would be skipped later.
    while rows and all(cell == "" or isinstance(cell, date | time) for cell in rows[-1]):
        rows.pop()
    columns = [map(_text, cells) for cells in zip(*rows, strict=True) if cells.count("") < len(cells)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def _text(cell: Any) -> str:
    if type(cell) is float:
        text = repr(cell).removesuffix(".0")
        # A fourth decimal keeps 1.234 from being read as thousands.
        return text + "0" if text[-4:-3] == "." and _THREE_DECIMALS.fullmatch(text) else text
    if isinstance(cell, timedelta):
        return f"{cell.total_seconds():f} s"
    return " ".join(str(cell).splitlines())


def main() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system has these limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    try:
        answer = json.dumps(_answer(sys.stdin.buffer.read(), next(iter(sys.argv[1:]), None)))
    except MemoryError:
        sys.exit("memory allocation failed")  # as calamine says it
    except Exception as error:
        sys.exit(str(error))
    sys.stdout.write(answer)


if __name__ == "__main__":
    main()
