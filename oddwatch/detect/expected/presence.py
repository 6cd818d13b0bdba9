"""How long each feature may keep one value before it is frozen, or stay empty before it is missing."""

import numpy as np

from oddwatch.detect import clock, robust, tuning
from oddwatch.detect.rows import Bools, Floats
from oddwatch.detect.training import Training


def count_absent(cells: Floats, before: Floats) -> Floats:
    """Count the consecutive rows in which a feature was empty but the row was not. Zeros if none is empty."""
    empty = np.isnan(cells)
    if not empty.any():
        return np.zeros(before.shape, "f4")
    return robust.streak((empty & ~empty.all(axis=1, keepdims=True)).astype("f4"), empty, before)


def find_stillness(repeats: Floats, training: Training) -> Floats:
    """The repeats at which each feature counts as frozen: never, if it often stands still."""
    still = np.broadcast_to(repeats > 0, training.cells.shape)
    share = robust.mean(np.where(robust.some(training.normal), robust.some(still), np.nan))
    for change in training.accepted[-1:]:
        share = np.maximum(share, robust.mean(still[..., training.rows_of(change).start :].astype("f4")))
    lively = (share < tuning.LIVELY) & training.purpose.ordered
    return np.where(lively, _beyond_usual(repeats, training), np.inf)


def find_absence(absent: Floats, training: Training) -> tuple[Floats, Bools]:
    """The empty rows at which each feature counts as missing, and in which entities features come and go.

    The limit is infinite for a sparse feature, or one that has not clearly outlived those that come and go.
    """
    count, seen = training.count, ~np.isnan(training.cells)
    limit = _beyond_usual(absent, training)[..., 0]
    first, end = seen.argmax(axis=-1), count - seen[..., ::-1].argmax(axis=-1)
    lives, left = end - first, count - end >= limit
    moments = np.hstack([np.where(first >= limit, first, np.nan), np.where(left, end, np.nan)])
    distinct = 1 + (np.diff(np.sort(moments // tuning.LASTING_ROWS)) > 0).sum(axis=1)
    churn = (distinct >= tuning.CHURN) | [one.churn for one in training.each]
    throughout = count - limit.min(axis=1, keepdims=True)
    usual_life = robust.fill(robust.median(np.where(left, lives, np.nan)), count)
    proof = np.where(
        churn[:, None],
        np.maximum(throughout, tuning.MARGIN * usual_life),
        np.minimum(throughout, clock.DAY / training.step),
    )
    steady = (seen.sum(axis=-1) >= tuning.STEADY * lives) & (count - first >= proof)
    return np.where(steady, limit, np.inf)[..., None], churn


def _beyond_usual(counts: Floats, training: Training) -> Floats:
    """A limit well above the longest streak. Streaks in incidents are left out, or each would raise it."""
    least = tuning.LASTING_ROWS * (1 + 3 * tuning.YOUTH / training.count)
    witnessed = training.calm[..., :-1] & (np.diff(training.positions) == 1)
    ended = (counts[..., 1:] < counts[..., :-1]) & witnessed[..., : counts.shape[-1] - 1]
    longest: Floats = (counts[..., :-1] * ended).max(axis=-1, keepdims=True, initial=0)
    return np.asarray(np.maximum(least, tuning.MARGIN * longest))
