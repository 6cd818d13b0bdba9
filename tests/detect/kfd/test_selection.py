import numpy as np
import pytest
from scipy.stats import norm

from oddwatch.detect.methods.ockfd import kernel, normaliser
from oddwatch.detect.methods.ockfd.selection import BLURS, POINTS, SIGMAS, select


def two_clusters(seed, rows, features):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, features)) + 8 * rng.integers(0, 2, (rows, 1))


@pytest.mark.parametrize(("features", "cells"), [(1, 5000), (2, 250)])
@pytest.mark.parametrize(("sigma", "gamma"), [(1, 0.3), (1, 30), (10, 0.1), (100, 0.01), (3000, 0.01)])
def test_the_normaliser_agrees_with_quadrature(features, cells, sigma, gamma):
    X = two_clusters(0, 80, features)
    model, (low, high) = kernel.fit(X, X, sigma, gamma), normaliser.box(X)
    axes = [a + (np.arange(cells) + 0.5) / cells * (b - a) for a, b in zip(low, high, strict=True)]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, features)
    expected = np.log(np.exp(-model.mahalanobis(grid) / 2).mean() * np.prod(high - low))

    sample = normaliser.draw(X, low, high, list(BLURS * X.var()), POINTS, np.random.default_rng(0))
    found, effective = sample.log_integral(model.mahalanobis(sample.points))
    assert effective > 50
    assert found == pytest.approx(expected, abs=3 / np.sqrt(effective))


def test_the_normaliser_finds_a_gaussians_volume_in_twenty_dimensions():
    rng, scales = np.random.default_rng(0), np.geomspace(1, 10, 20)
    X = rng.normal(size=(500, 20)) * scales
    sample = normaliser.draw(X, *normaliser.box(X), list(BLURS), POINTS, rng)
    found, _ = sample.log_integral(((sample.points / scales) ** 2).sum(axis=1))
    assert found == pytest.approx(np.log(np.sqrt(2 * np.pi) * scales).sum(), abs=0.1)


def test_the_best_likelihood_is_near_the_true_densitys():
    X = two_clusters(0, 600, 2)
    truth = np.log((norm.pdf(X).prod(axis=1) + norm.pdf(X - 8).prod(axis=1)) / 2).mean()
    assert select(X).log_likelihoods.max() == pytest.approx(truth, abs=0.1)


def test_clusters_get_a_narrow_kernel_and_a_gaussian_a_wide_one():
    for X, narrow in (two_clusters(0, 300, 2), True), (np.random.default_rng(0).normal(size=(300, 2)), False):
        assert (select(X).sigma < 4 * kernel.typical_distance(X)) == narrow


@pytest.mark.parametrize("fixed", [{"sigma": 7.0}, {"gamma": 0.3}])
def test_a_given_value_is_kept(fixed):
    selection = select(two_clusters(0, 100, 2), **fixed)
    assert fixed.items() <= vars(selection).items()
    assert selection.log_likelihoods.size == len(BLURS if "sigma" in fixed else SIGMAS)


def test_follows_the_unit_and_ignores_order_rotation_and_empty_directions():
    X, rng = two_clusters(0, 200, 3), np.random.default_rng(1)
    turn = np.linalg.qr(rng.normal(size=(6, 3)))[0].T
    before, after = select(X), select(np.column_stack([1000 * rng.permutation(X) @ turn, np.ones(200)]))
    assert (after.sigma, after.gamma) == pytest.approx((1e6 * before.sigma, before.gamma))


def test_ordered_rows_are_held_out_in_stretches():
    walk = np.random.default_rng(0).normal(size=(400, 2)).cumsum(axis=0)
    assert select(walk, ordered=True).log_likelihoods.max() < select(walk).log_likelihoods.max() - 0.5
