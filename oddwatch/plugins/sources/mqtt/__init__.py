"""Rows from an MQTT broker."""

import secrets
import time
from hashlib import blake2b
from typing import Any

from oddwatch.plugins import (
    BadRow,
    Batch,
    Context,
    RegisterSource,
    Row,
    Source,
    SourceError,
    hookimpl,
    require,
)
from oddwatch.plugins.formats.messages import Decoder, Payload
from oddwatch.plugins.sources._joining import Joiner
from oddwatch.plugins.sources.mqtt import topics as mqtt_topics
from oddwatch.plugins.sources.mqtt.session import Arrival, MqttOptions, Session

# MQTT cannot say that a backlog has ended. But a backlog comes in bursts, as fast as it is taken, while
# live messages are waited for. So `--once` ends after PATIENCE seconds of waiting without a burst.
PATIENCE = 1.5
BURST = 10
LONGEST_ONCE = 300.0

MAX_MARKS = 20_000


class MqttSource(Source):
    """Messages from an MQTT broker, in JSON or line protocol, or as bare numbers."""

    Options = MqttOptions
    options: MqttOptions
    poll = 1.0

    def __init__(self, options: MqttOptions, context: Context) -> None:
        super().__init__(options, context)
        require("paho.mqtt.client", "paho-mqtt>=2.2")
        self._decoder = Decoder(options, context)
        self._session: Session | None = None
        self._taken: list[Arrival] = []
        self._gaps: list[BadRow] = []  # notes of lost messages, kept until they are stored
        self._gaps_taken = 0
        self._said: set[str] = set()
        self._joiner: Joiner | None = None
        self._cursor: Any = None
        self._marked = 0  # how many marks this connection has inherited or made
        self._patience, self._deadline = PATIENCE, 0.0

    def read(self, cursor: Any) -> Batch:
        filters = [mqtt_topics.subscription(topic) for topic in self.options.topics]
        if cursor is None and not self.context.trial:
            # Store the session's name first, or a kill could leave messages queued under a lost name.
            return Batch(cursor={"client": _made_up_name(), "filters": filters}, more=True)
        state = cursor or {}
        if self._joiner is None or cursor != self._cursor:
            self._joiner = Joiner(self.options, self.context, state.get("held", ()))
        self._cursor = cursor
        session = self._session or self._connect(state, filters)
        more = self._receive(session)
        if not self._taken and session.failure:
            self.close()
            raise SourceError(session.failure)

        # A mark is a stored message's hash. It is kept, to skip a resend, until the broker has the ack.
        marks = state.get("marks", [])[-MAX_MARKS:]
        marks = marks[max(len(marks) - (self._marked - session.confirmed), 0) :]
        known = set(marks)
        bad = self._gaps.copy()
        self._gaps_taken = len(bad)
        for arrival in self._taken:
            if arrival.message.qos:
                mark = _mark(arrival.message)
                if arrival.message.dup and mark in known:
                    continue
                marks.append(mark)
                self._marked += 1
            payload = self._decode(arrival)
            self._joiner.add(payload.parts)
            bad += payload.bad
        rows = self._joiner.take(everything=self.context.trial or (self.context.once and not more))
        # The first connection is stored at once: `marks` tells the next one to expect a session.
        if not (self._taken or rows or bad) and "marks" in state:
            return Batch(more=more)
        self._cursor = {**state, "filters": filters, "marks": marks, "held": self._joiner.held()}
        return Batch(rows, self._cursor, more, bad, self._joiner.joined())

    def ack(self) -> None:
        if self._session is not None:
            # A broker resends old messages before new ones, so after a new one no earlier mark is needed.
            fresh = any(arrival.message.qos and not arrival.message.dup for arrival in self._taken)
            self._session.ack(self._taken, receipt=self._marked if fresh else None)
        del self._gaps[: self._gaps_taken]
        self._taken, self._gaps_taken = [], 0

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session, self._taken = None, []

    def _connect(self, state: dict[str, Any], filters: list[str]) -> Session:
        # A second client with the session's name would throw the daemon off the broker.
        name = _made_up_name() if self.context.trial else self.options.client_id or state["client"]
        session = Session(self.options, self.context, name, self._on_gap)
        stale = [old for old in state.get("filters", ()) if old not in filters]
        session.open(stale, resuming="marks" in state and not self.context.trial)
        self._session, self._marked = session, len(state.get("marks", ()))
        self._patience, self._deadline = PATIENCE, time.monotonic() + LONGEST_ONCE
        return session

    def _on_gap(self, reason: str) -> None:
        self.context.log.warning("%s: %s", self.options.host, reason)
        if not self.context.trial:  # `oddwatch check` would fail if this were its only row
            self._gaps.append(BadRow(self.options.host, reason))

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self.context.log.warning("%s: %s", self.options.host, notice)

    def _receive(self, session: Session) -> bool:
        """Take what has arrived, and tell whether more is waiting."""
        if not (self.context.once or self.context.trial):
            self._taken += session.take(wait=0)
            return len(self._taken) >= BURST
        began = time.monotonic()
        self._taken += session.take(wait=max(self._patience, 0))
        self._patience -= time.monotonic() - began
        if len(self._taken) >= BURST:
            self._patience = PATIENCE
        return bool(self._taken) and self._patience > 0 and began < self._deadline and not self.context.trial

    def _decode(self, arrival: Arrival) -> Payload:
        message = arrival.message
        # The broker replays a retained message at each subscription; it is old, and may be stored already.
        # A machine's state still holds, though, and may not be sent again for days.
        if message.retain and not self.context.trial:
            return Payload([part for part in self._read(arrival).parts if self._is_state(part.row)])
        payload = self._read(arrival)
        if not message.qos:
            self._say("messages come at QoS 0, and a broker keeps none of those while oddwatch is away")
        if arrival.queued and not all(part.timed for part in payload.parts):
            self._say("queued messages have no time, so they are dated now; put a time in the payload")
        return payload

    def _is_state(self, row: Row) -> bool:
        pivot, names = self.context.pivot, row.values.keys() - set(self.context.by)
        return all(map(self.context.is_state, [str(row.values.get(pivot.names))] if pivot else names))

    def _read(self, arrival: Arrival) -> Payload:
        message = arrival.message
        try:
            tags = mqtt_topics.tags(self.options.topics, message.topic, "topic" in self.context.text_columns)
        except UnicodeDecodeError:
            return Payload(bad=[BadRow(repr(message.payload[:200]), "the topic is not UTF-8")])
        if tags is None:
            return Payload(bad=[BadRow(message.topic, "the topic matches none of `topics`")])
        payload = self._decoder.message(message.payload, arrival.time, tags)
        if self.context.ignore.isdisjoint(tags):  # else the topic holds an ignored value
            payload.bad = [BadRow(bad.text, f"on {message.topic}: {bad.reason}") for bad in payload.bad]
        return payload


def _made_up_name() -> str:
    return f"oddwatch{secrets.token_hex(7)}"  # every broker must accept 23 letters and digits


def _mark(message: Any) -> str:
    return blake2b(b"%d %b" % (message.mid, message.payload), digest_size=6).hexdigest()


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("mqtt", MqttSource)
