"""Lasting changes: whether one has come to rest, and the baseline once it is accepted."""

from dataclasses import replace

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY
from oddwatch.detect.expected.baseline import Baseline
from oddwatch.detect.expected.regimes import of_regime
from oddwatch.detect.rows import Bools, Floats, Ints, Lasting
from oddwatch.detect.training import Training


def way_back(residuals: Floats, former: Floats) -> Floats:
    """Each residual, clipped to the range between 0 and `former`."""
    return residuals.clip(np.minimum(former, 0), np.maximum(former, 0))


def settle(baseline: Baseline, rest: Floats, regime: Ints, training: Training) -> Baseline:
    """Moves the baseline, and its residuals in `rest`, to the level that holds now."""
    former = np.zeros_like(baseline.former)
    if training.accepted:  # such an entity is fitted alone
        former[0] = _undo_changes(rest[0], training.each[0])
    count = baseline.centres.shape[-1]
    some, normal, of = (robust.some(part, count * tuning.SAMPLE) for part in (rest, training.normal, regime))
    medians = [robust.median(np.where(normal & (of == number), some, np.nan)) for number in range(count)]
    levels = robust.fill(np.concatenate(medians, axis=-1), 0)
    rest -= of_regime(levels, regime)
    return replace(baseline, centres=baseline.centres + levels, former=former)


def _undo_changes(rest: Floats, training: Training) -> Floats:
    """Shift `rest` as if accepted changes had always applied. Returns `Baseline.former`."""
    former = np.zeros_like(rest[:, :1])
    for change in training.accepted:
        rows = training.rows_of(change)
        lately = max(tuning.LASTING_ROWS, tuning.PATIENCE // training.step // 2)
        middle = max((rows.start + rows.stop) // 2, rows.stop - lately)
        if rows.start < tuning.FEWEST_ROWS or rows.stop - middle < 2:
            continue
        normal = training.masked(rest)
        low, usual, high = robust.quantiles(normal[:, robust.sample(rows.start)], 0.05, 0.5, 0.95)
        shift = robust.median(normal[:, middle : rows.stop]) - usual
        if not len(moved := np.flatnonzero(np.abs(shift) > high - low)):
            continue
        # Assign each later row to the new level or the old. Rows between the two are left out.
        later, shift, near = rest[moved, rows.start :] - usual[moved], shift[moved], (high - low)[moved]
        there = np.where(np.isnan(later), later, np.abs(later - shift) < np.abs(later))
        stays = np.abs(robust.median(way_back(later[:, -tuning.LASTING_ROWS :], shift))) > near / 2
        between = (way_back(later, shift) == later) & (np.abs(later - there * shift) > near)
        there[between], there[:, : middle - rows.start] = np.nan, np.nan
        rest[moved, rows.start :] -= there * shift
        rest[moved] += shift * stays
        if training.times[-1] - training.times[rows.stop - 1] < tuning.WAY_BACK:
            former[moved] = -shift * stays
    return former


def is_moving(rest: Floats, training: Training, change: Lasting, patience: int) -> bool:
    """Whether a lasting departure is still under way, at a quarter of its pace so far or more."""
    age, start = change.end - change.first, training.rows_of(change).start
    part, chosen = max(patience, age // 3) // 4, np.flatnonzero(np.isin(training.names, change.features))
    if start < tuning.FEWEST_ROWS or not len(chosen):
        return False
    own = rest[chosen]
    low, usual, high = robust.quantiles(own[:, robust.sample(start)], 0.25, 0.5, 0.75)

    def level(end: int, rows: int = part) -> Floats:
        a, b = np.searchsorted(training.positions, [end - rows, end])
        return np.asarray(robust.median(own[:, a:b]) - usual if b > a else usual * np.nan)

    levels = np.hstack([level(change.end - part * back) for back in (3, 2, 1, 0)])
    side, noise = np.sign(levels[:, -1:]), high - low
    levels *= side
    far, early, late = levels[:, -1:], levels[:, :2], levels[:, 2:]
    pace = far / age / tuning.MARGIN
    onward = late.min(axis=1, keepdims=True) > early.max(axis=1, keepdims=True)
    onward &= far - levels[:, :1] > np.maximum(noise, 3 * part * pace)
    # Wandering or a daily cycle can hide hours of progress, so compare a gradual change with a day ago.
    day, few = DAY // training.step, tuning.LASTING_ROWS
    crept = side * level(change.first, few) > side * level(change.first + few, few) / 2
    onward |= crept & (far - side * level(change.end - day) > np.maximum(noise, day * pace))
    moving: Bools = (far > 2 * noise) & onward
    return bool(moving[np.nan_to_num(far / (noise + 1e-9)).argmax()].any())
