"""Works out the age of stored data, allowing for jumps of the wall clock."""

from dataclasses import dataclass, replace
from typing import Any, Self

from oddwatch.clock import SECOND, Clock

LONGEST_TRUSTED_GAP = 86_400 * SECOND


@dataclass(frozen=True)
class Ages:
    """The settings and clock readings at a monitor's last sweep, all in microseconds."""

    retention: int
    window: int
    now: int
    ticks: int
    jumps: tuple[tuple[int, int], ...] = ()  # ranges of wall-clock time that may have been skipped

    @classmethod
    def first(cls, retention: int, window: int, clock: Clock) -> Self:
        return cls(retention, window, clock.now(), round(clock.ticks() * SECOND))

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        return cls(**{**stored, "jumps": tuple(map(tuple, stored["jumps"]))})

    def advance(self, clock: Clock) -> Self:
        """Move to the present. Wall-clock time that the monotonic clock does not confirm is a jump.

        The monotonic clock carries over between processes, but not over a reboot or sleep, so a short
        unconfirmed gap is trusted.
        """
        now, ticks = clock.now(), round(clock.ticks() * SECOND)
        trusted = self.now + max(ticks - self.ticks, 0) + min(self.retention // 10, LONGEST_TRUSTED_GAP)
        oldest = self.before(self.now, 2 * max(self.retention, self.window))
        jumps = [(start, min(end, now)) for start, end in self.jumps if start < now and end > oldest]
        if now > trusted:
            jumps.append((trusted, now))
        return replace(self, now=now, ticks=ticks, jumps=tuple(jumps))

    def before(self, time: int, span: int) -> int:
        """The time that lies `span` before `time`, not counting jumps."""
        earlier = time - span
        for start, end in reversed(self.jumps):
            if start < time and end > earlier:
                earlier -= min(end, time) - start
        return earlier

    @property
    def expiry(self) -> int:
        """What was stored before this has outlived the retention."""
        return self.before(self.now, self.retention)

    @property
    def entity_expiry(self) -> int:
        """A retired entity whose last row was stored before this time can be removed entirely."""
        return self.before(self.now, max(self.retention, self.window))
