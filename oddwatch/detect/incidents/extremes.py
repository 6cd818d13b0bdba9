"""Each feature's most extreme reading over the odd rows of an incident."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.incidents.blame import frozen_at
from oddwatch.detect.rows import Blame, Bools, Floats
from oddwatch.detect.score import Scored


@dataclass(frozen=True)
class Extreme:
    reading: Blame  # without a share
    # How far it lies past the baseline, on the side to which it departs from the expected value. So it is
    # negative on the way back to the baseline. It is in the feature's units, which outlast a refit.
    distance: float
    # It is outside its band, or further from the baseline than the feature usually goes. A band follows a
    # slide, so the bottom of one may be inside it.
    unusual: bool = True

    @property
    def outside(self) -> bool:
        return not self.reading.low <= self.reading.seen <= self.reading.high

    def after(self, later: Extreme) -> Extreme:
        """The one to keep of the two."""
        own = self.reading
        if own.frozen:
            return self
        if later.reading.frozen and not self.outside:
            return later
        if later.reading.frozen and later.reading.seen == own.seen:
            return replace(self, reading=replace(own, frozen=True))
        # A band may follow a jump. The readings after it then explain nothing, until they go as far again.
        if self.outside and not later.outside:
            again = later.distance > abs(self.distance) + abs(own.seen - own.expected)
            return later if later.unusual and again else self
        return later if (later.unusual, later.distance) > (self.unusual, self.distance) else self


Extremes = dict[str, Extreme]  # by feature


def resumed(blame: tuple[Blame, ...]) -> Extremes:
    """From a stored incident, which has no baseline. The expected value stands in for it."""
    known = (part for part in blame if part.time and not np.isnan(part.seen - part.expected))
    return {part.feature: Extreme(part, abs(part.seen - part.expected)) for part in known}


class ExtremeFinder:
    """Finds them in one run of scored rows."""

    def __init__(self, scored: Scored, odd: Bools) -> None:
        self._scored, self._rows = scored, np.flatnonzero(odd)

    @cached_property
    def _table(self) -> Floats:
        """Seen, expected, low, high, distance, `unusual` and `long_run`, each as features x odd rows."""
        seen, expected, low, high = band = self._scored.band(self._rows)
        offset, far = self._scored.from_baseline(self._rows, otherwise=seen - expected)
        distance = np.where(seen < expected, -offset, offset)
        outside, far = (seen < low) | (seen > high), far & (distance > 0)
        long_run = np.where(far & ~outside & ~self._scored.gauges, seen - offset, np.nan)
        return np.stack([*band, distance, outside | far, long_run])

    def note(self, extremes: Extremes, row: int, parts: Floats) -> None:
        """Update `extremes` with an odd row. A feature whose part of its distance is 0 is left out."""
        scored, frozen = self._scored, frozen_at(self._scored, row)
        cells = self._table[..., self._rows.searchsorted(row)]
        odd = (cells[5] > 0) | (parts >= tuning.LEAST_SHARE * parts.max())
        chosen = np.flatnonzero((odd | frozen) & (parts > 0) & ~np.isnan(cells[4]))
        time = int(scored.rows.times[row])
        for i, values in zip(chosen.tolist(), cells.T[chosen].tolist(), strict=True):
            seen, expected, low, high, distance, unusual, long_run = values
            earlier = extremes.get(name := scored.model.names[i])
            if earlier is None or (unusual, distance) > (earlier.unusual, earlier.distance) or frozen[i]:
                reading = Blame(name, seen, expected, 0.0, low, high, time, bool(frozen[i]))
                reading = reading if np.isnan(long_run) else replace(reading, long_run=long_run)
                found = Extreme(reading, distance, bool(unusual))
                extremes[name] = earlier.after(found) if earlier else found
