"""Windows made ready for fitting: their features, their time scales, and which cells count as normal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddwatch.detect import clock, tuning
from oddwatch.detect.expected.readings import tidy
from oddwatch.detect.rows import Bools, Floats, Ints, Labels, Lasting, Window
from oddwatch.detect.stacking import stack_arrays
from oddwatch.detect.thinning import most_rows, thin


@dataclass(frozen=True)
class Purpose:
    """What a model is for. The defaults are the daemon's."""

    ordered: bool = True  # rows follow one another
    timed: bool = True  # their times are real, so habits and trends can be found


@dataclass(frozen=True, eq=False)
class Training:
    """One entity's window, or several that are fitted together.

    Then `cells` is entities x features x rows, and the four arrays after it are entities x 1 x rows. The
    rest is the first entity's, and `each` has every entity's own.
    """

    cells: Floats  # features x rows
    times: Ints
    local: Ints  # the same on the monitor's wall clock
    incident: Ints
    faults: Bools  # rows of long incidents. Short ones may be spikes that a feature always has.
    window: Window
    names: tuple[str, ...]
    labels: Labels
    positions: Ints
    churn: bool  # several features of the window have gone, and are left out
    thinned: bool
    step: int
    purpose: Purpose
    accepted: tuple[Lasting, ...] = ()  # incidents whose rows count as normal
    each: tuple[Training, ...] = ()

    @property
    def count(self) -> int:
        return len(self.positions)

    @property
    def length(self) -> int:
        """Rows that the window spans, those thinned out included."""
        return int(self.positions[-1] - self.positions[0]) + 1

    @property
    def shape(self) -> Hashable:
        """A key that is equal for trainings that can be fitted together."""
        plain = self.count == self.length and not self.accepted
        return (self.cells.shape, self.step, self.thinned) if plain else self

    @cached_property
    def days(self) -> Ints:
        """Each row's age in whole days. A part of a day at the start joins the oldest whole day."""
        back, size = self.positions[-1] - self.positions, max(1, round(clock.DAY / self.step))
        return np.asarray(np.minimum(back // size, max(0, self.length // size - 1)))

    @cached_property
    def latest(self) -> slice:
        """The rows that were not thinned out, which show how one row follows from another."""
        return slice(-round(tuning.WHOLE_SHARE * self.count) if self.thinned else 0, None)

    @cached_property
    def normal(self) -> Bools:
        """A mask of the cells to learn from: those outside faults, and those of accepted changes."""
        normal = np.broadcast_to(~self.faults, self.cells.shape).copy()
        for change in self.accepted:
            normal[..., self.rows_of(change)] |= ~np.isin(self.names, change.others)[:, None]
        if self.faults.any():
            normal[normal[..., self.latest].sum(axis=-1) < tuning.FEWEST_ROWS] = True
        return normal

    @cached_property
    def calm(self) -> Bools:
        """The rows that are in no incident, or in one that was accepted."""
        calm: Bools = self.incident == 0
        return calm | np.isin(self.incident, [one.number for one in self.accepted]) if self.accepted else calm

    @property
    def recently_accepted(self) -> list[Lasting]:
        since = self.positions[-1] - tuning.WAY_BACK / self.step
        return [change for change in self.accepted if change.end > since]

    def rows_of(self, change: Lasting) -> slice:
        return slice(*np.searchsorted(self.positions, [change.first, change.end]).tolist())

    def masked(self, values: Floats) -> Floats:
        """`values`, which end at the window's last row, with only their normal cells."""
        normal = self.normal[..., -values.shape[-1] :]
        return values if normal.all() else np.where(normal, values, np.nan)


def together(each: Sequence[Training]) -> Training:
    """Trainings of the same `shape`, as one."""
    return replace(
        each[0],
        cells=stack_arrays([one.cells for one in each]),
        times=stack_arrays([one.times for one in each])[:, None],
        local=stack_arrays([one.local for one in each])[:, None],
        incident=stack_arrays([one.incident for one in each])[:, None],
        faults=stack_arrays([one.faults for one in each])[:, None],
        each=tuple(each),
    )


def well_dated(times: Ints, step: int) -> Bools:
    """False for a row dated far from its neighbours, which would stretch every time scale."""
    if len(times) <= clock.VOTES or not (times[1:] < times[:-1]).any():
        return np.ones(len(times), bool)
    middle = clock.steady(np.pad(times, clock.VOTES // 2, "reflect"), times[:0])
    return np.asarray(np.abs(times - middle[clock.VOTES - 1 :]) <= max(clock.DAY, 10 * step))


def prepare(window: Window, earlier: Sequence[Lasting], timezone: str, purpose: Purpose) -> Training:
    """`earlier` are the changes that the model before had accepted."""
    rows = window.rows
    filled = np.isfinite(rows.values)
    complete = filled.all() and filled.size > 0
    keep = np.ones(len(rows), bool) if complete else filled.any(axis=1)
    step = clock.usual_step(rows.times[keep])
    if purpose.timed:
        keep &= well_dated(rows.times, step)
    most = most_rows(len(rows.names))
    kept = np.flatnonzero(keep)
    kept = kept[thin(0, len(kept), most)]
    used = window if len(kept) == len(rows) else window[kept]

    cells = tidy(used.rows.values.T)
    counts, gone = (
        (np.full(len(cells), len(kept)), np.zeros(len(cells), int)) if complete else _presence(cells, step)
    )
    gone *= purpose.ordered
    enough = ((counts >= tuning.FEWEST_ROWS) & (gone == 0)).nonzero()[0].tolist()
    if not enough:
        raise ValueError(f"a model needs a feature with at least {tuning.FEWEST_ROWS} values")
    order, positions = sorted(enough, key=rows.names.__getitem__), used.positions
    accepted = (*(change for change in earlier if change.end > positions[0]), *window.lasting)
    return Training(
        cells=cells if order == list(range(len(cells))) else cells[order],
        times=used.rows.times,
        local=clock.local(used.rows.times, timezone),
        incident=used.incident,
        faults=_faults(used, step),
        window=window,
        names=tuple(rows.names[i] for i in order),
        labels=used.rows.labels,
        positions=positions,
        churn=len(set((gone[gone > 0] // tuning.LASTING_ROWS).tolist())) >= tuning.CHURN,
        thinned=window.thinned or bool(positions[-1] - positions[0] >= most),
        step=step,
        purpose=purpose,
        accepted=tuple({change.number: change for change in accepted}.values()),
    )


def _presence(cells: Floats, step: int) -> tuple[Ints, Ints]:
    """How many values each feature has, and for how many rows it has been gone, or 0.

    A feature has gone if it has been empty for a day, and for far longer than its usual gap.
    """
    seen = ~np.isnan(cells)
    counts = seen.sum(axis=1)
    if not seen.size:
        return counts, 0 * counts
    away = seen[:, ::-1].argmax(axis=1)
    pace = (seen.shape[1] - away - seen.argmax(axis=1)) / np.maximum(counts, 1)
    return counts, away * (away > np.maximum(2 * tuning.PATIENCE // step, tuning.FIRST_ROWS * pace))


def _faults(window: Window, step: int) -> Bools:
    """Mark the rows of incidents that are still open, or that stayed odd for too long to be spikes."""
    marked, positions = window.incident > 0, window.positions
    if not marked.any():
        return marked
    faults = np.zeros(len(marked), bool)
    longest = max(tuning.SPIKE_ROWS, min(tuning.LASTING // step, tuning.SPIKE_SHARE * np.ptp(positions)))
    for start, end in np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist():
        share = window.anomaly[start:end].mean()
        rows = positions[min(end, len(marked) - 1)] - positions[start]
        if end == len(marked) or (share > 0.5 and share * rows > longest):
            faults[max(0, start - tuning.LASTING_ROWS) : end] = True  # it began before it paged
    return faults
