"""Chooses each monitor's rows, from the store or from its source, and replays them under each config."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from oddwatch.backtest.from_source import NoRows, replay_source
from oddwatch.backtest.from_store import replay_stored
from oddwatch.backtest.listing import Listing
from oddwatch.backtest.request import Request
from oddwatch.backtest.reshaping import NeedsSource, remaining_settings, stored_shaping
from oddwatch.backtest.result import Result
from oddwatch.clock import SECOND, iso, to_datetime
from oddwatch.config.load import Config, MonitorConfig
from oddwatch.config.settings import MonitorSettings
from oddwatch.errors import NotFound, OddwatchError, suggest
from oddwatch.plugins.patterns import Patterns
from oddwatch.store.database import Database, StoreError
from oddwatch.store.read.backtest import StoredMonitor, find_stored_monitor


@dataclass(frozen=True)
class Plan:
    name: str
    monitors: list[MonitorConfig]  # under each config that has it
    stored: StoredMonitor | None
    remaining: list[MonitorSettings] | None  # for each of `monitors`; None if the source is to be read


def backtest(configs: Sequence[Config], request: Request) -> Listing:
    """Only the first config's store and sources are read, so that both configs get the same rows."""
    names = list(dict.fromkeys(name for config in configs for name in config.monitors))
    if request.monitor and request.monitor not in names:
        raise NotFound(f'there is no monitor "{request.monitor}"; {suggest(request.monitor, names)}')
    names = [request.monitor] if request.monitor else names
    listing, skipped, rows = Listing(len(configs), request), list[str](), 0
    with Database(configs[0].store) as database:
        has_store = _is_set_up(database, request)
        # Plan for all monitors first, so that a refusal does not come after minutes of work.
        plans = [
            _plan(name, configs, find_stored_monitor(database, name) if has_store else None, request)
            for name in names
        ]
        for plan in plans:
            try:
                with _about(plan.name):
                    results = _replay(plan, database, request)
            except NoRows as error:
                skipped.append(str(error))
                continue
            rows += results[0].rows
            each = iter(results)
            by_config = [next(each) if plan.name in config.monitors else None for config in configs]
            listing.add(by_config, plan.stored.marked if plan.stored else [])
    if request.entity and request.other_entities and not rows:
        known = request.other_entities - {""}
        raise NotFound(f'there is no entity "{request.entity}"; {suggest(request.entity, known)}')
    if len(skipped) == len(plans):
        raise OddwatchError("; ".join(skipped))
    for reason in skipped:
        logging.getLogger("oddwatch").warning("%s", reason)
    return listing


def _is_set_up(database: Database, request: Request) -> bool:
    try:
        if found := database.revision() is not None:
            database.check()
    except StoreError as error:
        if request.origin != "source":
            raise StoreError(f"{error} (--from source does without the store)") from None
        logging.getLogger("oddwatch").warning("feedback is not read: %s", error)
        return False
    return found


def _plan(name: str, configs: Sequence[Config], stored: StoredMonitor | None, request: Request) -> Plan:
    monitors = [config.monitors[name] for config in configs if name in config.monitors]
    first, last, log = monitors[0], monitors[-1], _log(name)
    if first.settings.source != last.settings.source:
        log.warning("the configs differ in `source`; both get the rows of the first")
    if any(getattr(first.settings, k) != getattr(last.settings, k) for k in ("silence", "alert_on_silence")):
        log.warning("the configs differ on silence, but incidents of that kind are not replayed")
    if not (stored and stored.entities) or request.origin == "source":
        return Plan(name, monitors, stored, None)
    done = stored_shaping(stored, first.settings)
    try:
        remaining = [remaining_settings(stored, done, monitor.settings) for monitor in monitors]
    except NeedsSource as error:
        problem = f"the stored rows cannot be replayed, since {error}"
        if request.origin == "store":
            raise OddwatchError(f"{name}: {problem}") from None
        if not first.has_history:
            raise OddwatchError(
                f"{name}: {problem}, and its {first.source.name} source has no history"
            ) from None
        log.info("%s; reading the source", problem)
        return Plan(name, monitors, stored, None)
    if stored.shaping is None:
        log.info("the store does not say how its rows were shaped; after a change to that, add --from source")
    for monitor in monitors:
        for one in sorted(set(monitor.settings.ignore) - {*done.ignore, done.label}):
            if Patterns([one]).isdisjoint(stored.features):
                log.warning('ignore: the rows have no feature "%s"; %s', one, suggest(one, stored.features))
    return Plan(name, monitors, stored, remaining)


def _replay(plan: Plan, database: Database, request: Request) -> list[Result]:
    if plan.stored and plan.remaining:
        entities = [entity for entity in plan.stored.entities if request.wants(entity.name, entity.labels)]
        # The entities of an earlier `by` stay in the store, but are not the monitor's any more.
        entities = [
            entity for entity in entities if entity.labels.keys() == set(plan.monitors[0].settings.by)
        ]
        monitors = list(zip(plan.monitors, plan.remaining, strict=True))
        results = replay_stored(database, plan.stored, entities, monitors, request)
    elif request.origin == "store":
        raise NoRows("nothing to replay: no rows are stored")
    else:
        try:
            results = replay_source(plan.monitors, request)
        except NoRows as error:
            unstored = "" if plan.stored and plan.stored.entities else "no rows are stored, and "
            raise NoRows(f"nothing to replay: {unstored}{error}") from None
    if results[0].rows or not request.entity:
        _report(results, "stored rows" if plan.remaining else "rows of the source", _log(plan.name))
    return results


def _report(results: Sequence[Result], what: str, log: logging.Logger) -> None:
    if spans := results[0].spans.values():
        times = min(first for first, _ in spans), max(last for _, last in spans)
        span = " to ".join(iso(to_datetime(time // SECOND * SECOND)) for time in times)
        log.info("replayed %s %s, %s", f"{results[0].rows:,}", what, span)
    for problem in dict.fromkeys(problem for result in results for problem in result.unknown_names()):
        log.warning("%s", problem)  # or it would pass for a change that makes no difference
    if not all(result.scored for result in results):
        log.warning("no row was scored: all went into warm-up, or were left out")


@contextmanager
def _about(monitor: str) -> Iterator[None]:
    try:
        yield
    except OddwatchError as error:
        raise type(error)(f"{monitor}: {error}") from None


def _log(monitor: str) -> logging.Logger:
    return logging.getLogger(f"oddwatch.monitor.{monitor}")
