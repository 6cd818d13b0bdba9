"""`oddwatch history`."""

from itertools import chain
from pathlib import Path
from typing import Any

import click

from oddwatch.cli.options import (
    config_option,
    entity_option,
    format_option,
    monitor_option,
    since_option,
    until_option,
)


@click.command()
@config_option
@format_option
@click.option("--scores", is_flag=True, help="List each row's verdict instead of the incidents.")
@monitor_option
@entity_option
@since_option
@until_option
@click.option("--feature", metavar="NAME", help="Only where this feature is blamed.")
@click.option(
    "--state",
    metavar="STATE",
    help="open, resolved, recovered, accepted, gone or removed. "
    "With --scores: anomaly, incident, normal or warm-up.",
)
@click.option(
    "--label", metavar="TEXT", help='Feedback: a name, or "false alarm". With --scores: the regime.'
)
@click.option(
    "--kind",
    metavar="KIND",
    help="anomaly, missing, silence or broken. With --scores: of the row's incident.",
)
@click.option("--limit", "-n", type=click.IntRange(1, 1_000_000), metavar="N", help="Only the latest N.")
def history(path: Path | None, style: str, scores: bool, limit: int | None, **filters: Any) -> None:
    """List stored incidents, or verdicts, oldest first. The daemon need not be running."""
    from oddwatch.cli import output
    from oddwatch.history import History

    with History(path) as stored:
        read: Any = stored.verdicts if scores else stored.incidents
        records = read(newest_first=bool(limit), limit=limit, **filters)
        if limit:
            records = reversed(list(records))
        first = next(records, None)
        if first is None and style == "table":
            how = "match" if any(filters.values()) else "are stored"
            click.echo(f"oddwatch: no {'verdicts' if scores else 'incidents'} {how}", err=True)
            return
        records = chain([] if first is None else [first], records)
        (output.print_verdicts if scores else output.print_incidents)(records, style)
