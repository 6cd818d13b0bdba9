"""From local times to UTC, through the hour that the end of daylight saving repeats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo

from oddwatch.clock import EPOCH, to_micros

_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
_ZERO = timedelta(0)


@dataclass
class WallClock:
    """Reads a repeated local time as the one that carries on from the rows before it."""

    last: datetime | None = None
    step: timedelta = _ZERO  # between the last two times that differed
    entities: list[str] = field(default_factory=list)  # those with a row at `last`, if that time is ambiguous

    def place(self, moments: Sequence[datetime], zone: tzinfo, entity: Callable[[int], str]) -> list[int]:
        """The moments in microseconds since 1970. `entity` names the entity of the row at an index."""
        if zone.utcoffset(None) == _ZERO:  # UTC itself: the common case, and several times quicker
            return [to_micros(m if m.tzinfo else datetime.combine(m, m.time(), UTC)) for m in moments]
        placed, seen = [], set(self.entities)
        for index, moment in enumerate(moments):
            name = None
            if moment.tzinfo:
                time = moment.astimezone(UTC)
            else:
                offset = zone.utcoffset(moment) or _ZERO
                time = EPOCH + (moment - _NAIVE_EPOCH - offset)
                if (shift := offset - (zone.utcoffset(moment.replace(fold=1)) or _ZERO)) > _ZERO:
                    name = entity(index)
                    time = self._choose(time, time + shift, again=name in seen)
            if time != self.last:
                self.last, self.step = time, time - (self.last or time)
                seen.clear()
            if name is not None:
                seen.add(name)
            placed.append(to_micros(time))
        self.entities = sorted(seen)
        return placed

    def _choose(self, early: datetime, late: datetime, again: bool) -> datetime:
        if self.last is None:
            return early
        shift = late - early
        if self.last in (early, late) and not (again and abs(self.step) >= shift):
            return self.last  # a repeated time means the other hour only for hourly rows of one entity
        if self.step >= _ZERO and early > self.last:
            return early
        if self.step < _ZERO and late < self.last:  # the newest row comes first
            return late
        expected = self.last + max(-shift, min(self.step, shift))
        return min(early, late, key=lambda time: abs(time - expected))
