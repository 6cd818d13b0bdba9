"""Gives a year to times that are written without one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from oddwatch.plugins.formats.dates import NO_YEAR, NumericDate


@dataclass
class Years:
    """Puts each time into the year that brings it closest to the time before."""

    last: datetime | None = None
    first: datetime | None = None
    begun: bool = False  # if not, `first` and `last` are those of the previous file

    def complete(self, moment: datetime, start: int | datetime | None) -> datetime:
        """The time in its year. `start` is the year that the user gave, or else a date above the header."""
        local = moment.replace(tzinfo=None)
        if moment.year != NO_YEAR:
            found = local
        elif not self.begun and isinstance(start, datetime):
            # That date is of the log's start or of its export, so the first row is at most a month later.
            found = _closest(local, start - timedelta(152))
        elif not self.begun and self.first and self.first.replace(year=NO_YEAR) == local:
            found = self.first  # the file was saved anew
        elif self.last:
            found = _closest(local, self.last)
        else:
            found = local.replace(year=start if isinstance(start, int) else NO_YEAR)
        self.last, self.first, self.begun = found, self.first if self.begun else found, True
        return found.replace(tzinfo=moment.tzinfo)

    def dayfirst(self, dates: Iterable[NumericDate | None], dated: datetime | None) -> bool | None:
        """The order that lets the first date with two readings follow the time before, if one does."""
        date = next((date for date in dates if date and date.first != date.second), None)
        if date and (before := self.last if self.begun else dated or self.last):
            for days in (-1, 0, 1):
                near = before + timedelta(days)
                if {near.day, near.month} == {date.first, date.second}:
                    return near.day == date.first
        return None


def _closest(moment: datetime, near: datetime) -> datetime:
    for year in (near.year, near.year + 1, near.year - 1):
        with suppress(ValueError):  # 29 February
            if abs((found := moment.replace(year=year)) - near) <= timedelta(183):
                return found
    raise ValueError("its year has no such day")
