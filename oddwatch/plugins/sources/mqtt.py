"""Rows from an MQTT broker."""

import secrets
import time
from hashlib import blake2b
from typing import Any

from oddwatch.plugins import BadRow, Batch, Context, RegisterSource, Source, SourceError, hookimpl, require
from oddwatch.plugins.formats.messages import Decoder, Payload
from oddwatch.plugins.sources import _topics
from oddwatch.plugins.sources._joining import Joiner
from oddwatch.plugins.sources._mqtt_session import Arrival, MqttOptions, Session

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
        require("paho.mqtt.client", "paho-mqtt>=2.1")
        self._decoder = Decoder(options, context)
        self._session: Session | None = None
        self._taken: list[Arrival] = []
        self._joiner: Joiner | None = None
        self._cursor: Any = None
        self._marked = 0  # marks that this connection found or made
        self._patience, self._deadline = PATIENCE, 0.0

    def read(self, cursor: Any) -> Batch:
        filters = [_topics.subscription(topic) for topic in self.options.topics]
        if cursor is None and not self.context.trial:
            # The session's name is stored before it is used, or a kill could orphan its messages.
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

        # Each stored message has a mark until the broker is known to have its acknowledgement.
        marks = state.get("marks", [])[-MAX_MARKS:]
        marks = marks[max(len(marks) - (self._marked - session.confirmed), 0) :]
        known = set(marks)
        bad: list[BadRow] = []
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
        if not self._taken and not rows:
            return Batch(more=more)
        self._cursor = {**state, "filters": filters, "marks": marks, "held": self._joiner.held()}
        return Batch(rows, self._cursor, more, bad)

    def ack(self) -> None:
        if self._session is not None:
            # A broker repeats old messages before it sends new ones, so a new one settles all earlier marks.
            fresh = any(message.qos and not message.dup for message, _ in self._taken)
            self._session.ack(self._taken, receipt=self._marked if fresh else None)
        self._taken = []

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session, self._taken = None, []

    def _connect(self, state: dict[str, Any], filters: list[str]) -> Session:
        # A second client with the session's name would throw the daemon off the broker.
        name = _made_up_name() if self.context.trial else self.options.client_id or state["client"]
        session = Session(self.options, self.context, name)
        session.open(stale=[old for old in state.get("filters", ()) if old not in filters])
        self._session, self._marked = session, len(state.get("marks", ()))
        self._patience, self._deadline = PATIENCE, time.monotonic() + LONGEST_ONCE
        return session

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
        if message.retain and not self.context.trial:
            return Payload()
        try:
            tags = _topics.tags(self.options.topics, message.topic, "topic" in self.context.text_columns)
        except UnicodeDecodeError:
            return Payload(bad=[BadRow(repr(message.payload[:200]), "the topic is not UTF-8")])
        if tags is None:
            return Payload(bad=[BadRow(message.topic, "the topic matches none of `topics`")])
        payload = self._decoder.message(message.payload, arrival.time, tags)
        payload.bad = [BadRow(bad.text, f"on {message.topic}: {bad.reason}") for bad in payload.bad]
        return payload


def _made_up_name() -> str:
    return f"oddwatch{secrets.token_hex(7)}"  # every broker must accept 23 letters and digits


def _mark(message: Any) -> str:
    return blake2b(b"%d %b" % (message.mid, message.payload), digest_size=6).hexdigest()


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("mqtt", MqttSource)
