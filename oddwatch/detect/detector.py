"""Fit once and score arrays: the daemon's model without its refits and incidents."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import ArrayLike

from oddwatch.detect.incidents import blame
from oddwatch.detect.clock import SECOND
from oddwatch.detect.training import Purpose
from oddwatch.detect.model import Model, fit_model
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools, Floats, Rows, Window

CELLS = 160_000  # scored at a time, which keeps the work in cache
BULK = 1_000  # from this many rows, float32 is used where it is safe


@dataclass(frozen=True, eq=False)
class Scores:
    chi2: Floats  # larger is odder; on normal rows, chi-square with a degree of freedom for each feature
    p_value: Floats
    anomaly: Bools  # the row lies outside the envelope
    contributions: Floats | None  # rows x features, each row summing to 1; only with `explain`


class Detector:
    """Learns normal rows, and says how odd others are.

    `false_alarm_rate` is the share of normal rows to flag. `ordered=False` means that rows are unrelated
    records. `timezone` places daily and weekly habits. `selection="likelihood"` picks the kernel's
    settings by cross-validation, which is slower than the rule.
    """

    def __init__(
        self,
        false_alarm_rate: float = 0.001,
        ordered: bool = True,
        seed: int = 0,
        timezone: str = "UTC",
        selection: Literal["rule", "likelihood"] = "rule",
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.ordered = ordered
        self.seed = seed
        self.timezone = timezone
        self.selection = selection

    def fit(self, X: ArrayLike, times: ArrayLike | None = None, classes: ArrayLike | None = None) -> Self:
        """`X` is rows x features, with NaN for an empty cell. `times` are UTC; `classes` name regimes."""
        policy, rows = self._policy(), _rows(X, times, classes, 0, SECOND)
        count = len(rows)
        if not self.ordered:  # folds are runs of rows, and a table may be sorted
            order = np.random.default_rng(self.seed).permutation(count)
            rows = replace(rows[order], times=rows.times)
        window = Window(rows, np.arange(count), np.zeros(count, bool), np.zeros(count, np.int64))
        purpose = Purpose(self.ordered, timed=self.ordered and times is not None)
        self.model_: Model = fit_model(policy, window, None, purpose)
        self.n_features_in_ = len(rows.names)
        return self

    def score(
        self,
        X: ArrayLike,
        times: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        explain: bool = False,
    ) -> Scores:
        """Ordered rows follow on from those fitted, at every call: scoring changes nothing."""
        if not hasattr(self, "model_"):
            raise ValueError("call fit before score")
        model = self.model_
        step = model.origin.step
        rows = _rows(X, times, classes, model.expectation.baseline.span[1] + step, step)
        if len(rows.names) != self.n_features_in_:
            raise ValueError(f"X has {len(rows.names)} features, but {self.n_features_in_} were fitted")
        chi2, p_value = np.empty(len(rows)), np.empty(len(rows))
        contributions = np.zeros(rows.values.shape) if explain else None
        columns = [int(name) for name in model.names]
        carry, size = model.carry, max(1, CELLS // len(columns))
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            scored = model.score(rows[part], carry, single=len(rows) >= BULK)
            carry, chi2[part], p_value[part] = scored.carry, scored.chi2, scored.p_value
            if contributions is not None:
                contributions[part, columns] = blame.shares(scored.parts).T
        return Scores(chi2, p_value, chi2 > model.limit, contributions)

    def _policy(self) -> Policy:
        if not 0 < self.false_alarm_rate < 1:
            raise ValueError(f"false_alarm_rate must lie between 0 and 1, not {self.false_alarm_rate!r}")
        if self.selection not in ("rule", "likelihood"):
            raise ValueError(f"selection must be 'rule' or 'likelihood', not {self.selection!r}")
        try:
            ZoneInfo(self.timezone)
        except ZoneInfoNotFoundError:
            raise ValueError(f"there is no time zone {self.timezone!r}; try 'Europe/Berlin'") from None
        return Policy(self.false_alarm_rate, timezone=self.timezone, selection=self.selection, seed=self.seed)


def _rows(X: ArrayLike, times: ArrayLike | None, classes: ArrayLike | None, start: int, step: int) -> Rows:
    """Rows without times follow on from `start`."""
    if hasattr(X, "iloc"):  # numpy cannot read pandas' own mark for an empty cell
        X = X.astype(np.float64)  # type: ignore[union-attr]
    values = np.asarray(X, dtype=np.float64)
    if values.ndim != 2:
        raise ValueError(f"X must be rows x features, but its shape is {values.shape}")
    count, width = values.shape
    if times is None:
        moments = start + step * np.arange(count)
    else:
        if count and np.asarray(times).dtype.kind in "iuf":
            raise ValueError("times must be datetime64, since numbers have no unit")
        dates = np.asarray(times, dtype="datetime64[us]")
        if dates.shape != (count,) or np.isnat(dates).any():
            raise ValueError(f"times must hold one valid time for each of the {count} rows")
        moments = dates.astype(np.int64)
    labels: Any = np.full(count, None)
    if classes is not None:
        given = np.asarray(classes, dtype=object)
        if given.shape != (count,):
            raise ValueError(f"classes must hold one label for each of the {count} rows")
        labels[:] = [_label(label) for label in given]
    return Rows(moments, tuple(f"{i:0{len(str(width))}}" for i in range(width)), values, labels)


def _label(label: object) -> str | None:
    """1 and 1.0 are one class, since a single empty cell turns a column of integers into floats."""
    if isinstance(label, float):
        return None if np.isnan(label) else str(label).removesuffix(".0")
    return None if label is None else str(label)
