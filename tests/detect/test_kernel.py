import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from oddwatch.detect.methods.ockfd import kernel


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(150, 3))


@pytest.fixture
def new():
    return 2 * np.random.default_rng(1).normal(size=(700, 3))


def gram(A, B, sigma):
    return np.exp(-cdist(A, B, "sqeuclidean") / sigma)


@pytest.mark.parametrize(("sigma", "gamma"), [(0.3, 1), (6, 0.1), (400, 1e-3)])
def test_with_every_row_a_landmark_it_is_the_exact_formula(X, new, sigma, gamma):
    n, K, k = len(X), gram(X, X, sigma), gram(new, X, sigma)
    centring, ridge = np.eye(n) - 1 / n, gamma * np.eye(n)
    kc = (k - K.mean(axis=0)) @ centring
    explained = (kc * np.linalg.solve(centring @ K @ centring + ridge, kc.T).T).sum(axis=1)
    model = kernel.fit(X, X, sigma, gamma)
    expected = n / gamma * (1 - 2 * k.mean(axis=1) + K.mean() - explained)
    np.testing.assert_allclose(model.mahalanobis(new), expected, rtol=1e-5)
    assert model.df == pytest.approx(np.trace(K @ np.linalg.inv(K + ridge)), rel=1e-5)


def test_is_the_mahalanobis_distance_of_explicit_features():
    def features(x):  # exp(-(x - y)^2) is the sum over k of exp(-x^2 - y^2) (2xy)^k / k!
        steps = x * np.sqrt(2 / np.arange(1, 80))
        return np.exp(-(x**2)) * np.hstack([np.ones_like(x), np.cumprod(steps, axis=1)])

    x, grid = np.random.default_rng(0).uniform(-1, 1, (60, 1)), np.linspace(-4, 4, 50)[:, None]
    covariance = np.cov(features(x).T, bias=True) + 0.05 / 60 * np.eye(80)
    offsets = features(grid) - features(x).mean(axis=0)
    expected = (offsets * np.linalg.solve(covariance, offsets.T).T).sum(axis=1)
    np.testing.assert_allclose(kernel.fit(x, x, 1.0, 0.05).mahalanobis(grid), expected, rtol=1e-5)


def test_few_landmarks_give_the_exact_formula_on_the_projected_kernel(X, new):
    landmarks = X[:12]
    root = np.linalg.cholesky(np.linalg.inv(gram(landmarks, landmarks, 4)))
    train, test = gram(X, landmarks, 4) @ root, gram(new, landmarks, 4) @ root
    precision = np.linalg.inv(np.cov(train.T, bias=True) + 0.5 / 150 * np.eye(12))
    inside = cdist(test, train.mean(axis=0)[None], "mahalanobis", VI=precision)[:, 0] ** 2
    outside = 150 / 0.5 * (1 - (test**2).sum(axis=1))
    np.testing.assert_allclose(kernel.fit(X, landmarks, 4, 0.5).mahalanobis(new), inside + outside)


def test_a_sweep_equals_refits(X, new):
    swept = kernel.fit(X, X, 5, 1).sweep(new, np.array([0.01, 3]) / len(X))
    for column, gamma in zip(swept.T, [0.01, 3], strict=True):
        np.testing.assert_allclose(column, kernel.fit(X, X, 5, gamma).mahalanobis(new))


def test_single_rows_score_as_in_a_batch_under_a_wide_kernel(X, new):
    model = kernel.fit(X * [1, 0.1, 0.01], X[:64] * [1, 0.1, 0.01], 1e6, 1e-7)
    new = new * [1, 0.1, 0.01]
    single = [model.mahalanobis(row[None])[0] for row in new]
    np.testing.assert_allclose(single, model.mahalanobis(new), atol=1e-4)


def test_a_large_offset_or_a_wild_landmark_costs_no_precision(X, new):
    expected = kernel.fit(X, X[:30], 5, 1).mahalanobis(new)
    landmarks = np.vstack([X[:30], [1e12, 0, 0]])
    moved = kernel.fit(X + 1e8, landmarks + 1e8, 5, 1).mahalanobis(new + 1e8)
    np.testing.assert_allclose(moved, expected, rtol=1e-5)


@pytest.mark.filterwarnings("error")
def test_far_rows_level_off_above_the_training_rows(X):
    model = kernel.fit(X, X, 0.5, 1)
    far = model.mahalanobis(np.array([[50.0, 0, 0], [1.7e308, -1.7e308, 0]]))
    assert far[0] == pytest.approx(far[1])
    assert far[0] > model.mahalanobis(X).max()


def test_stacked_models_give_what_each_gives_alone(X, new):
    tables, sigmas = np.stack([X, X[::-1] * [1, 2, 0]]), np.reshape([5.0, 300.0], (2, 1, 1))
    together = kernel.fit(tables, tables[:, :20], sigmas, 1 / sigmas).mahalanobis(np.stack([new, new]))
    for own, sigma, found in zip(tables, sigmas.ravel(), together, strict=True):
        np.testing.assert_allclose(found, kernel.fit(own, own[:20], sigma, 1 / sigma).mahalanobis(new), 1e-5)


def test_typical_distance_ignores_repeated_rows(X):
    assert kernel.typical_distance(X) == pytest.approx(np.median(pdist(X, "sqeuclidean")))
    assert kernel.typical_distance(np.array([[0.0]] * 50 + [[3.0]])) == 9
    assert kernel.typical_distance(np.ones((5, 2))) == 1
