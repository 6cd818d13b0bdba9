"""One connection to an MQTT broker, and the options that make it."""

import threading
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from oddwatch.plugins import BATCH_ROWS, Context, Duration, SourceError
from oddwatch.plugins.formats.messages import MAX_BYTES, MessageOptions
from oddwatch.plugins.sources._tls import TlsOptions
from oddwatch.plugins.sources.mqtt import topics as mqtt_topics

IN_FLIGHT = 200
"""Messages that an MQTT 5 broker may send before any is acknowledged."""


class MqttOptions(MessageOptions, TlsOptions):
    host: Annotated[str, Field(min_length=1)]
    """The broker's name or address."""

    port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """By default 1883, or 8883 with TLS."""

    topics: Annotated[tuple[str, ...], Field(min_length=1)]
    """Topic filters. A level written `{name}` matches as `+` does, and `by` can use it, or `topic`."""

    tls: bool = False
    """Connect with TLS. `ca_file` and `cert_file` imply it."""

    username: str | None = None
    """The user to log in as."""

    password: SecretStr | None = None
    """That user's password."""

    client_id: Annotated[str, Field(min_length=1)] | None = None
    """The name of the lasting session. By default one is made up, and kept in the store."""

    protocol: Literal["5", "3.1.1"] = "5"
    """The version of MQTT."""

    session_expiry: Duration = timedelta(days=7)
    """How long an MQTT 5 broker keeps messages for a monitor that is away."""

    timeout: Duration = timedelta(seconds=10)
    """How long connecting and subscribing may take."""

    @field_validator("host")
    @classmethod
    def _bare(cls, host: str) -> str:
        if "/" in host or "@" in host or host.count(":") == 1:
            raise ValueError(
                "expected only a name or address: port, tls and username are options of their own"
            )
        return host

    @field_validator("topics")
    @classmethod
    def _filters(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        mqtt_topics.check(topics)
        return topics

    @model_validator(mode="after")
    def _password_has_a_user(self) -> Self:
        if self.password and not self.username:
            raise ValueError("password needs username")
        return self


class Arrival(NamedTuple):
    message: Any
    time: datetime
    queued: bool  # it arrived before the subscription was confirmed, so the broker had queued it


class Session:
    """One connection. It never reconnects, because message ids are valid only within a connection."""

    def __init__(
        self, options: MqttOptions, context: Context, client_id: str, on_gap: Callable[[str], None]
    ) -> None:
        """`on_gap` is told, from the network's thread, why messages may be lost."""
        from paho.mqtt import client as paho
        from paho.mqtt.enums import CallbackAPIVersion

        self._options, self._context, self._on_gap = options, context, on_gap
        self._secure = bool(options.tls or options.ca_file or options.cert_file)
        self._port = options.port or (8883 if self._secure else 1883)
        self._changed = threading.Condition()
        self._inbox: deque[Arrival] = deque()
        self._bytes = 0
        self._subscribed = False
        self._thread = threading.Thread(target=self._run, name=f"mqtt-{context.monitor}", daemon=True)
        self._stale: list[str] = []
        self._resuming = False
        self._receipts: dict[int | None, int] = {}
        self.confirmed = 0
        self.failure: str | None = None
        v5 = options.protocol == "5"
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if v5 else context.trial,
            protocol=paho.MQTTv5 if v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = options.timeout.total_seconds()
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        client.on_unsubscribe = self._on_unsubscribe
        # With this set, paho leaves all writing to the thread that runs its loop.
        client.on_socket_register_write = lambda *_: None
        if options.username:
            client.username_pw_set(
                options.username, options.password.get_secret_value() if options.password else None
            )
        if self._secure:
            client.tls_set_context(options.ssl_context())

    def open(self, stale: list[str], resuming: bool) -> None:
        """Connect and subscribe. `stale` are filters that the session no longer needs.

        If `resuming`, the broker should have the session already.
        """
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        options, self._stale, self._resuming = self._options, stale, resuming
        timeout = options.timeout.total_seconds()
        settings: dict[str, Any] = {}
        if options.protocol == "5":
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = IN_FLIGHT
            if not self._context.trial:
                properties.SessionExpiryInterval = max(int(options.session_expiry.total_seconds()), 1)
            settings = {"clean_start": self._context.trial, "properties": properties}
        try:
            # paho's TLS handshake takes its timeout from the keep-alive.
            self._client.connect(options.host, self._port, keepalive=30, **settings)
        except (OSError, ValueError) as error:
            raise SourceError(f"cannot connect to {options.host}:{self._port}: {error}") from None
        self._thread.start()
        with self._changed:
            # A backlog can arrive ahead of the answer to the subscription, and fill the inbox.
            if not self._changed.wait_for(lambda: self._subscribed or self.failure or self._full(), timeout):
                self._fail(f"did not answer within {timeout:g} s")
        if failure := self.failure:
            self.close()
            raise SourceError(failure)

    def take(self, wait: float) -> list[Arrival]:
        """What has arrived, after at most `wait` seconds for the first message."""
        with self._changed:
            self._changed.wait_for(lambda: self._inbox or self.failure, wait)
            arrivals = list(self._inbox)
            self._inbox.clear()
            self._bytes = 0
            self._changed.notify_all()
        return arrivals

    def ack(self, arrivals: list[Arrival], receipt: int | None) -> None:
        """Acknowledge messages. `confirmed` is set to `receipt` once the broker has read the acks."""
        for arrival in arrivals:
            self._client.ack(arrival.message.mid, arrival.message.qos)
        if receipt is not None:
            # Acks get no reply, and are lost if the connection breaks first. So send a harmless unsubscribe
            # after them: its reply proves that the broker has read them.
            with self._changed:
                self._receipts[self._client.unsubscribe("oddwatch/receipt")[1]] = receipt

    def close(self) -> None:
        self._fail("was disconnected")
        self._client.disconnect()  # queued behind the acknowledgements
        self._thread.join(self._options.timeout.total_seconds())

    def _run(self) -> None:
        # Not loop_start(), whose thread dies unnoticed if a packet makes paho raise.
        try:
            while self._client.socket() and not self._client.loop():
                pass
            self._fail("closed the connection")
        except Exception as error:
            self._fail(f"sent something that is not MQTT ({error!r:.200})")
        if connection := self._client.socket():
            connection.close()

    def _fail(self, reason: str) -> None:
        with self._changed:
            self.failure = self.failure or f"{self._options.host}:{self._port} {reason}"
            self._changed.notify_all()

    def _full(self) -> bool:
        return len(self._inbox) >= BATCH_ROWS or self._bytes >= MAX_BYTES

    def _on_connect(self, client: Any, _data: Any, flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            hint = ': set protocol = "3.1.1"' if reason == "Unsupported protocol version" else ""
            self._fail(f"refused the connection ({reason}){hint}")
            return
        if self._resuming and not flags.session_present:
            self._on_gap(
                "the broker has lost the session, and with it any message published since the last "
                "connection; check that it keeps sessions through a restart, and for long enough"
            )
        if self._stale:
            client.unsubscribe(self._stale)
        client.subscribe([(mqtt_topics.subscription(topic), 1) for topic in self._options.topics])

    def _on_subscribe(
        self, _client: Any, _data: Any, _mid: int, reasons: list[Any], _properties: Any
    ) -> None:
        answers = list(zip(self._options.topics, reasons, strict=False))
        for topic, reason in answers:
            if reason.is_failure:
                self._fail(f'refused the subscription to "{topic}" ({reason})')
        if lowered := ", ".join(f'"{topic}"' for topic, reason in answers if reason.value == 0):
            self._on_gap(
                f"the broker grants only QoS 0 for {lowered}, so messages are lost whenever oddwatch is "
                "away or far behind; let it grant QoS 1"
            )
        with self._changed:
            self._subscribed = True
            self._changed.notify_all()

    def _on_unsubscribe(self, _client: Any, _data: Any, mid: int, _reasons: Any, _properties: Any) -> None:
        with self._changed:
            self.confirmed = self._receipts.pop(mid, self.confirmed)

    def _on_message(self, _client: Any, _data: Any, message: Any) -> None:
        arrival = Arrival(message, self._context.now(), queued=not self._subscribed)
        with self._changed:
            # Blocking here gives backpressure: further messages stay with the broker.
            self._changed.wait_for(lambda: not self._full() or self.failure)
            if self.failure:
                return
            first = not self._inbox
            self._inbox.append(arrival)
            self._bytes += len(message.payload)
            self._changed.notify_all()
        if first:
            self._context.wake()

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if self.failure is None:
            hint = "" if self._subscribed else ": check tls, port and protocol"
            self._fail(f"closed the connection ({reason}){hint}")
            self._context.wake()
