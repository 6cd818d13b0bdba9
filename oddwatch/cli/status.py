"""`oddwatch status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oddwatch.cli.options import config_option, monitor_option, report_format_option
from oddwatch.clock import format_duration
from oddwatch.display.escaping import printable
from oddwatch.display.values import number

if TYPE_CHECKING:
    from oddwatch.store.read.status import DaemonStatus, MonitorStatus, Status

SHOWN_ENTITIES = 10


@click.command()
@config_option
@report_format_option
@monitor_option
def status(path: Path | None, style: str, monitor: str | None) -> None:
    """Show the health of monitors, entities and sinks, worst first."""
    from oddwatch.cli import output
    from oddwatch.display import wording
    from oddwatch.history import History

    with History(path) as history:
        found = history.status(monitor)
        holds = [feedback for feedback in history.feedback(monitor) if feedback.until]
    if style == "json":
        output.print_json(found.model_dump(mode="json"))
        return
    running = ", ".join(map(_daemon, found.daemons))
    print(printable(f"Running: {running}." if running else "No daemon is running."), end="\n\n")
    shown = None if monitor else SHOWN_ENTITIES
    output.print_table(
        ["monitor", "entity", "state", "rows", "lag", "chi2", "limit", "model"],
        (line for each in found.monitors for line in _lines(each, shown)),
    )
    notes = [
        *_notes(found, shown),
        *(f"{f.monitor} {f.entity or ''}".strip() + f": {wording.said(f)}" for f in holds),
    ]
    if notes:
        print("", *map(printable, notes), sep="\n")


def _daemon(daemon: DaemonStatus) -> str:
    who = f"process {daemon.pid}" if daemon.pid else "a daemon"
    return f"{who} on {daemon.host}{', which cannot write to the store' if daemon.error else ''}"


def _lines(monitor: MonitorStatus, shown: int | None) -> Iterator[list[str]]:
    if not monitor.entities:
        yield [monitor.name, "", monitor.state, "0", *"----"]
    for entity in monitor.entities[:shown]:
        state: str = entity.state
        if entity.incident:
            state += f" (show {entity.incident})"
        elif entity.state == "warming up":
            state += f" {entity.warm_up:.0%}"
        lag = "-" if entity.lag is None else format_duration(entity.lag)
        scores = number(entity.chi2), number(entity.limit), str(entity.model or "-")
        yield [monitor.name, entity.name, state, f"{entity.rows:,}", lag, *scores]


def _notes(found: Status, shown: int | None) -> Iterator[str]:
    for monitor in found.monitors:
        name = monitor.name
        if shown and len(monitor.entities) > shown:
            yield f"{name}: {len(monitor.entities) - shown:,} more entities; --monitor lists them all"
        if monitor.error:
            yield f"{name}: {monitor.error}"
        if monitor.incident:
            yield f"{name}: incident {monitor.incident} is open for the whole monitor"
        if monitor.bad_rows:
            latest = f"; the latest: {monitor.last_bad_row}" if monitor.last_bad_row else ""
            yield f"{name}: bad rows: {monitor.bad_rows:,}{latest}"
        if monitor.text_columns:
            yield f"{name}: text is not watched: {', '.join(monitor.text_columns)}"
    for sink in found.undelivered:
        yield f"sink {sink.sink}: notifications {sink.state}: {sink.count:,}; {sink.error or 'not tried yet'}"
