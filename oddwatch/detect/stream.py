"""One entity's running state: verdicts for its rows, its incidents, and when its next refit is due."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddwatch.detect import clock
from oddwatch.detect.incidents.anomaly import Open
from oddwatch.detect.incidents.tracker import Tracker
from oddwatch.detect.model import Model, settings_of
from oddwatch.detect.packing import WITH_NAN, pack, unpack
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Band, Incident, Lasting, Rows, Verdicts
from oddwatch.detect.schedule import Schedule
from oddwatch.detect.score import Scored, carry_through, rows_at_once, score_all
from oddwatch.detect.stacking import Record
from oddwatch.detect.tuning import FIRST_ROWS, WINDOW_ROWS

FORMAT = 2
HEALTH_MEMORY = 20  # health covers about as many rows as should give this many false alarms


@dataclass
class State:
    __pydantic_config__ = WITH_NAN

    schedule: Schedule
    incidents: Tracker
    model: tuple[int, ...] = ()  # tells which model the stored carry belongs to
    flagged: float = 0.0  # fading counts of rows outside incidents
    judged: float = 0.0


class Stream:
    """An entity's detector. It goes by the rows' times and count alone, so batches make no difference.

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
            self._state, carry = unpack(FORMAT, State, state)
        own = self._state
        if model is None:
            own.schedule.due |= bool(own.model)
            own.model = ()
            return
        if state is not None and own.model == _identity(model):
            self.model = model.with_carry(Record(model.carry.layout, carry))
        own.model = _identity(model)
        if model.origin.settings != settings_of(policy) and not own.schedule.failures:
            own.schedule.soon()

    def dump(self) -> bytes:
        return pack(FORMAT, self._state, [self.model.carry.data] if self.model else [])

    @property
    def seen(self) -> int:
        return self._state.schedule.seen

    @property
    def refit_due(self) -> bool:
        if not (going := self._state.incidents.pager.open):
            return self._state.schedule.due
        # While a real fault lasts there is nothing new to learn.
        held = self.model and any(one.incident.number in self.real for one in going)
        return (self._state.schedule.due and not held) or bool(self.lasting)

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        """Oldest first."""
        return self._state.incidents.open

    @property
    def lasting(self) -> tuple[Lasting, ...]:
        """The incidents that a refit may accept now. One whose last row was calm may be ending, so waits."""
        return tuple(
            Lasting(one.incident.number, one.incident.position, self.seen, one.features, one.others)
            for one in self._state.incidents.pager.open
            if not one.calm and self._rows_to_wait(one) <= 0
        )

    def dismiss(self, number: int) -> None:
        """Drop an open incident, so that whatever comes next opens one of its own."""
        self._state.incidents.dismiss(number)

    def _rows_to_wait(self, one: Open) -> float:
        """Rows until a refit may accept this incident."""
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

    @property
    def earliest(self) -> int:
        """No row is dated before this."""
        return self._state.schedule.earliest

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

    def rows_before_refit(self, rows: Rows) -> int:
        """How many of these rows to advance by at once, so that no refit falls due before the last of them.

        It also stops where an incident could become old enough to accept, even if none does.
        If a refit is due already, the caller has chosen to go on with the old model.
        """
        rows = rows[: rows_at_once(self.model)] if self.model else rows
        if len(rows) <= 1 or self.refit_due:
            return len(rows)
        if self.model:
            waits = [self.model.origin.patience, *map(self._rows_to_wait, self._state.incidents.pager.open)]
            rows = rows[: max(1, int(min(waits)))]
        return self._state.schedule.first_due(rows, self.model, self.policy) or len(rows)

    def refit_failed(self) -> None:
        """Keep the old model, and try again after a while."""
        self._restart_waits(0)
        self._state.schedule.failed()

    def _restart_waits(self, ago: int) -> None:
        """Restart the wait of each incident that a refit, begun `ago` rows ago, considered accepting.

        If the refit began just now, it did not consider an incident whose last row was calm.
        """
        for one in self._state.incidents.pager.open:
            if self._rows_to_wait(one) + ago <= 0 and (ago or not one.calm):
                one.tried = self.seen

    def _count_flags(self, count: int, flagged: Sequence[int]) -> None:
        """Add `count` rows outside incidents to the health counts. `flagged` indexes their anomalies."""
        own, keep = self._state, 1 - self.policy.false_alarm_rate / HEALTH_MEMORY
        fade = keep**count
        own.flagged = own.flagged * fade + sum([keep ** (count - 1 - row) for row in flagged])
        own.judged = own.judged * fade + (1 - fade) / (1 - keep)


def advance(streams: Sequence[Stream], rows: Sequence[Rows], bands: bool = False) -> list[Verdicts]:
    """Score each stream's rows with its current model, whether or not a refit is due.

    With `bands`, the verdicts also say what was expected.
    """
    verdicts: dict[int, Verdicts] = {}
    modelled: dict[int, Model] = {}
    for index, (stream, own) in enumerate(zip(streams, rows, strict=True)):
        stream._state.schedule.advance(own, stream.model, stream.policy)
        if stream.model:
            modelled[index] = stream.model
        else:
            verdicts[index] = Verdicts.warming_up(len(own), stream._state.incidents.newest)
    indices, models = list(modelled), list(modelled.values())
    for some, scoring, after in score_all(models, [rows[index] for index in indices]):
        anomaly = scoring.chi2[:, 0] > np.array([models[at].limit for at in some])[:, None]
        odd = (anomaly.max(axis=1) | (scoring.absent.max(axis=(1, 2)) > 0)).tolist()
        count, calm = anomaly.shape[1], np.zeros(anomaly.shape[1], np.int64)
        values = scoring.band(slice(count)).swapaxes(0, 1) if bands else None
        rated = scoring.parameters.counters[..., 0].copy()  # a view would keep all the parameters in memory
        for entity, (at, chi2, p_value, flagged) in enumerate(
            zip(some, scoring.chi2[:, 0], scoring.p_value[:, 0], anomaly, strict=True)
        ):
            index, model = indices[at], models[at]
            stream, tracker = streams[index], streams[index]._state.incidents
            stream.model = after[entity]
            if odd[entity] or not tracker.idle:
                scored = Scored(scoring, entity, model, rows[index])
                numbers, features, changes = tracker.track(
                    scored, stream.seen - count, stream.policy, stream.real
                )
                flags = flagged[numbers == 0]
                stream._count_flags(len(flags), flags.nonzero()[0].tolist())
            else:
                numbers, features, changes = calm, {}, []
                stream._count_flags(count, ())
            band = None if values is None else Band(model.names, values[entity], rated[entity])
            verdicts[index] = Verdicts(
                chi2, p_value, flagged, numbers, model.limit, model.page_at, features, changes, band
            )
    return [verdicts[index] for index in range(len(streams))]


def adopt(streams: Sequence[Stream], models: Sequence[Model], recent: Sequence[Rows]) -> None:
    """Switch each stream to a new model. `recent` is the rows advanced since that model's window ended."""
    for stream, model, rows in zip(streams, carry_through(models, recent), recent, strict=True):
        stream._restart_waits(len(rows))
        stream.model, stream._state.model = model, _identity(model)
        stream._state.schedule.fitted(model)


def _identity(model: Model) -> tuple[int, ...]:
    return model.origin.end, model.origin.rows, len(model.names), len(model.carry.data)
