"""Joins rows whose features may differ."""

from collections.abc import Sequence

import numpy as np

from oddwatch.detect.rows import Ints, Rows, Window

MAX_FEATURES = 5_000
NO_ROWS = Rows(np.empty(0, np.int64), (), np.empty((0, 0)), np.empty(0, object))


def join_rows(parts: Sequence[Rows], order: Ints | None = None, most: int = MAX_FEATURES) -> Rows:
    """Concatenate the parts. If `order` gives a number for each row, sort the rows by it.

    Features are sorted by name. Empty ones are dropped, and only the `most` last seen are kept, because
    features that come and go over weeks can add up to more than a model takes.
    """
    if not (parts := [part for part in parts if len(part)]):
        return NO_ROWS
    names = _names(parts, np.arange(sum(map(len, parts))) if order is None else order, most)
    if len(parts) == 1:
        joined = Rows(parts[0].times, names, parts[0].columns(names), parts[0].labels)
    else:
        times, values, labels = zip(*((p.times, p.columns(names), p.labels) for p in parts), strict=True)
        joined = Rows(np.concatenate(times), names, np.concatenate(values), np.concatenate(labels))
    return joined if order is None or _ascending(order) else joined[order.argsort()]


def join_windows(parts: Sequence[Window], most: int = MAX_FEATURES) -> Window:
    """Concatenate the parts, with the rows sorted by position."""
    positions = np.concatenate([part.positions for part in parts])
    at = slice(None) if _ascending(positions) else positions.argsort()
    return Window(
        join_rows([part.rows for part in parts], positions, most),
        positions[at],
        np.concatenate([part.anomaly for part in parts])[at],
        np.concatenate([part.incident for part in parts])[at],
    )


def _ascending(order: Ints) -> bool:
    return bool((order[1:] > order[:-1]).all())


def _names(parts: Sequence[Rows], order: Ints, most: int) -> tuple[str, ...]:
    last = parts[-1]
    usual = all(part.names == last.names for part in parts) and len(last.names) <= most
    if usual and not np.isnan(last.values[-1]).any():
        return tuple(sorted(last.names))
    latest: dict[str, int] = {}
    for part, own in zip(parts, np.split(order, np.cumsum([len(part) for part in parts])), strict=False):
        filled = ~np.isnan(part.values)
        seen = np.where(filled.any(axis=0), own[-1 - filled[::-1].argmax(axis=0)], -1).tolist()
        latest.update((n, at) for n, at in zip(part.names, seen, strict=True) if at > latest.get(n, -1))
    return tuple(sorted(sorted(latest, key=lambda name: (-latest[name], name))[:most]))
