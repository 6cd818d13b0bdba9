"""The one-class kernel Fisher discriminant as a scikit-learn outlier detector."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from oddwatch.detect.methods.ockfd import kernel
from oddwatch.detect.methods.ockfd.envelope import quantile_plot
from oddwatch.detect.methods.ockfd.selection import select
from oddwatch.detect.rows import Floats, Ints

MAX_LANDMARKS = 10_000  # a fit holds several matrices of this many squared, at 800 MB each
MAX_VALUE = 1e100  # squared distances must not overflow


class OCKFD(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """One-class kernel Fisher discriminant.

    Fits a Gaussian in the feature space of k(x, y) = exp(-|x - y|^2 / sigma), and plots the rows' squared
    Mahalanobis distances against chi-square quantiles. The run of rows above the plot's envelope at its
    top are the outliers, so no share of them is given in advance.

    Parameters
    ----------
    sigma : float > 0 or "auto", default="auto"
        The kernel's width, as a squared distance. "auto" chooses by cross-validated likelihood.
    gamma : float > 0 or "auto", default="auto"
        The ridge: gamma / n is added to the covariance in feature space. "auto" as for `sigma`.
    n_landmarks : int >= 1 or None, default=512
        How many rows, drawn at random, span the model. None takes all, which is the exact model, with
        memory that grows as the square of the rows. At most 10,000 rows can be landmarks.
    confidence : float in (0, 1), default=0.99
        The envelope's two-sided level at each point.
    random_state : int, RandomState or None, default=0
        Draws the landmarks, the folds and the Monte Carlo points.

    Attributes
    ----------
    sigma_, gamma_ : float
        The values used.
    df_ : float
        Effective degrees of freedom, tr K (K + gamma I)^-1.
    quantile_plot_ : QuantilePlot
        Arrays `quantiles`, `distances`, `line`, `lower`, `upper` and `outliers`, and the `limit`.
    offset_ : float
        Minus the limit: `decision_function` is `score_samples` less this.
    selection_ : Selection or None
        The candidates' `sigmas`, `gammas` and `log_likelihoods`; None if both values were given.
    model_ : KernelModel
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set only when X has column names.

    Notes
    -----
    The kernel treats all features alike: standardise those of unlike scale. The envelope assumes a
    chi-square tail, so it marks clean rows too when tails are heavy, when most rows are equal, or when
    sigma and gamma are set small. Distances level off far from the data, and a large group of like
    outliers is modelled as normal. For a set rate of false alarms on new rows, use `Detector`.

    References
    ----------
    V. Roth, "Outlier Detection with One-class Kernel Fisher Discriminants", NIPS 2004.

    Examples
    --------
    >>> import numpy as np
    >>> from oddwatch import OCKFD
    >>> X = np.random.default_rng(0).normal(size=(300, 5))
    >>> model = OCKFD().fit(X)
    >>> model.predict([[0, 1, 0, -1, 0], [4, 4, -4, 4, 4]])
    array([ 1, -1])
    """

    def __init__(
        self,
        sigma: float | Literal["auto"] = "auto",
        gamma: float | Literal["auto"] = "auto",
        n_landmarks: int | None = 512,
        confidence: float = 0.99,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.sigma = sigma
        self.gamma = gamma
        self.n_landmarks = n_landmarks
        self.confidence = confidence
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Model the rows X, and set the limit from their quantile plot. y is ignored."""
        self._check_settings()
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        if min(len(rows), self.n_landmarks or len(rows)) > MAX_LANDMARKS:
            raise ValueError(f"At most {MAX_LANDMARKS:,} rows can be landmarks. Set n_landmarks to fewer.")
        if max(rows.max(), -rows.min()) > MAX_VALUE:
            raise ValueError(f"X has values beyond {MAX_VALUE:g}. Rescale it, or remove placeholder values.")
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        sigma = None if self.sigma == "auto" else float(self.sigma)
        gamma = None if self.gamma == "auto" else float(self.gamma)
        self.selection_ = None
        if sigma is None or gamma is None:
            self.selection_ = select(rows, sigma=sigma, gamma=gamma, n_landmarks=self.n_landmarks, seed=seed)
            sigma, gamma = self.selection_.sigma, self.selection_.gamma
        landmarks = kernel.choose_landmarks(rows, self.n_landmarks, np.random.default_rng(seed))
        self.model_ = kernel.fit(rows, landmarks, sigma, gamma)
        self.sigma_, self.gamma_, self.df_ = sigma, gamma, self.model_.df
        distances = self.model_.mahalanobis(rows)
        distances.sort()
        self.quantile_plot_ = quantile_plot(distances, self.df_, self.confidence)
        self.offset_ = -self.quantile_plot_.limit
        return self

    def _check_settings(self) -> None:
        for name in ("sigma", "gamma"):
            value = getattr(self, name)
            if not (_between(value, 0, np.inf) or (isinstance(value, str) and value == "auto")):
                raise ValueError(f"{name} must be a positive number or 'auto', not {value!r}.")
        count = self.n_landmarks
        if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
            raise ValueError(f"n_landmarks must be a positive integer or None, not {count!r}.")
        if not _between(self.confidence, 0, 1):
            raise ValueError(f"confidence must lie between 0 and 1, not {self.confidence!r}.")

    def mahalanobis(self, X: ArrayLike) -> Floats:
        """Each row's squared Mahalanobis distance in the kernel's feature space."""
        check_is_fitted(self, "offset_")
        return self.model_.mahalanobis(validate_data(self, X, dtype=np.float64, reset=False))

    def score_samples(self, X: ArrayLike) -> Floats:
        """The negated distances: lower is odder."""
        return -self.mahalanobis(X)

    def decision_function(self, X: ArrayLike) -> Floats:
        """How far inside the limit each row lies; negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Ints:
        """-1 for an outlier, 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _between(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and low < float(value) < high
