"""A notification in words, for any sink that a person reads."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from oddwatch.clock import format_duration
from oddwatch.display.values import band_in_words, listed, long_run, odds, quantity, stopped, when
from oddwatch.plugins.sink import Notification
from oddwatch.records import Blame, Incident

_FEATURES = 5  # listed for one incident
_ENTITIES = 10  # listed for a group

_TROUBLE = {
    "anomaly": "behaving oddly",
    "missing": "missing features",
    "silence": "silent",
    "broken": "not being monitored",
    "trial": "on trial",
}
_OUTCOMES = {
    "recovered": "recovered",
    "accepted": "settled at a new normal",
    "gone": "went away",
    "removed": "stopped being monitored",
    None: "ended",
}


class Message(NamedTuple):
    """Plain text, with no markup: a sink escapes it as its service requires."""

    title: str  # one line of at most 150 characters
    body: str  # at most 2,800 characters
    link: str | None

    @property
    def text(self) -> str:
        """The body, then the link."""
        return f"{self.body}\n{self.link}" if self.link else self.body


def compose(notification: Notification) -> Message:
    """Say what happened, when, how odd it is and which features are to blame."""
    resolved = notification.event == "resolved"
    incident, link = notification.incident, notification.link(notification.incident)
    if notification.summary:
        title, lines = _summary(notification.incidents)
        link = notification.public_url and f"{notification.public_url}/incidents"
    elif len(notification.incidents) > 1:
        title, lines = _group(notification.incidents, resolved)
        link = notification.public_url  # the overview lists them all
    elif incident.kind == "trial":
        title = "Trial alert from oddwatch"
        lines = [f"This is a trial, sent at {when(incident.start)}. Nothing is wrong."]
    elif incident.kind == "missing":
        title, lines = _absence(incident, resolved), _details(incident, resolved)
    else:
        title = f"{_subject(incident)} {_OUTCOMES[incident.reason] if resolved else _trouble(incident)}"
        lines = _details(incident, resolved)
    if resolved and (left := notification.still_open):
        lines.append(f"{left:,} more from the same alert {'is' if left == 1 else 'are'} still open.")
        title = f"Partly resolved: {title}"
    elif resolved:
        title = f"Resolved: {title}"
    return Message(one_line(title, 150), "\n".join(lines), link)


def one_line(text: str, limit: int) -> str:
    """At most `limit` characters, without line breaks or control characters that could inject content."""
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _name(text: str) -> str:
    return one_line(text, 60)


def _entity(incident: Incident, limit: int) -> str:
    return one_line(", ".join(f"{name}={value}" for name, value in incident.entity.items()), limit)


def _subject(incident: Incident) -> str:
    monitor = _name(incident.monitor)
    return f"{monitor} ({_entity(incident, 60)})" if incident.entity else monitor


def _trouble(incident: Incident) -> str:
    text = f"is {_TROUBLE[incident.kind]}"
    if incident.blame:
        text += ": " + ", ".join(_name(part.feature) + " frozen" * part.frozen for part in incident.blame[:3])
    if incident.looks_like:
        text += f" (looks like {_name(incident.looks_like)})"
    return text


def _absence(incident: Incident, resolved: bool) -> str:
    subject, names = _subject(incident), [_name(name) for name in incident.features]
    if not resolved:
        known = f" (looks like {_name(incident.looks_like)})" if incident.looks_like else ""
        return f"{subject}: {stopped(names)}{known}"
    if incident.reason == "recovered":
        return f"{subject}: {listed(names)} {'is' if len(names) == 1 else 'are'} arriving again"
    if incident.reason == "accepted":
        return f"{subject} goes on without {listed(names)}"
    return f"{subject} {_OUTCOMES[incident.reason]}"


def _why(incident: Incident) -> str:
    if incident.reason == "accepted" and incident.kind == "missing":
        return "The values did not come back: their absence was accepted as normal."
    if incident.reason == "accepted":
        return "The metrics did not go back: their new level was accepted as normal."
    if incident.reason == "gone":
        return "It stayed silent and has been given up on."
    if incident.reason == "removed":
        return "The monitor was taken out of the config. The trouble itself may go on."
    if incident.reason is None:
        return "The incident is over."
    recoveries = {
        "missing": "The values are arriving again.",
        "silence": "Rows are arriving again.",
        "broken": "The monitor is working again.",
    }
    return recoveries.get(incident.kind, "The metrics recovered.")


def _details(incident: Incident, resolved: bool) -> list[str]:
    lines = [_why(incident)] if resolved else []
    began = f"Incident {incident.id} began at {when(incident.start)}"
    if incident.end:
        began += f" and lasted {format_duration(max(0, (incident.end - incident.start).total_seconds()))}"
    lines.append(f"{began}.")
    if len(entity := _entity(incident, 400)) > 60:  # too long for the title
        lines.append(f"Entity: {entity}")
    if incident.detail:
        detail = one_line(incident.detail, 500 if incident.blame else 800)
        lines.append(f"The trouble was: {detail}" if resolved else detail)
    elif not resolved and incident.kind == "silence":
        lines.append("Rows have stopped arriving.")
    if incident.p_value is not None:
        lines.append(_rarity(incident.p_value))
    if incident.blame:
        if incident.kind == "missing":
            lines.append("Was missing:" if resolved else "Missing, while other features go on:")
            lines += [f"- {one_line(name, 100)}" for name in incident.features[:_FEATURES]]
        else:
            lines.append("Most to blame, each at its most extreme:")
            lines += [f"- {_reading(part, 100)} ({part.share:.0%})" for part in incident.blame[:_FEATURES]]
        if len(incident.blame) > _FEATURES:
            lines.append(f"- and {len(incident.blame) - _FEATURES:,} more")
    if incident.looks_like:
        lines.append(f"Looks like: {one_line(incident.looks_like, 200)}")
    return lines


def _group(incidents: Sequence[Incident], resolved: bool) -> tuple[str, list[str]]:
    states = Counter(_OUTCOMES[each.reason] if resolved else _TROUBLE[each.kind] for each in incidents)
    (state, most), *others = states.most_common()
    title = f"{_name(incidents[0].monitor)}: {most:,} {'entity' if most == 1 else 'entities'} {state}"
    title += "".join(f", {count:,} {state}" for state, count in others)

    lines = [_span("Began", [each.start for each in incidents])]
    if ends := [each.end for each in incidents if each.end]:
        lines.append(_span("Ended", ends))
    if chances := [each.p_value for each in incidents if each.p_value is not None]:
        lines.append(_rarity(min(chances), "as odd as the worst"))
    lines += _most_to_blame(incidents)
    if faults := [each.looks_like for each in incidents if each.looks_like]:
        lines.append(f"Looks like: {_tally(faults)}")

    def entry(each: Incident) -> str:
        if resolved:
            news = _OUTCOMES[each.reason]
        else:
            news = _chief(each) if each.blame else each.detail or _TROUBLE[each.kind]
        return one_line(f"- {_entity(each, 60) or _name(each.monitor)}: {news}", 200)

    return title, lines + _oddest(incidents, entry)


def _summary(incidents: Sequence[Incident]) -> tuple[str, list[str]]:
    title = f"{_name(incidents[0].monitor)}: {len(incidents):,} past incidents in rows that arrived late"
    lines = ["All of them are over.", _span("Began", [each.start for each in incidents])]

    def entry(each: Incident) -> str:
        where = f" ({_entity(each, 60)})" if each.entity else ""
        why = f": {_chief(each)}" if each.blame else ""
        return one_line(f"- Incident {each.id}{where} at {when(each.start)}{why}", 230)

    return title, lines + _most_to_blame(incidents) + _oddest(incidents, entry)


def _chief(incident: Incident) -> str:
    if incident.kind == "missing":
        return stopped([_name(name) for name in incident.features])
    return _reading(incident.blame[0], 60)


def _most_to_blame(incidents: Sequence[Incident]) -> list[str]:
    features = [each.blame[0].feature for each in incidents if each.blame]
    return [f"Most to blame: {_tally(features)}"] if features else []


def _oddest(incidents: Sequence[Incident], entry: Callable[[Incident], str]) -> list[str]:
    lines = [entry(each) for each in sorted(incidents, key=lambda each: -(each.chi2 or 0))[:_ENTITIES]]
    if len(incidents) > _ENTITIES:
        lines.append(f"- and {len(incidents) - _ENTITIES:,} more")
    return lines


def _tally(names: list[str]) -> str:
    return ", ".join(f"{_name(name)} in {count:,}" for name, count in Counter(names).most_common(3))


def _span(verb: str, moments: list[datetime]) -> str:
    first, last = when(min(moments)), when(max(moments))
    return f"{verb} at {first}." if first == last else f"{verb} between {first} and {last}."


def _rarity(p_value: float, how: str = "this odd") -> str:
    return f"Of normal rows, {odds(p_value)} would be {how}."


def _reading(part: Blame, name_limit: int) -> str:
    name, unit = one_line(part.feature, name_limit), one_line(part.unit or "", 30)
    seen, expected, usual = band_in_words(part.seen, part.expected, part.low, part.high, unit=unit)
    if part.frozen:
        # Not "frozen at": a sawtooth that no longer turns still moves a little.
        facts = [f"{name} was frozen (not moving as usual) and read {quantity(part.seen, unit)}"]
    else:
        facts = [f"{name} was {'missing' if part.seen is None else seen}"]
        if part.expected is not None:
            facts.append(f"expected {expected}")
    if part.low is not None and part.high is not None:
        facts.append(f"usual range {usual}{long_run(part.long_run, unit)}")
    if part.time:
        facts.append(f"at {when(part.time)}")
    return one_line(", ".join(facts), 250)
