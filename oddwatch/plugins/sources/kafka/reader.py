"""Reads every partition of a Kafka topic from given offsets, merged by time."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from oddwatch.plugins import BadRow, SourceError

BUFFER_BYTES = 16 * 2**20
"""How much is held for merging; librdkafka may hold as much again."""

CHECK_SECONDS = 30.0
"""How often to look for new partitions, and so to notice a silent cluster."""


@dataclass
class _Partition:
    end: int  # where it is known to end
    behind: bool  # messages below `end` have yet to arrive
    buffer: deque[Any] = field(default_factory=deque)
    size: int = 0
    paused: bool = False


class Reader:
    """Assigns itself all partitions instead of subscribing, since a monitor needs them all.

    Without group rebalancing, restarts are quick, a long wait for the store loses no partition, and a second
    reader does not disturb the first.
    """

    def __init__(self, settings: dict[str, Any], topic: str, timeout: float, follow: bool) -> None:
        self._topic, self._timeout, self._follow = topic, timeout, follow
        self._brokers = settings["bootstrap.servers"]
        self._partitions: dict[int, _Partition] = {}
        self._group = settings["group.id"]
        self._trouble: str | None = None
        self._denied = False  # this user may not use the consumer group
        self._checked = self._moved = time.monotonic()
        self.offsets: dict[str, int] = {}
        settings = {
            **settings,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "queued.max.messages.kbytes": BUFFER_BYTES // 1024,
            "fetch.queue.backoff.ms": 50,
            "error_cb": self._on_error,
            "log_level": 0,  # `error_cb` gets the same errors that librdkafka would print
        }
        with self._explained():
            self._consumer = kafka.Consumer(settings)

    @property
    def more(self) -> bool:
        return any(partition.behind or partition.buffer for partition in self._partitions.values())

    def start(self, offsets: Mapping[str, int] | None, latest: bool) -> list[BadRow]:
        """Begin at `offsets`, or without them at either end. Returns a note of each gap."""
        self.offsets = dict(offsets or {})
        return self._assign(latest and offsets is None)

    def check(self) -> list[BadRow]:
        """Take up new partitions, and fail if the cluster is gone."""
        due = self._trouble or time.monotonic() - self._checked > CHECK_SECONDS
        return self._assign(latest=False) if due and self._follow else []

    def messages(self) -> Iterator[Any]:
        """The messages available now, oldest first. `offsets` moves past each as it is yielded."""
        self._moved = time.monotonic()
        self._fetch(0)
        yielded = False
        while True:
            # The oldest message is known only when each partition has shown its next one, or has none.
            if waiting := [n for n, p in self._partitions.items() if p.behind and not p.buffer]:
                if time.monotonic() - self._moved > self._timeout:
                    raise self._error(f"partition {waiting[0]} gave nothing for {self._timeout:g} s")
                if not self._fetch(0.05) and yielded:
                    return
                continue
            heads = [(p.buffer[0].timestamp()[1], n) for n, p in self._partitions.items() if p.buffer]
            if not heads:
                return
            number = min(heads)[1]
            partition = self._partitions[number]
            message = partition.buffer.popleft()
            partition.size -= _size(message)
            if partition.paused and partition.size < self._partition_limit() / 2:
                self._pause(number, False)
            self.offsets[str(number)] = message.offset() + 1
            self._moved, yielded = time.monotonic(), True
            yield message

    def commit(self, offsets: Mapping[str, int]) -> None:
        if self._denied:  # a commit would wait its whole timeout for the group's coordinator
            raise self._error(f'this user lacks the permission Read on the group "{self._group}"')
        positions = [TopicPartition(self._topic, int(number), offset) for number, offset in offsets.items()]
        with self._explained():
            for position in self._consumer.commit(offsets=positions, asynchronous=False):
                if position.error:
                    raise KafkaException(position.error)

    def close(self) -> None:
        self._consumer.close()

    def _assign(self, latest: bool) -> list[BadRow]:
        gaps = []
        with self._explained():
            topic = self._consumer.list_topics(self._topic, timeout=self._timeout).topics[self._topic]
            if topic.error:
                raise KafkaException(topic.error)
            for number in sorted(topic.partitions.keys() - self._partitions.keys()):
                position = TopicPartition(self._topic, number)
                low, high = self._consumer.get_watermark_offsets(position, timeout=self._timeout)
                offset = self.offsets.get(str(number), high if latest else low)
                where = f"{self._topic}, partition {number}, offset {offset}"
                if offset < low:
                    gaps.append(
                        BadRow(where, f"Kafka deleted {low - offset:,} messages before they were read")
                    )
                elif offset > high:
                    gaps.append(
                        BadRow(where, f"the partition now ends at {high:,}: reading it from its start")
                    )
                self.offsets[str(number)] = offset = offset if low <= offset <= high else low
                self._partitions[number] = _Partition(high, behind=offset < high)
                self._consumer.incremental_assign([TopicPartition(self._topic, number, offset)])
        self._trouble, self._checked = None, time.monotonic()
        return gaps

    def _fetch(self, wait: float) -> bool:
        with self._explained():
            # poll() returns at the first message, where consume() would wait for all it was asked for.
            first = self._consumer.poll(wait)
            messages = [] if first is None else [first, *self._consumer.consume(500, 0)]
            for message in messages:
                self._buffer(message)
        return bool(messages)

    def _buffer(self, message: Any) -> None:
        error, number = message.error(), message.partition()
        if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            self._denied = True  # reading needs no group
            return
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        partition = self._partitions[number]
        if error or (message.offset() >= partition.end and not self._follow):
            partition.behind = False  # offsets cannot tell this: transaction markers use some up
            if not error:
                self._pause(number, True)
            return
        if self._follow and message.offset() + 1 >= partition.end:
            position = TopicPartition(self._topic, number)
            partition.end = self._consumer.get_watermark_offsets(position, cached=True)[1]
        partition.behind = message.offset() + 1 < partition.end
        partition.buffer.append(message)
        partition.size += _size(message)
        if partition.size > self._partition_limit():
            self._pause(number, True)

    def _partition_limit(self) -> float:
        return BUFFER_BYTES / len(self._partitions)

    def _pause(self, number: int, paused: bool) -> None:
        if self._partitions[number].paused != paused:
            self._partitions[number].paused = paused
            (self._consumer.pause if paused else self._consumer.resume)([TopicPartition(self._topic, number)])

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN or self._trouble is None:
            self._trouble = error.str()

    def _error(self, reason: str) -> SourceError:
        cause = f" ({self._trouble})" if self._trouble else ""
        return SourceError(f'Kafka at {self._brokers}, topic "{self._topic}": {reason}{cause}')

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            if not self._partitions and hasattr(self, "_consumer"):
                self._consumer.poll(0)  # lets `error_cb` hear the cause, such as a refused password
            raise self._error(error.args[0].str()) from None


def _size(message: Any) -> int:
    return len(message) + 200  # add the object's overhead, so that empty messages count too
