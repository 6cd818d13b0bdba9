"""`oddwatch series`."""

import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oddwatch.cli.options import (
    config_option,
    entity_option,
    format_option,
    monitor_option,
    since_option,
    until_option,
)

if TYPE_CHECKING:
    from oddwatch.series.values import Line, Part


@click.command()
@config_option
@format_option
@monitor_option
@entity_option
@since_option
@until_option
@click.option("--feature", "features", metavar="NAME", multiple=True, help="A feature. By default, all.")
@click.option("--state", metavar="STATE", help="Only such rows: anomaly, incident, normal or warm-up.")
@click.option("--label", metavar="TEXT", help="Only the rows of this regime.")
@click.option("--kind", metavar="KIND", help="Only the rows in incidents of this kind.")
def series(path: Path | None, style: str, features: tuple[str, ...], **filters: Any) -> None:
    """List each reading beside what was expected, an entity at a time. The daemon need not be running."""
    from oddwatch.config.file import store_url
    from oddwatch.store.database import Database
    from oddwatch.store.read.series import find_series

    with Database(store_url(path)) as database:
        database.check()
        print_series(find_series(database, filters, features), style)  # type: ignore[arg-type]


def print_series(parts: Iterable[Part], style: str) -> None:
    from oddwatch.cli.output import print_table
    from oddwatch.display.series import series_csv, series_json
    from oddwatch.series.values import lines

    if style != "table":
        sys.stdout.writelines((series_csv if style == "csv" else series_json)(parts))
    elif (first := next(found := lines(parts), None)) is None:
        click.echo("oddwatch: no rows match", err=True)
    else:
        header = ["time", "monitor", "feature", "seen", "expected", "low", "high"]
        print_table(header, map(_cells, chain([first], found)))


def _cells(line: Line) -> list[str]:
    from oddwatch.clock import iso

    numbers = ("" if value is None else f"{value:.10g}" for value in line[4:])
    return [iso(line.time), f"{line.monitor} {line.entity}".strip(), line.feature, *numbers]
