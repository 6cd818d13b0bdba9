"""The changes that a monitor's settings say are not worth a page."""

import numpy as np

from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Floats
from oddwatch.detect.score import Scored

SIGNS = {"both": 0, "up": 1, "down": -1}


def without_excused(scored: Scored, policy: Policy) -> Floats:
    """Each feature's part of the distance, less those whose change is too small or goes the harmless way."""
    names = scored.model.names if policy.features else ()
    rules = [(i, rule) for i, name in enumerate(names) if (rule := policy.rule_for(name))]
    if not rules:
        return scored.parts
    parts, (seen, expected, low, high) = scored.parts.copy(), scored.band(np.arange(len(scored.rows)))
    for i, rule in rules:
        change, sign = seen[i] - expected[i], SIGNS[rule.direction]
        matters = (sign * change if sign else np.abs(change)) >= rule.min_change
        # After a move in the harmless direction the average stays high, so ignore values inside the band.
        matters &= (sign * scored.lately[i] >= 0) | (seen[i] < low[i]) | (seen[i] > high[i])
        # Standing still matters only for a feature that usually moves by as much as matters.
        parts[i] *= matters | (scored.frozen[i] & (high[i] - low[i] >= rule.min_change))
    return parts
