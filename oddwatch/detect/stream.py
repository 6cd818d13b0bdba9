"""One entity's running state: verdicts for its rows, its incidents, and when its next refit is due."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddwatch.detect import clock
from oddwatch.detect.evidence import Evidence
from oddwatch.detect.model import Carry, Model, settings_of
from oddwatch.detect.packing import pack, unpack
from oddwatch.detect.pager import Pager
from oddwatch.detect.policy import Policy
from oddwatch.detect.readings import Last
from oddwatch.detect.rows import Blame, Bools, Incident, Rows, Verdicts
from oddwatch.detect.schedule import FIRST_ROWS, SLOW_ROWS, SLOW_SPAN, Schedule
from oddwatch.detect.views import Trail

__all__ = ["FIRST_ROWS", "SLOW_ROWS", "SLOW_SPAN", "WINDOW_ROWS", "Stream"]

FORMAT = 2
WINDOW_ROWS = 200  # the window reaches back at least this many steps
HEALTH_MEMORY = 20  # health looks back over the rows in which this many flags are promised
CELLS = 50_000  # scored at a time


@dataclass
class State:
    schedule: Schedule
    pager: Pager
    carry: Carry | None = None
    model: tuple[int, ...] = ()  # tells which model `carry` belongs to
    flagged: float = 0.0  # fading counts of rows outside incidents
    judged: float = 0.0


class Stream:
    """Everything follows from the rows' times and their count, so batches make no difference.

    With no `state`, it starts afresh after `seen` rows and `incidents` incidents.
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
        resumed: tuple[Incident, ...] = (),
    ) -> None:
        self.policy, self.model = policy, model
        self.real: set[int] = set()
        if state is None:
            schedule = Schedule(seen, fitted_rows=seen, due_rows=max(FIRST_ROWS, seen + clock.VOTES))
            schedule.now, schedule.due = now, model is None and seen >= FIRST_ROWS
            self._state = State(schedule, Pager(incidents, resumed[-1] if resumed else None))
        else:
            self._state = unpack(state, FORMAT, (State, Schedule, Pager, Incident, Blame, Carry, Last, Trail))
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
        if self.model and any(incident.number in self.real for incident in self.open_incidents):
            return False
        # A refit waits while an incident ebbs, or it would accept a fault that is over.
        return self._state.schedule.due and not (self.model and self._state.pager.ebbing)

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        return (self._state.pager.incident,) if self._state.pager.incident else ()

    def dismiss(self, number: int) -> None:
        self._state.pager = Pager(self._state.pager.count)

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
        pager = self._state.pager
        if self._state.schedule.due:
            return 1
        if self.model and len(rows) > 1:
            rows = rows[: max(1, self.model.origin.patience - (pager.age if pager.incident else 0))]
        return (
            1
            if len(rows) == 1
            else self._state.schedule.first_due(rows, self.model, self.policy) or len(rows)
        )

    def advance(self, rows: Rows) -> Verdicts:
        """Score rows with the current model, whether or not a refit is due."""
        own, count, position = self._state, len(rows), self.seen
        chi2, p_value, envelope, page_at = np.full((4, count), np.nan)
        verdicts = Verdicts(
            chi2, p_value, np.zeros(count, bool), np.zeros(count, np.int64), envelope, page_at
        )
        if count:
            own.schedule.advance(rows, self.model, self.policy)
        if self.model is None:
            verdicts.incident[:] = own.pager.incident.number if own.pager.incident else 0
            return verdicts
        envelope[:] = self.model.scorer.envelope.limit(self.model.origin.rate)
        page_at[:] = 2 * envelope
        size = max(64, CELLS // len(self.model.names))
        for start in range(0, count, size):
            self._judge(self.model, rows[start : start + size], position + start, verdicts, start)
        if count and own.pager.incident and own.pager.age >= self.model.origin.patience:
            own.schedule.due = True
        return verdicts

    def adopt(self, model: Model, recent: Rows) -> None:
        """Switch to a new model. `recent` is the rows advanced since its window ended."""
        own, pager = self._state, self._state.pager
        if pager.incident:
            pager.relearned |= pager.calm < 2 or pager.incident.number in model.origin.accepted
            if pager.age - len(recent) >= (self.model or model).origin.patience:
                pager.age = 0
        self.model, own.model, own.carry = model, _identity(model), model.carry
        size = max(64, CELLS // len(model.names))
        for start in range(0, len(recent), size):
            own.carry = model.score(recent[start : start + size], own.carry).carry
        own.schedule.fitted(model)

    def refit_failed(self) -> None:
        """Keep the old model, and try again after a while."""
        self._state.pager.age = 0
        self._state.schedule.failed()

    def _judge(self, model: Model, rows: Rows, position: int, verdicts: Verdicts, start: int) -> None:
        """Fill in the verdicts from `start` on."""
        own = self._state
        scored = model.score(rows, own.carry or model.carry)
        own.carry = scored.carry
        evidence = Evidence(model, self.policy, rows.times, scored)
        numbers, changes = own.pager.run(evidence, position)

        part = slice(start, start + len(rows))
        verdicts.chi2[part], verdicts.p_value[part] = scored.chi2, scored.p_value
        verdicts.anomaly[part], verdicts.incident[part] = evidence.anomaly, numbers
        verdicts.changes.extend(replace(change, row=start + change.row) for change in changes)
        named = (evidence.anomaly | (numbers > 0)).nonzero()[0]
        if len(named):
            verdicts.features.update(zip((start + named).tolist(), evidence.features(named), strict=True))
        self._tally(evidence.anomaly[numbers == 0])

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
