"""Escapes users' text for terminals, logs and spreadsheets."""

import re
from functools import lru_cache

# Where the list separator is a semicolon or a tab, a cell also begins in the middle of a text.
_FORMULA = re.compile(r'^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|")*[=+@-])')


def printable(text: str) -> str:
    """For a terminal or a log: control characters could move the cursor, or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@lru_cache(32_768)  # an export has the same few names on line after line
def spreadsheet_safe(text: str) -> str:
    """Put a quote before anything that a spreadsheet would run as a formula."""
    return _FORMULA.sub("'", text)
