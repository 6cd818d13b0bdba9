"""A monitor's stored state, held in memory between commits. After any failure it is loaded afresh."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, Row

from oddwatch.clock import SECOND
from oddwatch.config.load import MonitorConfig
from oddwatch.config.shaping import Shaping
from oddwatch.daemon.monitor.refusals import Refusals
from oddwatch.daemon.monitor.saving import save_entities
from oddwatch.daemon.notify.announce import LONG_OVER, Announcer
from oddwatch.daemon.shared import Shared
from oddwatch.detect.model import Model
from oddwatch.detect.packing import OldFormat
from oddwatch.detect.rows import Incident, interned
from oddwatch.detect.stream import Stream
from oddwatch.engine.declared import Declared
from oddwatch.engine.entity import Entity
from oddwatch.engine.entity_limit import EntityLimit
from oddwatch.engine.feedback import Learnt
from oddwatch.engine.gaps import Gaps
from oddwatch.engine.intake import Piece
from oddwatch.engine.refits import Refits
from oddwatch.engine.shaping.shaper import Shaper
from oddwatch.plugins import BadRow
from oddwatch.records import Kind, Reason
from oddwatch.store.write import incidents, state
from oddwatch.store.write.rows import insert_bad_rows


class MonitorState:
    def __init__(self, config: MonitorConfig, shared: Shared, log: logging.Logger) -> None:
        self._config = config
        self._database = database = shared.database
        self._owner = shared.daemon_id
        self._clock = clock = shared.clock
        self._log = log
        self._queued: list[Callable[[Connection], object]] = []
        self._opening: set[tuple[int | None, Kind]] = set()  # incidents that `_queued` will open
        self._told_of_upgrade = False
        self.changed: dict[Entity, None] = {}  # entities to save; a dict keeps their order
        with database.read() as connection:
            record = state.load_monitor(connection, config.name)
            self.id: int = record.id
            self.declared = Declared(**record.declared or {})
            self.policy = self.declared.added_to(config.policy)
            self.shaper = Shaper(config.settings, self.policy, state.load_shaping(connection, self.id))
            self.open = incidents.load_open(connection, self.id)
            ongoing = incidents.load_detected(connection, self.id)
            self.entities = {
                found.name: self._restore(found, ongoing.get(found.id, {}))
                for found in state.load_entities(connection, self.id)
            }
        self.refits = Refits(self.policy, shared.pool, log, clock, database.read)
        self.refits.queue_due(self.entities.values())
        self.emptied = {entity: None for entity in self.entities.values() if entity.gaps.empty}
        self.newest = 0  # the time of the latest row with a value
        self._newest: Entity | None = None  # the entity of that row
        self.heard([])
        self._commits: int = record.commits
        # If the source was reconfigured before it gave any rows, this still counts as the first run.
        self._setup = _setup_digest(config)
        self._shaping = Shaping.of(config.settings).model_dump(mode="json")  # for backtests
        stored = record.cursor or {}
        fresh = stored.get("value") is None and stored.get("setup", self._setup) != self._setup
        self._first_run_at: int = clock.now() if fresh else record.first_run_at
        self.announcer = Announcer(config, clock, self._first_run_at, record.past_backlog and not fresh)
        self.refusals = Refusals(**record.refusals or {})
        self.limit = EntityLimit(config.settings, clock)
        for name, entity in self.entities.items():
            self.limit.hold(name, _last_time(entity), round(entity.gaps.limit() * SECOND))
        self.bad_rows: int = record.bad_rows
        self.batch: str | None = record.batch
        same_source = record.cursor and record.cursor["type"] == config.source.name
        self.cursor: Any = record.cursor["value"] if same_source else None
        for entity in [e for e in self.entities.values() if e.labels.keys() != set(config.settings.by)]:
            self.retire(entity)

    @property
    def unsaved(self) -> bool:
        return bool(self._queued or self.changed)

    def entities_for(self, pieces: Mapping[str, Piece]) -> list[Entity]:
        """The entity for each piece. Retired entities are loaded again, and unknown ones created."""
        if unknown := [name for name in pieces if name not in self.entities]:
            with self._database.read() as connection:
                for found in state.load_entities(connection, self.id, unknown):
                    self.entities[found.name] = self._restore(found, {})
            for name in unknown:
                if name not in self.entities:
                    self.entities[name] = Entity(name, pieces[name].labels, Stream(self.policy, None, None))
        return [self.entities[name] for name in pieces]

    def heard(self, entities: list[Entity]) -> None:
        """Record that these entities have had rows, and update `newest`."""
        self.changed.update(dict.fromkeys(entities))
        for entity in entities:
            if entity.gaps.empty:
                self.emptied[entity] = None
            elif self.emptied:
                self.emptied.pop(entity, None)
        # Search all entities only if the newest one has gone back in time, or was retired.
        holder = self._newest
        ahead = holder and self.entities.get(holder.name) is holder and _last_time(holder) >= self.newest
        among = [holder, *entities] if holder and ahead else self.entities.values()
        self._newest = max(among, key=_last_time, default=None)
        self.newest = _last_time(self._newest) if self._newest else 0

    def is_open(self, entity: Entity | None, kind: Kind) -> bool:
        key = entity.id if entity else None, kind
        return key in self.open or key in self._opening

    def open_incident(self, entity: Entity | None, kind: Kind, start: int, detail: str) -> None:
        """Queue a `silence` or `broken` incident for the next commit."""
        entity_id = entity.id if entity else None
        values = {
            "monitor_id": self.id,
            "entity_id": entity_id,
            "kind": kind,
            "start_time": start,
            "detail": detail,
        }

        def store(connection: Connection) -> None:
            self.open[entity_id, kind] = incidents.open_incident(
                connection, stored_at=self._clock.now(), **values
            )

        self._queued.append(store)
        self._opening.add((entity_id, kind))

    def resolve(self, entity: Entity | None, kind: Kind, reason: Reason) -> None:
        if incident_id := self.open.pop((entity.id if entity else None, kind), None):
            self._end(incident_id, reason, self._clock.now())

    def amend(self, incident_id: int, **values: Any) -> None:
        self._queued.append(lambda connection: incidents.update_incident(connection, incident_id, **values))

    def accept(self, entity: Entity, incident: Incident) -> None:
        """End an open incident as accepted, at the entity's last row."""
        end = max(incident.start, _last_time(entity))
        incident_id = entity.incident_ids.pop(incident.number)
        self.amend(incident_id, end_time=end, reason="accepted", end_position=entity.stream.seen)
        entity.stream.dismiss(incident.number)
        entity.feedback.note_span(incident, entity.stream.seen)
        self.changed[entity] = None

    def retire(self, entity: Entity) -> None:
        """Free the entity's place under `max_entities`. Its history and model stay in case it returns."""
        self.resolve(entity, "silence", "gone")
        for incident_id in entity.incident_ids.values():
            self._end(incident_id, "gone", _last_time(entity))
            self.amend(incident_id, end_position=entity.stream.seen)
        del self.entities[entity.name]
        self.changed.pop(entity, None)
        self.emptied.pop(entity, None)
        self.refits.forget(entity)
        self.heard([])
        self.limit.free(entity.name)
        # Drop the stored stream only if it has open incidents, which it would otherwise resume.
        self._queued.append(
            partial(state.retire_entity, entity_id=entity.id, forget_state=bool(entity.incident_ids))
        )

    def departed(self) -> list[Entity]:
        """The entities to retire: evicted ones, and those whose backlog ends long ago in mid-incident."""
        entities, settings = self.entities.values(), self._config.settings
        crowded = len(entities) > settings.max_entities
        departed = [e for e in entities if e.name not in self.limit] if crowded else []
        if self.announcer.ends_backlog and not settings.notify_backlog:
            long_ago = min(self.newest, self._clock.now()) - LONG_OVER
            departed += [e for e in entities if e.stream.open_incidents and _last_time(e) < long_ago]
        return list(dict.fromkeys(departed))

    def commit(self, columns: Mapping[str, Any], bad: Sequence[BadRow] = (), tell: bool = True) -> bool:
        """Store all that has happened in one transaction. Returns whether the outbox has news.

        Without `tell`, announcing is left to the next commit.
        """
        now = self._clock.now()
        past_backlog = self.announcer.past_backlog or (tell and self.announcer.ends_backlog)
        self.bad_rows += len(bad)
        with self._database.write() as connection:
            state.fence(
                connection,
                self.id,
                self._owner,
                self._commits,
                batch=self.batch,
                cursor={
                    "type": self._config.source.name,
                    "value": self.cursor,
                    "setup": self._setup,
                    "shaping": self._shaping,
                },
                first_run_at=self._first_run_at,
                bad_rows=self.bad_rows,
                refusals=vars(self.refusals),
                past_backlog=past_backlog,
                **columns,
            )
            for step in self._queued:
                step(connection)
            save_entities(connection, self.id, list(self.changed), self.declared.unit_for(self.policy), now)
            state.save_shaping(connection, self.id, self.shaper.memory.changes())
            insert_bad_rows(connection, self.id, bad, now)
            news = tell and self.announcer.announce(connection, self.id, self.newest, now)
        self.announcer.past_backlog = past_backlog
        self._commits += 1
        self._queued, self._opening, self.changed = [], set(), {}
        return news

    def _end(self, incident_id: int, reason: Reason, time: int) -> None:
        self._queued.append(lambda connection: incidents.end_incident(connection, incident_id, time, reason))

    def _restore(self, record: Row[Any], ongoing: Mapping[int, Incident]) -> Entity:
        """Rebuild an entity from its record. `ongoing` holds its open incidents, by id.

        A damaged or outdated model is refitted, and such a stream starts afresh. No stored row is lost.
        """
        subject = f" of {record.name}" if record.name else ""
        model = stream = None
        try:
            model = None if record.arrays is None else Model.from_bytes(record.arrays)
        except OldFormat:
            if not self._told_of_upgrade:
                self._log.info("refits the models of an earlier release from the stored rows")
            self._told_of_upgrade = True
        except ValueError as error:
            self._log.warning("the stored model%s is damaged, and will be refitted: %s", subject, error)
        try:
            stream = None if record.state is None else Stream(self.policy, record.state, model)
        except OldFormat:
            pass
        except ValueError as error:
            self._log.warning("the stored state%s is damaged, and starts afresh: %s", subject, error)
        stream = stream or Stream(
            self.policy,
            None,
            model,
            seen=record.row_count,
            incidents=record.incident_count,
            now=record.last_time or 0,
            resumed=tuple(ongoing.values()),
        )
        entity = Entity(record.name, record.labels, stream, record.id, record.model_id if model else None)
        entity.lost_model = model is None and record.arrays is not None
        entity.incident_ids = {incident.number: incident_id for incident_id, incident in ongoing.items()}
        entity.gaps, entity.stored_at = Gaps(**record.rhythm), record.stored_at
        entity.learnt, entity.refit_errors = Learnt(**record.taught), record.refit_errors or []
        entity.stored_names = None if record.names is None else interned(tuple(record.names))
        entity.left_out_count = record.left_out
        entity.latest = record.last_chi2, record.last_p_value
        return entity


def _last_time(entity: Entity) -> int:
    return entity.gaps.last_time or 0


def _setup_digest(config: MonitorConfig) -> str:
    """A hash of the settings that, if wrong, keep the source from being read."""
    setup = config.source.options, config.settings.by, config.settings.label, config.settings.pivot
    return sha256(repr(setup).encode()).hexdigest()[:16]
