"""Rows that are pushed over HTTP."""

import threading
from collections import deque
from hashlib import blake2b
from typing import Any

import orjson

from oddwatch.clock import to_datetime
from oddwatch.plugins import BATCH_ROWS, Batch, Context, RegisterSource, Row, Source, hookimpl
from oddwatch.plugins.formats.messages import Decoder, MessageOptions, Payload
from oddwatch.plugins.formats.series import Origin, Samples
from oddwatch.plugins.sources._joining import Joiner
from oddwatch.plugins.sources.http.pushes import Closed, Full, Push
from oddwatch.plugins.sources.http.series_joining import SeriesJoiner

MAX_WAITING = 50_000
"""Lines or objects that may wait for the store. An empty queue takes a request of any allowed size."""

MAX_UNCONFIRMED = 10_000
RESEND_SECONDS = 900
"""How many stored parts are remembered, to drop them if they are sent again, and for how long."""


class HttpSource(Source):
    """Rows pushed to /push/<monitor> as JSON, Influx line protocol, Prometheus remote write or OTLP."""

    class Options(MessageOptions):
        pass

    options: Options
    poll = 1.0

    def __init__(self, options: Options, context: Context) -> None:
        from oddwatch.plugins.sources.http.routes import application

        super().__init__(options, context)
        self.decoder = Decoder(options, context)
        self.app = application(self)
        self._lock = threading.Lock()
        self._queue: deque[Push] = deque()
        self._taken: list[Push] = []
        self._closed = False
        # Digests of stored parts whose sender may have had no answer, and so may send them again.
        self._unconfirmed: dict[str, float] = {}
        self._joiner: Joiner | None = None
        self._series: SeriesJoiner | None = None
        self._cursor: Any = None

    def submit(self, payload: Payload) -> Push:
        """Queue a payload. The result's `stored` resolves to whether it was committed."""
        push = Push(payload, marks=[_mark(part.row) if part.timed else "" for part in payload.parts])
        with self._lock:
            if self._closed:
                raise Closed
            waiting = sum(len(other.payload) for other in (*self._taken, *self._queue))
            if waiting and waiting + len(payload) > MAX_WAITING:
                raise Full
            self._queue.append(push)
        self.context.wake()
        return push

    def abandon(self, push: Push) -> None:
        """Note that the request timed out or was disconnected, so its sender will probably send it again."""
        with self._lock:
            if push in self._queue:
                self._queue.remove(push)
            elif push in self._taken:
                push.abandoned = True  # `ack` remembers its parts once they are committed
            else:
                self._remember(push.marks)

    def read(self, cursor: Any) -> Batch:
        with self._lock:
            if self._joiner is None or self._series is None or cursor != self._cursor:
                self._joiner = Joiner(self.options, self.context, (cursor or {}).get("held", ()))
                self._series = SeriesJoiner(self.options, self.context, (cursor or {}).get("series", {}))
                self._remember((cursor or {}).get("doubtful", ()))
            size = sum(len(push.payload) for push in self._taken)
            screened = len(self._taken)
            while self._queue and (not size or size + len(self._queue[0].payload) <= BATCH_ROWS):
                self._taken.append(self._queue.popleft())
                size += len(self._taken[-1].payload)
            taken, more = list(self._taken), bool(self._queue)
            now = self.context.now().timestamp()
            self._unconfirmed = {
                mark: at for mark, at in self._unconfirmed.items() if abs(now - at) < RESEND_SECONDS
            }
            unconfirmed = self._unconfirmed.copy()
        self._screen(taken[screened:])
        requests = [push.payload for push in taken if isinstance(push.payload, Samples)]
        self._screen_series(requests)
        for push in taken:
            parts = zip(push.payload.parts, push.marks, strict=True)
            self._joiner.add(part for part, mark in parts if mark not in unconfirmed)
        everything = self.context.once and not more
        rows, clashes = self._series.read(requests, everything)
        rows += self._joiner.take(everything)
        if not (taken or rows or clashes):
            self._cursor = cursor
            return Batch()
        # The cursor lists this batch's parts too, in case the daemon is killed before it answers.
        marks = [*unconfirmed, *(mark for push in taken for mark in push.marks if mark)]
        self._cursor = {
            "held": self._joiner.held(),
            "doubtful": marks[-MAX_UNCONFIRMED:],
            "series": self._series.state(),
        }
        bad = [row for push in taken for row in push.payload.bad] + clashes
        joined = self._joiner.joined() + self._series.joined()
        units = {name: unit for samples in requests for name, unit in samples.units.items()}
        counters = {name for samples in requests for name in samples.counters}
        return Batch(rows, self._cursor, more, bad, joined, units, counters)

    def ack(self) -> None:
        with self._lock:
            taken, self._taken = self._taken, []
            if marks := [mark for push in taken if push.abandoned for mark in push.marks]:
                self._remember(marks)
        for push in taken:
            push.stored.set_result(True)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            unanswered = [*self._taken, *self._queue]
            self._taken, self._queue = [], deque()
        for push in unanswered:
            push.stored.set_result(False)

    def _screen(self, pushes: list[Push]) -> None:
        """Move the rows that the monitor would refuse to `bad`, so that each sender is told of its own."""
        rows = [part.row for push in pushes for part in push.payload.parts]
        refused, first = self.context.screen(rows) if rows else {}, 0
        for push in pushes if refused else ():
            payload, count = push.payload, len(push.marks)
            kept = [at for at in range(count) if first + at not in refused]
            payload.bad += [refused[at] for at in range(first, first + count) if at in refused]
            payload.parts, push.marks = [payload.parts[at] for at in kept], [push.marks[at] for at in kept]
            first += count

    def _screen_series(self, requests: list[Samples]) -> None:
        """The same for series. The decoder has checked their names, so only their entities are screened."""
        newest: dict[str, int] = {}
        for samples in requests:
            newest.update((origin, time) for origin, time in samples.pieces if time > newest.get(origin, 0))
        rows = [Row(to_datetime(time), Origin.of(origin).texts) for origin, time in newest.items()]
        refused, origins = self.context.screen(rows) if rows else {}, list(newest)
        reasons = {origins[at]: bad.reason for at, bad in refused.items()}
        for samples in requests if reasons else ():
            for key in [key for key in samples.pieces if key[0] in reasons]:
                features = samples.pieces.pop(key)
                samples.refuse(", ".join(features), reasons[key[0]], len(features))

    def _remember(self, marks: list[str]) -> None:
        self._unconfirmed.update(dict.fromkeys(filter(None, marks), self.context.now().timestamp()))
        self._unconfirmed = dict(list(self._unconfirmed.items())[-MAX_UNCONFIRMED:])


def _mark(row: Row) -> str:
    return blake2b(
        orjson.dumps([row.time, row.values], option=orjson.OPT_SORT_KEYS), digest_size=8
    ).hexdigest()


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("http", HttpSource)
