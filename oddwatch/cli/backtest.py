"""`oddwatch backtest`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from oddwatch.cli.options import config_option, entity_option, format_option, monitor_option, until_option
from oddwatch.cli.scan import check_destination
from oddwatch.display.escaping import printable
from oddwatch.errors import OddwatchError, first_few

if TYPE_CHECKING:
    from oddwatch.backtest.listing import Listing, Score

SHOWN_IDS = 10


@click.command()
@config_option
@click.option(
    "--compare", type=click.Path(path_type=Path), help="Another config: show what it adds and drops."
)
@format_option
@monitor_option
@entity_option
@click.option(
    "--since", metavar="WHEN", help="List incidents from this age or time on. Earlier rows still teach."
)
@until_option
@click.option(
    "--from",
    "origin",
    type=click.Choice(["store", "source"]),
    help="Whose rows to replay. Default: the store's where they will do, else the source's.",
)
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Also write charts as one HTML file."
)
def backtest(
    path: Path | None,
    compare: Path | None,
    style: str,
    monitor: str | None,
    entity: str | None,
    since: str | None,
    until: str | None,
    origin: Literal["store", "source"] | None,
    report: Path | None,
) -> None:
    """List the incidents that a config would have opened. Nothing is stored or sent.

    It replays the stored rows, or else the source's history. The daemon may be running.
    """
    from oddwatch.backtest.request import Request
    from oddwatch.backtest.run import backtest as run
    from oddwatch.cli import output
    from oddwatch.cli.logs import set_up_logs
    from oddwatch.clock import Clock
    from oddwatch.config.load import load_config
    from oddwatch.engine.memory import tune_allocator
    from oddwatch.store.read.filters import span

    tune_allocator()
    if report:
        check_destination(report, ())
    start, end = span(since, until, Clock().now())
    configs = [load_config(one) for one in ([path, compare] if compare else [path])]

    def hide(text: str) -> str:
        return configs[-1].secrets.hide(configs[0].secrets.hide(text))

    set_up_logs(hide=hide)
    try:
        with output.progress("Replaying") as advance:
            listing = run(configs, Request(start, end, monitor, entity, origin, bool(report), advance))
    except OddwatchError as error:
        raise OddwatchError(printable(hide(str(error)))) from None
    names = [str(config.path or "the built-in config") for config in configs]
    if listing.incidents or style != "table":
        output.print_incidents(listing.incidents, style, ["change"] if compare else [])
        if style == "table":
            click.echo()
    for line in _summary(listing, names):
        click.echo(printable(line), err=style != "table")
    if report:
        from oddwatch.web.report import write_report

        write_report(report, f"Backtest of {Path(names[-1]).name}", *listing.replays)
        click.echo(printable(f"oddwatch: wrote {report}"), err=True)


def _summary(listing: Listing, names: Sequence[str]) -> Iterator[str]:
    for at, (name, score) in enumerate(zip(names, listing.scores, strict=True)):
        changes = ", ".join(f"{listing.changes[one]:,} {one}" for one in ("same", "added", "dropped"))
        count = f"{score.incidents:,} incident{'' if score.incidents == 1 else 's'}"
        yield f"{name}: {count} ({changes})" if at else f"{name}: {count}"
        yield from _on_marked(score)
    if listing.unjudged:
        yield f"Marked incidents that lie outside the replayed rows: {listing.unjudged:,}"


def _on_marked(score: Score) -> Iterator[str]:
    if score.caught or score.missed:
        yield f"  marked real: {score.caught:,} caught, {_with_ids(score.missed, 'missed')}"
    if score.quiet or score.paged_again:
        yield f"  marked false alarm: {score.quiet:,} quiet, {_with_ids(score.paged_again, 'paged again')}"


def _with_ids(ids: Sequence[int], what: str) -> str:
    which = f" (in history: {first_few([str(one) for one in ids], SHOWN_IDS)})" if ids else ""
    return f"{len(ids):,} {what}{which}"
