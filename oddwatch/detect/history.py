"""A window made ready for fitting: which rows count as normal, and on what time scales."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect import clock
from oddwatch.detect.readings import tidy
from oddwatch.detect.rows import Bools, Floats, Ints, Window
from oddwatch.detect.window import window_runs

FEWEST_ROWS = 10
MOST_CELLS = 4_000_000  # a wide window is thinned to this,
WIDE_ROWS = 4000  # but no further than this
PATIENCE = 12 * clock.HOUR  # a change that lasts this long is the new normal
LEAST_PATIENCE = 12  # rows


@dataclass(frozen=True)
class Purpose:
    """What a model is for. The defaults are the daemon's."""

    ordered: bool = True  # rows follow one another
    timed: bool = True  # their times are real, so habits and trends can be found
    refitted: bool = True  # another model will soon take over


@dataclass(frozen=True, eq=False)
class History:
    names: tuple[str, ...]
    cells: Floats
    times: Ints
    labels: NDArray[np.object_]
    positions: Ints
    incident: Ints
    accepted: Bools  # rows of incidents that lasted long enough to become normal
    excused: Bools  # rows that were odd for long, though they did not page
    episodes: Bools  # rows of outages that no incident marks
    step: int
    purpose: Purpose

    @cached_property
    def length(self) -> int:
        """Rows that the window spans, those thinned out included."""
        return int(self.positions[-1] - self.positions[0]) + 1

    @property
    def day(self) -> int:
        """Rows in a day."""
        return max(1, round(clock.DAY / self.step))

    @cached_property
    def settled(self) -> Bools:
        """Rows that show the features' levels."""
        return _enough((self.incident == 0) | self.accepted)

    @cached_property
    def normal(self) -> Bools:
        """Rows that show how features vary."""
        return _enough(self.settled & ~self.excused & ~self.episodes)

    @cached_property
    def stretches(self) -> Ints:
        """Blocks of about a day, in which levels count as fixed. An accepted change starts one."""
        size = max(2 * LEAST_PATIENCE, min(self.day, self.length // 4))
        numbers = self.incident * self.accepted
        starts = np.flatnonzero((np.diff(numbers, prepend=numbers[0]) != 0) & self.accepted)
        eras = np.split(self.positions, starts)
        return np.concatenate([blocks(era, size) + k * self.length for k, era in enumerate(eras)])

    @cached_property
    def changed(self) -> Bools:
        """The latest normal rows, if a change was accepted: older ones may no longer be like them."""
        return np.asarray((self.stretches == self.stretches[-1]) & self.normal & self.accepted.any())


def _enough(rows: Bools) -> Bools:
    return rows if rows.sum() >= FEWEST_ROWS else np.ones_like(rows)


def blocks(positions: Ints, size: int) -> Ints:
    """Blocks of `size` rows, counted back from the end. What is left over joins the oldest."""
    back = positions[-1] - positions
    return np.asarray(np.minimum(back // size, max(0, (back[0] + 1) // size - 1)))


def patience(step: int, length: int) -> int:
    """Rows after which a change is accepted: sooner while there is little history to set against it."""
    return max(LEAST_PATIENCE, min(PATIENCE // step, length // 2))


def lasting(window: Window, rows: int) -> tuple[int, ...]:
    """The incident at the window's end, if it has lasted this many rows."""
    number = int(window.incident[-1])
    # Thinning may have dropped the incident's first rows, so count from the row before them.
    outside = window.positions[window.incident != number]
    return (number,) if number and (not len(outside) or window.positions[-1] - outside[-1] >= rows) else ()


def prepare(window: Window, accepted: tuple[int, ...], purpose: Purpose, *, ruled: bool) -> History:
    rows = window.rows
    keep = np.isfinite(rows.values).any(axis=1)
    step = clock.usual_step(rows.times[keep])
    if purpose.timed and len(rows) > clock.VOTES:
        # Rows dated far from their neighbours would stretch every time scale.
        middle = clock.steady(np.pad(rows.times, clock.VOTES // 2, "reflect"), rows.times[:0])
        keep &= np.abs(rows.times - middle[clock.VOTES - 1 :]) <= max(clock.DAY, 10 * step)
    kept = np.flatnonzero(keep)
    most = max(WIDE_ROWS, MOST_CELLS // max(1, len(rows.names)))
    if len(kept) > most:
        kept = np.concatenate([kept[start:end] for start, end in window_runs(0, len(kept), most)])

    cells = tidy(rows.values[kept])
    enough = np.flatnonzero((~np.isnan(cells)).sum(axis=0) >= FEWEST_ROWS)
    if not len(enough):
        raise ValueError(f"a model needs a feature with at least {FEWEST_ROWS} values")
    order = sorted(enough, key=lambda i: rows.names[i])
    odd = window.anomaly[kept] & (window.incident[kept] == 0) & ruled
    run = np.cumsum(~odd)
    return History(
        names=tuple(rows.names[i] for i in order),
        cells=np.ascontiguousarray(cells[:, order]),
        times=rows.times[kept],
        labels=rows.labels[kept],
        positions=window.positions[kept],
        incident=window.incident[kept],
        accepted=np.isin(window.incident[kept], accepted),
        excused=odd & (np.bincount(run)[run] > LEAST_PATIENCE // 2),
        episodes=np.zeros(len(kept), bool),
        step=step,
        purpose=purpose,
    )
