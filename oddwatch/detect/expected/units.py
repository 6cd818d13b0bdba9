"""Puts features on a scale near 1, on which the rest of the model works."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.expected.readings import LARGEST
from oddwatch.detect.rows import Floats
from oddwatch.detect.training import Training

ROUNDING = 1e-9  # a move under this share of the value is rounding error
SINGLE_RANGE = 1e12  # float32 holds the squares of this many units


@dataclass(frozen=True, eq=False)
class Units:
    origin: Floats
    size: Floats  # 0 for a feature that has never moved
    quantum: Floats  # the scaled step size of a feature that mostly repeats itself

    def scale(self, values: Floats) -> Floats:
        scaled, size = values - self.origin, self.size
        if not size.all():
            flat = size[..., 0] == 0
            moves, level = scaled[flat], np.abs(self.origin[flat])
            growth = moves / np.where(level > 0, np.maximum(level, 1 / LARGEST), np.inf)
            scaled[flat] = (tuning.FIRST_MOVE * np.sign(moves) + growth) * (np.abs(moves) > ROUNDING * level)
            size = np.where(size > 0, size, 1)
        scaled *= 1 / size
        return scaled


def find_units(values: Floats, training: Training) -> Units:
    some = np.where(robust.some(training.normal), robust.some(values), np.nan)
    some.sort()
    origin = robust.fill(robust.in_order(some, np.array([0.5])), 0)
    size = robust.fill(robust.quantiles(np.abs(some - origin), 0.9)[0], 0)
    size[size <= ROUNDING * np.abs(origin)] = 0
    quantum = np.zeros_like(size)
    ties = (some[..., 1:] == some[..., :-1]).mean(axis=-1)
    paged = training.incident * ~training.calm
    for entity, feature in np.argwhere((ties > 0.5) | (size[..., 0] == 0)).tolist():
        at = entity, feature
        normal, incidents = values[at][training.normal[at]], paged[entity, 0, training.normal[at]]
        # A spike or two that paged do not make a constant a feature that moves.
        if incidents.any() and len(np.unique(incidents[normal != origin[at]])) < tuning.RECURRENCES:
            normal = normal[incidents == 0]
        steps = np.diff(np.sort(normal))
        if len(steps := steps[steps > ROUNDING * abs(origin[at])]):
            quantum[at] = steps.min() if size[at] or len(steps) < 3 else np.median(steps)
    size = np.maximum(size, quantum)
    size[size > 0] = size[size > 0].clip(1 / LARGEST)
    quantum = np.where(size > 0, quantum / np.where(size > 0, size, 1), 1 / tuning.QUANTUM)
    return Units(origin, size, quantum.astype("f4"))
