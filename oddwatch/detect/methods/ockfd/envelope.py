"""The paper's test for outliers: a chi-square quantile plot, a robust line and a band around it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2, norm

from oddwatch.detect.robust import huber_line
from oddwatch.detect.rows import Floats, Ints

MAX_POINTS = 2000


@dataclass(frozen=True, eq=False)
class QuantilePlot:
    """Draw `distances`, `line`, `lower` and `upper` against `quantiles`.

    Past 2,000 rows the points are thinned, least at the top; `limit` still comes from every row.
    """

    quantiles: Floats
    distances: Floats  # ascending
    lower: Floats
    upper: Floats
    intercept: float
    slope: float
    limit: float  # greater distances are outliers

    @property
    def line(self) -> Floats:
        return self.intercept + self.slope * self.quantiles

    @property
    def outliers(self) -> NDArray[np.bool_]:
        return self.distances > self.limit


def quantile_plot(ordered: Floats, df: float, confidence: float) -> QuantilePlot:
    """The plot of ascending squared distances, with a band that holds each with the given confidence."""
    df = max(df, 1.0)  # below this the lowest quantiles underflow
    n = len(ordered)
    points = min(n, MAX_POINTS)

    def quantiles(ranks: Ints) -> Floats:
        return np.asarray(chi2.ppf((ranks + 0.5) / n, df))

    even = np.linspace(0, n - 1, points).round().astype(np.int64)
    intercept, slope = (part.item() for part in huber_line(quantiles(even), ordered[even]))

    def band(ranks: Ints) -> tuple[Floats, Floats]:
        p, z = (ranks + 0.5) / n, quantiles(ranks)
        reach = norm.ppf((1 + confidence) / 2) * slope * np.sqrt(p * (1 - p) / n) / chi2.pdf(z, df)
        return intercept + slope * z - reach, intercept + slope * z + reach

    # Clean rows stray from the band in its body too, so only the unbroken run at the top counts.
    inside = 0
    for end in range(n, 0, -MAX_POINTS):
        ranks = np.arange(max(end - MAX_POINTS, 0), end)
        if len(below := ranks[ordered[ranks] <= band(ranks)[1]]):
            inside = int(below[-1])
            break
    first = min(inside + 1, n - 1)
    at_first, at_top = band(np.array([first, n - 1]))[1]
    # Any limit below the first outlier marks the same rows. One higher in the gap spares new rows.
    limit = max(ordered[inside], at_first, min(at_top, (at_first + ordered[first]) / 2))
    limit += 1e-9 * (1 + limit)  # so that rounding cannot split equal rows when the band has no width

    skipped = (np.linspace(0, 1, points) ** 4 * (n - points)).round().astype(np.int64)
    shown = (n - 1 - np.arange(points) - skipped)[::-1]
    return QuantilePlot(quantiles(shown), ordered[shown], *band(shown), intercept, slope, float(limit))
