"""Sawtooth features, which climb and drop at a steady pace, and that stop doing so.

Each of their values may be usual, and follow from the one before. What has gone is the other side.
"""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Swings:
    features: Ints
    limits: Floats  # the rows on one side of the baseline at which each has stopped swinging

    def overdue(self, residuals: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Their stays as a share of those limits, and the stays above and below after the last row."""
        own = residuals[self.features]
        seen = (~np.isnan(own)).astype("f4")
        above, below = (
            robust.streak(seen, ~(own <= 0), state[:, :1]),
            robust.streak(seen, ~(own > 0), state[:, 1:]),
        )
        return seen * np.maximum(above, below) / self.limits, np.hstack([above[:, -1:], below[:, -1:]])


def find_swings(residuals: Floats, followed: Floats, training: Training) -> tuple[Swings, Floats]:
    """Also their state after the last row. `followed` is the weight of each feature's last few values."""
    features, limits = [], []
    for i, values in zip(
        found := np.flatnonzero(followed > 0.5), training.masked(residuals)[found], strict=True
    ):
        values = values[~np.isnan(values)]
        # The stay that is under way counts once it has been accepted.
        accepted = any(training.names[i] in change.features for change in training.accepted)
        turns = np.flatnonzero(np.append(np.diff(values > 0), accepted))
        stays = np.sort(np.diff(turns))
        if len(stays) < tuning.LASTING_ROWS:
            continue
        # Noise and wandering have a few stays that are far longer than that of the median row.
        usual = stays[np.searchsorted(np.cumsum(stays), stays.sum() / 2)]
        lag = max(1, usual // 4)
        one_way = abs((values[lag:] > values[:-lag]).mean() - (values[lag:] < values[:-lag]).mean()) > 0.5
        if one_way and stays[-1] <= tuning.REGULAR * usual:
            features.append(i)
            limits.append(max(tuning.LASTING_ROWS, tuning.MARGIN * stays[-1]))
    swings = Swings(np.array(features, np.int64), np.array(limits, "f4")[:, None])
    return swings, swings.overdue(residuals, np.zeros((len(features), 2), "f4"))[1]
