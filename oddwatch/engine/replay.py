"""Replays a source through the daemon's engine, in memory."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from oddwatch.clock import Clock, to_datetime
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.stream import Stream
from oddwatch.engine.engine import score_batch
from oddwatch.engine.entity import Entity, changes_in_order
from oddwatch.engine.entity_limit import EntityLimit
from oddwatch.engine.intake import Intake, Piece, take_in
from oddwatch.engine.join import join_rows
from oddwatch.engine.pool import Pool
from oddwatch.engine.refits import Refits
from oddwatch.plugins import Source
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
        stretches = [(entity, stretch) for entity in self.entities for stretch in entity.stretches]
        which = np.repeat(np.arange(len(stretches)), [len(stretch.rows) for _, stretch in stretches])
        kinds = {incident.id: incident.kind for incident in self.incidents}
        starts = np.searchsorted(which, np.arange(len(stretches)))
        for index in np.argsort(np.concatenate([stretch.order for _, stretch in stretches])):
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


def read_all(source: Source, settings: MonitorSettings, progress: Callable[[int], None]) -> Intake:
    """All of the source's rows, sorted stably by time."""
    whole, cursor, count = Intake(), None, 0
    parts: dict[str, list[Piece]] = {}
    limit, more = EntityLimit(settings, Clock()), True
    while more:
        batch = source.read(cursor)
        cursor, more = cursor if batch.cursor is None else batch.cursor, batch.more
        intake = take_in(batch.rows, settings, limit.admit)
        for name, piece in intake.pieces.items():
            parts.setdefault(name, []).append(Piece(piece.labels, piece.rows, piece.order + count))
        whole.bad += [*batch.bad, *intake.bad]
        whole.text_columns |= intake.text_columns
        count += len(batch.rows)
        source.ack()
        progress(len(batch.rows))
    times = np.zeros(count, np.int64)
    for piece in (piece for pieces in parts.values() for piece in pieces):
        times[piece.order] = piece.rows.times
    rank = np.argsort(np.argsort(times, kind="stable"))
    for name in list(parts):
        pieces = parts.pop(name)
        order = rank[np.concatenate([piece.order for piece in pieces])]
        whole.pieces[name] = Piece(
            pieces[0].labels, join_rows([p.rows for p in pieces], order), np.sort(order)
        )
    return whole


def replay(
    monitor: str, intake: Intake, settings: MonitorSettings, progress: Callable[[int], None]
) -> Replay:
    policy = settings.policy()
    work = [
        (Entity(name, piece.labels, Stream(policy, None, None)), piece)
        for name, piece in intake.pieces.items()
    ]
    score_batch(work, Refits(policy, Pool(), log, Clock()), catching_up=True, progress=progress)
    result = Replay(monitor, [entity for entity, _ in work])
    changed = [(entity, change.incident) for entity, _, change in changes_in_order(result.entities)]
    still_open = [(entity, one) for entity in result.entities for one in entity.stream.open_incidents]
    # Each incident's last state, in the order in which the incidents opened.
    latest = {(entity.name, one.number): (entity, one) for entity, one in changed + still_open}
    for incident_id, (entity, one) in enumerate(latest.values(), 1):
        result.incident_ids[entity.name, one.number] = incident_id
        fields = vars(one) | {"id": incident_id, "monitor": monitor, "entity": entity.labels}
        result.incidents.append(incident_record(fields, one.start, one.end, one.blame))
    return result
