"""For each view, the distance that is worth a page."""

import numpy as np

from oddwatch.detect.clock import SECOND
from oddwatch.detect.history import FEWEST_ROWS, History
from oddwatch.detect.rows import Floats

YOUTH = 100  # with only this many rows, the limits are doubled
ONSET = 6  # rows of each incident that might have been normal after all
PLAIN_RISE = 1.7  # the most that chi-square rises from 90% to 99%, over its rise from 50% to 90%
MARGIN = 3


def page_limits(held_out: Floats, history: History, false_incident_every: float) -> Floats:
    """The rise from the 90% to the 99% quantile, continued for each further factor of ten in rarity.

    Nothing beyond the 99% quantile is used, so that odd rows in the window do not deafen the monitor.
    """
    rows = false_incident_every * SECOND / history.step
    # Aim 50 times under the ceiling. Where rows come fast they are seldom independent, and 5 times will do.
    decades = max(0.5, min(np.log10(50 * rows / 100), max(3, np.log10(5 * rows / 100))))

    # Incidents were cut from the top of the tail. Limits that forgot this would fall at each refit.
    normal = held_out[history.normal]
    lost = min(0.005, ONSET * len(np.unique(history.incident[~history.settled])) / len(normal))
    middle, high, higher = np.quantile(normal, [0.5, 0.9, 0.99 + lost], axis=0)
    rise = higher - high
    # What a tail has beyond chi-square's is often faults, so that part aims only a little under the ceiling.
    plain = np.minimum(rise, PLAIN_RISE * (high - middle))
    limits = higher + np.maximum(decades * plain, min(decades, np.log10(MARGIN * rows / 100)) * rise)

    if history.changed.sum() >= FEWEST_ROWS:
        middle, high = np.quantile(held_out[history.changed], [0.5, 0.9], axis=0)
        limits = np.maximum(limits, high + 1.2 * (decades + 1) * (high - middle))
    # Rows that hardly vary, such as rare counts, are still allowed what unit noise would reach.
    limits = np.maximum(limits, 2 * np.log(10) * (decades + 2))
    return np.asarray(limits * (1 + YOUTH / len(normal)))
