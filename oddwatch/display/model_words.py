"""What a model has learnt, in plain sentences. Old models' summaries lack some keys."""

from collections.abc import Iterator, Sequence
from typing import Any

from oddwatch.clock import format_duration
from oddwatch.display.values import number

NAMED = 12  # features in one sentence

_HABITS = {
    "hourly": "an hourly pattern",
    "daily": "a daily pattern",
    "weekly": "a weekly pattern",
    "weekend": "weekends to differ",
}

Summary = dict[str, Any]


def learnt(summary: Summary) -> dict[str, str]:
    """Sentences under headings. Those with nothing to say are left out."""
    found = {
        "features": _features(summary),
        "habits": _habits(summary),
        "trends": _trends(summary),
        "regimes": _regimes(summary),
        "relations": _relations(summary),
        "limits": _limits(summary),
    }
    return {heading: text for heading, sentences in found.items() if (text := " ".join(sentences))}


def why_no_plane(summary: Summary) -> str:
    if len(summary.get("regimes", ())) > 1:
        return (
            "The regimes have the same centre, so there is no direction in which WLDA could keep them apart."
        )
    return (
        "There is one regime, so WLDA has nothing to keep apart. A plane appears once the rows fall into "
        "separate groups that the entity keeps coming back to, or when the monitor's label column names them."
    )


def _names(names: Sequence[str]) -> str:
    if len(names) > NAMED:
        return f"{', '.join(names[:NAMED])} and {len(names) - NAMED:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _among(names: Sequence[str], features: Sequence[str]) -> str:
    """By the features that are left out, where those are far fewer."""
    others = sorted(set(features) - set(names))
    if len(names) < 3 or 2 * len(others) >= len(names):
        return _names(names)
    return f"every feature but {_names(others)}" if others else "every feature"


def _features(summary: Summary) -> Iterator[str]:
    if names := summary.get("features"):
        yield f"It watches {_names(names)}."
    if step := summary.get("step"):
        yield f"A row usually comes every {format_duration(step)}."


def _habits(summary: Summary) -> Iterator[str]:
    habits = summary.get("habits", {})
    for cycle, names in habits.items():
        habit = _HABITS.get(cycle, f"a cycle that repeats {cycle}")
        yield f"It expects {habit} in {_among(names, summary.get('features', ()))}."
    if not habits:
        yield "It found no daily, weekly or other cycle. A cycle must repeat before it is learnt."


def _trends(summary: Summary) -> Iterator[str]:
    if names := summary.get("trends"):
        yield f"It expects the steady trend in {_names(names)} to go on."
    if names := summary.get("rates"):
        yield f"It judges {_names(names)} by the rate of change, and not by the level."


def _regimes(summary: Summary) -> Iterator[str]:
    regimes = summary.get("regimes", ())
    if len(regimes) > 1:
        yield f"The entity runs in {len(regimes)} ways: {', '.join(regimes)}."
        yield "Each has its own normal, and a row is judged against its own regime."
    else:
        yield "The entity runs in one way, so every row is judged against the same normal."


def _relations(summary: Summary) -> Iterator[str]:
    pairs = summary.get("relations", ())
    for pair in pairs:
        yield f"The values of {_names(pair)} move together."
    if pairs:
        yield "A row that breaks a relation is odd, even with both values inside their bands."


def _limits(summary: Summary) -> Iterator[str]:
    if limit := summary.get("limit"):
        yield f"A row with a chi2 above {number(limit)} is outside the envelope."
    if page_at := summary.get("page_at"):
        yield f"At {number(page_at)}, an incident opens at once."
    if summary.get("tail") == "fitted":
        yield "Far rows were more common than chi-square predicts, so the limits come from a fitted tail."
    if seconds := summary.get("accept_after"):
        yield f"A change that holds steady for {format_duration(seconds)} becomes the new normal."
