"""An entity's operating regimes, from labels or clusters, and the WLDA projection that separates them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY, WEEK
from oddwatch.detect.expected.cycles import find_cycles
from oddwatch.detect.expected.units import ROUNDING
from oddwatch.detect.rows import Bools, Floats, Ints, Labels
from oddwatch.detect.training import Training

PLOTTED_ROWS = 300
FAR = 1e3  # a cell's distance from a centre is capped at this many spreads


@dataclass(frozen=True, eq=False)
class Regimes:
    centres: Floats  # entities x features x regimes
    units: Floats  # each feature's noise within a regime
    projection: Floats  # entities x rank x features; rank is 0 if there is nothing to separate
    # 1 or -1, opposite for regimes that are neighbours in a feature. A row between two regimes is above
    # one and below the other. Multiplying by this gives both deviations one sign, so that they add up.
    sides: Floats

    @classmethod
    def single(cls, entities: int, width: int) -> Regimes:
        ones = np.ones((entities, width, 1), "f4")
        return cls(0 * ones, ones, np.empty((entities, 0, width), "f4"), ones)

    def offsets(self, values: Floats, regime: int) -> Floats:
        """Offsets from one regime's centre, in `units`. An empty cell gives 0, and so favours no regime."""
        return robust.fill((values - self.centres[..., regime, None]) / self.units, 0).clip(-FAR, FAR)

    def assign(self, values: Floats, labelled: Ints) -> Ints:
        """Each row's regime: that of its label if it is known, or else the nearest in the projection."""
        count = self.centres.shape[-1]
        if count == 1:
            return np.zeros(labelled.shape, np.int64)
        points = (self.projection @ self.offsets(values, number) for number in range(count))
        gaps = [(point**2).sum(axis=1, keepdims=True) for point in points]
        return np.where(labelled < 0, np.argmin(gaps, axis=0), labelled)

    def assign_cells(self, values: Floats, labelled: Ints, before: Ints) -> Ints:
        """For each cell, the regime that the rest of its row shows, or else that of the row `before`."""
        if self.centres.shape[-1] == 1:
            return before
        axes, gaps = self.projection, []
        for number in range(self.centres.shape[-1]):
            offsets = self.offsets(values, number).astype(float)
            point = axes @ offsets
            own = offsets * (2 * axes.mT @ point - offsets * (axes**2).sum(axis=1)[..., None])
            gaps.append((point**2).sum(axis=1, keepdims=True) - own + tuning.MARGIN**2 * (before != number))
        return np.where(labelled < 0, np.argmin(gaps, axis=0), labelled)

    def plane(self, values: Floats, regime: Ints) -> Floats:
        """Some rows' x, y and regime, to draw. A projection with one axis is drawn against time."""
        values, regime = robust.some(values, PLOTTED_ROWS), robust.some(regime, PLOTTED_ROWS)
        order = np.broadcast_to(np.linspace(0, 1, regime.shape[-1]), regime.shape)
        points = np.concatenate([self.projection @ self.offsets(values, 0), order], axis=1)
        return np.concatenate([points[:, :2], regime], axis=1)


class Found(NamedTuple):
    regimes: Regimes  # of one entity
    labels: tuple[str, ...]  # empty for regimes that the rows showed


def of_regime(table: Floats, regime: Ints) -> Floats:
    """From entities x features x regimes, the value for each cell."""
    return table if table.shape[-1] == 1 else np.take_along_axis(table, regime, axis=-1)


def named_regimes(known: Sequence[tuple[str, ...]], labels: Sequence[Labels]) -> Ints:
    """Entities x 1 x rows: which of its entity's `known` labels each row has, or -1."""
    found = np.full((len(labels), 1, len(labels[0])), -1)
    for entity, names in enumerate(known):
        for number, name in enumerate(names):
            found[entity, 0, labels[entity] == name] = number
    return found


def find_regimes(values: Floats, training: Training, seed: int) -> Found | None:
    """One entity's regimes: by label, or else those that its rows show."""
    found = _by_label(values, training.labels) if np.count_nonzero(training.labels) else None
    if found is None and training.purpose.ordered and training.count >= tuning.STRUCTURE_ROWS:
        found = _discover(values, training, seed)
    return found


