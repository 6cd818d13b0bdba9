"""From held-out scores to probabilities: the chi-square line, or a fitted tail where that is heavier."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from oddwatch.detect.rows import Floats

PLOTTED = 100
BAND = 2.58  # standard errors: a 99% envelope
TAIL_SHARE = 0.1
TAIL_ROWS = 10
INDEPENDENT_ROWS = 40  # scores of unrelated rows are taken as they are, up to this many from the top
YOUTH = 200  # with only this many rows, the tail is taken to be twice as long
HEAVIEST = 0.5  # the tail's Pareto shape, at most
FAINTEST = 600.0  # -log p beyond which probabilities underflow, and chi-square grows in a straight line


@dataclass(frozen=True, eq=False)
class Envelope:
    """A rising table from score to surprise (-log p) and to chi-square with `df` degrees of freedom."""

    df: int
    scores: Floats
    surprises: Floats
    chi2: Floats
    heavy: bool  # at one row in a thousand, the fitted tail lies above the line
    plot: Floats  # columns: chi-square quantile, held-out score, line, standard error

    def __call__(self, scores: Floats) -> tuple[Floats, Floats]:
        """chi2 and p."""
        both = np.interp(scores, self.scores, self.chi2 + 1j * self.surprises)  # one search serves both
        return both.real, np.exp(-both.imag)

    def limit(self, rate: float) -> float:
        """The chi2 that a share `rate` of normal rows exceed."""
        return float(np.interp(-np.log(rate), self.surprises, self.chi2))


def fit_envelope(held_out: Floats, df: int, independent: bool) -> Envelope:
    count = len(held_out)
    # Ties, as among constant features, would give one score many probabilities.
    ordered = np.sort(held_out) + np.linspace(1e-6, 2e-6, count)
    ranks = np.unique(np.geomspace(1, count, PLOTTED).round().astype(int))[::-1]
    above, seen = (ranks - 0.5) / count, ordered[count - ranks]

    shape_df = _match_df(ordered)
    expected = special.chdtri(shape_df, above)
    body = np.linspace(0.95, 0.01, 48)
    slope, intercept = _huber_line(special.chdtri(shape_df, body), np.quantile(ordered, 1 - body))
    line = intercept + slope * expected
    error = slope * np.sqrt(above * (1 - above) / count) / _density(shape_df, expected)

    share = min(TAIL_SHARE, INDEPENDENT_ROWS / count) if independent else TAIL_SHARE
    share = min(0.5, max(share, TAIL_ROWS / count))
    shares = np.concatenate([np.linspace(1, 0.5, 20, endpoint=False), np.geomspace(0.5, share, 20)])
    shares = np.unique(shares)[::-1]
    known = np.quantile(ordered, 1 - shares)
    start = known[-1]
    beyond = max(start, 0.1) * np.geomspace(1e-3, 1e12, 200)
    scale, shape = _pareto(ordered[ordered > start] - start)
    by_tail = np.log1p(shape * beyond / scale) / shape
    by_line = _surprise(shape_df, special.chdtri(shape_df, share) + beyond / slope) + np.log(share)
    # A table's narrow kernel levels off, so its scores never come near the line.
    further = by_tail if independent else np.minimum(by_tail, by_line)
    heavy = bool(
        (by_tail < by_line)[np.searchsorted(further, np.log(share / 0.001)).clip(max=len(beyond) - 1)]
    )

    surprises = np.concatenate([[0], 1e-3 - np.log(shares), 1e-3 + further - np.log(share)])
    chi2 = special.chdtri(df, np.exp(-np.minimum(surprises, FAINTEST))) + 2 * (surprises - FAINTEST).clip(0)
    # Few rows say little about the tail, and less about what is still to come.
    scores = np.concatenate([[0], known, start + beyond * (1 + (YOUTH / count) ** 1.5)])
    return Envelope(df, scores, surprises, chi2, heavy, np.column_stack([expected, seen, line, error]))


def _match_df(ordered: Floats) -> float:
    """The degrees of freedom at which chi-square is as skewed as the scores."""
    shares = np.array([0.9, 0.5, 0.03])
    candidates = np.geomspace(1, 2000, 60)
    low, middle, high = special.chdtri(candidates, shares[:, None])
    a, b, c = np.quantile(ordered, 1 - shares)
    return float(candidates[np.argmin(np.abs((high - middle) / (middle - low) - (c - b) / (b - a)))])


def _huber_line(x: Floats, y: Floats) -> tuple[float, float]:
    weights = np.ones(len(x))
    for _ in range(8):
        slope, intercept = np.polyfit(x, y, 1, w=np.sqrt(weights))
        misses = np.abs(y - intercept - slope * x) + 1e-12
        weights = np.minimum(1, 2 * np.median(misses) / misses)
    return max(float(slope), 1e-3), float(intercept)


def _density(df: float, x: Floats) -> Floats:
    return np.asarray(np.exp((df / 2 - 1) * np.log(x / 2) - x / 2 - special.gammaln(df / 2)) / 2)


def _surprise(df: float, x: Floats) -> Floats:
    edge = special.chdtri(df, np.exp(-FAINTEST))
    return np.asarray((x - edge).clip(0) / 2 - np.log(special.chdtrc(df, np.minimum(x, edge))))


def _pareto(excess: Floats) -> tuple[float, float]:
    """The scale and shape that best fit some quantiles of the excesses, which a few wild rows cannot move."""
    shares = np.array([0.6, 0.4, 0.25, 0.15, 0.08, 0.04])
    shapes = np.linspace(0.001, HEAVIEST, 50)[:, None]
    scales = np.log(np.quantile(excess, 1 - shares) * shapes / (shares**-shapes - 1))
    best = np.argmin(scales.var(axis=1))
    return float(np.exp(np.average(scales[best], weights=-np.log(shares)))), float(shapes[best, 0])
