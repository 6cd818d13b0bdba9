"""Building and joining arrays of rows whose features may differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from oddwatch.detect.rows import Rows

MAX_FEATURES = 5_000


def make_rows(
    times: Sequence[int], features: Sequence[Mapping[str, float]], labels: Sequence[str | None]
) -> Rows:
    """Names are sorted, so that nothing depends on the order of a source's columns."""
    layouts = Counter(map(tuple, features))
    names = _commonest(layouts)
    if len(layouts) == 1 and len(layout := next(iter(layouts))) == len(names):
        cells = np.fromiter(chain.from_iterable(row.values() for row in features), float)
        values = cells.reshape(len(times), len(names))[:, sorted(range(len(names)), key=layout.__getitem__)]
    else:
        values = np.array([[row.get(name, np.nan) for name in names] for row in features], dtype=float)
    values[np.isinf(values)] = np.nan  # a ratio with nothing below the line: an empty cell
    names = tuple(map(str, names))  # JSON takes no subclass, such as numpy's
    return Rows(np.array(times, dtype=np.int64), names, values, np.array(labels, dtype=object))


def join_rows(parts: Sequence[Rows]) -> Rows:
    """One after the other, without the features that are empty throughout."""
    if not parts:
        return Rows(np.empty(0, np.int64), (), np.empty((0, 0)), np.empty(0, object))
    layouts: Counter[tuple[str, ...]] = Counter()
    for part in parts:
        for name, filled in zip(part.names, (~np.isnan(part.values)).sum(0).tolist(), strict=True):
            if filled:
                layouts[name,] += filled
    names = _commonest(layouts)
    return Rows(
        np.concatenate([part.times for part in parts]),
        names,
        np.concatenate([part.columns(names) for part in parts]),
        np.concatenate([part.labels for part in parts]),
    )


def _commonest(layouts: Mapping[tuple[str, ...], int]) -> tuple[str, ...]:
    """Features that come and go over weeks can add up to more than a model takes."""
    names = set(chain.from_iterable(layouts))
    if len(names) <= MAX_FEATURES:
        return tuple(sorted(names))
    counts: Counter[str] = Counter()
    for layout, count in layouts.items():
        counts.update(dict.fromkeys(layout, count))
    return tuple(sorted(sorted(names, key=lambda name: (-counts[name], name))[:MAX_FEATURES]))
