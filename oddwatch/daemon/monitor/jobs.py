"""A monitor's scheduled jobs (poll, refit and watch), and its recovery when the source or store fails."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

from oddwatch.clock import backoff
from oddwatch.config.load import MonitorConfig
from oddwatch.daemon.monitor.log_messages import LogMessages
from oddwatch.daemon.monitor.pipeline import Pipeline
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.daemon.monitor.source import RunningSource, SourceFailed, make_context
from oddwatch.daemon.plugin_thread import Interrupted, explain
from oddwatch.daemon.shared import Shared
from oddwatch.engine.refits import Abandoned
from oddwatch.engine.shaping.assembly import Misshapen
from oddwatch.plugins import BadRow, Batch, Row
from oddwatch.store.database import StoreAway, StoreRefused, storable
from oddwatch.store.write.state import Fenced

LONGEST_BACKOFF = 30.0
QUICK_READ = 0.05  # seconds; refits wait for a read of the source only this long


@dataclass
class Held:
    """A batch that has been read, and not yet acknowledged."""

    batch: Batch
    mark: str
    follows: str | None  # the mark of the previous batch; a mark is a batch's unique id
    since: float
    tally: Tally = field(default_factory=Tally)

    def count(self, tally: Tally) -> None:
        self.tally = tally


@dataclass(frozen=True)
class Trouble:
    message: str
    in_store: bool
    since: float
    latest: float  # time of the last failure; the retry since then may be succeeding slowly
    failures: int
    retry_at: float


class Monitor:
    def __init__(self, config: MonitorConfig, shared: Shared) -> None:
        self.config = config
        self.owned = False  # this daemon holds the lease
        self.held: Held | None = None
        self.trouble: Trouble | None = None
        self.tally = Tally()
        self._shared = shared
        self._log = logging.getLogger(f"oddwatch.monitor.{config.name}")
        self._messages = LogMessages(self._log, shared.clock)
        context = make_context(
            config.name, config.settings, shared.clock, once=shared.once, wake=self.wake, screen=self._screen
        )
        self._source = RunningSource(config, context)
        self._pipeline: Pipeline | None = None
        self.state_lock = threading.RLock()  # held while the monitor's entities are read or changed
        self._poll_lock = threading.Lock()
        self._read_began = 0.0
        self._wanted = self._stopped = False

    @property
    def app(self) -> Any:
        """The ASGI application of a source that is pushed to, while this daemon runs it."""
        return getattr(self._source.plugin, "app", None)

    def wake(self) -> None:
        self._wanted = True
        self._shared.wake(f"poll {self.config.name}")

    def poll(self) -> None:
        """Read and store until nothing is waiting."""
        with self._poll_lock:
            if not self.trouble or self._shared.clock.ticks() >= self.trouble.retry_at:
                with self._handling_errors():
                    while self.owned and not self._stopped and self._step():
                        pass
            if not self.owned:
                self._release()

    def refit(self) -> None:
        """Store the background refits that have finished, and start those that are due."""
        wake = partial(self._shared.wake, f"refit {self.config.name}")
        while self._between_batches(lambda pipeline: pipeline.step_refits(wake)):
            sleep(0.001)  # locks are not fair, so give a waiting batch time to take this one
            # A batch needs the state again after its read, and must not wait for a second step of refits.
            sleep(max(0, self._read_began + QUICK_READ - monotonic()))

    def watch(self) -> None:
        """Look for silence, store the monitor's status, and try again after trouble."""

        def turn(pipeline: Pipeline) -> None:
            if trouble := self.trouble:
                pipeline.check_health(trouble.message, trouble.latest - trouble.since)
            else:
                pipeline.check_health(None, 0.0)

        self._between_batches(turn)
        trouble = self.trouble
        # The scheduler drops a wake-up that comes just as a poll is ending.
        if self._shared.clock.ticks() >= trouble.retry_at if trouble else self._wanted and self.owned:
            self.wake()

    def stop(self) -> None:
        """Start no new batch. The current one is finished."""
        self._stopped = True
        self._source.interrupt()

    def close(self) -> None:
        self.stop()
        with self._poll_lock:
            self._release()

    def _step(self) -> bool:
        """Take one batch from the source to the store. Returns whether to read again at once."""
        if self.held is None:
            self._wanted = False
            with self._working() as pipeline:
                cursor, follows = pipeline.state.cursor, pipeline.state.batch
                self._read_began = monotonic()
            self.held = Held(self._read(cursor), uuid4().hex, follows, self._shared.clock.ticks())
        held = self.held
        with self._working() as pipeline:
            # If a commit got no answer, the stored mark tells whether the batch was stored.
            if pipeline.state.batch == held.follows:
                pipeline.store(held.batch, held.mark, held.count)
            elif pipeline.state.batch != held.mark:
                raise Fenced
        self.held = None
        self.tally += held.tally
        self._source.ack()
        if self.trouble:
            self.trouble = None
            self._log.info("is working again")
        if held.batch.more and not held.batch.rows:
            self._shared.clock.sleep(0.01)  # avoid a busy loop on empty batches that set `more`
        return held.batch.more or (self._wanted and not self._shared.once)

    def _read(self, cursor: Any) -> Batch:
        try:
            return self._source.read(cursor)
        except SourceFailed as error:
            if error.absent:
                with self._working() as pipeline:
                    pipeline.note_absent_source()
            raise

    def _screen(self, rows: Sequence[Row]) -> dict[int, BadRow]:
        with self._working() as pipeline:
            return pipeline.screen(rows)

    @contextmanager
    def _working(self) -> Iterator[Pipeline]:
        with self.state_lock:
            self._pipeline = self._pipeline or Pipeline(self.config, self._shared, self._log, self._messages)
            try:
                yield self._pipeline
            except BaseException:
                self._pipeline = None  # reload it: memory may hold changes that were not committed
                raise

    def _between_batches(self, work: Callable[[Pipeline], bool | None]) -> bool:
        """Run `work`, unless the monitor is stopped, the store is away, or a long batch holds the lock."""
        if not self.state_lock.acquire(timeout=1):
            return False
        try:
            if self.owned and not self._stopped and not ((trouble := self.trouble) and trouble.in_store):
                with self._handling_errors(), self._working() as pipeline:
                    return bool(work(pipeline))
            return False
        finally:
            self.state_lock.release()

    @contextmanager
    def _handling_errors(self) -> Iterator[None]:
        try:
            yield
        except Interrupted, Abandoned:
            pass
        except Fenced:
            self._log.info("has moved to another daemon")
            self.owned = False
            self.wake()
        except Misshapen as error:
            if self.config.rereads:
                self.held = None  # the file may be mended, or what it lacks may yet be written
            self._record_trouble(str(error))
        except (SourceFailed, StoreRefused) as error:
            self._record_trouble(str(error))
        except StoreAway as error:
            self._record_trouble(f"{error}; waiting for it", in_store=True)
        except Exception as error:
            self._record_trouble(f"cannot go on: {explain(error)}", unexpected=True)

    def _record_trouble(self, message: str, in_store: bool = False, unexpected: bool = False) -> None:
        before, ticks = self.trouble, self._shared.clock.ticks()
        message = storable(self._shared.secrets.hide(message)[:2000])
        if before is None or before.message != message:
            self._log.error("%s", message, exc_info=unexpected)
        same = before is not None and before.in_store == in_store
        since, failures = (before.since, before.failures + 1) if before and same else (ticks, 1)
        wait = backoff(failures, LONGEST_BACKOFF / (6 if in_store else 1))
        self.trouble = Trouble(message, in_store, since, ticks, failures, ticks + wait)

    def _release(self) -> None:
        self._source.close()
        with self.state_lock:
            self._pipeline = self.held = self.trouble = None
