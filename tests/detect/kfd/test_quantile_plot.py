import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.stats import chi2

from oddwatch.detect.methods.ockfd.envelope import quantile_plot
from oddwatch.detect.robust import huber_line


def ideal(n, df=5):
    return chi2.ppf((np.arange(n) + 0.5) / n, df)


def test_exact_quantiles_lie_on_the_line():
    plot = quantile_plot(2 + 3 * ideal(300), 5, 0.99)
    assert (plot.intercept, plot.slope) == pytest.approx((2, 3))
    np.testing.assert_allclose(plot.line, plot.distances)
    assert not plot.outliers.any()
    assert plot.limit == pytest.approx(plot.upper[-1])


def test_the_band_holds_simulated_order_statistics_at_its_confidence():
    plot = quantile_plot(3 * ideal(400), 5, 0.9)
    simulated = np.sort(3 * np.random.default_rng(0).chisquare(5, (2000, 400)))
    held = ((plot.lower <= simulated) & (simulated <= plot.upper)).mean(axis=0)
    np.testing.assert_allclose(held[10:-10], 0.9, atol=0.03)


def test_the_line_minimises_hubers_loss():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 10, 200)
    y = 1 + 2 * x + rng.normal(size=200) + 500 * (x > 9.5)
    line = np.ravel(huber_line(x, y))
    knee = 1.345 * np.median(np.abs(y - line[0] - line[1] * x)) / 0.67449
    fit = least_squares(lambda p: y - p[0] - p[1] * x, [0, 0], loss="huber", f_scale=knee, ftol=1e-14)
    assert line == pytest.approx(fit.x, abs=1e-3)
    assert line[1] == pytest.approx(2, abs=0.15)


def test_only_the_top_run_counts():
    distances = ideal(1000)
    distances[600:700] = distances[700]
    distances[-3:] += 50
    plot = quantile_plot(distances, 5, 0.99)
    assert (plot.distances > plot.upper)[600:700].any()
    assert list(np.flatnonzero(plot.outliers)) == [997, 998, 999]
    assert plot.limit == pytest.approx(plot.upper[-1])


@pytest.mark.parametrize("count", [0, 7, 4500])
def test_a_thinned_plot_takes_its_limit_from_every_row(count):
    distances = ideal(100_000)
    distances[len(distances) - count :] += 100
    plot = quantile_plot(distances, 5, 0.99)
    assert (distances > plot.limit).sum() == count
    assert len(np.unique(plot.quantiles)) == 2000
    np.testing.assert_array_equal(plot.distances[-20:], distances[-20:])
    assert plot.distances[0] == distances[0]
