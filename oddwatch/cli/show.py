"""`oddwatch show`."""

from pathlib import Path

import click

from oddwatch.cli.options import config_option, report_format_option


@click.command()
@click.argument("incident_id", metavar="ID", type=int)
@config_option
@report_format_option
def show(incident_id: int, path: Path | None, style: str) -> None:
    """Explain one incident: what is to blame, and whether it has happened before."""
    from oddwatch.cli import output
    from oddwatch.display import wording
    from oddwatch.display.escaping import printable
    from oddwatch.display.values import number, when
    from oddwatch.history import History
    from oddwatch.records import entity_name

    with History(path) as history:
        incident, similar = history.incident(incident_id), history.similar(incident_id)
    if style == "json":
        earlier = [other.model_dump(mode="json") for other in similar]
        output.print_json(incident.model_dump(mode="json") | {"similar": earlier})
        return
    print(printable(f"Incident {incident.id}: {wording.headline(incident)}"), end="\n\n")
    state, p_value = wording.state(incident), incident.p_value
    if incident.reason:
        state = f"{wording.ENDINGS[incident.reason]} after {wording.lasted(incident)}"
    output.print_fields(
        {
            "monitor": f"{incident.monitor} {entity_name(incident.entity)}",
            "began": when(incident.start),
            "state": state,
            "trouble": incident.detail,
            "score": None if p_value is None else f"chi2 {number(incident.chi2)}; {wording.rarity(p_value)}",
            "looks like": incident.looks_like,
            "feedback": incident.label,
            "paging": "held back by earlier feedback" if incident.excused else None,
            "model": incident.model,
        }
    )
    if incident.blame:
        print("\nStopped arriving:" if incident.kind == "missing" else "\nMost extreme readings:")
        lines = (
            [
                part.feature,
                *wording.seen_and_expected(part),
                f"{part.share:.0%}",
                wording.usual(part),
                output.to_second(part.time) if part.time else "-",
            ]
            for part in incident.blame[: wording.TABLED]
        )
        output.print_table(["feature", "seen", "expected", "blame", "usual range", "time"], lines)
        if (more := len(incident.blame) - wording.TABLED) > 0:
            print(f"and {more:,} more; --format json lists them all")
    print("\nSimilar earlier incidents:" if similar else "\nNo similar earlier incident was found.")
    if similar:
        output.print_incidents(similar, "table")
