"""Decides what has outlived the retention, and removes it a step at a time."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sqlalchemy import Row

from oddwatch.clock import SECOND, Clock
from oddwatch.daemon.retention.ages import Ages
from oddwatch.daemon.service import Daemon
from oddwatch.detect.clock import usual_step
from oddwatch.detect.tuning import WINDOW_ROWS
from oddwatch.store.maintenance import pruning, retention

LONGEST_PAUSE = 3_600 * SECOND  # between a monitor's sweeps
SENT_LATELY = 600 * SECOND  # recent outbox entries stay, because some sinks repeat resolutions


class Retention:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._database = daemon.database
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    def sweep(self) -> None:
        """Sweep the monitors that are due, in short transactions with equally long pauses between."""
        clock = Clock()
        began = clock.ticks()
        for _ in self.steps():
            if self._stopped.wait(min(clock.ticks() - began, 1)):
                return
            began = clock.ticks()

    def steps(self) -> Iterator[object]:
        for monitor in retention.monitors_to_sweep(self._database, self._daemon.id):
            last = Ages.load(monitor.swept) if monitor.swept else None
            if ages := self._due(monitor.name, last):
                yield from self._sweep(monitor, ages)
                retention.record_sweep(self._database, monitor.id, asdict(ages))
                yield from pruning.shrink(self._database)

    def _due(self, name: str, last: Ages | None) -> Ages | None:
        config, clock = self._daemon.config, self._daemon.clock
        keep = window = round(config.settings.retention.total_seconds() * SECOND)
        if name in config.monitors:
            window = round(config.monitors[name].settings.window.total_seconds() * SECOND)
        elif last:  # another config that shares the store may own it, so its stored settings apply
            keep, window = last.retention, last.window
        if last is None:
            return Ages.first(keep, window, clock)
        same = (keep, window) == (last.retention, last.window)
        if same and 0 <= clock.now() - last.now < min(keep // 24, LONGEST_PAUSE):
            return None
        return replace(last, retention=keep, window=window).advance(clock)

    def _sweep(self, monitor: Row[Any], ages: Ages) -> Iterator[object]:
        running = self._daemon.monitors.get(monitor.name)
        for entity in retention.entities_to_sweep(self._database, monitor.id):
            if entity.left_out:
                yield from pruning.prune_left_out(self._database, entity.id, ages.expiry, ages.now)
            if (entity.gone or not running) and entity.stored_at < ages.entity_expiry:
                yield from self._prune(entity.id, entity.row_count)
                # Wait for the current batch, in which the entity may have returned.
                with running.state_lock if running else nullcontext():
                    retention.forget_entity(self._database, entity, self._daemon.id if running else None)
            elif entity.oldest is None or ages.expiry <= entity.oldest <= ages.now:
                continue
            elif end := self._expired(entity.id, ages):
                yield from self._prune(entity.id, end)
            yield None
        yield from pruning.prune_bad_rows(self._database, monitor.id, ages.expiry, ages.now)
        yield from pruning.prune_outbox(self._database, monitor.id, min(ages.expiry, ages.now - SENT_LATELY))

    def _prune(self, entity_id: int, end: int) -> Iterator[object]:
        yield from pruning.prune_rows(self._database, entity_id, 0, end)
        yield from pruning.prune_models(self._database, entity_id, end)

    def _expired(self, entity_id: int, ages: Ages) -> int:
        """The position before which rows are both past the retention and out of the window."""
        with self._database.read() as connection:
            if not (end := pruning.expired_rows_end(connection, entity_id, ages.expiry, ages.now)):
                return 0
            positions, times = retention.latest_rows(connection, entity_id, WINDOW_ROWS)
            # The median ignores rows dated years ahead. It errs towards keeping more rows.
            middle = int(np.median(times))
            span = max(ages.window, WINDOW_ROWS * usual_step(np.array(times)))
            first = retention.window_first(connection, entity_id, ages.before(middle, span), middle)
        return min(end, positions[0], first)