def _by_label(values: Floats, labels: Labels) -> Found | None:
    counts = Counter(labels.tolist())
    del counts[None]
    common = sorted(
        name for name, rows in counts.most_common(tuning.MOST_REGIMES) if rows >= tuning.FEWEST_ROWS
    )
    if len(common) < 2:
        return None
    return _separate([values[:, labels == name] for name in common], tuple(common))


def _discover(values: Floats, training: Training, seed: int) -> Found | None:
    """Clusters with empty space between them, which the entity stays in and comes back to."""
    some, following = (robust.some(part, tuning.SAMPLE // 2) for part in (values[:, :-1], values[:, 1:]))
    reach = robust.quantiles(np.abs(some), 0.99)[0]
    noise = np.maximum(robust.median(np.abs(following - some)), reach / 30)
    noise = np.where(noise > 0, noise, np.inf)

    def scaled(part: Floats) -> Floats:
        points = part.clip(-reach, reach) / noise
        return robust.fill(robust.hold(points, np.isnan(points), points[:, :1])[:, 1:], 0).T

    points = scaled(some)
    centres = _cluster(points, seed)
    groups = _join(points, centres)
    if (groups == groups[0]).all():
        return None
    cluster = groups[_nearest(scaled(values), centres)]
    real = _real(cluster, training)
    keep = real[cluster]
    if real.sum() < 2 or keep.mean() < tuning.COVERED or _follows_clock(cluster, training):
        return None
    return _separate([values[:, cluster == k] for k in np.flatnonzero(real)], ())


def _real(cluster: Ints, training: Training) -> Bools:
    """The clusters that the entity stays in, and comes back to often or for long, other than as a fault."""
    entered = np.flatnonzero(np.diff(cluster, prepend=-1))
    lengths = np.diff(entered, append=len(cluster))
    sizes = np.bincount(cluster)
    real = sizes >= tuning.FEWEST_ROWS * np.bincount(cluster[entered])
    # A young model pages for each regime that it has yet to meet, so its incidents prove nothing.
    young = training.positions * training.step < tuning.YOUTH_SPAN
    real &= (np.bincount(cluster, training.normal.all(axis=0)) > sizes / 2) | (
        np.bincount(cluster, young) >= tuning.FEWEST_ROWS
    )
    # A stray row or two in another cluster does not end a visit.
    lasting = lengths >= tuning.FEWEST_ROWS / 2
    stays, lengths = cluster[entered[lasting]], lengths[lasting]
    starts = np.flatnonzero(np.diff(stays, prepend=-1))
    for k in np.flatnonzero(real):
        visits = np.add.reduceat(lengths, starts)[stays[starts] == k]
        real[k] = len(visits) * (visits.sum() - visits.max(initial=0)) >= tuning.PRESENCE * len(cluster)
    return real


def _nearest(points: Floats, centres: Floats) -> Ints:
    from scipy.cluster.vq import vq  # here, since it is large, and only a refit needs it

    return np.asarray(vq(points, centres, check_finite=False)[0])


def _cluster(points: Floats, seed: int) -> Floats:
    """k-means, with more clusters than there are likely to be regimes."""
    from scipy.cluster.vq import kmeans, kmeans2

    count = min(tuning.CLUSTERS, len(np.unique(points.sum(axis=1).round(2))))
    # Only kmeans2 starts from rows that lie far apart, and only kmeans drops a cluster that has emptied.
    start = kmeans2(points, count, 1, minit="++", check_finite=False, seed=seed)[0]
    return np.asarray(kmeans(points, start, thresh=0.02, check_finite=False)[0] if count > 1 else start)


def _join(points: Floats, centres: Floats) -> Ints:
    """A group for each cluster: clusters with no valley between them share one."""
    cluster, group = _nearest(points, centres), np.arange(len(centres))
    if len(centres) == 1:
        return group
    sizes = np.bincount(cluster, minlength=len(centres)).clip(1)
    a, b = np.array(list(combinations(group, 2))).T
    lines = centres[b] - centres[a]
    lengths = np.vecdot(lines, lines)[:, None].clip(1e-30)
    along = (lines @ points.T - np.vecdot(lines, centres[a])[:, None]) / lengths
    along[(cluster != a[:, None]) & (cluster != b[:, None])] = np.inf
    at_a, between, at_b = ((np.abs(along - place) < 1 / 6).sum(axis=1) for place in (0, 0.5, 1))
    for i in np.argsort(-between, kind="stable"):
        ours, theirs = group == group[a[i]], group == group[b[i]]
        # By each group's largest cluster, so that a few stray rows cannot bridge a valley.
        peaks = at_a[i] / sizes[a[i]] * sizes[ours].max(), at_b[i] / sizes[b[i]] * sizes[theirs].max()
        if between[i] > tuning.VALLEY * min(peaks):
            group[theirs] = group[a[i]]
    return group


def _follows_clock(cluster: Ints, training: Training) -> bool:
    """Whether the clusters repeat with a cycle. If so they are a habit, and not regimes."""
    times, cycles = training.times, find_cycles(cluster[None].astype("f4"), training)
    chance = 1 - ((np.bincount(cluster) / len(cluster)) ** 2).sum()
    for lag in (DAY, WEEK, *(length for length, _ in cycles)):
        earlier = np.searchsorted(times, times - lag).clip(0, len(times) - 1)
        paired = np.abs(times - lag - times[earlier]) < tuning.JOB_SLOT
        whole_turn = paired.any() and np.ptp(times[paired]) >= 0.9 * lag
        if whole_turn and (cluster != cluster[earlier])[paired].mean() < chance / tuning.MARGIN:
            return True
    return False


def _separate(classes: list[Floats], labels: tuple[str, ...]) -> Found:
    classes = [robust.some(part, tuning.SAMPLE // 4) for part in classes]
    which = np.repeat(np.arange(len(classes)), [part.shape[1] for part in classes])
    centres = robust.fill(np.hstack([robust.median(part) for part in classes]), 0)
    within = np.hstack(classes) - centres[:, which]
    units = np.maximum(robust.spread(within), np.ptp(centres, axis=1, keepdims=True) / 100)
    units = np.where(units > ROUNDING, units, np.inf)
    means = ((centres - centres[:, :1]) / units).T.astype(float)

    # WLDA has no answer when two classes share a mean, so such classes count as one.
    gaps = np.linalg.norm(means[:, None] - means, axis=2)
    merged = np.argmax(gaps < tuning.SAME, axis=1)[which]
    points = means[which] + robust.fill(within / units, 0).clip(-5, 5).T
    # WLDA gets only the features that differ most, so that its cost does not grow with their number.
    chosen = np.argsort(-np.ptp(means, axis=0), kind="stable")[: tuning.MOST_PARTING]
    axes = _axes(points[:, chosen], merged)
    if axes is None:
        # One class is left, or none has any spread: the line through each pair of centres serves.
        _, sizes, axes = np.linalg.svd(means[:, chosen], full_matrices=False)
        axes = axes[sizes > tuning.SAME]
    projection = np.zeros((len(axes), len(units)), "f4")
    projection[:, chosen] = axes
    sides = np.ones_like(centres) if labels else _sides(centres / units)
    return Found(Regimes(centres[None], units[None], projection[None], sides[None]), labels)


def _sides(levels: Floats) -> Floats:
    order = np.argsort(levels)
    levels = np.take_along_axis(levels, order, axis=1)
    rank = (np.diff(levels, prepend=levels[:, :1]) > tuning.LEAST_WIDTH).cumsum(axis=1)
    return np.take_along_axis(1 - 2 * (rank % 2), order.argsort(), axis=1).astype("f4")


def _axes(points: Floats, classes: Ints) -> Floats | None:
    from oddwatch.detect.methods.wlda.solve import SolverError, solve

    try:
        return solve(points, classes, ridge=tuning.WLDA_RIDGE).components
    except ValueError, SolverError:
        return None
