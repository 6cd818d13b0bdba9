"""Rows from a Kafka topic."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from oddwatch.clock import to_datetime
from oddwatch.plugins import (
    BATCH_ROWS,
    BadRow,
    Batch,
    Context,
    Duration,
    RegisterSource,
    Source,
    SourceError,
    hookimpl,
    require,
)
from oddwatch.plugins.formats.messages import MAX_BYTES, Decoder, MessageOptions, Payload
from oddwatch.plugins.source import WITHHELD
from oddwatch.plugins.sources._joining import Joiner
from oddwatch.plugins.sources._tls import TlsOptions

if TYPE_CHECKING:
    from oddwatch.plugins.sources.kafka.reader import Reader

COMMIT_REST = timedelta(minutes=5)
"""The pause after a failed commit to the group, since each attempt can block reading for `timeout`."""


class KafkaSource(Source):
    """Messages from a Kafka topic, in JSON or line protocol."""

    class Options(MessageOptions, TlsOptions):
        brokers: Annotated[tuple[Annotated[str, Field(pattern=r"^[^@/\s]+$")], ...], Field(min_length=1)]
        """Where to find the cluster, each as "host:port"."""

        topic: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$")]
        """The topic. All its partitions are read, and `by` can use a message's key as `key`."""

        start: Literal["earliest", "latest"] = "earliest"
        """Where a new monitor begins."""

        group: str | None = None
        """The consumer group under which progress is shown to Kafka's tools; by default
        `oddwatch-<monitor>`. Give no group that other programs use."""

        tls: bool = False
        """Connect with TLS. `ca_file` and `cert_file` imply it."""

        username: str | None = None
        """The user to log in as, by SASL."""

        password: SecretStr | None = None
        """That user's password."""

        mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
        """The SASL mechanism."""

        timeout: Duration = timedelta(seconds=10)
        """How long a request to the cluster may take."""

        @model_validator(mode="after")
        def _whole_login(self) -> Self:
            if bool(self.username) != bool(self.password):
                raise ValueError("give both username and password, or neither")
            return self

    options: Options
    poll = 1.0
    has_history = True

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        require("confluent_kafka", "confluent-kafka>=2.14")
        self._decoder = Decoder(options, context)
        self._joiner = Joiner(options, context)
        self._reader: Reader | None = None
        self._cursor: Any = None
        self._committed: Any = None
        self._failed: datetime | None = None

    def read(self, cursor: Any) -> Batch:
        if cursor != self._cursor:
            self.close()
        try:
            return self._read(cursor)
        except BaseException:
            self.close()  # the reader may be ahead of the cursor, so begin again from that
            raise

    def ack(self) -> None:
        offsets = self._cursor and self._cursor["offsets"]
        if self._reader is None or self.context.trial or offsets == self._committed:
            return
        if self._failed and abs(self.context.now() - self._failed) < COMMIT_REST:
            return
        try:
            self._reader.commit(offsets)
        except SourceError as error:
            # Nothing depends on the group's offsets but the lag that Kafka's tools show.
            if not self._failed:
                self.context.log.warning("cannot show progress to the consumer group: %s", error)
            self._failed = self.context.now()
        else:
            self._committed, self._failed = offsets, None

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
            self._reader = None

    def _read(self, cursor: Any) -> Batch:
        from oddwatch.plugins.sources.kafka.reader import Reader

        options, context = self.options, self.context
        if self._reader is None:
            follow = not (context.once or context.trial)
            self._reader = Reader(self._settings(), options.topic, options.timeout.total_seconds(), follow)
            self._joiner = Joiner(options, context, cursor["held"] if cursor else ())
            offsets = cursor["offsets"] if cursor and cursor["topic"] == options.topic else None
            bad = self._reader.start(offsets, latest=options.start == "latest" and not context.trial)
        else:
            bad = self._reader.check()
        records = size = 0
        for message in self._reader.messages():
            payload = self._decode(message)
            self._joiner.add(payload.parts)
            bad += payload.bad
            records, size = records + max(len(payload), 1), size + len(message)
            if records >= BATCH_ROWS or size >= MAX_BYTES:
                break
        more = self._reader.more
        rows = self._joiner.take(everything=context.one_read or (context.once and not more))
        self._cursor = {
            "topic": options.topic,
            "offsets": dict(self._reader.offsets),
            "held": self._joiner.held(),
        }
        return Batch(rows, None if self._cursor == cursor else self._cursor, more, bad, self._joiner.joined())

    def _decode(self, message: Any) -> Payload:
        tags = {}
        if "key" in self.context.text_columns and message.key() is not None:
            tags["key"] = message.key().decode(errors="backslashreplace")
        millis = message.timestamp()[1]
        sent = to_datetime(millis * 1000) if 0 < millis < 10**14 else self.context.now()
        payload = self._decoder.message(message.value() or b"", sent, tags)
        where = f"at partition {message.partition()}, offset {message.offset()}"
        # With `ignore`, withhold the text. The partition and offset are enough to find the message.
        hidden = self.context.ignore
        payload.bad = [
            BadRow(WITHHELD if hidden else text, f"{where}: {reason}") for text, reason in payload.bad
        ]
        return payload

    def _settings(self) -> dict[str, Any]:
        options = self.options
        secure = options.tls or options.ca_file or options.cert_file
        millis = min(max(options.timeout // timedelta(milliseconds=1), 1_500), 300_000)
        settings = {
            "bootstrap.servers": ",".join(options.brokers),
            "client.id": "oddwatch",
            "group.id": options.group or f"oddwatch-{self.context.monitor}",
            "security.protocol": ("sasl_" if options.username else "") + ("ssl" if secure else "plaintext"),
            "socket.timeout.ms": millis,
            "session.timeout.ms": millis,  # also how long a commit waits for the group's coordinator
            "ssl.ca.location": options.ca_file and str(options.ca_file),
            "ssl.certificate.location": options.cert_file and str(options.cert_file),
            "ssl.key.location": options.cert_file and str(options.key_file or options.cert_file),
            "sasl.mechanism": options.username and options.mechanism,
            "sasl.username": options.username,
            "sasl.password": options.password and options.password.get_secret_value(),
        }
        return {name: value for name, value in settings.items() if value}


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("kafka", KafkaSource)
