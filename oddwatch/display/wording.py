"""History in words, for the terminal and the dashboard alike. All of it is plain text."""

from oddwatch.clock import format_duration
from oddwatch.display.values import band_in_words, long_run, odds, quantity, stopped, when
from oddwatch.records import Blame, Incident, StoredIncident
from oddwatch.store.write.feedback import Feedback

TABLED = 20  # features in a table of blame: hundreds can go missing at once

ENDINGS = {
    "recovered": "recovered",
    "accepted": "accepted as the new normal",
    "gone": "given up on",
    "removed": "removed with its monitor",
}


def state(incident: Incident) -> str:
    excused = isinstance(incident, StoredIncident) and incident.excused
    return incident.reason or ("excused" if excused else "open")


def lasted(incident: Incident) -> str:
    return format_duration((incident.end - incident.start).total_seconds()) if incident.end else ""


def headline(incident: Incident) -> str:
    """What happened, in a few words."""
    if incident.kind == "missing":
        return stopped(incident.features)
    if incident.kind != "anomaly":
        return "Values stopped arriving" if incident.kind == "silence" else "The monitor could not work"
    chief = [part for part in incident.blame[:3] if part.share >= incident.blame[0].share / 2]
    return ", ".join(f"{part.feature} {_direction(part)}" for part in chief) or "Odd rows"


def _direction(part: Blame) -> str:
    if part.seen is None:
        return "missing"
    if part.frozen:
        # It may have frozen well inside its range, where a side would mean nothing.
        if part.low is not None and part.seen < part.low:
            return "low and frozen"
        return "high and frozen" if part.high is not None and part.seen > part.high else "frozen"
    if part.expected is None or part.seen == part.expected:
        return "odd"
    return "high" if part.seen > part.expected else "low"


def seen_and_expected(part: Blame) -> tuple[str, str]:
    """Two cells of a table."""
    if part.frozen:
        return f"{quantity(part.seen, part.unit)} (frozen)", "to move"
    return _in_words(part)[:2]


def reading(part: Blame) -> str:
    if part.seen is None or part.expected is None:
        return part.feature
    seen, expected = seen_and_expected(part)
    text = f"{part.feature} {seen}" if part.frozen else f"{part.feature} {seen} (expected {expected})"
    if part.time:
        text += f" at {when(part.time)}"
    return text if part.low is None or part.high is None else f"{text}, usual range {usual(part)}"


def usual(part: Blame) -> str:
    if part.low is None or part.high is None:
        return "-"
    return _in_words(part)[2] + long_run(part.long_run, part.unit)


def _in_words(part: Blame) -> tuple[str, str, str]:
    return band_in_words(part.seen, part.expected, part.low, part.high, unit=part.unit)


def rarity(p_value: float) -> str:
    return f"{odds(p_value)} normal rows would be this odd"


def said(feedback: Feedback) -> str:
    if feedback.since:
        return f"New normal since {when(feedback.since)}"
    if feedback.until:
        what = "Silenced" if feedback.kind == "silence" else f"Held on model {feedback.model}"
        return f"{what} until {when(feedback.until)}"
    what = f'real, "{feedback.name}"' if feedback.name else "a false alarm"
    return f"Incident {feedback.incident} was {what}"
