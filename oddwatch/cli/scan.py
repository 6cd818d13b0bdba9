"""`oddwatch scan`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oddwatch.cli.options import format_option
from oddwatch.cli.series import print_series
from oddwatch.errors import OddwatchError, first_few

if TYPE_CHECKING:
    from oddwatch.config.settings import MonitorSettings
    from oddwatch.engine.declared import Declared
    from oddwatch.engine.intake import Intake
    from oddwatch.plugins import Batch

log = logging.getLogger("oddwatch")

SHOWN_BAD_ROWS, SHOWN_NAMES = 10, 20
FLAGS = {"counters": "--counter", "derive": "--derive", "only": "--only", "only_when": "--only-when"}


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@format_option
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Also write charts as one HTML file."
)
@click.option("--series", is_flag=True, help="List each reading beside what was expected.")
@click.option("--label", metavar="COL", help="The column that names each row's operating regime.")
@click.option("--counter", "counters", metavar="COL", multiple=True, help="A column that only counts up.")
@click.option("--ignore", metavar="COL", multiple=True, help="A column to leave out.")
@click.option("--only", metavar="COL", multiple=True, help="A feature to keep. By default, all.")
@click.option(
    "--pivot", metavar="NAMES:VALUES", help="The two columns of a table with a line for each value."
)
@click.option("--every", metavar="STEP", help="Put the readings on a grid, such as 1m.")
@click.option("--derive", metavar="NAME=SQL", multiple=True, help="A further feature, such as rate=a/b.")
@click.option("--only-when", metavar="SQL", help="Leave out other rows, as with \"state = 'RUN'\".")
@click.option("--settle", metavar="TIME", help="Also leave out this long after each start.")
@click.option("--by", metavar="COL", multiple=True, help="A column whose values each get their own model.")
@click.option("--timezone", metavar="TZ", help="The local clock, such as Europe/Berlin. Default: UTC.")
@click.option("--false-alarm-rate", type=float, help="The share of normal rows outside the envelope.")
@click.option("--alert-on", type=click.Choice(["incidents", "rows"]), help="Default: incidents.")
@click.option("--sheet", help="The workbook's sheet.")
@click.option("--time", metavar="COL", help="The column that holds the time.")
@click.option("--time-format", metavar="FORMAT", help="As for strptime, or an epoch unit: s, ms, us or ns.")
@click.option("--year", type=int, help="The year of the first row, where the times have none.")
@click.option("--dayfirst/--monthfirst", default=None, help="How to read a date such as 03/04.")
@click.option("--encoding", help="The file's encoding, such as cp1252.")
@click.option("--delimiter", metavar="CHAR", help="What separates the columns.")
@click.option("--decimal", metavar="CHAR", help="The decimal mark: a point or a comma.")
def scan(files: tuple[Path, ...], style: str, report: Path | None, series: bool, **given: Any) -> None:
    """Replay FILE through the daemon's engine, refits included. Nothing is stored or sent.

    Several files, a folder or a glob are read as one table.
    The table lists the incidents. CSV and JSON give a verdict for each row.
    """
    from oddwatch.cli import output
    from oddwatch.cli.logs import set_up_logs
    from oddwatch.daemon.notify.announce import LONG_OVER
    from oddwatch.engine.replay import replay

    set_up_logs()
    file = files[0]
    name = file.resolve().parent.name if files[1:] or not file.exists() else file.stem
    if report:
        check_destination(report, files)
    settings, intake, declared = _read(
        files, {key: value for key, value in given.items() if value is not None}
    )
    rows = sum(len(piece.rows) for piece in intake.pieces.values())
    with output.progress("Scoring", rows) as advance:
        result = replay(name, intake, settings, advance, declared, LONG_OVER, bands=series or bool(report))
    if report:
        from oddwatch.web.report import write_report

        write_report(report, name if files[1:] else file.name, result)
        log.info("wrote %s", report)
    if series:
        from oddwatch.engine.series import replayed_series

        print_series(replayed_series(name, result.entities), style)
    elif style != "table":
        output.print_verdicts(result.verdicts(), style)
    elif result.incidents:
        output.print_incidents(result.incidents, style)
    verdicts = [stretch.verdicts for entity in result.entities for stretch in entity.stretches]
    scored, odd = sum(int((v.chi2 >= 0).sum()) for v in verdicts), sum(int(v.anomaly.sum()) for v in verdicts)
    if left_out := 0 if intake.left_out is None else int(intake.left_out.sum()):
        log.info("--only-when and --settle left out %s of %s rows", f"{left_out:,}", f"{rows:,}")
    if not scored:
        log.warning("no row was scored: all %d went into warm-up", rows - left_out)
    else:
        counts = f"rows: {rows:,}; scored: {scored:,}; outside the envelope: {odd:,}"
        log.info("%s; incidents: %d", counts, len(result.incidents))


def check_destination(report: Path, files: Sequence[Path]) -> None:
    """Before the scan, which may take a while. A slip of the hand must not overwrite data."""
    if report.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError("--report: the file's name must end in .html")
    if not report.parent.is_dir():
        raise click.UsageError(f"--report: there is no folder {report.parent}")
    if report.exists() and any(file.exists() and report.samefile(file) for file in files):
        raise click.UsageError("--report: that is the file to scan")


def _read(files: Sequence[Path], given: dict[str, Any]) -> tuple[MonitorSettings, Intake, Declared]:
    from pydantic import ValidationError

    from oddwatch.cli.output import progress
    from oddwatch.clock import Clock
    from oddwatch.config.settings import MonitorSettings
    from oddwatch.daemon.monitor.source import make_context
    from oddwatch.engine.batches import read_all
    from oddwatch.engine.declared import Declared
    from oddwatch.engine.entity_limit import EntityLimit
    from oddwatch.engine.shaping.shaper import Shaper
    from oddwatch.plugins import SourceError
    from oddwatch.plugins.options import MissingPackage
    from oddwatch.plugins.sources.file import FileSource

    file = files[0]
    reading = {name: given.pop(name) for name in FileSource.Options.model_fields if name in given}
    if "pivot" in given:
        given["pivot"] = dict(
            zip(("names", "values"), _pair(given["pivot"], ":", "--pivot NAMES:VALUES"), strict=True)
        )
    given["derive"] = dict(_pair(text, "=", "--derive NAME=SQL") for text in given["derive"])
    try:
        options, settings = FileSource.Options(path=file, **reading), MonitorSettings(source=reading, **given)
    except ValidationError as error:
        mistake = error.errors()[0]
        flag = "".join(f"--{name}: ".replace("_", "-") for name in mistake["loc"][:1])
        raise click.UsageError(flag + mistake["msg"].removeprefix("Value error, ")) from None
    context, declared = make_context(file.stem, settings, Clock(), once=True), Declared()
    try:
        with progress("Reading") as advance:
            batch = read_all(FileSource(options, replace(context, log=log), files[1:]), settings, advance)
    except (SourceError, MissingPackage) as error:
        raise OddwatchError(str(error)) from None
    declared.update(batch, settings)
    shaper = Shaper(settings, declared.added_to(settings.policy()))
    intake = shaper.take_in(batch.rows, EntityLimit(settings, Clock()).admit, Clock().now(), "never")
    if intake.misfit:
        raise OddwatchError(f"{file}: {intake.misfit}")
    if intake.pieces and (problems := shaper.mistakes.unknown(intake)):
        key, _, problem = problems[0].partition(":")
        raise OddwatchError(f"{FLAGS[key]}:{problem}")
    _report(file, batch, intake)
    if intake.past_limit and not intake.bad:
        log.warning("%s", intake.past_limit)
    for hint in shaper.mistakes.hints(intake):
        log.warning("%s", hint)
    return settings, intake, declared


def _pair(text: str, mark: str, usage: str) -> tuple[str, str]:
    first, _, second = text.partition(mark)
    if not first.strip() or not second.strip():
        raise click.UsageError(f'expected {usage}, not "{text}"')
    return first.strip(), second.strip()


def _report(file: Path, batch: Batch, intake: Intake) -> None:
    bad = [*batch.bad, *intake.bad]
    for row in bad[:SHOWN_BAD_ROWS]:
        log.warning("left out a bad row: %s", row.reason)
    if len(bad) > SHOWN_BAD_ROWS:
        log.warning("left out %d bad rows in all", len(bad))
    if intake.text_columns:
        names = first_few(sorted(intake.text_columns), SHOWN_NAMES)
        log.warning("text is not watched: %s (--label, --by or --ignore can take it)", names)
    times = (piece.rows.times for piece in intake.pieces.values())
    if back := sum(int((own[1:] < own[:-1]).sum()) for own in times):
        log.warning(
            "rows dated before the one above: %s; as in the daemon, they keep their place", f"{back:,}"
        )
    if not intake.pieces:
        raise OddwatchError(f"{file} has no rows{' that can be read' if bad else ''}")
    from oddwatch.daemon.monitor.refusals import Tally

    if refusal := Tally.of(intake, batch).mostly_refused:
        raise OddwatchError(f"{file}: {refusal}")
    if not any(piece.rows.names for piece in intake.pieces.values()):
        raise OddwatchError(f"{file} has no column of numbers to watch")
