"""Replays a source's history, batch by batch. The source is never acknowledged."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oddwatch.backtest.request import Request
from oddwatch.backtest.result import Result
from oddwatch.clock import Clock, to_datetime
from oddwatch.config.load import MonitorConfig
from oddwatch.config.shaping import Shaping
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.daemon.monitor.source import RunningSource, SourceFailed, make_context
from oddwatch.engine.batches import backlog
from oddwatch.engine.declared import Declared
from oddwatch.engine.entity_limit import EntityLimit
from oddwatch.engine.intake import EARLIEST, LATEST
from oddwatch.engine.shaping.shaper import Shaper, Waiting
from oddwatch.engine.tables import Tables
from oddwatch.errors import OddwatchError
from oddwatch.plugins import Batch


class NoRows(OddwatchError):
    """A monitor has nothing to replay. The others may have."""


def replay_source(monitors: Sequence[MonitorConfig], request: Request) -> list[Result]:
    """All of the monitors get the rows of the first one's source, as far as the first one got them."""
    first, now = monitors[0], Clock().now()
    no_history = NoRows(f"its {first.source.name} source has no history")
    if not first.has_history:
        raise no_history
    runs = [_Run(monitor, request) for monitor in monitors]
    # A source reads by its monitor's settings, so it is read again only for other settings.
    ways = [(Shaping.of(monitor.settings), monitor.settings.timezone) for monitor in monitors]
    shared = runs if all(way == ways[0] for way in ways) else runs[:1]
    oldest, newest = LATEST, EARLIEST
    for batch, rows in _batches(first, now):
        oldest, newest = int(rows.times.min(initial=oldest)), int(rows.times.max(initial=newest))
        for run in shared:
            run.score(batch)
    if oldest == LATEST and not runs[0].tally.refused:
        raise NoRows(f"its {first.source.name} source has no rows")
    if oldest == newest == now:  # a source that only measures the present
        raise no_history
    for run, way in list(zip(runs, ways, strict=True))[len(shared) :]:
        last = newest if way[1] == ways[0][1] else LATEST  # another time zone may move the same rows
        for batch, rows in _batches(replace(run.result.monitor, source=first.source), now):
            run.score(replace(batch, rows=rows.select(np.flatnonzero(rows.times <= last))))
    return [run.finish() for run in runs]


def _batches(monitor: MonitorConfig, now: int) -> Iterator[tuple[Batch, Tables]]:
    """The clock stands still, so that a second reading begins and ends where the first did."""
    context = make_context(monitor.name, monitor.settings, Clock(), once=True, trial=True, backtest=True)
    source = RunningSource(monitor, replace(context, now=lambda: to_datetime(now)))
    try:
        yield from backlog(source.read, source.read(None), None, monitor.settings)
    except SourceFailed as error:
        raise OddwatchError(str(error)) from None
    finally:
        source.close()


class _Run:
    """The replay under one config."""

    def __init__(self, monitor: MonitorConfig, request: Request) -> None:
        declared, self.tally, self._request = Declared(), Tally(), request
        policy = declared.added_to(monitor.policy)
        self._shaper, self._limit = Shaper(monitor.settings, policy), EntityLimit(monitor.settings, Clock())
        self._replayer = request.replayer(policy)
        self.result = Result(monitor, declared, self._shaper.mistakes)

    def score(self, batch: Batch) -> None:
        self.result.declared.update(batch, self.result.monitor.settings)
        waiting: Waiting = "more" if batch.more else "never"
        intake = self._shaper.take_in(batch.rows, self._limit.admit, Clock().now(), waiting)
        if intake.misfit:
            raise OddwatchError(intake.misfit)
        self.tally += Tally.of(intake, batch)
        self.result.newest = max(
            [self.result.newest, *(int(p.rows.times[-1]) for p in intake.pieces.values())]
        )
        intake.pieces = {n: one for n, one in intake.pieces.items() if self._request.wants(n, one.labels)}
        self.result.note(intake)
        self._replayer.score(intake)

    def finish(self) -> Result:
        result, replayer = self.result, self._replayer
        if refusal := self.tally.mostly_refused:
            raise OddwatchError(refusal)
        if self.tally.refused:
            log = logging.getLogger(f"oddwatch.monitor.{result.monitor.name}")
            log.warning("bad rows left out: %s; the latest: %s", f"{self.tally.refused:,}", self.tally.reason)
        result.entities, result.opened = list(replayer.entities.values()), replayer.opened()
        result.scored = replayer.scored
        return result
