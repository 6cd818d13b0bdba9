"""How odd each feature is: its deviation, or its last few together, relative to their usual peaks."""

from typing import NamedTuple

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.limits import reach


class Evidence(NamedTuple):
    """Each is entities x features x rows, with NaN for an empty cell."""

    size: Floats  # of the deviation
    mean: Floats  # the moving average of the deviations
    held: Floats  # the size of `mean`, capped by `run`, so that it drops as soon as a fault ends
    run: Floats  # the root of the deviations' summed excess squares, since one was last small
    state: Floats  # after the last row

    def oddness(self, gains: Floats) -> Floats:
        """The strongest of the three, in spreads of a Gaussian feature; 0 for an empty cell."""
        oddness = np.maximum(self.held * gains[1], self.run * gains[2])
        np.maximum(oddness, self.size * gains[0], out=oddness)
        return robust.fill(oddness, 0)


def gather(deviations: Floats, state: Floats) -> Evidence:
    size = np.abs(deviations)
    capped = np.concatenate([state[..., :1], deviations], axis=-1, dtype=deviations.dtype)
    capped.clip(-tuning.MEAN_CAP, tuning.MEAN_CAP, out=capped)
    means = robust.average(robust.fill(capped, 0), tuning.EVIDENCE_HALF_LIFE)[..., 1:]
    excess = np.minimum(size, tuning.RUN_CAP) ** 2 - tuning.SLACK**2
    runs = robust.streak(np.fmax(excess, 0), ~(excess < 0), state[..., 1:])
    roots = np.sqrt(np.concatenate([state[..., 1:], runs], axis=-1, dtype=runs.dtype))
    # A mean far above the run is left over from a fault that has ended, so shrink it.
    held, borne = np.abs(means), tuning.ECHO * np.maximum(roots[..., 1:], roots[..., :-1])
    np.minimum(held, borne * borne / (held + 1e-6), out=held)
    state = np.concatenate([means[..., -1:], runs[..., -1:]], axis=-1)
    return Evidence(size, means, held, roots[..., 1:], state)


def fit_gains(evidence: Evidence, step: int) -> Floats:
    """A factor for each kind of evidence. A spiky feature gets small ones, so that it hides no other."""
    empty = 0 * evidence.size
    kinds = evidence.size, evidence.held + empty, evidence.run + empty
    reaches = [
        reach(kind / weight, step, floor)
        for kind, floor, weight in zip(kinds, tuning.FLOORS, tuning.WEIGHTS, strict=True)
    ]
    return np.asarray(tuning.FLOORS[0] / np.stack(reaches), "f4")
