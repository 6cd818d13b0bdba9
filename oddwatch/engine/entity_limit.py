"""Which entities hold the monitor's `max_entities` places."""

from oddwatch.clock import SECOND, Clock
from oddwatch.config.settings import MonitorSettings
from oddwatch.plugins import BATCH_ROWS

SHORTEST_ABSENCE = 3_600 * SECOND
GAPS = 3  # an entity that is away for this many of its longest gaps has gone


class EntityLimit:
    """When the places are full, a new entity replaces one that has been absent, by the rows' times."""

    def __init__(self, settings: MonitorSettings, clock: Clock) -> None:
        self._size = settings.max_entities
        silence = round(settings.silence.total_seconds() * SECOND) if settings.silence else 0
        self._shortest = max(SHORTEST_ABSENCE, silence)
        self._clock = clock
        self._held: dict[str, tuple[int, int]] = {}  # the newest row's time, and the absence allowed
        self._lost: dict[str, int] = {}  # evicted entities, and until when each had its place
        self._next_free: int | None = None  # no place is free before this time; saves a search per row

    def __contains__(self, name: str) -> bool:
        return name in self._held

    def hold(self, name: str, newest: int, absence: int = 0) -> None:
        self._held[name] = min(newest, self._clock.now()), max(absence, self._shortest)
        self._next_free = None

    def free(self, name: str) -> None:
        self._held.pop(name, None)

    def admit(self, name: str, time: int) -> bool:
        """Whether there is room for this entity's row. If so, the entity keeps its place."""
        time = min(time, self._clock.now())  # a row dated years ahead must not evict active entities
        if name in self._held:
            newest, absence = self._held[name]
            if time > newest:
                self._held[name] = time, max(absence, GAPS * (time - newest))
        # An evicted entity needs no place for rows from before it lost its own.
        elif name not in self._lost or time > self._lost[name]:
            if not self._make_room(time):
                return False
            self.hold(name, time)
        return True

    def _make_room(self, time: int) -> bool:
        while len(self._held) >= self._size:
            if self._next_free is not None and time <= self._next_free:
                return False
            self._next_free, name = min((sum(held), name) for name, held in self._held.items())
            if time > self._next_free:
                self.free(name)
                self._lost[name] = self._next_free
        while len(self._lost) > self._size + BATCH_ROWS:
            del self._lost[next(iter(self._lost))]
        return True
