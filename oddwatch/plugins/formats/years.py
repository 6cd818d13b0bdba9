"""Gives a year to times that are written without one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from oddwatch.plugins.formats.dates import NO_YEAR, NumericDate


@dataclass
class Years:
    """Puts each time into the year that brings it closest to the time before."""

    near: datetime | None = None  # the time before; at first, a date from above the header
    first: datetime | None = None  # the file's first time
    begun: bool = False  # if not, `first` and `near` may be those of the previous file

    def complete(self, moment: datetime, stated: int | None) -> datetime:
        """The time in its year. `stated` is the year of the first row of all, if the user gave it."""
        local = moment.replace(tzinfo=None)
        if moment.year != NO_YEAR:
            found = local
        elif not self.begun and self.first and self.first.replace(year=NO_YEAR) == local:
            found = self.first  # the file was saved anew
        elif self.near is None or (stated and self.first is None):
            found = local.replace(year=stated or NO_YEAR)
        else:
            found = _closest(local, self.near)
        self.near, self.first, self.begun = found, self.first if self.begun else found, True
        return found.replace(tzinfo=moment.tzinfo)

    def dayfirst(self, dates: Iterable[NumericDate | None]) -> bool | None:
        """The order that lets the first date with two readings follow the time before, if one does."""
        date = next((date for date in dates if date and date.first != date.second), None)
        if date and self.near:
            for days in (-1, 0, 1):
                near = self.near + timedelta(days)
                if {near.day, near.month} == {date.first, date.second}:
                    return near.day == date.first
        return None


def _closest(moment: datetime, near: datetime) -> datetime:
    for year in (near.year, near.year + 1, near.year - 1):
        with suppress(ValueError):  # 29 February
            if abs((found := moment.replace(year=year)) - near) <= timedelta(183):
                return found
    raise ValueError("its year has no such day")
