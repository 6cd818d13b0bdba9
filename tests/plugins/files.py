"""Drives the file source as the daemon does."""

import json
from datetime import UTC, datetime, timedelta

from oddwatch.plugins import Context, Row
from oddwatch.plugins.sources.file import FileSource

START = datetime(2024, 3, 13, 10, tzinfo=UTC)
HEADER = "time,n,load\n"


def at(minute):
    return START + timedelta(minutes=minute)


def lines(start, stop):
    return "".join(f"{at(n):%Y-%m-%d %H:%M:%S},{n},{n % 7}.5\n" for n in range(start, stop))


def rows(start, stop):
    return [Row(at(n), {"n": n, "load": n % 7 + 0.5}) for n in range(start, stop)]


class Follower:
    def __init__(self, path, context=None, restarts=False, **options):
        self.path, self.context, self.restarts, self.options = path, context or Context(), restarts, options
        self.cursor, self.source = None, None
        self.rows, self.bad, self.sizes = [], [], []

    def write(self, content, mode="w"):
        with self.path.open(mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return self

    def append(self, content):
        return self.write(content, "a")

    def poll(self):
        """The rows that are waiting."""
        before = len(self.rows)
        for _ in range(1000):
            if self.restarts or self.source is None:
                self.restart()
            batch = self.source.read(self.cursor)
            if batch.cursor is not None:
                self.cursor = json.loads(json.dumps(batch.cursor))
            self.rows += batch.rows
            self.bad += batch.bad
            self.sizes.append(len(batch.rows))
            if not batch.more:
                return self.rows[before:]
        raise AssertionError("the source never catches up")

    def restart(self):
        if self.source:
            self.source.close()
        self.source = FileSource(FileSource.Options(path=self.path, **self.options), self.context)

    @property
    def reasons(self):
        return [bad.reason for bad in self.bad]

    def column(self, name):
        return [row.values[name] for row in self.rows]


def scan(folder, content, context=None, **options):
    follower = Follower(folder / "data.csv", Context(once=True, **(context or {})), **options).write(content)
    follower.poll()
    return follower
