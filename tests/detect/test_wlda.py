import doctest

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddwatch import WLDA
from oddwatch.detect.methods.wlda import estimator as wlda
from tests.detect.lda import oracles


@parametrize_with_checks([WLDA(), WLDA(solver="sdp"), WLDA(solver="greedy")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_docstring_example():
    failed, attempted = doctest.testmod(wlda)
    assert attempted
    assert not failed


def test_attributes_describe_the_transform():
    X, y = oracles.classes(0, 4, 6)
    model = WLDA(ridge=0).fit(X, y)
    projected = model.transform(X)
    assert model.components_.shape == (3, 6)
    assert oracles.ratio(projected, y, np.eye(3)) == pytest.approx(model.ratio_)
    spreads = np.var([projected[y == k].mean(axis=0) for k in range(4)], axis=0)
    assert list(spreads) == sorted(spreads, reverse=True)


def test_keeps_apart_a_close_pair_that_lda_merges():
    means = np.array([[0, 0], [0, 6], [60, 3]])
    y = np.repeat([0, 1, 2], 200)
    X = means[y] + np.random.default_rng(0).normal(size=(600, 2))
    assert oracles.ratio(X, y, oracles.lda(X, y, 1)) < 0.1
    assert WLDA(n_components=1).fit(X, y).ratio_ > 25


def test_in_a_searched_pipeline_on_a_data_frame():
    X, y = load_wine(return_X_y=True, as_frame=True)
    y = y.map({0: "barolo", 1: "grignolino", 2: "barbera"})
    pipeline = make_pipeline(StandardScaler(), WLDA(), KNeighborsClassifier(1)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"wlda__n_components": np.arange(1, 3)}, cv=3).fit(X, y)
    assert search.best_score_ > 0.93
    projected = search.best_estimator_[:-1].transform(X)
    assert isinstance(projected, pd.DataFrame)
    assert list(projected.columns) == ["wlda0", "wlda1"]


@pytest.mark.parametrize(
    "settings",
    [{"n_components": 0}, {"n_components": 1.5}, {"solver": "svd"}, {"ridge": -1}, {"ridge": np.nan}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        WLDA(**settings).fit(*oracles.classes(0, 3, 4))
