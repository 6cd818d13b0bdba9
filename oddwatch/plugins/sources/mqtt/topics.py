"""MQTT topic filters, in which `{name}` is a `+` whose level becomes a tag."""

import re
from collections.abc import Sequence
from itertools import combinations, zip_longest

_NAMED = re.compile(r"\{([^{}/+#]+)\}")


def subscription(pattern: str) -> str:
    """The filter as the broker knows it."""
    return "/".join("+" if _NAMED.fullmatch(level) else level for level in pattern.split("/"))


def check(patterns: Sequence[str]) -> None:
    """Raise ValueError for a filter that is malformed, or under which rows would be lost or doubled."""
    for pattern in patterns:
        *inner, last = subscription(pattern).split("/")
        literal = [level for level in inner if level != "+"] + [last] * (last not in ("+", "#"))
        if not pattern or any(re.search(r"[+#{}\0]", level) for level in literal):
            raise ValueError(
                f'"{pattern}" is no topic filter: + and {{name}} fill a level, and # the last one'
            )
        if pattern.startswith("$share/"):
            raise ValueError("a shared subscription would give the monitor only some of the rows")
    for one, other in combinations(patterns, 2):
        if _overlap(subscription(one).split("/"), subscription(other).split("/")):
            raise ValueError(f'"{one}" and "{other}" overlap, so a broker may send a message twice')


def _overlap(one: list[str], other: list[str]) -> bool:
    if one[0].startswith("$") != other[0].startswith("$"):
        return False  # no wildcard matches the first level of $SYS and its like
    for a, b in zip_longest(one, other):
        if "#" in (a, b):
            return True
        if a is None or b is None or (a != b and "+" not in (a, b)):
            return False
    return True


def tags(patterns: Sequence[str], topic: str, whole: bool) -> dict[str, str] | None:
    """The tags of a topic, or None if no filter matches it.

    They are its named levels, and `topic` if wildcards or several filters can match other topics too. With
    `whole`, `topic` is always present and holds the full topic.
    """
    levels = topic.split("/")
    for pattern in patterns:
        if not _overlap(subscription(pattern).split("/"), levels):
            continue
        parts = pattern.split("/")
        named = {i: name[1] for i, part in enumerate(parts) if (name := _NAMED.fullmatch(part))}
        found = {name: levels[i] for i, name in named.items()}
        if whole:
            return {"topic": topic, **found}
        if len(patterns) > 1 or "+" in parts or "#" in parts:
            masked = "/".join("+" if i in named else level for i, level in enumerate(levels))
            return {"topic": masked, **found}
        return found
    return None
