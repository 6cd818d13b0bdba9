"""Outages in a window that no incident marks, such as one during warm-up or in a user's training rows."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from oddwatch.detect.history import History, patience
from oddwatch.detect.rows import Floats

GROSS = 4.0  # spreads,
LASTING = 5  # for this many rows on end
ECHO = 20  # rows for which the views remember it
MOST_EPISODES = 2  # a feature that has more, or
MOST_SHARE = 0.1  # that spends longer in them, is just like that


def without_episodes(history: History, deviations: Floats) -> History:
    """Their rows no longer count as normal, or they would deafen the model to the next one."""
    unmarked = history.normal & (history.incident == 0)
    gross = (np.abs(deviations) > GROSS) & unmarked[:, None]
    episodes = np.zeros(len(gross), bool)
    # What outlasts the patience would have been accepted, had it paged.
    most = min(MOST_SHARE * len(gross), patience(history.step, history.length))
    for column in gross.T[gross.sum(axis=0) >= LASTING]:
        lasting = ndimage.binary_opening(column, np.ones(LASTING))
        rows = ndimage.maximum_filter1d(lasting, ECHO, mode="constant", origin=ECHO // 2 - 2)
        if ndimage.label(rows)[1] <= MOST_EPISODES and lasting.sum() <= most:
            episodes |= rows
    return replace(history, episodes=episodes & history.normal)
