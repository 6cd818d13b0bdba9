"""Which features make a row odd, and what they should have read."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Blame, Bools, Floats, Ints
from oddwatch.detect.score import Scored
from oddwatch.detect.scoring.scorer import weigh


def shares(scored: Scored, parts: Floats, rows: Ints | slice) -> Floats:
    """Each feature's share of the blame at `rows`. `parts` are the parts of the distance at those rows.

    A feature that is far outside its band, or just was, gets a share even if it often goes that far. A
    feature whose part is 0 gets none.
    """
    lately = np.abs(scored.lately[:, rows]) * (tuning.FLOORS[0] / tuning.FLOORS[1])
    off = robust.fill(np.maximum(np.abs(scored.spreads[:, rows]), lately), 0)
    sizes = np.maximum(parts, weigh(off) * (parts > 0), dtype=float) + 1e-9
    return np.asarray(sizes / sizes.sum(axis=0))


def ranked(share: Floats) -> list[int]:
    """The features worth naming, most blamed first."""
    order = np.argsort(-share, kind="stable")[: tuning.MOST_NAMED]
    return [int(i) for i in order if share[i] >= tuning.LEAST_SHARE * share[order[0]]]


def named(scored: Scored, parts: Floats, rows: Ints) -> list[tuple[str, ...]]:
    return [tuple(scored.model.names[i] for i in ranked(share)) for share in shares(scored, parts, rows).T]


def frozen_at(scored: Scored, row: int) -> Bools:
    # Where nothing repeats itself, one column stands for all rows.
    return np.broadcast_to(scored.frozen, scored.parts.shape)[:, row]


def explain(scored: Scored, row: int, features: list[int], share: Floats) -> tuple[Blame, ...]:
    seen, expected, low, high = scored.band(np.array([row]))[..., 0].tolist()
    time, frozen = int(scored.rows.times[row]), frozen_at(scored, row).tolist()
    return tuple(
        Blame(scored.model.names[i], seen[i], expected[i], float(share[i]), low[i], high[i], time, frozen[i])
        for i in features
    )
