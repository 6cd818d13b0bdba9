"""From distances to probabilities: the chi-square line, or a fitted tail where that is heavier."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from oddwatch.detect import robust, tuning
from oddwatch.detect.rows import Floats

FAINTEST = 600.0  # -log p beyond which probabilities underflow, and chi-square grows in a straight line
# The values of -log p at which every envelope is tabulated.
SURPRISES = np.concatenate(
    [np.linspace(0, 1, 20, endpoint=False) ** 2, np.geomspace(1, FAINTEST, 107), [1e15]]
)
FIRST, LOW, MEDIAN, HIGH, LAST = SURPRISES.searchsorted(-np.log([0.95, 0.9, 0.5, 0.03, 0.01]))
BODY = slice(FIRST, LAST)  # to which the line is fitted
PLOTTED = 100
BAND = 2.58  # standard errors: a 99% envelope


@dataclass(frozen=True, eq=False)
class Envelope:
    df: int  # of the chi2 that it gives
    distances: Floats  # at each of SURPRISES
    heavy: bool  # at one row in a thousand, the fitted tail lies above the line
    plot: Floats  # lines: chi-square quantile, held-out distance, line, standard error

    @property
    def usual(self) -> float:
        """The median distance."""
        return float(self.distances[MEDIAN])

    def chi2(self, distances: Floats | float) -> Floats:
        return np.asarray(np.interp(distances, self.distances, _chi_square(self.df)))

    def p_value(self, chi2: Floats | float) -> Floats:
        return np.asarray(np.exp(-np.interp(chi2, _chi_square(self.df), SURPRISES)))

    def limit(self, rate: float) -> float:
        """The distance that a share `rate` of normal rows exceed."""
        return float(np.interp(-np.log(rate), SURPRISES, self.distances))


def fit_envelope(held_out: Floats, df: int, page: float | None) -> Envelope:
    """`page` is the distance that opens an incident. Unrelated rows have none."""
    count = len(held_out)
    # Ties, as among constant features, would give one distance many probabilities.
    ordered = np.sort(held_out).astype(float) + np.linspace(1e-6, 2e-6, count)
    seen = np.interp((1 - np.exp(-SURPRISES)) * (count - 1), np.arange(count), ordered)
    shape = _match_df(seen)
    intercept, slope = robust.huber_line(_chi_square(shape)[BODY], seen[BODY], rounds=6)
    slope = max(slope, 1e-3)

    # Unrelated rows are taken as they are, nearly to the top. In a series, the top rows are a few events.
    share = tuning.TAIL_SHARE if page else min(tuning.TAIL_SHARE, 4 * tuning.FEWEST_ROWS / count)
    knee = int(SURPRISES.searchsorted(-np.log(min(0.5, max(share, tuning.FEWEST_ROWS / count))))) - 1
    start, further = seen[knee], SURPRISES[knee:] - SURPRISES[knee]
    scale, weight = _pareto(ordered[ordered > start] - start)
    sure = np.minimum(further, 30)
    by_tail = scale * (np.expm1(weight * sure) / weight + np.exp(weight * sure) * (further - sure))
    by_line = slope * (_chi_square(shape)[knee:] - _chi_square(shape)[knee])
    # A table's narrow kernel levels off, so its distances never come near the line.
    beyond = np.maximum(by_tail, tuning.LINE_SHARE * by_line) if page else by_tail
    # Few rows say little about the tail, and less about what is still to come.
    beyond *= 1 + (2 * tuning.YOUTH / count) ** 1.5
    if page:
        # Faults among the rows make a tail look heavier than it is, and would deafen the model.
        ratio = further / (-np.log(tuning.RAREST) - SURPRISES[knee])
        beyond = np.minimum(beyond, max(page - start, page / 10) * np.minimum(ratio, np.sqrt(ratio)))
    heavy = bool((by_tail > by_line)[SURPRISES[knee:].searchsorted(np.log(1000))])

    ranks = np.unique(np.geomspace(1, count, PLOTTED).round().astype(int))[::-1]
    above = (ranks - 0.5) / count
    expected = np.interp(-np.log(above), SURPRISES, _chi_square(shape))
    density = (
        1e-30 + np.exp((shape / 2 - 1) * np.log(expected / 2) - expected / 2 - special.gammaln(shape / 2)) / 2
    )
    error = slope * np.sqrt(above * (1 - above) / count) / density
    plot = np.stack([expected, ordered[count - ranks], intercept + slope * expected, error])
    return Envelope(df, np.concatenate([[0], seen[1:knee], start + beyond]), heavy, plot.astype("f4"))


@lru_cache(256)
def _chi_square(df: float) -> Floats:
    """At each of SURPRISES."""
    return np.asarray(
        special.chdtri(df, np.exp(-np.minimum(SURPRISES, FAINTEST))) + 2 * (SURPRISES - FAINTEST).clip(0)
    )


@lru_cache
def _skews() -> tuple[Floats, Floats]:
    candidates = np.geomspace(1, 2000, 60)
    return candidates, _skew(special.chdtri(candidates, np.exp(-SURPRISES[: HIGH + 1, None])))


def _skew(table: Floats) -> Floats:
    low, middle, high = table[[LOW, MEDIAN, HIGH]]
    return np.asarray((high - middle) / (middle - low))


def _match_df(seen: Floats) -> float:
    """The degrees of freedom at which chi-square is as skewed as the distances."""
    candidates, skews = _skews()
    return float(candidates[np.abs(skews - _skew(seen)).argmin()])


def _pareto(excess: Floats) -> tuple[float, float]:
    """The scale and shape that best fit some quantiles of the excesses, which a few wild rows cannot move."""
    shares = np.array([0.6, 0.4, 0.25, 0.15, 0.08, 0.04])
    shapes = np.linspace(*tuning.TAIL_SHAPES, 50)[:, None]
    scales = np.log(robust.quantiles(excess, *(1 - shares))[:, 0] * shapes / (shares**-shapes - 1))
    best = np.argmin(scales.var(axis=1))
    return float(np.exp(np.average(scales[best], weights=-np.log(shares)))), float(shapes[best, 0])
