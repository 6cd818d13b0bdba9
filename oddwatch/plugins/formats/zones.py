"""What the name of a time column says about its time zone."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from oddwatch.plugins import SourceError
from oddwatch.plugins.formats.times import time_key

PERFMON = re.compile(r"\(PDH-[CT]SV [\d.]+\) \((.*)\)\(([+-]?\d{1,3})\)")

# Hours east of UTC. CST and IST are left out, since several zones share them.
_HOURS = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "BST": 1}
_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9, "KST": 9}
_HOURS |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_SHORT = re.compile(rf"(?<![A-Za-z])(?:{'|'.join(_HOURS)}|CST|IST)(?![A-Za-z])")
_REGION = re.compile(r"[A-Z][a-z]+(?:/[A-Z][\w+-]+){1,2}|US/[A-Z][a-z]+")
_OFFSET = re.compile(
    r"(?:(?<![A-Za-z])(?i:utc|gmt)|(?<=[a-z])(?:UTC|Utc|GMT)|(?=[+-]\d\d:\d\d))(?![a-z])"
    r"(?: ?([+\u2212-]) ?([01]?\d)(?::?([0-5]\d)|(\.\d+))?(?!\d))?"
)


def time_name(names: Iterable[str]) -> str | None:
    """As `time_key`, but failing that, a usual name with a zone added to it."""
    if found := time_key(names := tuple(names)):
        return found
    plain = {
        "time" if PERFMON.match(name) else _SHORT.sub("", _OFFSET.sub("", _REGION.sub("", name))): name
        for name in names
        if len(name) < 100 and not name[:1].isdigit()
    }
    return plain.get(time_key(plain) or "\0")


def stated_zone(name: str, first: datetime, own: tzinfo) -> tzinfo:
    """The zone of a column's times: the one in its name, or else the monitor's `own`.

    `first` is the first row's local time.
    """
    if perfmon := PERFMON.match(name):
        return _perfmon_zone(perfmon[1], timedelta(minutes=-int(perfmon[2])), first, own)
    for region in _REGION.findall(name):
        with suppress(KeyError, ValueError, OSError):  # "Date/Time" is no zone
            return ZoneInfo(region)
    if offsets := _OFFSET.findall(name):
        sign, hours, minutes, fraction = offsets[-1]
        offset = timedelta(hours=float((hours or "0") + fraction), minutes=int(minutes or 0))
        return timezone(offset if sign == "+" else -offset)
    shorts = _SHORT.findall(name)
    seasons = [datetime(first.year, month, 1, tzinfo=own) for month in (1, 7)]
    if not shorts or any(season.tzname() in shorts for season in seasons):
        return own
    if len(shorts) == 1 and shorts[0] in _HOURS:
        return timezone(timedelta(hours=_HOURS[shorts[0]]))
    if str(own) != "UTC":
        return own
    raise SourceError(f'"{name:.60}" fits several time zones; set timezone (--timezone), as "Europe/Paris"')


def _perfmon_zone(windows_name: str, offset: timedelta, first: datetime, own: tzinfo) -> tzinfo:
    """perfmon states the offset at the log's start, but its rows follow the clock through daylight saving."""
    from tzlocal.windows_tz import win_tz

    key = win_tz.get(re.sub("Daylight|Summer", "Standard", windows_name))
    zones = [ZoneInfo(key), own] if key else [own]
    return next((zone for zone in zones if zone.utcoffset(first) == offset), timezone(offset))
