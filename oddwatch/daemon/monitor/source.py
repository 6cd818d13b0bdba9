"""Calls a monitor's source on its own thread, and checks what it returns."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

import orjson

from oddwatch.clock import Clock, to_datetime
from oddwatch.config.load import MonitorConfig
from oddwatch.config.settings import MonitorSettings
from oddwatch.daemon.plugin_thread import Interrupted, PluginThread, explain
from oddwatch.engine.batches import ReadAhead
from oddwatch.plugins import BadRow, Batch, Context, Source, SourceError
from oddwatch.plugins.columns import Columns


class SourceFailed(Exception):
    """Wraps any exception from a source."""

    @property
    def absent(self) -> bool:
        """Whether the cause is a file that does not exist."""
        raised = self.__cause__
        return isinstance(raised and (raised.__cause__ or raised), FileNotFoundError)


def make_context(monitor: str, settings: MonitorSettings, clock: Clock, **more: Any) -> Context:
    return Context(
        monitor=monitor,
        timezone=ZoneInfo(settings.timezone),
        by=settings.by,
        label=None if settings.label in settings.derive else settings.label,
        ignore=settings.columns.unread or frozenset(),
        pivot=settings.columns.pivot,
        wants=settings.columns.wants,
        wants_some=settings.columns.wants_some,
        states=settings.columns.states,
        now=lambda: to_datetime(clock.now()),
        log=logging.getLogger(f"oddwatch.monitor.{monitor}"),
        **more,
    )


class RunningSource(PluginThread[Source]):
    def __init__(self, config: MonitorConfig, context: Context) -> None:
        super().__init__(f"source {config.name}", lambda: config.source.create(context))
        self._seconds = config.settings.timeout.total_seconds()
        # Only a file is known to give the same batches again, from any earlier cursor.
        self.read = (
            ReadAhead(self._read, config.settings).read if config.source.name == "file" else self._read
        )

    def _read(self, cursor: Any) -> Batch:
        return self._call(lambda source: _checked(source.read(_as_stored(cursor))), interruptible=True)

    def ack(self) -> None:
        self._call(lambda source: source.ack(), interruptible=False)

    def _call[T](self, method: Callable[[Source], T], interruptible: bool) -> T:
        try:
            return self.call(method, self._seconds, interruptible)
        except Interrupted:
            raise
        except Exception as error:
            raise SourceFailed(explain(error)) from error


def _checked(batch: Batch) -> Batch:
    """Validate a batch. This runs on the source's thread, because `rows` may be a generator that hangs."""
    if not isinstance(batch, Batch):
        raise SourceError(f"read must return a Batch, not {type(batch).__name__}")
    bad = [BadRow(str(text), str(reason)) for text, reason in batch.bad]
    rows = batch.rows if isinstance(batch.rows, Columns) else list(batch.rows)
    return replace(batch, rows=rows, bad=bad, cursor=_as_stored(batch.cursor))


def _as_stored(cursor: Any) -> Any:
    """A copy of the cursor through JSON, so that the source gets the same value as after a restart."""
    try:
        return orjson.loads(orjson.dumps(cursor))
    except TypeError as error:
        raise SourceError(f"a cursor must be a JSON value: {error}") from None
