"""Notices when a sawtooth feature, which climbs and drops at a steady pace, stops doing so.

Each value may still be in the band. The only sign is that the feature stays too long on one side.
"""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats
from oddwatch.detect.training import Training

SOME_MOVES = 200


def count_stays(residuals: Floats, limits: Floats, state: Floats) -> tuple[Floats, Floats]:
    """Each feature's time on one side of the baseline, as a share of its limit, and the new state."""
    if not (swinging := limits[..., 0] < np.inf).any():
        return np.zeros(limits.shape, "f4"), state
    own, shares, state = residuals[swinging], np.zeros(residuals.shape, "f4"), state.copy()
    seen = (~np.isnan(own)).astype("f4")
    above = robust.streak(seen, ~(own <= 0), state[swinging, :1])
    below = robust.streak(seen, ~(own > 0), state[swinging, 1:])
    shares[swinging] = seen * np.maximum(above, below) / limits[swinging]
    state[swinging] = np.hstack([above[:, -1:], below[:, -1:]])
    return shares, state


def find_swings(residuals: Floats, followed: Floats, training: Training) -> Floats:
    """The rows on one side at which each feature has stopped swinging: never, if it is no sawtooth.

    `followed` is the weight of each feature's last few values.
    """
    limits, residuals = np.full(followed.shape, np.inf, "f4"), training.masked(residuals)
    # A quick first look, at lags that double: does it mostly move one way?
    one_way = np.zeros(followed.shape, bool)
    for lag in 1 << np.arange(max(1, residuals.shape[-1] // (2 * tuning.LASTING_ROWS)).bit_length()):
        moves = robust.some(residuals[..., lag:], SOME_MOVES) - robust.some(residuals[..., :-lag], SOME_MOVES)
        one_way |= np.abs(robust.mean(np.sign(moves))) > 0.3
    for entity, feature, _ in np.argwhere((followed > 0.5) & one_way).tolist():
        # The stay that is under way counts once it has been accepted.
        accepted = any(training.names[feature] in change.features for change in training.accepted)
        limits[entity, feature] = _limit(residuals[entity, feature], accepted)
    return limits


def _limit(values: Floats, with_last: bool) -> float:
    values = values[values == values]
    above = values > 0
    turns = np.concatenate([above[1:] != above[:-1], [with_last]]).nonzero()[0]
    stays = np.sort(turns[1:] - turns[:-1])
    if len(stays) < tuning.LASTING_ROWS:
        return np.inf
    # A sawtooth's stays are all alike. Noise and wandering have a few that are far longer than usual.
    usual = stays[stays.cumsum().searchsorted((turns[-1] - turns[0]) / 2)]
    if stays[-1] > tuning.REGULAR * usual:
        return np.inf
    lag = max(1, usual // 4)
    one_way = abs(np.sign(values[lag:] - values[:-lag]).sum()) > (len(values) - lag) / 2
    return float(max(tuning.LASTING_ROWS, tuning.MARGIN * stays[-1])) if one_way else np.inf
