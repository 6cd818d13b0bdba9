"""Puts features on a scale near 1, on which the rest of the model works."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.readings import LARGEST
from oddwatch.detect.rows import Floats
from oddwatch.detect.training import Training

ROUNDING = 1e-9  # of a value; a smaller move is none
SINGLE_RANGE = 1e12  # float32 holds the squares of this many units


@dataclass(frozen=True, eq=False)
class Units:
    origin: Floats
    size: Floats  # 0 for a feature that has never moved
    quantum: Floats  # on that scale: the step of a feature that mostly repeats itself

    def scale(self, values: Floats) -> Floats:
        scaled = values - self.origin
        if len(flat := np.flatnonzero(self.size == 0)):
            moves, size = scaled[flat], np.abs(self.origin[flat])
            growth = moves / np.where(size > 0, np.maximum(size, 1 / LARGEST), np.inf)
            scaled[flat] = (tuning.FIRST_MOVE * np.sign(moves) + growth) * (np.abs(moves) > ROUNDING * size)
        scaled *= 1 / np.where(self.size > 0, self.size, 1)
        return scaled


def find_units(values: Floats, training: Training) -> Units:
    rows = robust.sample(values.shape[1])
    some = np.where(training.normal[:, rows], values[:, rows], np.nan)
    origin = robust.fill(robust.median(some), 0)
    offsets = np.abs(some - origin)
    size = robust.fill(robust.quantiles(offsets, 0.9)[0], 0)
    size[size <= ROUNDING * np.abs(origin)] = 0
    quantum = np.zeros_like(size)
    ties = (np.diff(np.sort(some, axis=1), axis=1) == 0).mean(axis=1)
    for i in np.flatnonzero((ties > 0.5) | (size[:, 0] == 0)):
        normal = values[i, training.normal[i]]
        # A spike or two that paged do not make a constant a feature that moves.
        paged = training.incident[training.normal[i]]
        paged = paged * ~np.isin(paged, [change.number for change in training.accepted])
        if len(np.unique(paged[normal != origin[i]])) < tuning.RECURRENCES:
            normal = normal[paged == 0]
        steps = np.diff(np.unique(normal[~np.isnan(normal)]))
        if len(steps := steps[steps > ROUNDING * abs(origin[i])]):
            quantum[i] = steps.min() if size[i] or len(steps) < 3 else np.median(steps)
    size = np.maximum(size, quantum)
    size[size > 0] = size[size > 0].clip(1 / LARGEST)
    return Units(
        origin,
        size,
        np.where(size > 0, quantum / np.where(size > 0, size, 1), 1 / tuning.QUANTUM).astype("f4"),
    )
