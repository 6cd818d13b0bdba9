"""Replays a source through the daemon's engine, in memory."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from oddwatch.clock import Clock, to_datetime
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.stream import Stream
from oddwatch.engine.batches import backlog, joined
from oddwatch.engine.declared import Declared
from oddwatch.engine.engine import score_batch, to_score
from oddwatch.engine.entity import Entity, changes_in_order
from oddwatch.engine.intake import Intake
from oddwatch.engine.pool import Pool
from oddwatch.engine.refits import Refits
from oddwatch.plugins import Batch, Source
from oddwatch.records import Incident, Verdict
from oddwatch.store.write.incidents import incident_record

log = logging.getLogger("oddwatch")


@dataclass
class Replay:
    monitor: str
    entities: list[Entity]
    incident_ids: dict[tuple[str, int], int] = field(default_factory=dict)  # by entity name and number
    incidents: list[Incident] = field(default_factory=list)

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


def read_all(source: Source, settings: MonitorSettings, progress: Callable[[int], None]) -> Batch:
    """All of the source's rows as one batch, sorted stably by time."""
    batches = []
    for batch, rows in backlog(source.read, source.read(None), None, settings):
        batches.append(batch)
        source.ack()
        progress(len(rows))
    whole, rows = joined(batches)
    return replace(whole, rows=rows.in_time_order())


def replay(
    monitor: str,
    intake: Intake,
    settings: MonitorSettings,
    progress: Callable[[int], None],
    declared: Declared | None = None,
) -> Replay:
    declared = declared or Declared()
    policy = declared.added_to(settings.policy())
    entities = [Entity(name, one.labels, Stream(policy, None, None)) for name, one in intake.pieces.items()]
    refits = Refits(policy, Pool(), log, Clock())
    score_batch(to_score(entities, intake), refits, catching_up=True, progress=progress)
    result = Replay(monitor, entities)
    changed = [(entity, change.incident) for entity, _, change in changes_in_order(result.entities)]
    still_open = [(entity, one) for entity in result.entities for one in entity.stream.open_incidents]
    # Each incident's last state, in the order in which the incidents opened.
    latest = {(entity.name, one.number): (entity, one) for entity, one in changed + still_open}
    for incident_id, (entity, one) in enumerate(latest.values(), 1):
        result.incident_ids[entity.name, one.number] = incident_id
        fields = vars(one) | {"id": incident_id, "monitor": monitor, "entity": entity.labels}
        result.incidents.append(
            incident_record(fields, one.start, one.end, one.blame, declared.unit_for(policy))
        )
    return result
