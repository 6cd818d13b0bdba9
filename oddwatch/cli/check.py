"""`oddwatch check`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import click

from oddwatch.cli.options import config_option
from oddwatch.display.escaping import printable
from oddwatch.display.values import quantity

if TYPE_CHECKING:
    from oddwatch.config.load import Config
    from oddwatch.plugins import Sink

SHOWN = 20


@click.command()
@config_option
@click.option("--notify", is_flag=True, help="Also send a trial alert to each sink, and resolve it.")
def check(path: Path | None, notify: bool) -> None:
    """Check the config, try each source, and show what it would read. Nothing is stored."""
    from oddwatch.cli.logs import set_up_logs
    from oddwatch.config.load import load_config
    from oddwatch.daemon.monitor.source import SourceFailed
    from oddwatch.daemon.plugin_thread import explain

    config = load_config(path)
    set_up_logs(hide=config.secrets.hide)
    trials = [
        ("store", partial(_store, config)),
        *((f"monitor {name}", partial(_monitor, config, name)) for name in config.monitors),
        *((f"sink {name}", partial(_sink, config, name, notify)) for name in config.sinks),
    ]
    for origin, problem in config.registry.failures.items():
        click.echo(printable(config.secrets.hide(f"plugin {origin}: FAILED: {problem}")))
    passed = not config.registry.failures
    for subject, trial in trials:
        try:
            first, *details = trial()
        except Exception as error:
            first, details = f"FAILED: {error if isinstance(error, SourceFailed) else explain(error)}", []
            passed = False
        for line in (f"{subject}: {first}", *(f"  {detail}" for detail in details)):
            click.echo(printable(config.secrets.hide(line)))
    sys.exit(0 if passed else 1)


def _store(config: Config) -> list[str]:
    from oddwatch.store.database import Database

    with Database(config.store) as database:
        return [f"ok, {database}{'' if database.revision() else ' (set up by the first run)'}"]


def _monitor(config: Config, name: str) -> list[str]:
    import numpy as np

    from oddwatch.clock import Clock, iso, to_datetime
    from oddwatch.daemon.monitor.refusals import Tally
    from oddwatch.daemon.monitor.source import RunningSource, make_context
    from oddwatch.detect.policy import Policy
    from oddwatch.engine.declared import Declared
    from oddwatch.engine.entity_limit import EntityLimit
    from oddwatch.engine.join import join_rows
    from oddwatch.engine.shaping.shaper import Shaper
    from oddwatch.errors import OddwatchError, first_few

    monitor, declared = config.monitors[name], Declared()
    feed = RunningSource(monitor, make_context(name, monitor.settings, Clock(), once=True, trial=True))
    try:
        batch = feed.read(None)
        pushed = getattr(feed.plugin, "app", None) is not None
    finally:
        feed.close()
    declared.update(batch, monitor.settings)
    policy = declared.added_to(monitor.policy)
    shaper, unit = Shaper(monitor.settings, policy), declared.unit_for(Policy())
    intake = shaper.take_in(batch.rows, EntityLimit(monitor.settings, Clock()).admit, Clock().now(), "never")
    if intake.misfit and monitor.rereads:  # a broker's sample may be too small to tell
        raise OddwatchError(intake.misfit)
    bad = [*batch.bad, *intake.bad]
    if not intake.pieces:
        if bad:
            raise OddwatchError(f"no row could be read: {bad[0].reason}")
        return [f"ok, waits for rows at /push/{name}" if pushed else "ok, but there are no rows yet"]
    if refusal := Tally.of(intake, batch).mostly_refused:
        raise OddwatchError(refusal)
    rows = join_rows([piece.rows for piece in intake.pieces.values()])
    if not rows.names:
        raise OddwatchError("its rows have no numbers to watch")
    span = " to ".join(iso(to_datetime(int(time))) for time in sorted({rows.times.min(), rows.times.max()}))
    latest = rows.values[-1 - np.isfinite(rows.values[::-1]).argmax(axis=0), np.arange(len(rows.names))]
    last = [f"{one} = {_shown(value, unit(one))}" for one, value in zip(rows.names, latest, strict=True)]
    left_out = [] if intake.left_out is None else [f"{intake.left_out.sum():,} rows, by only_when and settle"]
    facts = {
        "features": last,
        "entities": [entity for entity in intake.pieces if entity],
        "labels": sorted(set(filter(None, rows.labels))),
        "text, not watched": sorted(intake.text_columns),
        "bad rows": [row.reason for row in bad],
        "left out": left_out,
        "warnings": shaper.mistakes.warnings(intake),
    }
    return [
        f"ok, {len(rows):,} {'row' if len(rows) == 1 else 'rows'}{' and more' if batch.more else ''}, {span}",
        *(
            f"{what} ({len(items)}): {first_few(items, SHOWN, '; ')}"
            for what, items in facts.items()
            if items
        ),
        f"notifies: {', '.join(monitor.sinks) or 'nobody'}",
    ]


def _shown(value: float, unit: str | None) -> str:
    return quantity(value, unit) if unit else f"{value:.6g}"


def _sink(config: Config, name: str, notify: bool) -> list[str]:
    from oddwatch.clock import Clock, to_datetime
    from oddwatch.daemon.notify.delivery import SEND_SECONDS
    from oddwatch.daemon.plugin_thread import PluginThread
    from oddwatch.plugins import Incident, Notification

    def trial(sink: Sink) -> None:
        clock, key, url = Clock(), f"trial-{uuid4().hex}", config.settings.public_url
        opened = Incident(id=0, monitor="oddwatch", kind="trial", start=to_datetime(clock.now()))
        sink.send(Notification(f"{key}-opened", key, "opened", (opened,), public_url=url))
        clock.sleep(sink.pause)
        resolved = opened.model_copy(update={"end": to_datetime(clock.now()), "reason": "recovered"})
        sink.send(Notification(f"{key}-resolved", key, "resolved", (resolved,), public_url=url))

    hosted = PluginThread(f"sink {name}", config.sinks[name].create)
    try:
        hosted.call(trial if notify else lambda sink: None, SEND_SECONDS)
    finally:
        hosted.close()
    return ["ok, took a trial alert" if notify else "ok (--notify sends it a trial alert)"]
