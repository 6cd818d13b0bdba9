"""Keeps users' text as text where it is shown."""

import re
from collections.abc import Sequence

# Where the list separator is a semicolon or a tab, a cell also begins in the middle of a text.
_FORMULA = re.compile(r'^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|")*[=+@-])')


def printable(text: str) -> str:
    """For a terminal or a log: control characters could move the cursor, or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def number(value: float | None) -> str:
    """Short, for a person to read."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 9_999 <= abs(value) < 1e12 else f"{value:z,.4g}"


def told_apart(seen: float | None, expected: float | None) -> tuple[str, str]:
    """Both as `number` gives them, or with as many more digits as it takes to see that they differ."""
    texts = number(seen), number(expected)
    for digits in range(5, 18):
        if texts[0] != texts[1] or seen == expected:
            break
        texts = f"{seen:,.{digits}g}", f"{expected:,.{digits}g}"
    return texts


def odds(p_value: float) -> str:
    # A fitted tail cannot tell a billion from a trillion, so it is not made to.
    return f"about 1 in {float(f'{1 / p_value:.1g}'):,.0f}" if p_value > 1e-9 else "under 1 in a billion"


def listed(features: Sequence[str]) -> str:
    """By name while that is short, and otherwise by count."""
    if len(features) == 1:
        return features[0]
    if 1 < len(features) <= 3 and sum(map(len, features)) <= 60:
        return f"{', '.join(features[:-1])} and {features[-1]}"
    return f"{len(features):,} features"


def stopped(features: Sequence[str]) -> str:
    return f"{listed(features)} {'has' if len(features) == 1 else 'have'} stopped arriving"


def spreadsheet_safe(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    return _FORMULA.sub("'", text)
