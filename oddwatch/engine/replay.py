"""Replays rows through the daemon's engine, in memory."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oddwatch.clock import Clock, to_datetime
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect import rows
from oddwatch.detect.policy import Policy
from oddwatch.detect.stream import Stream
from oddwatch.engine.declared import Declared
from oddwatch.engine.engine import score_batch, to_score
from oddwatch.engine.entity import Entity, Stretch
from oddwatch.engine.intake import Intake
from oddwatch.engine.pool import Pool
from oddwatch.engine.refits import Refits
from oddwatch.records import Incident, Verdict
from oddwatch.store.write.incidents import UnitOf, incident_record

log = logging.getLogger("oddwatch")


@dataclass
class Replay:
    monitor: str
    entities: list[Entity]
    incident_ids: dict[tuple[str, int], int] = field(default_factory=dict)  # by entity name and number
    incidents: list[Incident] = field(default_factory=list)
    unit: UnitOf = lambda feature: None

    def verdicts(self) -> Iterator[Verdict]:
        """In time order."""
        stretches = [
            (entity, stretch) for entity in self.entities for stretch in entity.stretches + entity.left_out
        ]
        which = np.repeat(np.arange(len(stretches)), [len(stretch.rows) for _, stretch in stretches])
        kinds = {incident.id: incident.kind for incident in self.incidents}
        starts = np.searchsorted(which, np.arange(len(stretches)))
        for index in np.lexsort(
            np.concatenate([[one.order, one.rows.times] for _, one in stretches], axis=1)
        ):
            entity, stretch = stretches[which[index]]
            row, verdicts = int(index - starts[which[index]]), stretch.verdicts
            scored = not np.isnan(verdicts.chi2[row])
            incident = self.incident_ids.get((entity.name, int(verdicts.incident[row])))
            yield Verdict(
                time=to_datetime(int(stretch.rows.times[row])),
                chi2=float(verdicts.chi2[row]) if scored else None,
                p_value=float(verdicts.p_value[row]) if scored else None,
                anomaly=bool(verdicts.anomaly[row]),
                incident=incident,
                features=verdicts.features.get(row, ()),
                monitor=self.monitor,
                entity=entity.name,
                envelope=verdicts.envelope if scored else None,
                page_at=verdicts.page_at if scored else None,
                kind=kinds[incident] if incident else None,
            )


class Opened(NamedTuple):
    """An incident as it last stood, and the row that opened it."""

    place: int  # among all of the rows that were replayed
    time: int
    entity: str
    incident: rows.Incident


class Replayer:
    """Scores one monitor's batches. Without `keep_rows`, it drops the rows that no refit will want."""

    def __init__(self, policy: Policy, progress: Callable[[int], None], keep_rows: bool, bands: bool) -> None:
        self.entities: dict[str, Entity] = {}
        self.scored = 0
        self._policy, self._progress, self._keep_rows, self._bands = policy, progress, keep_rows, bands
        self._refits = Refits(policy, Pool(), log, Clock())
        self._opened: dict[tuple[str, int], Opened] = {}  # by entity name and number
        self._places = 0  # taken by the batches so far

    def score(self, intake: Intake) -> None:
        entities = [self._entity(name, piece.labels) for name, piece in intake.pieces.items()]
        before = [len(entity.stretches) for entity in entities]
        work = to_score(entities, intake)
        score_batch(work, self._refits, catching_up=True, progress=self._progress, bands=self._bands)
        for entity, piece, count in zip(entities, intake.pieces.values(), before, strict=True):
            entity.gaps.update(*intake.arrived(piece), now=0, ticks=0, caught_up=False)
            for stretch in entity.stretches[count:]:
                self._note(entity, stretch)
            if not self._keep_rows:
                _drop_old_rows(entity)
        self._places += max((int(piece.order[-1]) + 1 for piece in intake.pieces.values()), default=0)

    def opened(self) -> list[Opened]:
        """The incidents so far, in the order in which they opened."""
        for entity in self.entities.values():
            for incident in entity.stream.open_incidents:
                self._update(entity, incident)
        return sorted(self._opened.values(), key=lambda one: one.place)

    def _entity(self, name: str, labels: dict[str, str]) -> Entity:
        if name not in self.entities:
            self.entities[name] = Entity(name, labels, Stream(self._policy, None, None))
        return self.entities[name]

    def _note(self, entity: Entity, stretch: Stretch) -> None:
        self.scored += int((stretch.verdicts.chi2 >= 0).sum())
        for change in stretch.verdicts.changes:
            if change.event == "opened":
                place, time = int(stretch.order[change.row]), int(stretch.rows.times[change.row])
                opened = Opened(self._places + place, time, entity.name, change.incident)
                self._opened[entity.name, change.incident.number] = opened
            else:
                self._update(entity, change.incident)

    def _update(self, entity: Entity, incident: rows.Incident) -> None:
        key = entity.name, incident.number
        self._opened[key] = self._opened[key]._replace(incident=incident)


def _drop_old_rows(entity: Entity) -> None:
    """Keep two windows, since a window reaches further back when the clock is set back or rows slow down."""
    entity.left_out, entity.fits = [], entity.fits[-1:]
    if stretches := entity.stretches:
        start = entity.stream.window_start
        start -= max(stretches[-1].latest - start, 0)
        del stretches[: next((at for at, one in enumerate(stretches) if one.latest >= start), 0)]


def as_replay(
    monitor: str,
    entities: list[Entity],
    opened: Iterable[Opened],
    unit: UnitOf,
    long_over: int | None,
    first_id: int = 1,
    newest: int = 0,
) -> Replay:
    """Number the incidents. One ends as gone if its entity's rows stop `long_over` before the others'.

    `newest` is the time of the monitor's latest row, if some of its entities were not replayed.
    """
    result, named = Replay(monitor, entities, unit=unit), {entity.name: entity for entity in entities}
    newest = min(max([newest, *(entity.gaps.last_time or 0 for entity in entities)]), Clock().now())
    for incident_id, (_, _, name, one) in enumerate(opened, first_id):
        result.incident_ids[name, one.number] = incident_id
        fields = vars(one) | {"id": incident_id, "monitor": monitor, "entity": named[name].labels}
        end, last = one.end, named[name].gaps.last_time or 0
        if end is None and long_over is not None and last < newest - long_over:
            end, fields["reason"] = max(last, one.start), "gone"
        result.incidents.append(incident_record(fields, one.start, end, one.blame, unit))
    result.incidents.sort(key=lambda incident: incident.start)  # as history lists them
    return result


def replay(
    monitor: str,
    intake: Intake,
    settings: MonitorSettings,
    progress: Callable[[int], None],
    declared: Declared | None = None,
    long_over: int | None = None,
    bands: bool = True,
) -> Replay:
    """Replay one batch that holds all of the rows."""
    declared = declared or Declared()
    policy = declared.added_to(settings.policy())
    replayer = Replayer(policy, progress, keep_rows=True, bands=bands)
    replayer.score(intake)
    entities = list(replayer.entities.values())
    return as_replay(monitor, entities, replayer.opened(), declared.unit_for(policy), long_over)
