"""A check for a source's own tests: that it loses and doubles no rows across crashes and restarts."""

import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

from oddwatch.plugins import BATCH_ROWS, Batch, Context, Row, Source
from oddwatch.plugins.call_thread import CallThread

MAX_READS = 1_000


def check_source(
    source: type[Source], options: Mapping[str, Any], context: Context | None = None, seconds: float = 30.0
) -> None:
    """Raise AssertionError at the first rule that the source breaks.

    Point it at test data: it reads and acknowledges all that is waiting. Each call may take `seconds`.
    """
    undescribed = [name for name, field in source.Options.model_fields.items() if not field.description]
    _require(not undescribed, f"give these options a docstring: {', '.join(undescribed)}")
    settings, once = source.Options.model_validate(options), replace(context or Context(), once=True)

    @contextmanager
    def run(cursor: Any = None) -> Iterator[_Run]:
        started = _Run(lambda: source(settings, once), cursor, seconds)
        yield started
        started.close()

    with run() as crashed:
        unstored = crashed.first_rows()
    with run() as first:
        stored = first.first_rows()
        first.ack()
    acknowledges = source.ack is not Source.ack
    if first.cursor is not None or acknowledges:
        _require(set(unstored) <= set(stored), "rows that were read but not stored are gone after a restart")
    with run(first.cursor) as restarted:
        later = restarted.drain() + restarted.drain()
    if first.cursor is None or acknowledges:
        _require(not set(stored) & set(later), "rows that were stored come again after a restart")
        return
    with run() as undisturbed:
        whole = undisturbed.drain()
    _require(len(stored + later) <= len(whole), "rows before the cursor are read again")
    _require(
        stored + later == whole[: len(stored + later)], "a restart changes the rows; keep state in the cursor"
    )
    # The source may have grown meanwhile, so read on from the cursor before comparing counts.
    with run(restarted.cursor) as last:
        _require(len(stored + later + last.drain()) >= len(whole), "rows are skipped after a restart")


class _Run:
    """One instance of the source, called as the daemon calls it."""

    def __init__(self, create: Callable[[], Source], cursor: Any, seconds: float) -> None:
        self.cursor = cursor
        self._seconds = seconds
        self._thread = CallThread("conformance")
        self._source = self._call("__init__", create)

    def first_rows(self) -> list[str]:
        """The first batch with rows, not yet acknowledged."""
        for batch in self._batches():
            if batch.rows:
                return [_checked(row) for row in batch.rows]
        raise AssertionError("the source gave no rows; point it at some")

    def drain(self) -> list[str]:
        return [_checked(row) for batch in self._batches() for row in batch.rows]

    def ack(self) -> None:
        self._call("ack", self._source.ack)

    def close(self) -> None:
        self._call("close", self._source.close)
        self._thread.close()

    def _batches(self) -> Iterator[Batch]:
        for _ in range(MAX_READS):
            batch = self._call("read", lambda: self._source.read(self.cursor))
            _require(isinstance(batch, Batch), f"read must return a Batch, not {type(batch).__name__}")
            batch = replace(batch, rows=list(batch.rows))
            _require(
                len(batch.rows) <= 10 * BATCH_ROWS, f"keep a batch to about {BATCH_ROWS} rows, and set `more`"
            )
            try:
                self.cursor = self.cursor if batch.cursor is None else json.loads(json.dumps(batch.cursor))
            except TypeError as error:
                raise AssertionError(f"a cursor must be a JSON value: {error}") from None
            yield batch
            self.ack()
            if not batch.more:
                return
        raise AssertionError(f"`more` is still set after {MAX_READS} reads")

    def _call[T](self, name: str, call: Callable[[], T]) -> T:
        future = self._thread.submit(call)
        _require(bool(wait([future], self._seconds).done), f"{name} did not return; give it a timeout")
        return future.result()


def _checked(row: Row) -> str:
    """Validate a row, and return it as text for comparing, since NaN does not equal itself."""
    time, values = row
    _require(isinstance(time, datetime) and time.tzinfo is not None, "a row's time needs a time zone")
    for name, value in values.items():
        fits = isinstance(name, str) and (value is None or isinstance(value, Real | Decimal | str))
        _require(fits, f"{name!r}: a name is text, and a value is a number, text or None")
    return f"{time.timestamp()} {sorted(values.items())}"


def _require(kept: bool, promise: str) -> None:
    if not kept:
        raise AssertionError(promise)
