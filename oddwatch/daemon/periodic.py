"""The daemon's periodic work that belongs to no monitor."""

from collections.abc import Iterator
from contextlib import contextmanager

from oddwatch.daemon.health.heartbeat import BEAT_SECONDS, Heartbeat
from oddwatch.daemon.health.systemd import Systemd
from oddwatch.daemon.retention.sweep import Retention
from oddwatch.daemon.service import Daemon


@contextmanager
def periodic_jobs(daemon: Daemon, systemd: Systemd) -> Iterator[None]:
    """These run on the scheduler, so that the watchdog and the heartbeat stop if it hangs."""
    retention = Retention(daemon)
    daemon.jobs.every(systemd.pause, "watchdog", systemd.alive)
    daemon.jobs.every(BEAT_SECONDS, "heartbeat", Heartbeat(daemon).beat)
    daemon.jobs.every(10, "retention", retention.sweep)
    try:
        yield
    finally:
        retention.stop()
