import doctest
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddwatch import OCKFD
from oddwatch.detect.methods.ockfd import estimator as ockfd
from oddwatch.detect.methods.ockfd.kernel import typical_distance

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FIXED_SHARE = "expects some rows of clean Gaussian blobs to be marked, as a fixed share would"
EXPECTED_FAILURES = dict.fromkeys(["check_outliers_train", "check_outliers_fit_predict"], FIXED_SHARE)


def gaussian(seed, rows=400, features=5):
    return np.random.default_rng(seed).normal(size=(rows, features))


def with_outliers(X, count, seed=0):
    directions = np.random.default_rng(seed + 100).normal(size=(count, X.shape[1]))
    return np.vstack([X, 8 * directions / np.linalg.norm(directions, axis=1, keepdims=True)])


@parametrize_with_checks([OCKFD()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_docstring_example():
    failed, attempted = doctest.testmod(ockfd)
    assert attempted
    assert not failed


def test_scores_decisions_and_the_plot_agree():
    X = with_outliers(gaussian(0), 4)
    model = OCKFD()
    marks = model.fit_predict(X)
    distances, plot = model.mahalanobis(X), model.quantile_plot_
    np.testing.assert_array_equal(marks, np.where(distances > plot.limit, -1, 1))
    np.testing.assert_array_equal(model.score_samples(X), -distances)
    np.testing.assert_allclose(model.decision_function(X), plot.limit - distances)
    np.testing.assert_array_equal(plot.distances, np.sort(distances))
    assert plot.outliers.sum() == (marks == -1).sum() >= 4
    assert (plot.distances > plot.upper)[plot.outliers].all()


@pytest.mark.parametrize("count", [0, 3, 20])
def test_finds_however_many_outliers_there_are(count):
    marks = np.array([OCKFD().fit_predict(with_outliers(gaussian(s), count, s)) for s in range(3)])
    assert (marks[:, 400:] == -1).all()
    assert (marks[:, :400] == -1).mean() < (0.04 if count else 0.005)


@pytest.mark.parametrize("features", [2, 5, 15])
def test_clean_rows_of_strongly_correlated_features_pass(features):
    X = gaussian(0, 400, features) * np.geomspace(1, 0.01, features)
    assert (OCKFD().fit_predict(X @ np.linalg.qr(gaussian(1, features, features))[0]) == -1).mean() < 0.02


def test_new_clean_rows_pass():
    assert (OCKFD().fit(gaussian(0, 1500)).predict(gaussian(1, 5000)) == -1).mean() < 0.005


def test_the_middle_of_a_ring_is_an_outlier():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 400)
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) * rng.normal(1, 0.08, (400, 1))
    assert list(OCKFD().fit(ring).predict([[0, 0], [0, 1], [0, 2]])) == [-1, 1, -1]


@pytest.mark.parametrize("wild", [1e3, 1e15, 1e99])
def test_a_wild_row_hides_no_other_outlier(wild):
    marks = OCKFD().fit_predict(np.vstack([gaussian(0), [wild, 0, 0, 0, 0], [0, 7, 0, 0, 0]]))
    assert list(marks[-2:]) == [-1, -1]
    assert (marks == -1).sum() < 12


def test_landmarks_approach_and_then_equal_the_exact_model():
    X, new = gaussian(0, 300, 2), gaussian(1, 100, 2)
    exact = OCKFD(4, 0.5, n_landmarks=None).fit(X)
    models = [OCKFD(4, 0.5, n_landmarks=count).fit(X) for count in (10, 100, 300)]
    errors = [np.abs(model.mahalanobis(new) / exact.mahalanobis(new) - 1).mean() for model in models]
    assert errors[0] > 0.01 > errors[1] > errors[2] == 0
    assert models[2].df_ == exact.df_


def test_the_landmark_model_needs_one_number_a_row_to_fit_and_keeps_none():
    def cost(rows):
        X = gaussian(0, rows)
        tracemalloc.start()
        model = OCKFD(10, 1, n_landmarks=64).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, len(pickle.dumps(model))

    (small_peak, small_size), (large_peak, large_size) = cost(10_000), cost(110_000)
    assert large_peak - small_peak < 100_000 * 9
    assert large_size == pytest.approx(small_size, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_rotation_shift_and_row_order_change_nothing(seed):
    rng, X = np.random.default_rng(seed), with_outliers(gaussian(seed, 200), 3)
    moved = X @ np.linalg.qr(rng.normal(size=(5, 5)))[0] + 1000
    before, after = OCKFD().fit(X), OCKFD().fit(rng.permutation(moved))
    np.testing.assert_allclose(after.mahalanobis(moved), before.mahalanobis(X), rtol=1e-4)
    np.testing.assert_array_equal(after.predict(moved), before.predict(X))


def test_constant_and_copied_features_change_nothing():
    X = gaussian(0, 200)
    wider = np.column_stack([X, X, np.full(200, 0.1)])
    np.testing.assert_allclose(
        OCKFD().fit(wider).mahalanobis(wider), OCKFD().fit(X).mahalanobis(X), rtol=1e-4
    )


def test_equal_rows_pass_and_the_one_that_differs_does_not():
    X = np.ones((50, 3))
    assert list(OCKFD().fit(X).predict([[1, 1, 1], [2, 1, 1]])) == [1, -1]
    assert list(np.flatnonzero(OCKFD().fit_predict(np.vstack([X, [2, 1, 1]])) == -1)) == [50]


@pytest.mark.parametrize("shape", [(2, 1), (3, 4), (40, 500)])
def test_few_rows(shape):
    X = gaussian(0, *shape)
    assert list(OCKFD().fit(X).predict([X[0], X[0] + 100])) == [1, -1]


def test_in_a_pipeline_on_a_data_frame():
    frame = pd.DataFrame(with_outliers(gaussian(0), 2) * [1e6, 1, 1, 1e-3, 5], columns=list("abcde"))
    pipeline = make_pipeline(StandardScaler(), OCKFD()).set_output(transform="pandas")
    assert list(pipeline.fit_predict(frame)[-2:]) == [-1, -1]
    assert list(pipeline[-1].feature_names_in_) == list("abcde")


@pytest.mark.parametrize(
    "settings", [{"sigma": 0}, {"sigma": "scale"}, {"gamma": np.nan}, {"n_landmarks": 0}, {"confidence": 99}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must"):
        OCKFD(**settings).fit(gaussian(0))


def test_input_past_the_limits_is_refused():
    with pytest.raises(ValueError, match="10,000 rows can be landmarks"):
        OCKFD(n_landmarks=None).fit(gaussian(0, 10_001))
    with pytest.raises(ValueError, match="values beyond"):
        OCKFD().fit([[0.0], [-1e300]])


def test_faces_with_a_band_over_the_eyes_are_the_only_outliers(data):
    faces = np.load(data / "classes" / "orl-faces.npz")["X"].astype(float)
    painted = faces[[0, 200]]
    painted[:, 19:31, 4:42] = 0
    X = PCA(10, random_state=0).fit_transform(np.vstack([faces, painted]).reshape(402, -1))
    marks = OCKFD(sigma=1000 * typical_distance(X)).fit_predict(X)
    assert list(np.flatnonzero(marks == -1)) == [400, 401]
