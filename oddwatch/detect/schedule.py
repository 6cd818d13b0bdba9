"""When a refit is due, by the rows' own clock and count."""

from dataclasses import dataclass

import numpy as np

from oddwatch.detect import clock
from oddwatch.detect.model import Model
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Rows
from oddwatch.detect.tuning import FIRST_ROWS, GROWTH, MOST_REGIMES, SET_BACK_ROWS, SLOW_ROWS, SLOW_SPAN


@dataclass
class Schedule:
    seen: int = 0
    times: tuple[int, ...] = ()  # the latest few
    now: int = 0
    earliest: int = clock.EARLIEST  # no row is dated before this
    fitted_rows: int = 0  # rows seen, and the clock, at the last attempt to refit
    fitted_time: int = 0
    due_rows: int = FIRST_ROWS  # a refit is due at this many rows, if not by the clock before
    due: bool = False
    failures: int = 0

    def first_due(self, rows: Rows, model: Model | None, policy: Policy) -> int | None:
        """After how many of these rows a refit falls due."""
        return self._first_due(rows, rows.times.tolist(), self._due_rows(rows, model), model, policy)

    def advance(self, rows: Rows, model: Model | None, policy: Policy) -> None:
        times, self.due_rows = rows.times.tolist(), self._due_rows(rows, model)
        self.due = self.due or self._first_due(rows, times, self.due_rows, model, policy) is not None
        if not self.times:
            self.fitted_time, self.times = times[0], (times[0],) * clock.VOTES
        self.earliest = min(self.earliest if self.seen else times[0], min(times))
        self.times = (*self.times, *times[-clock.VOTES :])[-clock.VOTES :]
        self.now = sorted(self.times)[clock.VOTES // 2]
        self.seen += len(times)

    def soon(self) -> None:
        self.due_rows = min(self.due_rows, self.seen + FIRST_ROWS)

    def fitted(self, model: Model) -> None:
        self.failures = 0
        self._put_off(round(GROWTH * model.origin.length))

    def failed(self) -> None:
        self._put_off(FIRST_ROWS // 2 * 2 ** min(self.failures, 6))
        self.failures += 1

    def _first_due(
        self, rows: Rows, times: list[int], due_rows: int, model: Model | None, policy: Policy
    ) -> int | None:
        start, by_count = self.fitted_time if self.times else times[0], max(1, due_rows - self.seen)
        fewest, interval = (clock.VOTES, policy.refit * clock.SECOND) if model else (SLOW_ROWS, SLOW_SPAN)
        # The running median is one of these times, so it is only computed if one of them is far enough off.
        candidates = [*self.times, *times]
        if max(candidates) - start >= interval or start - min(candidates) >= interval:
            waited = clock.steady(rows.times, np.array(self.times, np.int64)) - start
            fresh = self.seen - self.fitted_rows + np.arange(1, len(times) + 1)
            set_back = (fresh >= SET_BACK_ROWS) & (-waited >= interval)
            due = ((fresh >= fewest) & (waited >= interval)) | set_back
            if due.any():
                return min(by_count, int(due.argmax()) + 1)
        return by_count if by_count <= len(times) else None

    def _put_off(self, rows: int) -> None:
        self.due, self.fitted_rows, self.fitted_time = False, self.seen, self.now
        self.due_rows = self.seen + max(rows, clock.VOTES)

    def _due_rows(self, rows: Rows, model: Model | None) -> int:
        """The row count at which a refit is due. A new feature or label brings it forward."""
        if model is None or self.failures:
            return self.due_rows
        origin, firsts = model.origin, []
        if not origin.churn and rows.names != model.names:
            met = {*model.names, *origin.sparse}
            if new := [i for i, name in enumerate(rows.names) if name not in met]:
                firsts += np.flatnonzero(np.isfinite(rows.values[:, new]).any(axis=1))[:1].tolist()
        if len(origin.labels) <= MOST_REGIMES and any(labels := rows.labels.tolist()):
            firsts += [labels.index(label) for label in set(labels) - {None, *origin.labels}]
        return min(self.due_rows, self.seen + min(firsts) + FIRST_ROWS) if firsts else self.due_rows
