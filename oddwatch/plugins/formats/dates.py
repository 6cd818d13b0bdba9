"""Dates and times of day as people and spreadsheets spell them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from oddwatch.clock import from_iso
from oddwatch.plugins.formats.times import COMPACT, EPOCH_UNITS, epoch_unit, from_compact, from_epoch

_CLOCK = re.compile(
    r"(?:^|(?<=[\sT_:,-]))(\d\d?):(\d\d|\d(?=:\d))(?::(\d\d?)(?:[.,:](\d{1,9}))?)?(?!\d|:\d)"
    r"(?: ?([AaPp])\.?[Mm]\b\.?)?(?: ?(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?\b(?: [A-Z]{3,5}$| \(.*\)$)?"
    r"| ?([A-Z]{1,5})\b)?"
)
_NUMERIC = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d./])")
_COUNT = re.compile(r"\d+([.,]\d*)?([eE]\+?\d+)?")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bat\b|(?<=\d)t$")
_YEARLESS = re.compile(
    r"\s*(?:[A-Za-z]{3,9},? )?(?:\d\d?([./-])\d\d?|[A-Za-z]{3,9}[\s-]\s?\d\d?|\d\d?[\s-][A-Za-z]{3,9})"
    r"(?=[.,]?\s+\d\d?:\d\d(?!.*\s\d{4}))"
)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)

NO_YEAR = 1904
"""Stands in for a missing year. It is a leap year, and too early for any real row."""


class Ambiguous(ValueError):
    """The date can be read with the day or with the month first."""


class NumericDate(NamedTuple):
    first: int
    second: int
    year: str
    separator: str


def numeric_date(text: str) -> NumericDate | None:
    """The parts of a date such as 03/04/2024, wherever it stands in the cell."""
    if (match := _NUMERIC.match(text) or _NUMERIC.match(_CLOCK.sub("", text, 1).strip(" ,"))) is None:
        return None
    return NumericDate(int(match[1]), int(match[3]), match[4], match[2])


def is_clock(text: str) -> bool:
    """Whether the text is a time of day and nothing else."""
    return _CLOCK.fullmatch(text.strip()) is not None


def as_clock(text: str, name: str) -> str:
    """Respell a time of day with colons. The column's `name` decides if 14 or 143000 is one."""
    text = text.strip()
    if ":" in text:
        return text
    if name.lower() in ("hour", "hr") and re.fullmatch(r"[01]?\d|2[0-4]", text):
        return f"{text}:00"
    separator = r"\.?" if name.lower() == "time" else r"\."
    parts = re.fullmatch(rf"([01]\d|2[0-3]){separator}([0-5]\d){separator}([0-5]\d)", text)
    return ":".join(parts.groups()) if parts else text


def bare_date(text: str) -> str:
    """A date without the midnight that a spreadsheet adds to it."""
    return text.strip().removesuffix(" 00:00:00")


def lacks_year(text: str) -> bool:
    return _YEARLESS.match(text) is not None


def with_year(text: str) -> str:
    """The text with NO_YEAR after its day and month, if it is like "Mar 14 10:00" or "14-03 10:00"."""
    if (date := _YEARLESS.match(text)) is None:
        return text
    return f"{date[0]}{date[1] or ' '}{NO_YEAR}{text[date.end() :].lstrip('.,')}"


def is_month(text: str) -> bool:
    """Whether the text is like "March" or "Mar 2024"."""
    return text[:1].isalpha() and (is_time(f"1 {text}") or is_time(f"1 {text} {NO_YEAR}"))


def date_in(text: str) -> datetime | None:
    """The date that a text such as "Started: 14 Mar 2024 10:00" ends with, unless it is ambiguous."""
    words = text.split()[-8:]
    for start in range(len(words)):
        with suppress(ValueError, ArithmeticError):
            if not _COUNT.fullmatch(rest := " ".join(words[start:])) and re.search(r"(19|20)\d\d", rest):
                return parse(rest, None, None).replace(tzinfo=None)
    return None


def is_time(text: str) -> bool:
    """Whether the text can be read as a date, with or without a time of day, or as an epoch time."""
    try:
        parse(with_year(text), None, None)
    except ValueError as error:
        return isinstance(error, Ambiguous)
    return True


