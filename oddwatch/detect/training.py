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
    churn: bool  # several features of the window have gone, and are left out
    thinned: bool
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
        return slice(-round(tuning.WHOLE_SHARE * len(self.times)) if self.thinned else 0, None)

    @cached_property
    def normal(self) -> Bools:
        """The cells that show how features vary."""
        normal = np.tile(~self.faults, (len(self.names), 1))
        for change in self.accepted:
            normal[:, self.rows_of(change)] |= ~np.isin(self.names, change.others)[:, None]
        normal[normal[:, self.latest].sum(axis=1) < tuning.FEWEST_ROWS] = True
        return normal

    @property
    def calm(self) -> Bools:
        """The rows that are in no incident, or in one that was accepted."""
        return np.isin(self.incident, [0, *(change.number for change in self.accepted)])

    @property
    def recently_accepted(self) -> list[Lasting]:
        since = self.positions[-1] - tuning.WAY_BACK / self.step
        return [change for change in self.accepted if change.end > since]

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
    most = min(tuning.MOST_ROWS, max(tuning.WIDE_ROWS, tuning.MOST_CELLS // max(1, len(rows.names))))
    if len(kept) > most:
        kept = np.concatenate([kept[start:end] for start, end in window_runs(0, len(kept), most)])

    whole = len(kept) == len(rows)
    cells = tidy((rows.values if whole else rows.values[kept]).T)
    seen = ~np.isnan(cells)
    counts = seen.sum(axis=1)
    # A feature that has been away for long, by its own pace too, has gone. Keeping it would grow the model.
    away = seen[:, ::-1].argmax(axis=1) if seen.size else counts
    pace = (len(kept) - away - seen.argmax(axis=1)) / np.maximum(counts, 1) if seen.size else counts
    gone = purpose.ordered & (away > np.maximum(2 * tuning.PATIENCE // step, tuning.FIRST_ROWS * pace))
    enough = np.flatnonzero((counts >= tuning.FEWEST_ROWS) & ~gone)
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
        faults=_faults(incident > 0, window.anomaly[kept], positions, step),
        accepted=(),
        churn=len(np.unique(away[gone] // tuning.LASTING_ROWS)) >= tuning.CHURN,
        thinned=bool(positions[-1] - positions[0] >= most),
        step=step,
        purpose=purpose,
    )


def _faults(marked: Bools, anomaly: Bools, positions: Ints, step: int) -> Bools:
    """The incidents that have yet to end, or in which rows stayed odd for too long to be spikes."""
    faults, longest = np.zeros(len(marked), bool), max(tuning.SPIKE_ROWS, tuning.LASTING // step)
    for start, end in np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2):
        share, rows = anomaly[start:end].mean(), positions[min(end, len(marked) - 1)] - positions[start]
        if end == len(marked) or (share > 0.5 and share * rows > longest):
            faults[max(0, start - tuning.LASTING_ROWS) : end] = True  # it began before it paged
    return faults
