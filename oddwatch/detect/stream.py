"""One entity's running state: verdicts for its rows, its incidents, and when its next refit is due."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddwatch.detect import clock
from oddwatch.detect.expected.band import Memory
from oddwatch.detect.expected.readings import Last
from oddwatch.detect.incidents.missing import Absences
from oddwatch.detect.incidents.pager import Open, Pager
from oddwatch.detect.incidents.tracker import Tracker
from oddwatch.detect.model import Carry, Model, settings_of
from oddwatch.detect.packing import pack, unpack
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Blame, Bools, Incident, Lasting, Rows, Verdicts
from oddwatch.detect.schedule import Schedule
from oddwatch.detect.tuning import FIRST_ROWS, WINDOW_ROWS

FORMAT = 2
HEALTH_MEMORY = 20  # health looks back over the rows in which this many flags are promised
CELLS = 50_000  # scored at a time


@dataclass
class State:
    schedule: Schedule
    incidents: Tracker
    carry: Carry | None = None
    model: tuple[int, ...] = ()  # tells which model `carry` belongs to
    flagged: float = 0.0  # fading counts of rows outside incidents
    judged: float = 0.0


class Stream:
    """Everything follows from the rows' times and their count, so batches make no difference.

    With no `state`, it starts at the time `now`, after `seen` rows and `incidents` incidents, of which
    `resumed` are still open.
    """

    def __init__(
        self,
        policy: Policy,
        state: bytes | None,
        model: Model | None,
        *,
        seen: int = 0,
        incidents: int = 0,
        now: int = 0,
        resumed: Sequence[Incident] = (),
    ) -> None:
        self.policy, self.model = policy, model
        self.real: set[int] = set()  # incidents that the operator has called real, which are never accepted
        if state is None:
            schedule = Schedule(seen, fitted_rows=seen, due_rows=max(FIRST_ROWS, seen + clock.VOTES))
            if now:
                schedule.times, schedule.now, schedule.fitted_time = (now,) * clock.VOTES, now, now
            schedule.due = model is None and seen >= FIRST_ROWS
            self._state = State(schedule, Tracker.resume(incidents, resumed))
        else:
            self._state = unpack(
                state,
                FORMAT,
                (State, Schedule, Tracker, Pager, Absences, Open, Incident, Blame, Carry, Last, Memory),
            )
            if not isinstance(self._state, State):
                raise ValueError("the stored bytes are not a stream's state")
        own = self._state
        if model is None:
            own.schedule.due |= own.carry is not None
            own.carry = None
            return
        if own.carry is None or own.model != _identity(model):
            own.carry, own.model = model.carry, _identity(model)
        if model.origin.settings != settings_of(policy) and not own.schedule.failures:
            own.schedule.soon()

    def dump(self) -> bytes:
        return pack(self._state, FORMAT)

    @property
    def seen(self) -> int:
        return self._state.schedule.seen

    @property
    def refit_due(self) -> bool:
        # While a real fault lasts there is nothing new to learn.
        held = self.model and any(
            one.incident.number in self.real for one in self._state.incidents.pager.open
        )
        return (self._state.schedule.due and not held) or bool(self.lasting)

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        """Oldest first."""
        return self._state.incidents.open

    @property
    def lasting(self) -> tuple[Lasting, ...]:
        """The incidents that a refit may accept now. One that is ebbing may be over, and waits."""
        return tuple(
            Lasting(one.incident.number, one.incident.position, self.seen, one.features, one.others)
            for one in self._state.incidents.pager.open
            if not one.calm and self._waits(one) <= 0
        )

    def dismiss(self, number: int) -> None:
        """Drop an open incident, so that whatever comes next opens one of its own."""
        self._state.incidents.dismiss(number)

    def _waits(self, one: Open) -> float:
        """Rows until a refit may accept it."""
        if self.model is None or one.incident.number in self.real:
            return np.inf
        return one.tried + self.model.origin.patience - self.seen

    @property
    def warm_up(self) -> float:
        return 1.0 if self.model else min(0.99, self.seen / self._state.schedule.due_rows)

    @property
    def window_start(self) -> int:
        """The earliest row time that a refit wants now."""
        schedule = self._state.schedule
        step = self.model.origin.step if self.model else clock.usual_step(np.array(schedule.times, np.int64))
        reach = max(round(self.policy.window * clock.SECOND), WINDOW_ROWS * step)
        return max(schedule.now - reach, clock.EARLIEST)

    def health(self) -> dict[str, Any]:
        """The share of recent rows flagged outside incidents, beside the share promised."""
        own, promised = self._state, self.policy.false_alarm_rate
        expected = promised * own.judged
        if self.model is None:
            word = "warming up"
        elif own.flagged > 3 * expected + 10:
            word = "noisy"
        elif expected > 10 and own.flagged < expected / 10:
            word = "quiet"
        else:
            word = "ok"
        return {
            "flagged": own.flagged / own.judged if own.judged else 0.0,
            "promised": promised,
            "state": word,
        }

    def until_refit(self, rows: Rows) -> int:
        """How many of these rows can be scored with no refit falling due before the last of them.

        It stops where an incident could have lasted long enough to bring one, so none need be due then.
        """
        if self.refit_due or not len(rows):
            return 0
        if self.model and len(rows) > 1:
            waits = [self.model.origin.patience, *map(self._waits, self._state.incidents.pager.open)]
            rows = rows[: max(1, int(min(waits)))]
        return (
            1
            if len(rows) == 1
            else self._state.schedule.first_due(rows, self.model, self.policy) or len(rows)
        )

    def advance(self, rows: Rows) -> Verdicts:
        """Score rows with the current model, whether or not a refit is due."""
        own, count, position = self._state, len(rows), self.seen
        chi2, p_value, *limits = np.full((4, count), np.nan)
        verdicts = Verdicts(chi2, p_value, np.zeros(count, bool), np.zeros(count, np.int64), *limits)
        if count:
            own.schedule.advance(rows, self.model, self.policy)
        if self.model is None:
            verdicts.incident[:] = own.incidents.newest
            return verdicts
        size = max(64, CELLS // len(self.model.names))
        for start in range(0, count, size):
            self._judge(self.model, rows[start : start + size], position + start, verdicts, start)
        return verdicts

    def adopt(self, model: Model, recent: Rows) -> None:
        """Switch to a new model. `recent` is the rows advanced since its window ended."""
        own = self._state
        self._tried(len(recent))
        self.model, own.model, own.carry = model, _identity(model), model.carry
        size = max(64, CELLS // len(model.names))
        for start in range(0, len(recent), size):
            own.carry = model.score(recent[start : start + size], own.carry).carry
        own.schedule.fitted(model)

    def refit_failed(self) -> None:
        """Keep the old model, and try again after a while."""
        self._tried(0)
        self._state.schedule.failed()

    def _tried(self, ago: int) -> None:
        """A refit that began this many rows ago has weighed the incidents that were lasting then."""
        for one in self._state.incidents.pager.open:
            if self._waits(one) + ago <= 0 and (ago or not one.calm):
                one.tried = self.seen

    def _judge(self, model: Model, rows: Rows, position: int, verdicts: Verdicts, start: int) -> None:
        """Fill in the verdicts from `start` on."""
        own = self._state
        scored = model.score(rows, own.carry or model.carry)
        own.carry = scored.carry
        numbers, features, changes = own.incidents.track(scored, position, self.policy, self.real)
        part, anomaly = slice(start, start + len(rows)), scored.chi2 > model.limit
        verdicts.chi2[part], verdicts.p_value[part] = scored.chi2, scored.p_value
        verdicts.anomaly[part], verdicts.incident[part] = anomaly, numbers
        verdicts.envelope[part], verdicts.page_at[part] = model.limit, model.page_at
        verdicts.changes.extend(replace(change, row=start + change.row) for change in changes)
        verdicts.features.update((start + row, names) for row, names in features.items())
        self._tally(anomaly[numbers == 0])

    def _tally(self, flags: Bools) -> None:
        own, count = self._state, len(flags)
        keep = 1 - self.policy.false_alarm_rate / HEALTH_MEMORY
        fade = keep**count
        own.flagged = own.flagged * fade + sum(
            keep ** (count - 1 - row) for row in flags.nonzero()[0].tolist()
        )
        own.judged = own.judged * fade + (1 - fade) / (1 - keep)


def _identity(model: Model) -> tuple[int, ...]:
    return model.origin.end, model.origin.rows, len(model.names)