def parse(text: str, dayfirst: bool | None, zone: tzinfo | None) -> datetime:
    """The time in a cell, naive unless it has an offset or a zone. A name like CET must be `zone`'s."""
    text = text.strip()
    if len(text) > 100:
        raise ValueError
    if _COUNT.fullmatch(text):
        return _from_count(text.replace(",", "."))
    if text[4:5] == "-" or text[8:9] == "T":
        with suppress(ValueError):
            return from_iso(text)
    clock = _CLOCK.search(text)
    if clock is None:
        return _date(text, dayfirst)
    hour, minute, second, fraction, half, sign, hours, minutes, name = clock.groups()
    hour, minute, second = int(hour), int(minute), int(second or 0)
    if minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0) or (half and hour > 12):
        raise ValueError
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    micros = int(fraction[:6].ljust(6, "0")) if fraction else 0
    day = _date(text[: clock.start()] + text[clock.end() :], dayfirst)
    moment = day + timedelta(0, hour * 3600 + minute * 60 + second, micros)
    if sign:
        offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
        return moment.replace(tzinfo=timezone(-offset if sign == "-" else offset))
    return _in_named_zone(moment, name, zone) if name else moment


def _from_count(text: str) -> datetime:
    if COMPACT.fullmatch(text):
        return from_compact(text)
    if re.fullmatch(r"\d\.\d{1,5}E\+\d+", text):
        raise ValueError("a spreadsheet has rounded its last digits away")
    count = float(text)
    unit = epoch_unit(count)
    # Between 1973 and 2100. Other numbers are more likely a measure, or the seconds since a start.
    if not 1e8 <= count / EPOCH_UNITS[unit] < 4.1e9:
        raise ValueError
    return from_epoch(text, unit)


def _in_named_zone(moment: datetime, name: str, zone: tzinfo | None) -> datetime:
    if name in ("Z", "UTC", "GMT") or zone is None:
        return moment.replace(tzinfo=UTC)
    for fold in (0, 1):
        if (local := moment.replace(tzinfo=zone, fold=fold)).tzname() == name:
            return local
    raise ValueError(f'{name} is not a name of the zone {zone}; set timezone (--timezone), as "Europe/Paris"')


@lru_cache(maxsize=512)
def _date(text: str, dayfirst: bool | None) -> datetime:
    parts = re.findall(r"\d+|[^\W\d_]+", _WEEKDAY.sub("", text.lower().strip()))
    if len(parts) == 1 and len(parts[0]) == 8 and COMPACT.fullmatch(parts[0]):
        return from_compact(parts[0])
    if len(parts) != 3:
        raise ValueError
    if parts[0].isalpha():
        month, day, year = parts
    elif len(parts[0]) == 4:
        year, month, day = parts
    elif parts[1].isalpha():
        day, month, year = parts
    elif (date := numeric_date(text.strip(" ,"))) is None:
        raise ValueError
    else:
        if dayfirst is None and date.first != date.second and max(date.first, date.second) <= 12:
            raise Ambiguous("the day or the month could be first")
        day, month, year = parts
        if dayfirst is False or (dayfirst is None and date.second > 12):
            day, month = month, day
    if len(year) not in (2, 4) or len(day) > 2 or not (year + day).isdecimal():
        raise ValueError
    century = 0 if len(year) == 4 else 2000 if year < "69" else 1900
    try:
        return datetime(century + int(year), _month(month), int(day))  # noqa: DTZ001
    except ValueError, OverflowError:
        raise ValueError from None


def _month(text: str) -> int:
    named = (number for number, name in enumerate(_MONTHS, 1) if len(text) > 2 and name.startswith(text))
    return next(named, None) or int(text)


def from_excel(text: str) -> datetime:
    """The time of a spreadsheet's day number, rounded to the second if its digits allow that."""
    if not _COUNT.fullmatch(text := text.strip().replace(",", ".")) or not 366 < float(text) < 1e6:
        raise ValueError
    seconds, error = float(text) * 86_400, 86_400 / 10 ** len(text.partition(".")[2])
    seconds = round(seconds) if abs(seconds - round(seconds)) <= error else round(seconds, 3)
    return datetime(1899, 12, 30) + timedelta(milliseconds=round(seconds * 1000))  # noqa: DTZ001
