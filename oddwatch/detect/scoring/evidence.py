"""How odd each feature is, on a scale on which 1 is about worth a page whatever its tails."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.limits import limit, peaks
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Evidence:
    sudden: Floats  # 2 x features x 1: one over the limit downwards, and upwards
    far: Floats  # the same for residuals
    lasting: Floats

    def weigh(self, deviations: Floats, residuals: Floats, run: Floats) -> tuple[Floats, Floats, Floats]:
        """Each cell's oddness; that of the cell alone; and each feature's run after the last row."""
        runs = _runs(deviations, run)
        return *self.combine(deviations, residuals, runs), runs[:, -1:].copy()

    def combine(self, deviations, residuals, runs):
        own = np.maximum(deviations * self.sudden[0], deviations * self.sudden[1])
        own = np.maximum(own, np.maximum(residuals * self.far[0], residuals * self.far[1]))
        return robust.fill(np.maximum(own, np.sqrt(runs) * self.lasting), 0), robust.fill(own, 0)


def _runs(deviations: Floats, run: Floats) -> Floats:
    """The squared deviations, summed since the feature last read as expected. So a fault leaves no echo."""
    excess = np.minimum(np.abs(deviations), tuning.RUN_CAP) ** 2 - tuning.SLACK**2
    return robust.streak(np.fmax(excess, 0), ~(excess < 0), run)


def fit_evidence(deviations: Floats, residuals: Floats, least: Floats, training: Training, every: float):
    count, step = deviations.shape[1], training.step

    def gains(values: Floats, floor, a, b) -> Floats:
        values = training.masked(values)
        down, up = -peaks(values, step, np.fmin), peaks(values, step)
        return np.stack([sign / np.maximum(limit(side, count, step, every, a, b), floor) for sign, side in ((-1, down), (1, up))]).astype("f4")

    runs = _runs(training.masked(deviations), 0)
    evidence = Evidence(
        gains(deviations, tuning.FLOOR, tuning.LIM_A, tuning.LIM_B),
        tuning.W_LEVEL * gains(residuals, least, tuning.LEV_A, tuning.LEV_B),
        (tuning.W_RUN / np.maximum(limit(np.sqrt(peaks(training.masked(runs), step)), count, step, every, tuning.RUN_A, tuning.RUN_B), tuning.RUN_FLOOR * tuning.FLOOR)).astype("f4"),
    )
    return evidence, evidence.combine(deviations, residuals, runs)[0], _runs(deviations[:, -200:], 0)[:, -1:]
