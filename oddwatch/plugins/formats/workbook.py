"""A workbook is read as the CSV text of one of its sheets."""

import json
import os
import subprocess
import sys
from typing import BinaryIO

from oddwatch.plugins import SourceError
from oddwatch.plugins.formats import sheets
from oddwatch.plugins.formats.header import PREAMBLE, has_time, measures, split
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.stream import Damaged

MAX_SECONDS = 120

_TOO_LARGE = (
    f"the workbook is past the limit of {sheets.MAX_CELLS:,} cells between a sheet's corners, "
    f"{sheets.MAX_UNPACKED >> 30} GiB unpacked, {sheets.MAX_MEMORY >> 30} GiB of memory or {MAX_SECONDS} s; "
    "delete any cells far from the table, set sheet (--sheet), or save the sheet as CSV"
)


def sheet_as_csv(file: BinaryIO, options: FileOptions) -> bytes:
    """The sheet that the options name, or else the only visible one that holds a table."""
    names, texts = _convert(file, options.sheet)
    if not texts:
        listed = ", ".join(names)
        raise SourceError(f'sheet (--sheet): there is no sheet "{options.sheet}"; it has {listed:.500}')
    rows = {name: _rows(text, options) for name, text in texts.items()} if len(texts) > 1 else {}
    if len(tables := [name for name in rows if rows[name] > 1]) > 1:
        raise SourceError(
            f"several sheets hold a table: {', '.join(tables):.500}; choose one with sheet (--sheet)"
        )
    return texts[max(texts, key=lambda name: (rows.get(name), len(texts[name])))].encode(errors="replace")


def _rows(text: str, options: FileOptions) -> int:
    """How many of the first lines hold a time and a number."""
    records = (split(line, ",") for line in text.split("\n", PREAMBLE)[:PREAMBLE])
    return sum(has_time(cells, options) and measures(cells, options) for cells in records)


def _convert(file: BinaryIO, sheet: str | None) -> tuple[list[str], dict[str, str]]:
    # -P keeps this folder off the path, where its numbers.py would hide Python's.
    command = [sys.executable, "-P", sheets.__file__, *filter(None, [sheet])]
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    try:
        done = subprocess.run(command, stdin=file, capture_output=True, timeout=MAX_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise Damaged(_TOO_LARGE) from None
    if done.returncode == 0:
        answer = json.loads(done.stdout)
        return answer["names"], answer["texts"]
    error = done.stderr.decode(errors="replace").strip()
    if "memory allocation" in error or "limit exceeded" in error:
        raise Damaged(_TOO_LARGE)
    raise Damaged(
        "it is a zip archive, or a workbook that is locked, damaged or not yet complete "
        f"({error.rpartition(chr(10))[2]:.200}); unpack it, or save the sheet as CSV"
    )
