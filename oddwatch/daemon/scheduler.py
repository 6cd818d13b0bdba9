"""The scheduler, set up so that no tick is dropped and no job waits for a thread."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from oddwatch.clock import SECOND, Clock
from oddwatch.store.database import StoreAway

log = logging.getLogger("oddwatch")


class _Every(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own interval trigger steps through every missed tick: minutes after a clock jump."""

    def __init__(self, seconds: float) -> None:
        self._interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        due = (previous or now) + self._interval
        return due if due > now else now + self._interval


class Scheduler:
    def __init__(self) -> None:
        # An overlapping tick is skipped by design; the scheduler would warn of each.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._threads = ThreadPoolExecutor(10_000)  # started only as needed
        self._scheduler = BackgroundScheduler(
            timezone=UTC, executors={"default": self._threads}, job_defaults={"misfire_grace_time": None}
        )
        self._clock = Clock()  # always the real clock, because APScheduler uses that
        self._offset = self._clock_offset()

    def start(self) -> None:
        self._scheduler.start()

    def every(self, seconds: float, name: str, job: Callable[[], object]) -> None:
        def run() -> None:
            with suppress(StoreAway):  # the lease job reports it, and the next tick tries again
                job()

        now = datetime.now(UTC)
        self._scheduler.add_job(run, _Every(seconds), id=name, name=name, next_run_time=now)

    def remove(self, name: str) -> None:
        with suppress(JobLookupError):
            self._scheduler.remove_job(name)

    def wake(self, name: str) -> None:
        with suppress(JobLookupError):
            self._scheduler.modify_job(name, next_run_time=datetime.now(UTC))

    def follow_clock(self) -> None:
        """Run every job now if the wall clock jumped. Set back an hour, APScheduler would idle that long."""
        before, self._offset = self._offset, self._clock_offset()
        if abs(jump := self._offset - before) > 2:
            log.warning("the clock jumped by %+.0f s", jump)
            for job in self._scheduler.get_jobs():
                self.wake(job.id)

    def close(self) -> None:
        if self._scheduler.running:
            # Waiting inside the scheduler would hold a lock that running jobs need for `wake`.
            self._scheduler.shutdown(wait=False)
            self._threads.shutdown(wait=True)

    def _clock_offset(self) -> float:
        return self._clock.now() / SECOND - self._clock.ticks()
