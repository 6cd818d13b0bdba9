"""An incident's rows as deviations from the calm rows before it. It uses no model, so it outlasts refits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oddwatch.detect import clock
from oddwatch.detect.expected import readings
from oddwatch.detect.rows import Floats, Rows

CALM_ROWS = 200  # the rows before an incident that serve as its baseline
SPAN = 20  # rows over which a level and a spread are taken
FEWEST_VALUES = 10

NOISE = 5.0  # a repeat may differ from its pattern by this many spreads
TOLERANCE = 1 / 3  # plus this share of the pattern's deviation
GROWTH = 1.5  # a pattern may be scaled up by this; with TOLERANCE, that is twice its size


@dataclass(frozen=True, eq=False)
class Trace:
    names: tuple[str, ...]
    deviations: Floats  # rows x names, from the calm rows' median; NaN is an empty cell
    spread: Floats  # of the calm rows; 0 for a feature that stood still
    jitter: Floats  # their usual spread within SPAN rows, which is less for a feature that wanders

    def __len__(self) -> int:
        return len(self.deviations)

    def __getitem__(self, rows: slice) -> Trace:
        return Trace(self.names, self.deviations[rows], self.spread, self.jitter)


def make_trace(calm: Rows, during: Rows, is_counter: Callable[[str], bool] = lambda name: False) -> Trace:
    names = tuple(sorted({*calm.names, *during.names}))
    cells = readings.tidy(np.concatenate([calm.columns(names), during.columns(names)]).T)[None]
    times = np.concatenate([calm.times, during.times])[None, None]
    growth = readings.find_growth(cells[..., : len(calm)])
    growth[0, np.array(list(map(is_counter, names)), bool)] = 1
    nothing = readings.Last.nothing(cells)
    values = readings.read(cells, times, growth, clock.usual_step(calm.times), nothing).values[0].T
    known = (~np.isnan(values[: len(calm)])).sum(axis=0) >= FEWEST_VALUES
    values = values[:, known] - np.nanmedian(values[: len(calm), known], axis=0)
    before = values[: len(calm)]
    # The last calm rows may hold the fault's onset, which would inflate a variance.
    spread = np.nanquantile(np.abs(before), 0.8, axis=0) / 1.28
    spread = np.where(spread > 0, spread, np.nanstd(before, axis=0))
    blocks = np.array_split(np.nan_to_num(before), max(1, len(before) // SPAN))
    jitter = np.median([block.std(axis=0) for block in blocks], axis=0)
    kept = tuple(name for name, keep in zip(names, known, strict=True) if keep)
    return Trace(kept, values[len(calm) :], spread, np.where(jitter > 0, jitter, spread))


def repeats(pattern: Trace, trace: Trace, lead: str | None = None) -> bool:
    """Whether each row of `trace` matches a row of `pattern` at up to twice its size, apart from noise.

    In the first row, the feature `lead` must also deviate in the same direction as in the pattern.
    """
    names, theirs, ours = np.intersect1d(pattern.names, trace.names, return_indices=True)
    if not len(names):
        return False
    old, new = np.nan_to_num(pattern.deviations[:, theirs]), trace.deviations[:, ours]
    for i in np.flatnonzero(names == lead):
        if new[0, i] and (old[:, i] * new[0, i] <= 0).all():
            return False
    unit = np.maximum(pattern.spread[theirs], trace.spread[ours])
    unit = np.where(unit > 0, unit, np.maximum(np.abs(old).max(axis=0) / 100, 1e-30))
    old, new = old / unit, new / unit
    for row in new:
        filled = ~np.isnan(row)
        shapes = old[:, filled]
        sizes = shapes @ row[filled] / np.maximum((shapes**2).sum(axis=1), 1e-9)
        nearest = sizes.clip(0, GROWTH)[:, None] * shapes
        if not (np.abs(row[filled] - nearest) <= NOISE + TOLERANCE * np.abs(nearest)).all(axis=1).any():
            return False
    return True
