"""How odd each feature is by now: its deviation, or what its last few add up to, over what is usual for it."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.limits import reach
from oddwatch.detect.training import Training


@dataclass(frozen=True, eq=False)
class Evidence:
    gains: Floats  # 3 x features x 1: one over the reach of each kind of evidence

    def weigh(self, deviations: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Each cell's oddness, which is 0 for an empty one, and the state after the last row."""
        kinds, state = _kinds(deviations, state)
        return self.strongest(kinds), state

    def strongest(self, kinds: list[Floats]) -> Floats:
        oddness = kinds[0] * self.gains[0]
        for kind, gain in zip(kinds[1:], self.gains[1:], strict=True):
            np.maximum(oddness, kind * gain, out=oddness)
        return robust.fill(oddness, 0)


def _kinds(deviations: Floats, state: Floats) -> tuple[list[Floats], Floats]:
    """A deviation's size; their recent average; and their sum of squares since one was last small.

    Neither of the last two can be large at a row that reads as expected, so a fault leaves no echo.
    """
    sizes = np.abs(deviations)
    tame = np.concatenate([state[:, :1], deviations], axis=1, dtype=deviations.dtype)
    tame = robust.fill(tame.clip(-tuning.MEAN_CAP, tuning.MEAN_CAP, out=tame), 0)
    means = robust.average(tame, tuning.EVIDENCE_HALF_LIFE)[:, 1:]
    excess = np.minimum(sizes, tuning.GROSS) ** 2 - tuning.SLACK**2
    runs = robust.streak(np.fmax(excess, 0), ~(excess < 0), state[:, 1:])
    roots = np.sqrt(runs)
    kinds = [sizes, np.minimum(np.abs(means), tuning.ECHO * roots), roots]
    return kinds, np.hstack([means[:, -1:], runs[:, -1:]])


def fit_evidence(deviations: Floats, weights: Floats, training: Training) -> tuple[Evidence, Floats, Floats]:
    """Also each cell's oddness, and the state after the last row. Faults are NaN in `deviations`."""
    kinds, state = _kinds(deviations, np.zeros((len(deviations), 2), "f4"))
    kinds = [kind + 0 * kinds[0] for kind in kinds]
    floors = (tuning.FLOOR, tuning.MEAN_FLOOR, tuning.RUN_FLOOR)
    reaches = [np.maximum(reach(kind, training.step), floor) for kind, floor in zip(kinds, floors, strict=True)]
    gains = weights / np.stack(reaches) * np.reshape([1, tuning.W_MEAN, tuning.W_RUN], (3, 1, 1))
    evidence = Evidence(gains.astype("f4"))
    return evidence, evidence.strongest(kinds), state
