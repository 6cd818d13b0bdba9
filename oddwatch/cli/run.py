"""`oddwatch run`."""

import logging
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import click

from oddwatch.cli.options import config_option
from oddwatch.errors import OddwatchError

if TYPE_CHECKING:
    from oddwatch.daemon.health.systemd import Systemd
    from oddwatch.daemon.service import Daemon

log = logging.getLogger("oddwatch")

HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none


class Signals:
    """Queues signals, so that they are handled between steps and never in the middle of one."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[int] = SimpleQueue()
        for number in filter(None, (signal.SIGINT, signal.SIGTERM, HANGUP)):
            signal.signal(number, lambda number, _: self._queue.put(number))

    def next(self, seconds: float) -> int | None:
        try:
            return self._queue.get(timeout=seconds)
        except Empty:
            return None


@click.command()
@config_option
@click.option("--once", is_flag=True, help="Read what is waiting, refit, score, deliver, and exit.")
def run(path: Path | None, once: bool) -> None:
    """Run the daemon. Without a config, it watches this machine."""
    run_daemon(path, once)


def run_daemon(path: Path | None, once: bool = False, tick: Callable[[], bool] = lambda: True) -> None:
    """`tick` is called every second, and ends the run by returning False."""
    signals = Signals()
    from oddwatch.cli.logs import set_up_logs
    from oddwatch.config.load import load_config
    from oddwatch.daemon.dask_pool import DaskPool
    from oddwatch.daemon.health.systemd import Systemd
    from oddwatch.daemon.service import Daemon
    from oddwatch.engine.memory import tune_allocator

    tune_allocator()
    config, systemd = load_config(path), Systemd()
    cluster = DaskPool(config.settings.dask) if config.settings.dask else None
    daemon = Daemon(config, once, pool=cluster)
    set_up_logs(config.settings.log_format, lambda text: daemon.config.secrets.hide(text))
    _log_failed_plugins(daemon)
    try:
        if cluster:
            cluster.start()
        if once:
            daemon.open()
            if not _run_once(daemon, signals):
                sys.exit(1)
        else:
            with systemd.starting():
                opened = _open_when_possible(daemon, signals, systemd)
            if opened:
                _serve(daemon, signals, systemd, tick)
    finally:
        daemon.close()


def _log_failed_plugins(daemon: Daemon) -> None:
    for origin, problem in daemon.config.registry.failures.items():
        log.error("the plugin %s failed to load: %s", origin, problem)


def _open_when_possible(daemon: Daemon, signals: Signals, systemd: Systemd) -> bool:
    from oddwatch.store.database import StoreAway

    said = None
    while True:
        try:
            daemon.open()
            return True
        except StoreAway as error:
            if str(error) != said:
                log.error("%s; waiting for it", said := str(error))
                systemd.ready("waiting for the store")  # else the boot would wait for the store too
        if signals.next(2) not in (None, HANGUP):
            systemd.stopping()
            return False


def _run_once(daemon: Daemon, signals: Signals) -> bool:
    from oddwatch.cli.output import progress
    from oddwatch.daemon.health.heartbeat import FETCH_SECONDS, Heartbeat
    from oddwatch.daemon.retention.sweep import Retention
    from oddwatch.store.write import outbox

    def work() -> bool:
        drained = daemon.run_once()
        retention.sweep()
        if drained:
            Heartbeat(daemon).beat(wait=FETCH_SECONDS)
        return drained

    def stored() -> int:
        return sum(monitor.tally.stored for monitor in daemon.monitors.values())

    rows, retention = 0, Retention(daemon)
    with ThreadPoolExecutor(1) as thread, progress("Storing") as advance:
        result = thread.submit(work)
        while not result.done():
            if signals.next(0.05):
                retention.stop()
                daemon.stop()
            advance(-rows + (rows := stored()))
    log.info("new rows stored in %s: %d", daemon.database, stored())
    with daemon.database.read() as connection:
        for sink, count in outbox.depth(connection).items():
            log.warning("sink %s: notifications kept for the next run: %d", sink, count)
    return result.result()


def _serve(daemon: Daemon, signals: Signals, systemd: Systemd, tick: Callable[[], bool]) -> None:
    from oddwatch.daemon.periodic import periodic_jobs
    from oddwatch.web.listener import listening

    with listening(daemon) as url, periodic_jobs(daemon, systemd):
        daemon.start()
        watched = "this machine" if daemon.config.path is None else ", ".join(daemon.monitors)
        log.info(
            "watching %s; storing in %s%s", watched, daemon.database, f"; dashboard at {url}" if url else ""
        )
        systemd.ready()
        while (number := signals.next(1)) in (None, HANGUP) and tick():
            if number is not None:
                systemd.reloading()
                _reload(daemon)
                systemd.ready()
            daemon.jobs.follow_clock()
        log.info("stopping")
        systemd.stopping()
        daemon.finish()  # before the listener closes, so that pending pushes get their answers


def _reload(daemon: Daemon) -> None:
    from oddwatch.config.load import load_config

    try:
        config = load_config(daemon.config.path)
    except OddwatchError as error:
        log.error("the old config stays in force: %s", error)
        return
    fixed = ("store", "listen", "token", "dask", "log_format")
    old, new = dict(daemon.config.settings), dict(config.settings)
    if changed := [key for key in fixed if old[key] != new[key]]:
        log.error("the old config stays in force: a change of %s needs a restart", ", ".join(changed))
        return
    daemon.apply(config)
    _log_failed_plugins(daemon)
    log.info("reloaded the config; watching %s", ", ".join(daemon.monitors))
