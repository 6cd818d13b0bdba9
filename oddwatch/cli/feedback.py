"""`oddwatch feedback`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oddwatch.cli.options import config_option, report_format_option
from oddwatch.clock import Clock, iso, parse_duration, to_datetime
from oddwatch.display.escaping import printable

if TYPE_CHECKING:
    from oddwatch.store.database import Database
    from oddwatch.store.write.feedback import Feedback

entity_option = click.option("--entity", help='One entity, such as "host=web1". Default: all of them.')


@click.group("feedback")
def commands() -> None:
    """Say what an incident was, what is normal, or when to keep quiet. All of it can be undone.

    A running daemon follows within seconds, and a stopped one when it starts.
    """


@commands.command("false-alarm")
@config_option
@click.argument("incident", type=int)
def false_alarm(path: Path | None, incident: int) -> None:
    """That was fine: its rows join normal, and the same pattern does not page again."""
    from oddwatch.store.write import feedback

    with _store(path) as database:
        _confirm(feedback.false_alarm(database, incident))


@commands.command()
@config_option
@click.argument("incident", type=int)
@click.argument("name", nargs=-1, required=True)
def real(path: Path | None, incident: int, name: tuple[str, ...]) -> None:
    """That was a fault: its rows stay out of refits, and incidents like it get its NAME."""
    from oddwatch.store.write import feedback
    from oddwatch.store.write.incidents import load_incidents

    with _store(path) as database:
        given = feedback.real(database, incident, " ".join(name))
        with database.read() as connection:
            [record] = load_incidents(connection, [incident])
    _confirm(given)
    if record.reason == "accepted":
        click.echo(
            "It ended by being accepted, so the rows since then count as normal. If the fault goes on, "
            "return to a model from before it with `oddwatch feedback rollback`.",
            err=True,
        )


@commands.command("new-normal")
@config_option
@click.argument("monitor", required=False)
@entity_option
@click.option("--since", metavar="TIME", help="Such as 2026-03-01T14:00Z, or 2h for 2 hours ago.")
@click.option("--incident", type=int, help="Instead: this incident's entity, since its start.")
def new_normal(
    path: Path | None, monitor: str | None, entity: str | None, since: str | None, incident: int | None
) -> None:
    """Things have changed for good: relearn now, from the rows since then."""
    from oddwatch.daemon.feedback.apply import short_of_rows
    from oddwatch.store.read.filters import moment
    from oddwatch.store.write import feedback

    with _store(path) as database:
        if incident is not None and not (monitor or entity or since):
            given = feedback.new_normal_from(database, incident)
        elif incident is None and monitor and since:
            time = to_datetime(moment(since, Clock().now(), "--since"))
            given = feedback.new_normal(database, monitor, time, entity)
        else:
            raise click.UsageError("give either a MONITOR and --since, or --incident")
        waiting = short_of_rows(database, given.id)
    _confirm(given)
    if waiting:
        click.echo(
            f"Too few rows have come since then{f' for {waiting} entities' if waiting > 1 else ''}. "
            "Relearning waits for them, and no new anomaly pages meanwhile.",
            err=True,
        )


@commands.command()
@config_option
@click.argument("monitor")
@entity_option
@click.option(
    "--for", "seconds", type=parse_duration, metavar="DURATION", required=True, help="Such as 30m or 2d."
)
def silence(path: Path | None, monitor: str, entity: str | None, seconds: float) -> None:
    """Announce no new incident for a time. Verdicts and incidents are still stored.

    This replaces an earlier silence of the same monitor or entity.
    """
    from oddwatch.store.write import feedback

    with _store(path) as database:
        before = feedback.listed(database, monitor)
        _confirm(feedback.silence(database, monitor, seconds, entity), before)


@commands.command()
@config_option
@click.argument("model", type=int)
@click.option(
    "--for", "seconds", type=parse_duration, metavar="DURATION", help="How long it holds. Default: 7d."
)
def rollback(path: Path | None, model: int, seconds: float | None) -> None:
    """Return to an earlier MODEL, as `oddwatch models` numbers them. No refit replaces it while it holds."""
    from oddwatch.store.write import feedback

    with _store(path) as database:
        before, seconds = feedback.listed(database), feedback.HOLD_SECONDS if seconds is None else seconds
        _confirm(feedback.rollback(database, model, seconds), before)


@commands.command()
@config_option
@click.argument("number", metavar="ID", type=int)
def undo(path: Path | None, number: int) -> None:
    """Take back the feedback with this ID."""
    from oddwatch.store.write import feedback

    with _store(path) as database:
        before = feedback.listed(database)
        undone = feedback.undo(database, number)
        after = feedback.listed(database, undone.monitor)
    click.echo(printable(f"Feedback {undone.id} is undone ({_subject(undone)}: {_words(undone)})."))
    for one in after:
        if one not in before:
            click.echo(printable(f"Feedback {one.id}, which it had replaced, stands again: {_words(one)}."))
        elif one.kind == undone.kind == "silence" and (
            not undone.entity or one.entity in (None, undone.entity)
        ):
            click.echo(printable(f"Feedback {one.id} still stands ({_subject(one)}: {_words(one)})."))


@commands.command("list")
@config_option
@click.option("--monitor", help="Only this monitor's.")
@click.option("--all", "everything", is_flag=True, help="Also what has expired or been undone.")
@report_format_option
def list_feedback(path: Path | None, monitor: str | None, everything: bool, style: str) -> None:
    """List the feedback that stands."""
    from pydantic import TypeAdapter

    from oddwatch.cli.output import print_table
    from oddwatch.store.write import feedback

    with _store(path) as database:
        found = feedback.listed(database, monitor, everything=everything)
    if style == "json":
        click.echo(TypeAdapter(list[feedback.Feedback]).dump_json(found, indent=2))
    else:
        lines = ([str(one.id), _when(one.given), _subject(one), one.state, _words(one)] for one in found)
        print_table(["id", "given", "monitor", "state", "what"], lines)


@contextmanager
def _store(path: Path | None) -> Iterator[Database]:
    from oddwatch.config.file import store_url
    from oddwatch.store.database import Database

    with Database(store_url(path)) as database:
        database.check()
        yield database


def _confirm(given: Feedback, before: Sequence[Feedback] = ()) -> None:
    click.echo(
        printable(f"{_subject(given)}: {_words(given)}. To take it back: oddwatch feedback undo {given.id}")
    )
    for one in before:
        if (one.kind, one.monitor, one.entity) == (given.kind, given.monitor, given.entity):
            click.echo(f"This replaces feedback {one.id} ({_words(one)}).")


def _subject(given: Feedback) -> str:
    return f"{given.monitor} {given.entity or ''}".strip()


def _words(given: Feedback) -> str:
    return {
        "false_alarm": f"incident {given.incident} is a false alarm",
        "real": f'incident {given.incident} is real, "{given.name}"',
        "new_normal": f"new normal since {_when(given.since)}",
        "silence": f"silenced until {_when(given.until)}",
        "rollback": f"model {given.model} holds until {_when(given.until)}",
    }[given.kind]


def _when(moment: datetime | None) -> str:
    return iso(moment.replace(microsecond=0)) if moment else ""
