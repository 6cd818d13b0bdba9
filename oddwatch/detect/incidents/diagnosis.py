"""Which named fault an incident looks like, if any.

WLDA finds the projection in which the two most alike names stay apart, and the nearest case in it proposes
a name. What the projection leaves out could be anything, so the two must also agree across all features.
"""

from collections.abc import Callable, Sequence

import numpy as np

from oddwatch.detect.incidents.trace import SPAN, Trace
from oddwatch.detect.methods.wlda.solve import solve
from oddwatch.detect.rows import Floats, Ints

MOST_ROWS = 200  # only an incident's first rows are compared
SHARED = 0.8  # the share of their features that two incidents need in common
MOST_COLUMNS = 128  # WLDA gets at most this many columns of the signatures
RIDGE = 0.1  # large, because a name may have only a few rows
ALIKE = 0.2  # names closer than this share are merged, or that pair would dominate WLDA's projection
MARGIN = 1.2  # the next name must be this many times further away
AGREEMENT = 0.8  # the least cosine between two signatures
KNEE = 3.0

Projector = Callable[[Floats, Ints], Floats]  # rows and their classes to components x columns


def worst_case(rows: Floats, classes: Ints) -> Floats:
    return solve(rows, classes, None, "auto", RIDGE).components


class Casebook:
    """The named incidents that share enough of these features to be compared."""

    def __init__(
        self, features: Sequence[str], cases: Sequence[tuple[str, Trace]], projector: Projector = worst_case
    ) -> None:
        self._features = features
        cases = [(name, trace) for name, trace in cases if len(trace) and _agree(features, trace.names)]
        self._names = np.array([name for name, _ in cases], dtype=object)
        self._signatures = [signatures(trace, features) for _, trace in cases]
        self._columns = np.arange(2 * len(features))
        self._components: Floats | None = None
        if len(set(self._names)) > 1:
            self._learn(projector)

    def looks_like(self, trace: Trace) -> str | None:
        if not self._signatures or not len(trace):
            return None
        own = signatures(trace, self._features)
        # A fault takes time to unfold, so each case is taken as it was at the same age.
        seen, cases = own.mean(axis=0), np.array([case[: len(own)].mean(axis=0) for case in self._signatures])
        gaps = (cases - seen)[:, self._columns]
        distances = np.linalg.norm(gaps if self._components is None else gaps @ self._components.T, axis=1)
        name: str = self._names[distances.argmin()]
        if distances[self._names != name].min(initial=np.inf) <= MARGIN * distances.min():
            return None
        clear = _beyond_noise(seen, len(own))
        agreement = max(
            _cosine(clear, _beyond_noise(cases[i], min(len(own), len(self._signatures[i]))))
            for i in np.flatnonzero(self._names == name)
        )
        return name if agreement >= AGREEMENT else None

    def _learn(self, projector: Projector) -> None:
        rows = np.concatenate(self._signatures)
        classes = np.repeat(np.unique(self._names, return_inverse=True)[1], list(map(len, self._signatures)))
        means = np.array([rows[classes == k].mean(axis=0) for k in np.unique(classes)])
        self._columns = np.argsort(-np.ptp(means, axis=0), kind="stable")[:MOST_COLUMNS]
        rows = rows[:, self._columns]
        classes = _merge_alike(means[:, self._columns])[classes]
        # With one row to a name there is no spread to learn from, and plain distances serve.
        if 1 < len(np.unique(classes)) < len(np.unique(rows, axis=0)):
            self._components = projector(rows, classes)


def signatures(trace: Trace, features: Sequence[str]) -> Floats:
    """At each row, every feature's level and then its log spread over the last SPAN rows. Calm is 0."""
    _, theirs, ours = np.intersect1d(trace.names, features, return_indices=True)
    deviations = trace.deviations[:MOST_ROWS, theirs]
    # Any move of a feature that stood still counts as a large one.
    least = np.maximum(np.abs(np.nan_to_num(deviations)).max(axis=0) / 20, 1e-30)
    spread, jitter = (
        np.where(unit[theirs] > 0, unit[theirs], least) for unit in (trace.spread, trace.jitter)
    )
    if len(deviations) < MOST_ROWS:
        deviations = deviations[: _fault_length(deviations / spread)]
    found = np.zeros((len(deviations), 2, len(features)))
    for row in range(len(deviations)):
        span = deviations[max(0, row + 1 - SPAN) : row + 1]
        count = np.maximum((~np.isnan(span)).sum(axis=0), 1)
        level = np.nansum(span, axis=0) / count
        squares = np.nansum(((span - level) / jitter) ** 2, axis=0)
        # Add two calm rows as a prior, so that a few rows cannot give an extreme spread.
        calm = np.where(trace.jitter[theirs] > 0, 2, count + 1)
        found[row, 0, ours] = KNEE * np.arcsinh(level / spread / KNEE)
        found[row, 1, ours] = 1.5 * np.log((squares + calm) / (count + 1))
    return found.reshape(len(deviations), -1)


def _fault_length(scores: Floats) -> int:
    """The rows until the fault ended. The incident lasts a few more, which would look like a fall."""
    sizes = np.abs(np.nan_to_num(scores)).max(axis=1, initial=0)
    last = np.flatnonzero(sizes >= sizes[-2 * SPAN :].max() / 3)[-1]
    return max(int(last) + 1, len(sizes) - SPAN)


def _agree(features: Sequence[str], others: Sequence[str]) -> bool:
    return len(set(features) & set(others)) >= max(1, SHARED * max(len(features), len(others)))


def _merge_alike(means: Floats) -> Ints:
    """For each name, the first name with much the same signature."""
    sizes = np.linalg.norm(means, axis=1)
    gaps = np.linalg.norm(means[:, None] - means, axis=2)
    return np.asarray((gaps <= ALIKE * np.minimum(sizes[:, None], sizes)).argmax(axis=1))


def _beyond_noise(signature: Floats, rows: int) -> Floats:
    """The signature, shrunk towards 0 by as much as noise could explain."""
    return np.asarray(np.sign(signature) * (np.abs(signature) - 1 - 1.5 / rows**0.5).clip(0))


def _cosine(a: Floats, b: Floats) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))
