"""Tables, CSV and JSON on standard output, and progress on standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice

from oddwatch.clock import iso
from oddwatch.display import export, wording
from oddwatch.display.escaping import printable
from oddwatch.records import Incident, StoredIncident, Verdict, entity_name

SIZING_ROWS = 1_000


def print_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    """Streams, so the widths come from the first lines. Nothing is wrapped or cut."""
    rest = ([printable(cell) for cell in line] for line in lines)
    first = [[name.upper() for name in header], *islice(rest, SIZING_ROWS)]
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for line in chain(first, rest):
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_fields(fields: Mapping[str, object]) -> None:
    """A line for each that has a value."""
    given = {name: printable(str(value)).strip() for name, value in fields.items() if value}
    for name, value in given.items():
        print(name.ljust(max(map(len, given))), value, sep="  ")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_incidents(incidents: Iterable[Incident], style: str, further: Sequence[str] = ()) -> None:
    """`further` names more of their fields, to show as columns."""
    if style == "table":
        header = [*further, "id", "monitor", "start", "lasted", "state", "why"]
        print_table(
            header, ([*(getattr(one, n) for n in further), *_incident_line(one)] for one in incidents)
        )
    else:
        sys.stdout.writelines(
            export.incidents_csv(incidents, further) if style == "csv" else export.as_json(incidents)
        )


def print_verdicts(verdicts: Iterable[Verdict], style: str) -> None:
    if style == "table":
        header = ["time", "monitor", "chi2", "p-value", "anomaly", "incident", "features"]
        header += ["envelope", "page at", "kind"]
        print_table(header, map(_verdict_line, verdicts))
    else:
        sys.stdout.writelines(export.verdicts_csv(verdicts) if style == "csv" else export.as_json(verdicts))


def to_second(moment: datetime) -> str:
    return iso(moment.replace(microsecond=0))


def _incident_line(incident: Incident) -> list[str]:
    why = incident.detail or "; ".join(map(wording.reading, incident.blame[:3]))
    if incident.kind == "missing":
        why = wording.headline(incident)
    stored = incident if isinstance(incident, StoredIncident) else None
    if stored and stored.label:
        why = f"{stored.label}: {why}"
    elif incident.looks_like:
        why = f"looks like {incident.looks_like}: {why}"
    if stored and stored.excused and not stored.label:
        why = f"not sent, as it repeats a false alarm: {why}"
    return [
        str(incident.id),
        f"{incident.monitor} {entity_name(incident.entity)}".strip(),
        to_second(incident.start),
        wording.lasted(incident),
        wording.state(incident),
        why,
    ]


def _verdict_line(verdict: Verdict) -> list[str]:
    return [
        iso(verdict.time),
        f"{verdict.monitor} {verdict.entity}".strip(),
        "warm-up" if verdict.chi2 is None else f"{verdict.chi2:.1f}",
        "" if verdict.p_value is None else f"{verdict.p_value:.2g}",
        "yes" if verdict.anomaly else "",
        str(verdict.incident or ""),
        ", ".join(verdict.features),
        *("" if limit is None else f"{limit:.1f}" for limit in (verdict.envelope, verdict.page_at)),
        verdict.kind or "",
    ]


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many more rows are done. Only a terminal shows the bar."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn(doing), BarColumn(), TextColumn("{task.completed:,.0f} rows"), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda rows: bar.advance(task, rows)
