"""Which features make a row odd, and what they should have read."""

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.model import Scored
from oddwatch.detect.rows import Blame, Floats


def shares(parts: Floats) -> Floats:
    """Each feature's share in each row's oddness. It grows with a deviation, not its square, so one hides no other."""
    sizes = np.sqrt(parts + tuning.BK**2) - tuning.BK + 1e-9
    return np.asarray(sizes / sizes.sum(axis=0))


def ranked(share: Floats) -> list[int]:
    """The features worth naming, most blamed first."""
    order = np.argsort(-share, kind="stable")[: tuning.MOST_NAMED]
    return [int(i) for i in order if share[i] >= tuning.LEAST_SHARE * share[order[0]]]


def explain(scored: Scored, row: int, features: list[int], share: Floats) -> tuple[Blame, ...]:
    seen, expected, low, high = scored.band(np.array([row]))[..., 0].tolist()
    time = int(scored.rows.times[row])
    return tuple(
        Blame(scored.model.names[i], seen[i], expected[i], float(share[i]), low[i], high[i], time) for i in features
    )
