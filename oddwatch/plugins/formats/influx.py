"""InfluxDB's line protocol."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from oddwatch.clock import EPOCH

PRECISIONS = {
    "ns": 1,
    "n": 1,
    "us": 10**3,
    "u": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
"""Nanoseconds in a tick, under the names of both InfluxDB 1 and 2."""

MAX_LINE = 1_000_000

# Possessive quantifiers throughout, so that a line which does not match fails in linear time.
_MEASUREMENT = r"(?:[^\\, \n]++|\\.)++"
_NAME = r"(?:[^\\,= \n]++|\\.)++"
_VALUE = r'"(?:[^\\"]++|\\[\s\S])*+"|[^," \r\n]++'
_LINE = re.compile(
    rf"({_MEASUREMENT})((?:,{_NAME}={_MEASUREMENT})*+)"
    rf" ++({_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+)(?: ++(-?[0-9]{{1,19}}))?[ \t\r]*+(?=\n|\Z)"
)
_NEXT = re.compile(r"(?:\s++|#[^\n]*+)*+([^\n]++)")
_TAG = re.compile(f",({_NAME})=({_MEASUREMENT})")
_NUMBER = r"-?[0-9]++(?=i)|[0-9]++(?=u)|[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?(?![iu])"
_FIELD = re.compile(rf"({_NAME})=(?:({_NUMBER})[iu]?|({_VALUE}))(?:,|\Z)")  # a name, and a number or a word
_BOOLEANS = {
    **dict.fromkeys(("t", "T", "true", "True", "TRUE"), 1.0),
    **dict.fromkeys(("f", "F", "false", "False", "FALSE"), 0.0),
}


class Point(NamedTuple):
    measurement: str
    tags: dict[str, str]
    fields: Mapping[str, float | str | None]
    time: datetime | None


def lines(text: str) -> Iterator[str]:
    """Each line that is neither empty nor a comment. A string value may hold line breaks."""
    end = 0
    while found := _NEXT.match(text, end):
        start = found.start(1)
        end = (('"' in found[1] and _LINE.match(text, start)) or found).end()
        yield text[start:end].rstrip(" \t\r")


def parse(line: str, precision: str = "ns", ignore: Collection[str] = ()) -> Point:
    """The point on a line, less its ignored fields, or a ValueError that says why there is none."""
    if len(line) > MAX_LINE:
        raise ValueError(f"the line is longer than {MAX_LINE:,} characters")
    if not (match := _LINE.fullmatch(line)):
        raise ValueError("expected line protocol, such as: cpu,host=a idle=93.5,user=4 1709294400000000000")
    measurement, tags, fields, stamp = match.groups()
    measurement = _unescape(measurement, ", ")
    named = _FIELD.findall(fields)
    if ignore or "\\" in fields:
        named = [(_unescape(key, ",= "), number, word) for key, number, word in named]
        named = [field for field in named if not ignored(measurement, field[0], ignore)]
    values = {key: float(number) if number else _word(word) for key, number, word in named}
    if math.inf in values.values() or -math.inf in values.values():
        raise ValueError("a value is not a finite number")
    return Point(
        measurement,
        {_unescape(key, ",= "): _unescape(value, ",= ") for key, value in _TAG.findall(tags)},
        values,
        None if stamp is None else _time(int(stamp), precision),
    )


def ignored(measurement: str, key: str, ignore: Collection[str]) -> bool:
    return bool(ignore) and (measurement in ignore or f"{measurement}.{key}" in ignore)


def _unescape(text: str, special: str) -> str:
    if "\\" not in text:
        return text
    return re.sub(r"\\(.)", lambda escape: escape[1] if escape[1] in special else escape[0], text)


def _word(text: str) -> float | str:
    if text.startswith('"'):
        return _unescape(text[1:-1], '"\\')
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    raise ValueError(f"{text!r:.60} is not a finite number, a boolean or a quoted string")


def _time(ticks: int, precision: str) -> datetime:
    try:
        moment = EPOCH + timedelta(microseconds=ticks * PRECISIONS[precision] // 1000)
    except OverflowError:
        moment = EPOCH
    # A real time in too fine a unit lands in 1970, and in too coarse a one beyond any calendar.
    if moment.year == 1970:
        raise ValueError(f"{ticks} is not a likely time in the unit {precision}: set `precision`")
    return moment
