"""From distances to probabilities: the chi-square line, or a fitted tail where that is heavier."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Bools, Floats, Ints

FAINTEST = 600.0  # -log p beyond which probabilities underflow, and chi-square grows in a straight line
# The values of -log p at which every envelope is tabulated.
SURPRISES = np.concatenate(
    [np.linspace(0, 1, 20, endpoint=False) ** 2, np.geomspace(1, FAINTEST, 107), [1e15]]
)
FIRST, LOW, MEDIAN, HIGH, LAST = SURPRISES.searchsorted(-np.log([0.95, 0.9, 0.5, 0.03, 0.01]))
BODY = slice(FIRST, LAST)  # the line is fitted to this part of SURPRISES
LINE_DFS = np.geomspace(1, 2000, 60)  # the degrees of freedom that the line may have
PLOTTED = 100
BAND = 2.58  # standard errors: a 99% envelope


class Envelope(NamedTuple):
    """One entity's table from distances to chi2."""

    df: int  # of the chi2 that it gives
    distances: Floats  # at each of SURPRISES

    @property
    def usual(self) -> float:
        """The median distance."""
        return float(self.distances[MEDIAN])

    def chi2(self, distances: Floats | float) -> Floats:
        return np.asarray(np.interp(distances, self.distances, _chi_square(self.df)))


class Plot(NamedTuple):
    """One entity's quantile plot."""

    lines: Floats  # chi-square quantile, held-out distance, line, standard error
    heavy: bool  # at one row in a thousand, the fitted tail lies above the line


def p_value(chi2: Floats | float, df: int) -> Floats:
    return np.asarray(np.exp(-np.interp(chi2, _chi_square(df), SURPRISES)))


def exceeded_by(envelopes: Floats, rate: float) -> Floats:
    """Entities x 1 x 1: the distance that a share `rate` of normal rows exceed."""
    return np.reshape([np.interp(-np.log(rate), SURPRISES, own) for own in envelopes], (-1, 1, 1))


def fit_envelopes(held_out: Floats, page: Floats | None) -> tuple[Floats, list[Plot]]:
    """From entities x rows of distances, fit each entity's distances at SURPRISES, and its plot.

    `page` is the distance that opens an incident. Unrelated rows have none.
    """
    count = held_out.shape[-1]
    # Ties, as among constant features, would give one distance many probabilities.
    ordered = np.sort(held_out).astype(float) + np.linspace(1e-6, 2e-6, count)
    seen = robust.in_order(ordered, 1 - np.exp(-SURPRISES))
    dfs = LINE_DFS[np.abs(_skews() - _skew(seen)[:, None]).argmin(axis=1)]
    squares = np.array([_chi_square(df) for df in dfs.tolist()])
    intercept, slope = robust.huber_line(squares[:, BODY], seen[:, BODY], rounds=6)
    slope = np.maximum(slope, 1e-3)

    # The fitted tail starts higher for unrelated rows. In a series, the top rows come from few events.
    share = min(tuning.TAIL_SHARE, 4 * tuning.FEWEST_ROWS / count if page is None else 1)
    knee = int(SURPRISES.searchsorted(-np.log(min(0.5, max(share, tuning.FEWEST_ROWS / count))))) - 1
    start, further = seen[:, knee, None], SURPRISES[knee:] - SURPRISES[knee]
    scale, weight = _pareto(ordered[:, int((1 - np.exp(-SURPRISES[knee])) * (count - 1)) + 1 :] - start)
    sure = np.minimum(further, 30)
    by_tail = scale * (np.expm1(weight * sure) / weight + np.exp(weight * sure) * (further - sure))
    by_line = slope * (squares[:, knee:] - squares[:, knee, None])
    # A table's narrow kernel levels off, so its distances never come near the line.
    beyond = by_tail if page is None else np.maximum(by_tail, tuning.LINE_SHARE * by_line)
    # Stretch the tail when there are few rows, since they understate it.
    beyond = beyond * (1 + (2 * tuning.YOUTH / count) ** 1.5)
    if page is not None:
        # Faults among the rows make the tail too heavy, and would hide later ones. So `page` caps it.
        ratio = further / (-np.log(tuning.RAREST) - SURPRISES[knee])
        beyond = np.minimum(beyond, np.maximum(page - start, page / 10) * np.minimum(ratio, np.sqrt(ratio)))
    heavy: Bools = (by_tail > by_line)[:, SURPRISES[knee:].searchsorted(np.log(1000))]

    ranks, half = _plotted(count), dfs[:, None] / 2
    above = (ranks - 0.5) / count
    expected = np.array([np.interp(-np.log(above), SURPRISES, own) for own in squares])
    density = 1e-30 + np.exp((half - 1) * np.log(expected / 2) - expected / 2 - special.gammaln(half)) / 2
    error = slope * np.sqrt(above * (1 - above) / count) / density
    lines = np.stack([expected, ordered[:, count - ranks], intercept + slope * expected, error], axis=1)
    plots = list(map(Plot, lines, heavy.tolist(), strict=True))
    return np.hstack([0 * start, seen[:, 1:knee], start + beyond]), plots


def _plotted(count: int) -> Ints:
    """Ranks from the top, ever closer together towards it."""
    return np.unique(np.geomspace(1, count, PLOTTED).round().astype(int))[::-1]


@lru_cache(256)
def _chi_square(df: float) -> Floats:
    """The chi-square quantile at each of SURPRISES."""
    return np.asarray(
        special.chdtri(df, np.exp(-np.minimum(SURPRISES, FAINTEST))) + 2 * (SURPRISES - FAINTEST).clip(0)
    )


@lru_cache
def _skews() -> Floats:
    """The skew of chi-square at each of LINE_DFS. The line takes the df that matches the distances' skew."""
    return _skew(special.chdtri(LINE_DFS[:, None], np.exp(-SURPRISES[: HIGH + 1])))


def _skew(table: Floats) -> Floats:
    return np.asarray((table[:, HIGH] - table[:, MEDIAN]) / (table[:, MEDIAN] - table[:, LOW]))


def _pareto(excess: Floats) -> tuple[Floats, Floats]:
    """The scale and shape that best fit some quantiles of the excesses, which a few wild rows cannot move."""
    shares = np.array([0.6, 0.4, 0.25, 0.15, 0.08, 0.04])
    shapes = np.linspace(*tuning.TAIL_SHAPES, 50)[:, None]
    scales = np.log(robust.in_order(excess, 1 - shares)[:, None] * shapes / (shares**-shapes - 1))
    best = scales.var(axis=-1).argmin(axis=1)
    scale = np.average(scales[np.arange(len(best)), best], axis=1, weights=-np.log(shares), keepdims=True)
    return np.exp(scale), shapes[best]
