"""Which rows a refit learns from."""

import numpy as np

MOST_ROWS = 20_000
RUN = 50  # long enough for the moving averages to settle
GOLDEN = (5**0.5 - 1) / 2


def window_runs(first: int, last: int, most: int = MOST_ROWS) -> list[tuple[int, int]]:
    """The half-open runs of positions to load, out of the window [first, last).

    A quarter of the `most` rows are the latest ones, whole. The rest are short runs from all over the window.
    """
    if last - first <= most:
        return [(first, last)] if last > first else []
    latest = most // 4
    count = (most - latest) // RUN
    edges = np.linspace(first, last - latest, count + 1).astype(np.int64)
    # Evenly spaced runs could fall on the same times of day for ever.
    slack = (np.diff(edges) - RUN) * (np.arange(count) * GOLDEN % 1)
    starts = edges[:-1] + slack.astype(np.int64)
    return [*((start, start + RUN) for start in starts.tolist()), (last - latest, last)]
