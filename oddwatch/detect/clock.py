"""Time as the rows' timestamps tell it. Times and durations are microseconds."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oddwatch.detect.rows import Ints

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
EARLIEST = -62_135_596_800 * SECOND  # the year 1
VOTES = 5  # the clock is the median of this many times, so a stray date or two cannot move it

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
QUARTER = HOUR // 4  # daylight saving starts and ends on a quarter of an hour


def steady(times: Ints, before: Ints) -> Ints:
    """The running median of the last VOTES times, at each of `times`. `before` are the times before them."""
    joined = np.concatenate([before[-(VOTES - 1) :], times])
    joined = np.concatenate([np.repeat(joined[:1], VOTES - 1 + len(times) - len(joined)), joined])
    return np.sort(sliding_window_view(joined, VOTES), axis=1)[:, VOTES // 2]


def usual_step(times: Ints) -> int:
    """The usual time from one row to the next. Rows that share a time share the step to the next one."""
    steps = times[1:] - times[:-1]
    forward = np.sort(steps[steps > 0])
    if not (count := len(forward)):
        return SECOND
    low, high = forward[(count - 1) // 2].item(), forward[count // 2].item()
    step = max(1, round((low + high) / 2 * count / np.count_nonzero(steps >= 0)))
    # An irregular step is rounded, so that similar entities get the same one and can be fitted together.
    return step if 2 * np.count_nonzero(forward == low) > count else round(float(f"{step:.2g}"))


def local(times: Ints, timezone: str) -> Ints:
    """What the wall clock in `timezone` shows at each time."""
    if timezone == "UTC":
        return times
    zone = ZoneInfo(timezone)

    def offsets(moments: Ints) -> Ints:
        dates = (EPOCH + timedelta(microseconds=int(at)) for at in moments.clip(0, 100_000 * DAY))
        found = [date.astimezone(zone).utcoffset() or timedelta() for date in dates]
        return np.array([offset // timedelta(microseconds=1) for offset in found], dtype=np.int64)

    days, day = np.unique(times // DAY, return_inverse=True)
    day = day.reshape(times.shape)
    shift = offsets(days * DAY)[day]
    changing = shift != offsets((days + 1) * DAY)[day]
    quarters, quarter = np.unique(times[changing] // QUARTER, return_inverse=True)
    shift[changing] = offsets(quarters * QUARTER)[quarter]
    return times + shift
