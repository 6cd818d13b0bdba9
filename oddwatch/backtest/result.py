"""What one monitor did under one config."""

from dataclasses import dataclass, field

import numpy as np

from oddwatch.backtest.matching import span_of
from oddwatch.config.load import MonitorConfig
from oddwatch.daemon.notify.announce import LONG_OVER
from oddwatch.detect.rows import Rows
from oddwatch.engine.declared import Declared
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Intake, Piece
from oddwatch.engine.join import NO_ROWS
from oddwatch.engine.replay import Opened, Replay, as_replay
from oddwatch.engine.shaping.mistakes import Mistakes
from oddwatch.records import Incident, entity_name


@dataclass
class Result:
    monitor: MonitorConfig
    declared: Declared
    mistakes: Mistakes
    entities: list[Entity] = field(default_factory=list)
    opened: list[Opened] = field(default_factory=list)
    newest: int = 0  # the time of the latest row of any entity, even one that is not replayed
    rows: int = 0
    scored: int = 0
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # each entity's first and last time
    features: set[str] = field(default_factory=set)

    def note(self, intake: Intake) -> None:
        for name, piece in intake.pieces.items():
            first, last = int(piece.rows.times.min()), int(piece.rows.times.max())
            before = self.spans.get(name, (first, last))
            self.spans[name] = min(first, before[0]), max(last, before[1])
            self.rows += len(piece.rows)
            self.features.update(piece.rows.names)

    def covers(self, incident: Incident) -> bool:
        """Whether rows of a stored incident were replayed. Its entity may be that of another `by`."""
        start, end = span_of(incident)
        if incident.entity.keys() == set(self.monitor.settings.by):
            names = [entity_name(incident.entity)]
        else:
            alike = (
                e for e in self.entities if all(e.labels.get(k, v) == v for k, v in incident.entity.items())
            )
            names = [entity.name for entity in alike]
        return any(start <= last and end >= first for first, last in filter(None, map(self.spans.get, names)))

    def unknown_names(self) -> list[str]:
        """A message for each name in the settings that no row has had."""
        names = tuple(self.features)
        rows = Rows(NO_ROWS.times, names, np.empty((0, len(names))), NO_ROWS.labels)
        return self.mistakes.unknown(Intake({"": Piece({}, rows, NO_ROWS.times)}))

    def replay(self, first_id: int) -> Replay:
        unit = self.declared.unit_for(self.declared.added_to(self.monitor.policy))
        long_over = None if self.monitor.settings.notify_backlog else LONG_OVER
        return as_replay(
            self.monitor.name, self.entities, self.opened, unit, long_over, first_id, self.newest
        )
