"""An entity's operating regimes, from labels or from the rows, and the WLDA projection that parts them."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from oddwatch.detect import robust
from oddwatch.detect.clock import DAY
from oddwatch.detect.history import History
from oddwatch.detect.rows import Bools, Floats, Ints

MOST_REGIMES = 12
FEWEST_ROWS = 10  # in a labelled regime; also the shortest mean stay in a regime that is found
SAMPLE = 2000
CLUSTERS = 8
VALLEY = 0.1  # two clusters are apart when rows are this much thinner between them than at either
PRESENCE = 0.4  # a regime's visits times its share of the rows, its longest visit left out
CLOCKWORK = 0.25  # regimes that differ from yesterday's this much less often than by chance are a habit
RIDGE = 0.01


@dataclass(frozen=True, eq=False)
class Regimes:
    labels: tuple[str, ...]  # empty for regimes that were found
    centres: Floats  # regimes x features
    units: Floats  # each feature's noise within a regime
    projection: Floats  # features x rank; no columns when there is nothing to part

    def project(self, values: Floats) -> Floats:
        return np.asarray(robust.fill((values - self.centres[0]) / self.units, 0) @ self.projection)

    def assign(self, values: Floats, labels: NDArray[np.object_]) -> Ints:
        """Each row's regime: that of its label if it is known, or else the nearest in the projection."""
        if len(self.centres) == 1:
            return np.zeros(len(values), np.int64)
        # Against each centre in turn, so that an empty cell counts for none of them.
        offsets = (robust.fill((values - centre) / self.units, 0) for centre in self.centres)
        regime = np.argmin([((offset @ self.projection) ** 2).sum(axis=1) for offset in offsets], axis=0)
        for number, label in enumerate(self.labels):
            regime[labels == label] = number
        return np.asarray(regime)


def find_regimes(values: Floats, history: History, seed: int) -> Regimes:
    """Regimes by label, or else those that the rows show, or else one for all rows."""
    found = _labelled(values, history.labels)
    if found is None and history.purpose.ordered:
        found = _discover(values, history.times, np.random.default_rng(seed))
    width = values.shape[1]
    centre = robust.fill(robust.median(values[history.normal]), 0)
    return found or Regimes((), centre[None], np.ones(width), np.empty((width, 0)))


def _labelled(values: Floats, labels: NDArray[np.object_]) -> Regimes | None:
    names, counts = np.unique([label for label in labels if label is not None], return_counts=True)
    common = sorted(str(names[i]) for i in np.argsort(-counts)[:MOST_REGIMES] if counts[i] >= FEWEST_ROWS)
    if len(common) < 2:
        return None
    classes = np.select([labels == name for name in common], list(range(len(common))), -1)
    return _separate(values[classes >= 0], classes[classes >= 0], tuple(common))


def _discover(values: Floats, times: Ints, rng: np.random.Generator) -> Regimes | None:
    """Clusters with empty space between them, which the entity stays in and comes back to."""
    centred = values - robust.median(values)
    reach = robust.quantile(np.abs(centred), 0.99)
    noise = np.maximum(robust.median(np.abs(np.diff(values, axis=0))), reach / 30)
    points = centred.clip(-reach, reach) / np.where(noise > 0, noise, np.inf)
    whole = np.isnan(points).mean(axis=1) < 0.5
    if whole.sum() < 10 * FEWEST_ROWS:
        return None
    points, values, times = robust.carry_forward(points, 0)[whole], values[whole], times[whole]

    sample = points[rng.permutation(len(points))[:SAMPLE]]
    centres = _cluster(sample, rng)
    cluster = _join(sample, centres)[_nearest(points, centres)]
    real = _real(cluster)
    keep = real[cluster]
    if real.sum() < 2 or keep.mean() < 0.8 or _follows_clock(cluster[keep], times[keep]):
        return None
    return _separate(values[keep], np.unique(cluster[keep], return_inverse=True)[1], ())


