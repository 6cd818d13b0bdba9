"""Thins a series out for a chart. Each stretch of time keeps its lowest, highest and oddest reading."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from oddwatch.detect.rows import Floats, Ints
from oddwatch.series.values import Series, oddness, ranks

POINTS = 600  # of one feature, at most


@dataclass(frozen=True, eq=False)
class FeatureSeries:
    """One feature's readings and band, in time order. NaN stands where there is no number."""

    feature: str
    unit: str | None
    times: Ints
    seen: Floats
    expected: Floats
    low: Floats
    high: Floats
    thinned: bool
    oddness: float  # of its oddest reading, where 1 is the edge of the band


def thin(
    series: Series, since: int, until: int, features: Sequence[str] = (), points: int = POINTS
) -> list[FeatureSeries]:
    """The features of a series, from `since` up to `until`."""
    series = series[(series.times >= since) & (series.times < until)].only(features)
    if thinned := bool(np.bincount(series.features).max(initial=0) > points):
        series = keep_extremes(series, points)
    return by_feature(series, thinned)


def keep_extremes(series: Series, points: int = POINTS) -> Series:
    """Only stretches with rows count, so a stray date does not squeeze the rest into one.

    Their length is a power of two. So they nest, and parts of a series may be thinned first.
    """
    stretches, (times, which) = points // 3, np.unique(series.times, return_inverse=True)
    shift = bisect(
        range(64), False, key=lambda shift: len(np.flatnonzero(np.diff(times >> shift))) < stretches
    )
    places = series.features * stretches + np.unique(times >> shift, return_inverse=True)[1][which]
    size, kept = len(series.names) * stretches, np.zeros(len(series), bool)
    for rank in ranks(series.values):
        best, earliest = np.full(size, -np.finfo(float).max), np.full(size, len(series))
        np.maximum.at(best, places, rank)
        winners = np.flatnonzero(rank == best[places])
        np.minimum.at(earliest, places[winners], winners)
        kept[earliest[earliest < len(series)]] = True
    return series[kept]


def by_feature(
    series: Series, thinned: bool, unit_of: Callable[[str, bool], str | None] = lambda name, rate: None
) -> list[FeatureSeries]:
    """`unit_of` takes a feature's name, and whether it is a rate."""
    series = series[np.lexsort((series.times, series.features))]
    odd, edges = (
        np.nan_to_num(oddness(series.values)),
        series.features.searchsorted(range(len(series.names) + 1)),
    )
    found = []
    for name, (start, end) in zip(series.names, pairwise(edges.tolist()), strict=True):
        if start < end:
            unit, own = unit_of(name, name in series.rates), slice(start, end)
            seen, expected, low, high = series.values[:, own]
            arrays = series.times[own], seen, expected, low, high
            found.append(FeatureSeries(name, unit, *arrays, thinned, float(odd[own].max())))
    return found
