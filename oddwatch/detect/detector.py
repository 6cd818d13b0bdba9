"""Fit once and score arrays: the daemon's model without its refits and incidents."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import ArrayLike

from oddwatch.detect.clock import SECOND
from oddwatch.detect.fit import Job, fit_models
from oddwatch.detect.incidents import blame
from oddwatch.detect.model import Carry, Parameters
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools, Floats, Ints, Rows, Window
from oddwatch.detect.score import Scored, score
from oddwatch.detect.stacking import stack
from oddwatch.detect.training import Purpose

CELLS = 160_000  # scored at a time, which keeps the work in cache
BULK = 1_000  # from this many rows, float32 is used where it is safe


@dataclass(frozen=True, eq=False)
class Scores:
    chi2: Floats  # larger is odder; on normal rows, chi-square with a degree of freedom for each feature
    p_value: Floats
    anomaly: Bools  # the row lies outside the envelope
    contributions: Floats | None  # rows x features, each row summing to 1; only with `explain`
    envelope: float  # the chi2 above which a row is an anomaly
    page_at: float  # the chi2 at which a monitor would open an incident at once
    expected: Floats | None  # rows x features, in their own units; only with `explain`, as is the band
    low: Floats | None
    high: Floats | None
    _names: Sequence[Hashable] = field(repr=False)
    _index: Any = field(repr=False)  # a frame's index, or the times, or None

    def to_frame(self) -> Any:
        """A pandas DataFrame with a line for each row.

        With `explain` it adds `blamed`, and `NAME_expected`, `NAME_low` and `NAME_high` for each feature.
        """
        import pandas as pd  # type: ignore[import-untyped,unused-ignore]

        index = self._index
        if isinstance(index, np.ndarray):
            index = pd.DatetimeIndex(index, tz="UTC", name="time")
        columns = {
            name: getattr(self, name) for name in ("chi2", "p_value", "anomaly", "envelope", "page_at")
        }
        if self.contributions is not None:
            columns["blamed"] = [self._names[i] for i in self.contributions.argmax(axis=1)]
            for i, name in enumerate(self._names):
                for part in ("expected", "low", "high"):
                    columns[f"{name}_{part}"] = getattr(self, part)[:, i]
        return pd.DataFrame(columns, index)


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
        """`X` is rows x features, with NaN for an empty cell. `classes` name regimes.

        `times` are UTC unless they have a zone. Without them, a DataFrame's DatetimeIndex serves.
        """
        policy, (values, names) = self._policy(), _table(X)
        if times is None and self.ordered:
            times = _time_index(X)
        rows = _rows(values, times, classes, 0, SECOND)
        count = len(rows)
        if not self.ordered:  # folds are runs of rows, and a table may be sorted
            order = np.random.default_rng(self.seed).permutation(count)
            rows = replace(rows[order], times=rows.times)
        window = Window(rows, np.arange(count), np.zeros(count, bool), np.zeros(count, np.int64))
        purpose = Purpose(self.ordered, timed=self.ordered and times is not None)
        [fitted] = fit_models(policy, [Job(window, None)], purpose)
        if isinstance(fitted, Exception):
            raise fitted
        self.model_, self.summary_ = fitted
        self._parameters = stack(Parameters, [self.model_.parameters])
        self._carry = stack(Carry, [self.model_.carry])
        self._columns, self._end = [int(name) for name in self.model_.names], int(rows.times[-1])
        self.n_features_in_, self._timed = len(rows.names), purpose.timed
        if names is None:
            vars(self).pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = np.fromiter(names, object)
        return self

    def score(
        self,
        X: ArrayLike,
        times: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        explain: bool = False,
    ) -> Scores:
        """Ordered rows follow on from those fitted, at every call: scoring changes nothing.

        After a fit on a DataFrame, a DataFrame's columns are matched by name. Results are in `X`'s order.
        """
        if not hasattr(self, "model_"):
            raise ValueError("call fit before score")
        model, (values, names) = self.model_, _table(X)
        fitted = list(getattr(self, "feature_names_in_", ()))
        places = list(range(self.n_features_in_))  # where X holds each fitted feature
        if fitted and names is not None and names != fitted:
            places = _match(fitted, names)
            values = values[:, places]
        if values.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {values.shape[1]} features, but {self.n_features_in_} were fitted")
        # A model fitted without times takes a row for a second, so real times would distort its rates.
        if times is None and self._timed:
            times = _time_index(X)
        step = model.origin.step
        rows = _rows(values, times, classes, self._end + step, step)
        chi2, p_value = np.empty(len(rows)), np.empty(len(rows))
        contributions = np.zeros(rows.values.shape) if explain else None
        band = np.full((3, *values.shape), np.nan) if explain else None
        columns = [places[i] for i in self._columns]
        carry, size = self._carry, max(1, CELLS // len(columns))
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            scoring = score(self._parameters, carry, [model], [rows[part]], single=len(rows) >= BULK)
            carry, chi2[part], p_value[part] = scoring.carry, scoring.chi2[0, 0], scoring.p_value[0, 0]
            if contributions is not None and band is not None:
                scored = Scored(scoring, 0, model, rows[part])
                contributions[part, columns] = blame.shares(scored, scored.parts, slice(None)).T
                band[:, part, columns] = scored.band(np.arange(len(scored.chi2)))[1:].transpose(0, 2, 1)
        expected, low, high = (None, None, None) if band is None else band
        index = None if times is None else rows.times.view("datetime64[us]")
        return Scores(
            chi2,
            p_value,
            chi2 > model.limit,
            contributions,
            model.limit,
            model.page_at,
            expected,
            low,
            high,
            _names=names or fitted or places,
            _index=index if names is None else getattr(X, "index", None),
        )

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


def _table(X: Any) -> tuple[Floats, list[Hashable] | None]:
    """The values, and their names if `X` is a DataFrame."""
    if not (hasattr(X, "iloc") and X.ndim == 2):
        values = np.asarray(X, dtype=np.float64)
        if values.ndim != 2:
            raise ValueError(f"X must be rows x features, but its shape is {values.shape}")
        return values, None
    if X.columns.has_duplicates:
        raise ValueError(f"X has duplicate columns: {_listed(X.columns[X.columns.duplicated()].unique())}")
    if (numbers := _numbers(X)) is None:
        wrong = [name for i, name in enumerate(X.columns) if _numbers(X.iloc[:, [i]]) is None]
        raise ValueError(f"X has columns that are not numeric: {_listed(wrong)}")
    return numbers, list(X.columns)


def _numbers(frame: Any) -> Floats | None:
    kinds = {dtype.kind for dtype in frame.dtypes}
    if kinds & set("mMc"):  # times and complex numbers would be cast without complaint
        return None
    try:  # numpy cannot read pandas' own mark for an empty cell
        if "O" in kinds:
            frame = frame.astype(object).where(frame.notna(), np.nan)
        return np.asarray(frame.astype(np.float64))
    except TypeError, ValueError:
        return None


def _match(fitted: list[Hashable], names: list[Hashable]) -> list[int]:
    place, known = {name: i for i, name in enumerate(names)}, set(fitted)
    wrong = {
        "missing": [name for name in fitted if name not in place],
        "unknown": [name for name in names if name not in known],
    }
    if said := "; ".join(f"{word} {_listed(which)}" for word, which in wrong.items() if which):
        raise ValueError(f"X's columns differ from those fitted: {said}")
    return [place[name] for name in fitted]


def _listed(names: Sequence[Hashable]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _time_index(X: Any) -> Any:
    return X.index if hasattr(X, "iloc") and X.index.dtype.kind == "M" else None


def _moments(times: Any, count: int) -> Ints:
    if getattr(getattr(times, "dtype", None), "kind", None) != "M":  # pandas casts its own zones to UTC
        times = np.asarray(times)
        if count and times.dtype.kind in "iuf":
            raise ValueError("times must be datetime64, since numbers have no unit")
        if times.dtype == object and times.ndim == 1:
            times = [_naive(time) for time in times]
    dates = np.asarray(times, dtype="datetime64[us]")
    if dates.shape != (count,) or np.isnat(dates).any():
        raise ValueError(f"times must hold one valid time for each of the {count} rows")
    return dates.astype(np.int64)


def _naive(time: object) -> object:
    """numpy warns of a time with a zone, and cannot read pandas' NaT."""
    if isinstance(time, datetime) and time.tzinfo:
        return time.astimezone(UTC).replace(tzinfo=None)
    return time if time == time else None


def _rows(values: Floats, times: ArrayLike | None, classes: ArrayLike | None, start: int, step: int) -> Rows:
    """Rows without times follow on from `start`."""
    count, width = values.shape
    moments = start + step * np.arange(count) if times is None else _moments(times, count)
    labels: Any = np.full(count, None)
    if classes is not None:
        given = np.asarray(classes, dtype=object)
        if given.shape != (count,):
            raise ValueError(f"classes must hold one label for each of the {count} rows")
        labels[:] = [_label(label) for label in given]
    return Rows(moments, _numbered(width), values, labels)


@lru_cache(16)
def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"{i:0{len(str(width))}}" for i in range(width))


def _label(label: object) -> str | None:
    """1 and 1.0 are one class, since a single empty cell turns a column of integers into floats."""
    if isinstance(label, float):
        return None if np.isnan(label) else str(label).removesuffix(".0")
    return None if label is None else str(label)
