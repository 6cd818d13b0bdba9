"""A folder of files: a backlog, an idle poll, a poll with one new row, and the cursor's size."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.speed.common import make_fleet, reported
from oddwatch.plugins import Context
from oddwatch.plugins.sources.file import FileSource

# Files, hosts, minutes in all, and how many files hold each row. With 0, each host has a file.
LAYOUTS = {
    "One file": (1, 50, 4_000, 1),
    "10 small files": (10, 1, 100, 1),
    "100 files in a row": (100, 50, 4_000, 1),
    "A file for each of 50 hosts": (50, 50, 4_000, 0),
    "100 exports that overlap sevenfold": (100, 50, 1_000, 7),
    "5,000 small files": (5_000, 1, 50_000, 1),
}


def measure(folder: Path) -> Iterator[str]:
    for number, (name, (files, hosts, minutes, copies)) in enumerate(LAYOUTS.items()):
        (own := folder / f"folder-{number}").mkdir()
        frame = make_fleet(hosts, minutes)
        header, *lines = frame.to_csv().splitlines(keepends=True)
        size = len(lines) // files
        for at in range(files):
            part = lines[max(at + 1 - copies, 0) * size : (at + 1) * size] if copies else lines[at::files]
            (last := own / f"{at}.csv").write_text(header + "".join(part))
        with closing(FileSource(FileSource.Options(path=own), Context(by=("host",)))) as source:
            backlog, rows, cursor = _poll(source, None)
            assert rows == len(frame)
            idle = sum(_poll(source, cursor)[0] for _ in range(10)) / 10
            live = 0.0
            for year in range(2100, 2110):
                with last.open("a") as file:
                    file.write(f"{year}{lines[-1][4:]}")
                took, _, cursor = _poll(source, cursor)
                live += took / 9 * (year > 2100)
        yield reported(
            name,
            f"{backlog:.2f} s, {rows / backlog:,.0f} rows/s; idle poll {idle * 1e3:.1f} ms; "
            f"with a row {live * 1e3:.1f} ms; cursor {len(json.dumps(cursor)) / 1e3:.0f} kB",
        )


def _poll(source: FileSource, cursor):
    began, rows, more = time.process_time(), 0, True
    while more:
        batch = source.read(cursor)
        rows, cursor, more = rows + len(batch.rows), batch.cursor or cursor, batch.more
    return time.process_time() - began, rows, cursor
