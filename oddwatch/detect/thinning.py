"""Which rows a refit learns from."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Ints


def most_rows(features: int) -> int:
    return min(tuning.MOST_ROWS, max(tuning.WIDE_ROWS, tuning.MOST_CELLS // max(1, features)))


def thin(first: int, end: int, most: int) -> Ints:
    """At most `most` of the positions [first, end), in order.

    Most are the latest ones, whole. The rest are short runs from all over the window. A run's rank depends
    only on its position, so the next refit wants much the same runs, and need not read them again.
    """
    if end - first <= most:
        return np.arange(first, end)
    latest, size = round(most * tuning.WHOLE_SHARE), tuning.RUN_ROWS
    runs, wanted = np.arange(-(-first // size), (end - latest) // size), (most - latest) // size
    if len(runs) > wanted:
        runs = np.sort(runs[np.argpartition(runs * robust.GOLDEN % 1, wanted)[:wanted]])
    return np.concatenate([(size * runs[:, None] + np.arange(size)).ravel(), np.arange(end - latest, end)])