def _real(cluster: Ints) -> Bools:
    """The clusters that the entity stays in, and comes back to often or for long."""
    entered = np.flatnonzero(np.diff(cluster, prepend=-1))
    lengths = np.diff(entered, append=len(cluster))
    real = np.bincount(cluster) >= FEWEST_ROWS * np.bincount(cluster[entered])
    # A stray row or two in another cluster does not end a visit.
    lasting = lengths >= FEWEST_ROWS / 2
    stays, lengths = cluster[entered[lasting]], lengths[lasting]
    starts = np.flatnonzero(np.diff(stays, prepend=-1))
    for k in np.flatnonzero(real):
        visits = np.add.reduceat(lengths, starts)[stays[starts] == k]
        real[k] = len(visits) * (visits.sum() - visits.max(initial=0)) >= PRESENCE * len(cluster)
    return real


def _nearest(points: Floats, centres: Floats) -> Ints:
    return np.asarray(np.argmin((centres**2).sum(axis=1) - 2 * points @ centres.T, axis=1))


def _cluster(points: Floats, rng: np.random.Generator) -> Floats:
    """k-means, with more clusters than there are likely to be regimes."""
    centres = points[:1]
    gaps = ((points - centres[0]) ** 2).sum(axis=1)
    while len(centres) < CLUSTERS and gaps.any():
        centres = np.vstack([centres, points[rng.choice(len(points), p=gaps / gaps.sum())]])
        gaps = np.minimum(gaps, ((points - centres[-1]) ** 2).sum(axis=1))
    for _ in range(10):
        member = _nearest(points, centres) == np.arange(len(centres))[:, None]
        member = member[member.any(axis=1)]
        centres = member @ points / member.sum(axis=1, keepdims=True)
    return centres


def _join(points: Floats, centres: Floats) -> Ints:
    """A group for each cluster: clusters with no valley between them share one."""
    cluster, group = _nearest(points, centres), np.arange(len(centres))
    sizes, pairs = np.bincount(cluster, minlength=len(centres)).clip(1), []
    for a, b in combinations(range(len(centres)), 2):
        line = centres[b] - centres[a]
        along = (points[(cluster == a) | (cluster == b)] - centres[a]) @ line / (line @ line)
        at_a, between, at_b = ((np.abs(along - place) < 1 / 6).sum() for place in (0, 0.5, 1))
        pairs.append((between, a, b, at_a / sizes[a], at_b / sizes[b]))
    for between, a, b, at_a, at_b in sorted(pairs, reverse=True):
        # By each group's largest cluster, so that a few stray rows cannot bridge a valley.
        if between > VALLEY * min(
            at_a * sizes[group == group[a]].max(), at_b * sizes[group == group[b]].max()
        ):
            group[group == group[b]] = group[a]
    return group


def _follows_clock(cluster: Ints, times: Ints) -> bool:
    chance = 1 - ((np.bincount(cluster) / len(cluster)) ** 2).sum()
    for lag in (DAY, 7 * DAY):
        earlier = np.searchsorted(times, times - lag).clip(0, len(times) - 1)
        paired = np.abs(times - lag - times[earlier]) < DAY / 96
        whole_turn = paired.any() and np.ptp(times[paired]) >= 0.9 * lag
        if whole_turn and (cluster != cluster[earlier])[paired].mean() < CLOCKWORK * chance:
            return True
    return False


def _separate(values: Floats, classes: Ints, labels: tuple[str, ...]) -> Regimes:
    from oddwatch.detect.lda.solve import SolverError, solve

    centres = np.array([robust.median(values[classes == k]) for k in range(classes.max() + 1)])
    centres = robust.fill(centres, robust.fill(robust.median(values), 0))
    within = values - centres[classes]
    units = np.maximum(robust.spread(within), np.ptp(centres, axis=0) / 100)
    units = np.where(units > 0, units, np.inf)
    means = (centres - centres[0]) / units

    # WLDA has no answer when two classes share a mean, so such classes count as one.
    gaps = np.linalg.norm(means[:, None] - means, axis=2)
    merged = np.argmax(gaps < 0.5, axis=1)[classes]
    points = means[classes] + robust.fill(within / units, 0).clip(-5, 5)
    try:
        projection = solve(points, merged, ridge=RIDGE).components.T
    except (ValueError, SolverError):
        # One class is left, or none has any spread: the line through each pair of centres serves.
        _, sizes, axes = np.linalg.svd(means, full_matrices=False)
        projection = axes[sizes > 0.5].T
    return Regimes(labels, centres, units, projection)
