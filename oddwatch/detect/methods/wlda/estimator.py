"""Worst-case linear discriminant analysis as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from oddwatch.detect.methods.wlda.solve import RIDGE, solve
from oddwatch.detect.rows import Floats


class WLDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Worst-case linear discriminant analysis.

    Finds the orthonormal projection with the greatest ratio J of the squared distance between the two
    closest class means to the variance of the widest class. LDA averages both, and so may let two classes
    overlap in order to push the others further apart.

    Parameters
    ----------
    n_components : int or None, default=None
        From 1 to the number of directions in which the rows vary. None is one fewer than the classes,
        or that number if it is smaller.
    solver : {"auto", "lp", "sdp", "greedy", "two_class"}, default="auto"
        "lp" solves the semidefinite relaxation with linear programs and eigenvectors, "sdp" with cvxpy.
        "greedy" finds one component at a time with cone programs, and takes its bound from "lp".
        "two_class" is exact, for two classes and one component; "auto" is that where it applies, else "lp".
        All work in the rows' span, and all finish with a local search if J is short of the bound.
    ridge : float >= 0, default=1e-6
        Each class's covariance gains `ridge` times the mean within-class variance on its diagonal.
        0 is the paper's problem, which is unbounded when there are fewer rows than features.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, in falling order of the class means' spread.
    ratio_ : float
        J of `components_`, ridge included. Never below J of LDA's or trace-ratio LDA's subspace.
    bound_ : float
        The relaxation's optimum, from above and to within 0.1%. No projection of the rows' span has a
        greater J, and the best may fall short of it.
    mean_ : ndarray of shape (n_features,)
        The mean row, which `transform` subtracts.
    classes_ : ndarray of shape (n_classes,)
    solver_ : str
        The solver that ran.
    n_iter_ : int
        Steps taken on the relaxation.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set only when X has column names.

    Notes
    -----
    Unlike LDA, the result depends on the features' units: standardise those of unlike scale. One pair of
    classes with nearly the same mean decides the whole projection, so merge such classes first. `fit`
    raises ValueError if two means are equal, and RuntimeError if a solver fails.

    References
    ----------
    Y. Zhang and D.-Y. Yeung, "Worst-Case Linear Discriminant Analysis", NIPS 2010.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oddwatch import WLDA
    >>> X, y = load_iris(return_X_y=True)
    >>> wlda = WLDA().fit(X, y)
    >>> wlda.transform(X).shape
    (150, 2)
    >>> wlda.ratio_ > 0.99 * wlda.bound_
    True
    """

    def __init__(self, n_components: int | None = None, solver: str = "auto", ridge: float = RIDGE) -> None:
        self.n_components = n_components
        self.solver = solver
        self.ridge = ridge

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the projection for rows X with class labels y."""
        rows, labels = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(labels)
        projection = solve(rows, labels, self.n_components, self.solver, self.ridge)
        self.classes_ = np.unique(labels)
        self.mean_ = rows.mean(axis=0)
        self.components_ = projection.components
        self.ratio_, self.bound_ = projection.ratio, projection.bound
        self.solver_, self.n_iter_ = projection.solver, projection.steps
        self._n_features_out = len(projection.components)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """The centred rows' coordinates on the components."""
        check_is_fitted(self, "components_")
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray((rows - self.mean_) @ self.components_.T)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
