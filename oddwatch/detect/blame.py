"""Which features make a row odd, and what they should have read."""

import numpy as np

from oddwatch.detect.clock import SECOND
from oddwatch.detect.model import Model, Scored
from oddwatch.detect.rows import Blame, Floats, Ints

MOST_NAMED = 5
LEAST_SHARE = 0.3  # of the top feature's share, for another to be named
# The change view tells best what has just gone wrong; the others keep the blame on a fault that lasts.
WEIGHTS = {"row": 0.2, "level": 0.2, "change": 1.0}
MOST_REACH = 10.0
KNEE = 2.0  # spreads; beyond this, blame grows with a deviation and not its square, so one hides no other
FROZEN = 100.0  # the blame of a frozen feature, in squared spreads


def shares(model: Model, scored: Scored, rows: Ints) -> Floats:
    """Each feature's share in the oddness of each of `rows`."""
    scorer = model.scorer
    total, noise = np.zeros((len(rows), len(model.names))), 0.0
    for view, distance, unit in zip(scorer.views, scorer.distances, scorer.units, strict=True):
        if view in WEIGHTS:
            offsets = scored.points[view][rows] - distance.centre
            total += WEIGHTS[view] / unit * (offsets**2 + distance.discord(offsets))
            noise += WEIGHTS[view] / unit
    if model.lens.axes.size:
        row = scored.points["row"][rows]
        total += (row * (row @ model.lens.axes @ model.lens.axes.T)).clip(0) / scorer.units[0]
    # A spiky feature must do more to raise an alarm, but once there is one it is a likely cause.
    total *= np.minimum(model.lens.reach, MOST_REACH) / noise
    total += FROZEN * scored.frozen[rows]
    total = np.sqrt(total + KNEE**2) - KNEE + 1e-9
    total[np.isnan(scored.readings.values[rows])] *= 1e-6
    return np.asarray(total / total.sum(axis=1, keepdims=True))


def ranked(share: Floats) -> list[int]:
    """The features worth naming, most blamed first."""
    order = np.argsort(-share, kind="stable")[:MOST_NAMED]
    return [int(i) for i in order if share[i] >= LEAST_SHARE * share[order[0]]]


def in_user_units(model: Model, scored: Scored, rows: Ints) -> tuple[Floats, Floats]:
    """Seen and expected: rates for declared counters, and otherwise values as the source gives them."""
    seen, expected, cells = scored.readings.values[rows], scored.expected[rows], scored.cells[rows]
    gauge = (model.growth != 0) & ~model.counters
    surplus = (seen - expected) * scored.readings.elapsed[rows] / SECOND
    return np.where(gauge, cells, seen), np.where(gauge, cells - surplus, expected)


def explain(model: Model, scored: Scored, row: int, share: Floats, time: int) -> tuple[Blame, ...]:
    [seen], [expected] = in_user_units(model, scored, np.array([row]))
    return tuple(
        Blame(model.names[i], float(seen[i]), float(expected[i]), float(share[i]), e - 1, e + 1, time)
        for i in ranked(share)
        if np.isfinite(seen[i] - (e := float(expected[i])))
    )
