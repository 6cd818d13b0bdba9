"""Times and durations. Inside oddwatch a time is a count of microseconds since 1970, UTC."""

import re
import time
from datetime import UTC, datetime, timedelta, tzinfo

import orjson

SECOND = 1_000_000

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d{1,9}(?:\.\d+)?) *(ms|[wdhms]) *"


class Clock:
    """The daemon's clocks. Tests put their own in its place."""

    def now(self) -> int:
        return time.time_ns() // 1000

    def ticks(self) -> float:
        """Seconds on a clock that never jumps, for measuring waits."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def to_span(duration: timedelta) -> int:
    return duration // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return EPOCH + timedelta(0, 0, micros)


def iso(moment: datetime) -> str:
    return orjson.dumps(moment.astimezone(UTC), option=orjson.OPT_UTC_Z)[1:-1].decode()


def from_iso(text: str) -> datetime:
    """ISO 8601, with the liberties that programs take: a lower-case `z`, or ` UTC` for it."""
    return datetime.fromisoformat(text.upper().replace(" UTC", "Z").replace(" GMT", "Z"))


def in_utc(moment: datetime, timezone: tzinfo) -> datetime:
    """Python compares two times of one zone by the wall clock, which repeats an hour; UTC never does."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone)).astimezone(UTC)


def parse_duration(text: str) -> float:
    """Seconds in a text such as `30s`, `1h30m` or `4w`."""
    text = text.strip()
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(
            'expected a duration with its unit, such as "500ms", "30s", "5m", "2h", "7d" or "4w"'
        )
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """The two largest units of a duration, as `parse_duration` reads them."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    left = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        amount, left = divmod(left, int(_UNITS[unit]))
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait after this many failures in a row."""
    return min(2.0 ** min(failures - 1, 20), longest)
