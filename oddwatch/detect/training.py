"""A window made ready for fitting: its features, its time scales, and which cells count as normal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect import clock, tuning
from oddwatch.detect.expected.readings import tidy
from oddwatch.detect.rows import Bools, Floats, Ints, Lasting, Window
from oddwatch.detect.window import window_runs


@dataclass(frozen=True)
class Purpose:
    """What a model is for. The defaults are the daemon's."""

    ordered: bool = True  # rows follow one another
    timed: bool = True  # their times are real, so habits and trends can be found


@dataclass(frozen=True, eq=False)
class Training:
    names: tuple[str, ...]
    cells: Floats  # features x rows
    times: Ints
    local: Ints  # the same on the monitor's wall clock
    labels: NDArray[np.object_]
    positions: Ints
    incident: Ints
    faults: Bools  # rows of long incidents. Short ones may be spikes that a feature always has.
    accepted: tuple[Lasting, ...]
    step: int
    purpose: Purpose

    @property
    def length(self) -> int:
        """Rows that the window spans, those thinned out included."""
        return int(self.positions[-1] - self.positions[0]) + 1

    @cached_property
    def days(self) -> Ints:
        """Whole days counted back from the end. What is left over joins the oldest."""
        back, size = self.positions[-1] - self.positions, max(1, round(clock.DAY / self.step))
        return np.asarray(np.minimum(back // size, max(0, self.length // size - 1)))

    @cached_property
    def latest(self) -> slice:
        """The rows that were not thinned out, which show how one row follows from another."""
        return slice(-round(tuning.WHOLE_SHARE * len(self.times)) if self.length > tuning.MOST_ROWS else 0, None)

    @cached_property
    def normal(self) -> Bools:
        """The cells that show how features vary."""
        normal = np.tile(~self.faults, (len(self.names), 1))
        for change in self.accepted:
            normal[:, self.rows_of(change)] |= ~np.isin(self.names, change.others)[:, None]
        normal[normal[:, self.latest].sum(axis=1) < tuning.FEWEST_ROWS] = True
        return normal

    def rows_of(self, change: Lasting) -> slice:
        return slice(*np.searchsorted(self.positions, [change.first, change.end]).tolist())

    def masked(self, values: Floats) -> Floats:
        """`values`, which end at the window's last row, with only their normal cells."""
        normal = self.normal[:, -values.shape[1] :]
        return values if normal.all() else np.where(normal, values, np.nan)


def prepare(window: Window, timezone: str, purpose: Purpose) -> Training:
    rows = window.rows
    filled = np.isfinite(rows.values)
    keep = filled.any(axis=1) if not filled.all() else np.ones(len(rows), bool)
    step = clock.usual_step(rows.times[keep])
    if purpose.timed and len(rows) > clock.VOTES and (np.diff(rows.times) < 0).any():
        # Rows dated far from their neighbours would stretch every time scale.
        middle = clock.steady(np.pad(rows.times, clock.VOTES // 2, "reflect"), rows.times[:0])
        keep &= np.abs(rows.times - middle[clock.VOTES - 1 :]) <= max(clock.DAY, 10 * step)
    kept = np.flatnonzero(keep)
    most = max(tuning.WIDE_ROWS, tuning.MOST_CELLS // max(1, len(rows.names)))
    if len(kept) > most:
        kept = np.concatenate([kept[start:end] for start, end in window_runs(0, len(kept), most)])

    whole = len(kept) == len(rows)
    cells = tidy((rows.values if whole else rows.values[kept]).T)
    enough = np.flatnonzero((~np.isnan(cells)).sum(axis=1) >= tuning.FEWEST_ROWS)
    if not len(enough):
        raise ValueError(f"a model needs a feature with at least {tuning.FEWEST_ROWS} values")
    order = sorted(enough, key=lambda i: rows.names[i])
    incident, positions, times = window.incident[kept], window.positions[kept], rows.times[kept]
    return Training(
        names=tuple(rows.names[i] for i in order),
        cells=cells if order == list(range(len(cells))) else cells[order],
        times=times,
        local=clock.local(times, timezone),
        labels=rows.labels[kept],
        positions=positions,
        incident=incident,
        faults=_long(incident > 0, positions, step),
        accepted=(),
        step=step,
        purpose=purpose,
    )


def _long(marked: Bools, positions: Ints, step: int) -> Bools:
    """The runs of marked rows that are too long for a spike, or that have yet to end."""
    starts, ends = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).T
    long = np.zeros(len(marked), bool)
    for start, end in zip(starts, ends, strict=True):
        rows = positions[min(end, len(marked) - 1)] - positions[start]
        long[start:end] = end == len(marked) or rows > max(tuning.SHORT_ROWS, tuning.LASTING // step)
    return long
