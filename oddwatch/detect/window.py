"""Which rows a refit learns from."""

import numpy as np

from oddwatch.detect import robust, tuning


def window_runs(first: int, last: int, most: int = tuning.MOST_ROWS) -> list[tuple[int, int]]:
    """The half-open runs of positions to load, out of the window [first, last).

    Most of the rows are the latest ones, whole. The rest are short runs from all over the window.
    """
    if last - first <= most:
        return [(first, last)] if last > first else []
    latest, size = round(most * tuning.WHOLE_SHARE), tuning.RUN_ROWS
    runs = robust.sample((last - latest - first) // size, (most - latest) // size)
    return [
        *((start, start + size) for start in np.unique(first + size * runs).tolist()),
        (last - latest, last),
    ]
