"""Parses ISO 8601 and epoch times, and knows the usual names of time columns."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from numbers import Real

from oddwatch.clock import EPOCH, from_iso, in_utc

EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""How many of each unit make a second."""

# In order of preference, and without case or punctuation: `@timestamp`, `_time` and `Date Time` all match.
_TIME_NAMES = (
    *("timestamp", "time", "ts", "datetime", "timeutc", "timestamputc", "eventtime", "tstamp", "date"),
    *("epoch", "unixtime", "timems", "timestampms", "measuredat", "recordedat", "createdat"),
)
_RANK = {name: rank for rank, name in enumerate(_TIME_NAMES)}
_NUMBER = re.compile(r"\d{1,20}(\.\d{0,20})?([eE]\+?\d{1,2})?", re.ASCII)
COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?", re.ASCII)


def time_key(names: Iterable[str]) -> str | None:
    """The name that most likely holds the time, if there is a usual one."""
    return _time_key(tuple(names))


@lru_cache(64)  # a sender's rows mostly have the same names
def _time_key(names: tuple[str, ...]) -> str | None:
    known = [(rank, name) for name in names if (rank := _RANK.get(_bare(name))) is not None]
    return min(known)[1] if known else None


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def parse_time(value: object, timezone: tzinfo) -> datetime:
    """A datetime, a date, ISO 8601 text or a count since 1970, in UTC. Anything else is a ValueError.

    `timezone` places a value that carries no offset. The size of a count gives its unit.
    """
    try:
        if isinstance(value, Real | Decimal) and not isinstance(value, bool):
            return in_utc(_from_text(str(value)), timezone)
        if isinstance(value, str):
            return in_utc(_from_text(value.strip()), timezone)
        if isinstance(value, datetime):
            return in_utc(value, timezone)
        if isinstance(value, date):
            return in_utc(datetime.combine(value, datetime.min.time()), timezone)
    except ValueError, OverflowError:
        pass
    raise ValueError(f"{value!r:.60} is not a time: expected ISO 8601 or a count of seconds since 1970")


@lru_cache(64)  # a fleet's rows mostly share their times
def _from_text(text: str) -> datetime:
    if COMPACT.fullmatch(text):  # 20240301 is a date far more often than a second of 1970
        with suppress(ValueError):
            return from_compact(text)
    if _NUMBER.fullmatch(text):
        return from_epoch(text, epoch_unit(float(text)))
    return from_iso(text)


def from_compact(digits: str) -> datetime:
    return datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")


def epoch_unit(count: float) -> str:
    """The unit that puts a count since 1970 before the year 5138."""
    return next((unit for unit, ticks in EPOCH_UNITS.items() if count < 1e11 * ticks), "ns")


def from_epoch(text: str, unit: str) -> datetime:
    """The time that a count since 1970 names, exact to the microsecond."""
    if text.isdecimal():
        return EPOCH + timedelta(0, 0, int(text) * 10**6 // EPOCH_UNITS[unit])
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r} is not a count")
    return EPOCH + timedelta(0, 0, round(Decimal(text) * 10**6 / EPOCH_UNITS[unit]))
