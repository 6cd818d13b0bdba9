"""The arrays that pass between the engine and detection."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Labels = NDArray[np.object_]

SHARED_NAMES = 256  # longer lists are not cached, since ever-changing features would fill memory


@dataclass(slots=True)
class Rows:
    """One entity's rows, in the order in which they arrived."""

    times: Ints  # microseconds since 1970, UTC
    names: tuple[str, ...]
    values: Floats  # rows x names; NaN is an empty cell
    labels: NDArray[np.object_]  # str, or None where a row has no label

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: Any) -> Rows:
        return Rows(self.times[index], self.names, self.values[index], self.labels[index])

    def columns(self, names: Sequence[str]) -> Floats:
        """The values under `names`; NaN for a name that these rows lack."""
        if tuple(names) == self.names:
            return self.values
        places, lacking = _places(self.names, tuple(names))
        found = self.values.take(places, axis=1) if self.names else np.empty((len(self), len(names)))
        found[:, lacking] = np.nan
        return found


def interned(names: tuple[str, ...]) -> tuple[str, ...]:
    """An equal tuple that is already in memory, if any, so that entities share one copy."""
    return _first_equal(names) if len(names) <= SHARED_NAMES else names


@lru_cache(1024)
def _first_equal(names: tuple[str, ...]) -> tuple[str, ...]:
    return names


@lru_cache(32)
def _places(have: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[Ints, Ints]:
    """The index in `have` of each wanted name, and the indices of the wanted names that it lacks."""
    place = {name: i for i, name in enumerate(have)}
    places = np.array([place.get(name, -1) for name in wanted], np.int64)
    return places, np.flatnonzero(places < 0)


@dataclass(frozen=True)
class Blame:
    """One feature's part in an incident, in the user's units (per second for a counter)."""

    feature: str
    seen: float
    expected: float
    share: float
    low: float  # the band, as is `high`
    high: float
    time: int  # of the row
    frozen: bool = False  # it has stopped moving as it should
    long_run: float | None = None  # its baseline, where the band has followed it far from there


@dataclass(frozen=True)
class Incident:
    """An incident as it stands. `number` counts an entity's incidents from 1."""

    number: int
    start: int
    chi2: float | None  # the highest so far, with its `p_value`; None for features that are missing
    p_value: float | None
    blame: tuple[Blame, ...]
    end: int | None = None
    reason: Literal["recovered", "accepted"] | None = None
    kind: Literal["anomaly", "missing"] = "anomaly"
    position: int = 0  # of its first row

    def ended(self, time: int, accepted: bool) -> Incident:
        return replace(self, end=max(time, self.start), reason="accepted" if accepted else "recovered")


@dataclass(frozen=True)
class Change:
    """An incident opened or resolved at row `row` of a batch."""

    row: int
    event: Literal["opened", "resolved"]
    incident: Incident


@dataclass(slots=True)
class Band:
    """What a model expected of some rows."""

    names: tuple[str, ...]
    values: Floats  # seen, expected, low and high, x names x rows
    rated: Bools  # the features whose values are per second


@dataclass(slots=True)
class Verdicts:
    """One verdict for each of some rows, all from one model."""

    chi2: Floats  # NaN during warm-up, as is `p_value`
    p_value: Floats
    anomaly: NDArray[np.bool_]
    incident: Ints  # the number of the newest incident open at the row, or 0
    envelope: float  # the chi2 above which a row is an anomaly; NaN during warm-up, as is `page_at`
    page_at: float  # the chi2 at which an incident opens at once
    features: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by row; most blamed first
    changes: list[Change] = field(default_factory=list)
    band: Band | None = None

    @classmethod
    def warming_up(cls, count: int, incident: int) -> Verdicts:
        nothing = np.full(count, np.nan)
        return cls(nothing, nothing, np.zeros(count, bool), np.full(count, incident), np.nan, np.nan)


@dataclass(frozen=True)
class Lasting:
    """An incident that has lasted long enough to become normal. Its rows are [first, end)."""

    number: int
    first: int
    end: int
    features: tuple[str, ...]
    others: tuple[str, ...]  # the features of overlapping incidents, which are accepted separately


@dataclass(frozen=True)
class Window:
    """What a refit learns from: stored rows, with the verdicts that they got."""

    rows: Rows
    positions: Ints  # each row's place among the entity's rows, from 0; a jump marks thinning
    anomaly: NDArray[np.bool_]
    incident: Ints
    lasting: tuple[Lasting, ...] = ()
    thinned: bool = False

    def __getitem__(self, rows: Any) -> Window:
        own = self.rows[rows], self.positions[rows], self.anomaly[rows], self.incident[rows]
        return Window(*own, self.lasting, self.thinned)
