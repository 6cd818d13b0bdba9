"""The daemon: monitors, sinks and leases on one scheduler."""

import gc
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from oddwatch.clock import Clock, format_duration
from oddwatch.config.load import Config
from oddwatch.daemon.monitor.jobs import Monitor
from oddwatch.daemon.notify.delivery import Delivery
from oddwatch.daemon.scheduler import Scheduler
from oddwatch.daemon.shared import Shared
from oddwatch.engine.pool import Pool, default_pool
from oddwatch.store.database import Database, StoreAway
from oddwatch.store.maintenance import removed
from oddwatch.store.write import leases

log = logging.getLogger("oddwatch")

GRACE_SECONDS = 30.0  # how long the current batch may take after a stop is requested
STALL_SECONDS = 30.0


class Daemon:
    """Call `open`, then `start` or `run_once`, and in the end `close`."""

    def __init__(
        self, config: Config, once: bool = False, clock: Clock | None = None, pool: Pool | None = None
    ):
        self.config = config
        self.id = leases.new_daemon_id()
        self.database = Database(config.store, self.id)
        self._home = leases.home_of(self.database, config.path)
        self.jobs = Scheduler()
        self.monitors: dict[str, Monitor] = {}
        self.deliveries: dict[str, Delivery] = {}
        self.clock = clock or Clock()
        self._shared = Shared(
            self.id,
            self.database,
            pool or default_pool(once),
            self.clock,
            config.secrets,
            once,
            self.jobs.wake,
            self._wake_sinks,
        )
        self._stopping = threading.Event()
        self._renewing = threading.Lock()
        self._renewed_at = self.clock.ticks()
        self._store_error: str | None = None
        self._signed_in = False

    def open(self) -> None:
        """Claim and migrate the store, and take this daemon's share of the monitors."""
        gc.set_threshold(100_000)  # the default would run the collector dozens of times per batch
        self.database.claim()
        self.database.migrate()
        self._signed_in = True
        self.apply(self.config)

    def start(self) -> None:
        self.jobs.every(leases.RENEW_SECONDS, "leases", self.renew)
        self.jobs.start()

    def apply(self, config: Config) -> None:
        """Make the monitors and sinks those of `config`. Unchanged ones are not disturbed."""
        monitors = {name: m for name, m in self.monitors.items() if config.monitors.get(name) == m.config}
        sinks = {n: d for n, d in self.deliveries.items() if config.sinks.get(n) == self.config.sinks[n]}
        ending: list[Monitor | Delivery] = []
        for name in self.monitors.keys() - monitors.keys():
            for job in ("poll", "refit", "watch"):
                self.jobs.remove(f"{job} {name}")
            ending.append(self.monitors[name])
        for name in self.deliveries.keys() - sinks.keys():
            self.jobs.remove(f"deliver {name}")
            ending.append(self.deliveries[name])
        _close(ending)  # while their secrets are still masked
        self.config, self._shared.secrets = config, config.secrets
        for delivery in sinks.values():
            delivery.config = config
        self.monitors = {name: monitors.get(name) or self._add_monitor(name) for name in config.monitors}
        self.deliveries = {name: sinks.get(name) or self._add_delivery(name) for name in config.sinks}
        self.renew()

    def run_once(self) -> bool:
        """Read what is waiting, refit, score and deliver. Returns whether every monitor could."""
        self.start()
        with ThreadPoolExecutor(len(self.monitors) + len(self.deliveries)) as threads:
            drained = list(threads.map(self._drain, self.monitors.values()))
            list(threads.map(Delivery.flush, self.deliveries.values()))
        return all(drained)

    def renew(self) -> None:
        with self._renewing:
            monitors = self.monitors
            try:
                now, failure = self.clock.now(), self._batch_error()
                owned = leases.renew(self.database, self.id, self._home, list(monitors), now, failure)
                self._clear_removed()
            except StoreAway as error:
                if self._store_error is None:
                    log.error("%s; waiting for it", error)
                self._store_error = self.config.secrets.hide(str(error))
                return
            if self._store_error:
                log.info("the store is back")
            self._store_error, self._renewed_at = None, self.clock.ticks()
            for name, monitor in monitors.items():
                if monitor.owned != (name in owned):
                    monitor.owned = name in owned
                    monitor.wake()

    @property
    def can_write(self) -> bool:
        """Whether the latest lease renewal, and each monitor's latest batch, were stored."""
        return not (self._store_error or self._batch_error())

    def stalls(self) -> list[str]:
        """The reasons why work has stalled, if any. A source that is down does not count."""
        ticks, found = self.clock.ticks(), []
        if ticks - self._renewed_at > STALL_SECONDS:
            found.append(self._store_error or "the scheduler is not running its jobs")
        for name, monitor in self.monitors.items():
            held, trouble = monitor.held, monitor.trouble
            if trouble and (held or trouble.in_store) and ticks - trouble.since > STALL_SECONDS:
                found.append(f"{name}: {trouble.message}")
            elif held and ticks - held.since > 2 * self._shared.pool.seconds:
                found.append(f"{name}: one batch has taken {format_duration(ticks - held.since)}")
        return found

    def stop(self) -> None:
        """Start no new work. A batch that takes over GRACE_SECONDS is left to the next run."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        for monitor in self.monitors.values():
            monitor.stop()
        for delivery in self.deliveries.values():
            delivery.stop()
        deadline = threading.Timer(GRACE_SECONDS, self._shared.pool.close)
        deadline.daemon = True
        deadline.start()

    def finish(self) -> None:
        """Stop, wait for the work in hand, and close the plugins."""
        self.stop()
        _close([*self.monitors.values(), *self.deliveries.values()])

    def close(self) -> None:
        self.finish()
        self.jobs.close()
        self._shared.pool.close()
        if self._signed_in:
            with suppress(StoreAway):  # the leases then lapse by themselves
                leases.resign(self.database, self.id)
        self.database.close()

    def _batch_error(self) -> str | None:
        troubles = (monitor.trouble for monitor in self.monitors.values())
        return next((trouble.message for trouble in troubles if trouble and trouble.in_store), None)

    def _clear_removed(self) -> None:
        now = self.clock.now()
        for name in removed.end_removed_monitors(self.database, self._home, now):
            log.info("%s is no longer in the config, so its open incidents are resolved", name)
        removed.give_up_removed_sinks(self.database, self.id, self._home, list(self.config.sinks), now)

    def _add_monitor(self, name: str) -> Monitor:
        monitor = Monitor(self.config.monitors[name], self._shared)
        if not self._shared.once:
            self.jobs.every(monitor.config.poll, f"poll {name}", monitor.poll)
            self.jobs.every(1, f"refit {name}", monitor.refit)
            self.jobs.every(1, f"watch {name}", monitor.watch)
        return monitor

    def _add_delivery(self, name: str) -> Delivery:
        delivery = Delivery(name, self.config, self.database, self.id, self.clock)
        if not self._shared.once:
            self.jobs.every(1, f"deliver {name}", delivery.deliver)
        return delivery

    def _wake_sinks(self) -> None:
        for name in self.deliveries:
            self.jobs.wake(f"deliver {name}")

    def _drain(self, monitor: Monitor) -> bool:
        """Poll until nothing is waiting. Waits a while for the store, or for a dead daemon's lease."""
        give_up = self.clock.ticks() + 2 * leases.LEASE_SECONDS
        while not self._stopping.is_set():
            rows, owned = monitor.tally.rows, monitor.owned
            monitor.poll()
            trouble = monitor.trouble
            if owned and monitor.owned and not (trouble and trouble.in_store):
                monitor.watch()
                if refusal := monitor.tally.mostly_refused:
                    log.error("%s: %s", monitor.config.name, refusal)
                return not (trouble or refusal)
            if monitor.tally.rows > rows:
                give_up = self.clock.ticks() + 2 * leases.LEASE_SECONDS
            if self.clock.ticks() > give_up:
                if not trouble:
                    log.warning("%s is left to the daemon that runs it", monitor.config.name)
                return trouble is None
            self.clock.sleep(0.2)
        return True


def _close(parts: Sequence[Monitor | Delivery]) -> None:
    """Close them in parallel, since many plugins may each wait out a timeout on one dead server."""
    with ThreadPoolExecutor(max(1, len(parts))) as threads:
        list(threads.map(lambda part: part.close(), parts))
