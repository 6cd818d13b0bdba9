"""Errors that are the user's to read."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class OddwatchError(Exception):
    """Something that the user can put right. The message says what; no traceback is shown."""


def first_few(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """A list for a message, with "..." in place of the items past `most`."""
    return separator.join([*items[:most], "..."] if len(items) > most else items)


def suggest(name: str, known: Iterable[str]) -> str:
    """The likely fix for a name that is not known."""
    names = sorted(known)
    folded = {each.casefold(): each for each in names}
    if close := get_close_matches(name.casefold(), folded, n=1):
        return f'did you mean "{folded[close[0]]}"?'
    if not names:
        return "there are none"
    return f"choose from {first_few(names, 30)}"


class NotFound(OddwatchError):
    """There is no such incident, monitor, entity, model or feedback."""
