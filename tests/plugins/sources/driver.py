"""The daemon's side of a source's contract."""

import json
from datetime import UTC, datetime, timedelta

from oddwatch.plugins import Context
from tests.servers import wait_for

START = datetime(2024, 3, 1, 12, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def nanos(seconds):
    return int(START.timestamp()) * 10**9 + round(seconds * 10**9)


class Driver:
    """Reads a source and stores what it gives. What is stored outlasts `restart`."""

    def __init__(self, kind, options, **context):
        self.kind, self.options, self.context = kind, options, context
        self.rows, self.bad, self.cursor, self.source = [], [], None, None
        self.restart()

    def restart(self, **context):
        self.close()
        self.context |= context
        self.source = self.kind(self.kind.Options.model_validate(self.options), Context(**self.context))

    def step(self, commit=True, ack=True):
        batch = self.source.read(self.cursor)
        if commit:
            self.rows += batch.rows
            self.bad += batch.bad
            if batch.cursor is not None:
                self.cursor = json.loads(json.dumps(batch.cursor, allow_nan=False))
            if ack:
                self.source.ack()
        return batch

    def drain(self):
        while self.step().more:
            pass
        return self

    def until(self, count):
        wait_for(lambda: len(self.drain().rows) >= count, timeout=20)
        return self

    def column(self, name):
        return [row.values.get(name) for row in self.rows]

    def close(self):
        if self.source is not None:
            self.source.close()
