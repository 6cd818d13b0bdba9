import ctypes
import itertools
import json
import random

import pytest

from oddwatch.plugins import SourceError
from oddwatch.plugins.source import WITHHELD
from oddwatch.plugins.sources import kafka
from oddwatch.plugins.sources.kafka import KafkaSource
from tests.backtest.commands import oddwatch
from tests.plugins.sources.driver import Driver, at, nanos
from tests.servers import free_port, wait_for

client = pytest.importorskip("confluent_kafka")
NUMBERS = itertools.count()


class Topic:
    """A topic of four partitions in librdkafka's mock cluster, which lives as long as this producer."""

    def __init__(self, servers=None):
        cluster = {"bootstrap.servers": servers} if servers else {"test.mock.num.brokers": 1}
        self.producer = client.Producer({**cluster, "log_level": 0, "batch.num.messages": 20})
        self.name, self.drivers = f"metrics-{next(NUMBERS)}", []
        brokers = self.producer.list_topics(self.name, timeout=10).brokers.values()
        self.brokers = [f"{broker.host}:{broker.port}" for broker in brokers]

    def send(self, value, second=0, partition=0, key=None):
        self.producer.produce(self.name, value, key, partition=partition, timestamp=nanos(second) // 10**6)

    def count(self, numbers, partitions=4, padding=0):
        for n in numbers:
            self.send(json.dumps({"x": n}) + " " * padding, n, n % partitions)
        self.flush()

    def flush(self):
        assert self.producer.flush(20) == 0

    def driver(self, context=None, **options):
        options = {"brokers": self.brokers, "topic": self.name, **options}
        self.drivers.append(Driver(KafkaSource, options, **context or {}))
        return self.drivers[-1]

    def committed(self):
        consumer = client.Consumer({"bootstrap.servers": self.brokers[0], "group.id": "oddwatch-monitor"})
        positions = consumer.committed([client.TopicPartition(self.name, n) for n in range(4)], timeout=10)
        consumer.close()
        return sum(max(position.offset, 0) for position in positions)


@pytest.fixture
def topic():
    topic = Topic()
    yield topic
    for driver in topic.drivers:
        driver.close()


def test_history_comes_in_time_order_and_kills_lose_and_double_nothing(topic, monkeypatch):
    monkeypatch.setattr(kafka, "BATCH_ROWS", 70)
    topic.count(range(500))
    rng, driver = random.Random(0), topic.driver({"once": True})
    while driver.step().more:
        assert len(driver.step(commit=rng.random() < 0.5, ack=False).rows) <= 70
        driver.restart()
    assert driver.rows == [(at(n), {"x": n}) for n in range(500)]


def test_partitions_that_run_ahead_are_paused_without_loss(topic, monkeypatch):
    monkeypatch.setattr("oddwatch.plugins.sources.kafka.reader.BUFFER_BYTES", 100_000)
    for n in range(1200):
        topic.send(json.dumps({"x": n}), n, partition=n // 300)
    topic.flush()
    assert topic.driver().drain().column("x") == list(range(1200))


def test_it_follows_and_commits_to_the_group_after_the_store(topic):
    topic.count(range(8))
    driver = topic.driver()
    assert len(driver.step(ack=False).rows) == 8
    assert topic.committed() == 0
    driver.source.ack()
    assert topic.committed() == 8
    topic.count(range(8, 20))
    assert sorted(driver.until(20).column("x")) == list(range(20))


def test_the_cursor_wins_over_the_group(topic):
    topic.count(range(4))
    restored = topic.driver().drain()
    restored.close()
    topic.count(range(4, 8))
    topic.driver().drain()
    assert topic.committed() == 8
    restored.restart(once=True)
    assert restored.drain().column("x") == list(range(8))


def test_latest_is_settled_at_the_first_start(topic):
    topic.count(range(4))
    driver = topic.driver({"once": True}, start="latest").drain()
    topic.count(range(4, 8))
    driver.restart()
    assert driver.drain().column("x") == [4, 5, 6, 7]


def test_once_stops_at_what_was_waiting(topic, monkeypatch):
    monkeypatch.setattr(kafka, "BATCH_ROWS", 5)
    topic.count(range(20))
    driver = topic.driver({"once": True})
    driver.step()
    topic.count(range(20, 40))
    assert driver.drain().column("x") == list(range(20))


def test_a_trial_commits_nothing(topic):
    topic.count(range(4))
    assert len(topic.driver({"trial": True}).step().rows) == 4
    assert topic.committed() == 0


def test_lines_are_joined_across_partitions_and_a_bad_message_is_placed(topic):
    for n in (0, 10, 20):
        topic.send(f"cpu v={n} {nanos(n)}", n, partition=0, key="a")
        topic.send(f"mem v={n} {nanos(n)}", n, partition=1, key="a")
    topic.send(b"\x00\xff", partition=2)
    topic.send(None, partition=3)
    topic.flush()
    driver = topic.driver({"once": True, "by": ("key",)}).drain()
    assert driver.rows == [(at(n), {"key": "a", "cpu.v": n, "mem.v": n}) for n in (0, 10, 20)]
    assert [bad.reason[:24] for bad in driver.bad] == ["at partition 2, offset 0"]


def test_messages_that_expired_unread_are_reported(topic):
    topic.count([0], partitions=1)
    driver = topic.driver({"once": True}).drain()
    topic.count(range(1, 21), partitions=1, padding=500_000)  # the mock keeps 5 MiB of a partition
    driver.restart()
    kept = driver.drain().column("x")[1:]
    assert kept[-1] == 20
    assert [bad.reason for bad in driver.bad] == [
        f"Kafka deleted {20 - len(kept)} messages before they were read"
    ]


def test_a_topic_that_was_made_anew_is_read_from_its_start(topic):
    topic.count([0])
    driver = topic.driver({"once": True})
    driver.cursor = {"topic": topic.name, "offsets": {"0": 50}, "held": []}
    assert driver.drain().column("x") == [0]
    assert "from its start" in driver.bad[0].reason


def test_a_cluster_that_goes_away_is_an_error(topic):
    topic.count([0])
    driver = topic.driver(timeout="1s").drain()
    del topic.producer
    with pytest.raises(SourceError, match=topic.brokers[0]):
        wait_for(lambda: driver.step().rows, timeout=20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "refused"),
        ({"ca_file": "/no/such.pem"}, "ssl.ca.location"),
        ({"tls": True, "mechanism": "SCRAM-SHA-512"}, "sasl_ssl"),
    ],
)
def test_a_failure_to_connect_names_the_cause_and_no_password(options, message):
    options = {"brokers": [f"127.0.0.1:{free_port()}"], "topic": "t", "timeout": "300ms", **options}
    with pytest.raises(SourceError, match=message) as error:
        Driver(KafkaSource, {**options, "username": "me", "password": "s3cret"}).step()
    assert "s3cret" not in str(error.value)


@pytest.fixture
def guarded():
    """A topic in a cluster that grants no group. Only librdkafka's C interface can make its mock refuse."""
    library, pointer = ctypes.CDLL(client.cimpl.__file__), ctypes.c_void_p

    def call(name, *arguments, result=pointer):
        function = getattr(library, f"rd_kafka_{name}")
        function.restype = result
        return function(*arguments)

    handle = pointer(call("new", 0, None, None, ctypes.c_size_t(0)))
    cluster = pointer(call("mock_cluster_new", handle, 1))
    refusals = (ctypes.c_int * 1000)(*[client.KafkaError.GROUP_AUTHORIZATION_FAILED] * 1000)
    find_coordinator = 10
    call("mock_push_request_errors_array", cluster, find_coordinator, ctypes.c_size_t(1000), refusals)
    topic = Topic(call("mock_cluster_bootstraps", cluster, result=ctypes.c_char_p).decode())
    yield topic
    for driver in topic.drivers:
        driver.close()
    del topic.producer
    call("mock_cluster_destroy", cluster)
    call("destroy", handle)


def test_a_group_that_is_refused_neither_stops_nor_slows_reading(guarded, caplog, monkeypatch):
    monkeypatch.setattr(kafka, "BATCH_ROWS", 5)
    guarded.count(range(40))
    driver = guarded.driver(timeout="30s").until(40)  # which gives up sooner than one commit would
    guarded.count(range(40, 60))
    assert sorted(driver.until(60).column("x")) == list(range(60))
    assert caplog.text.count('Read on the group "oddwatch-monitor"') == 1


def test_a_bad_message_holds_nothing_that_is_ignored(topic):
    for message in [
        '{"time": "soon", "user": "secret"}',
        '{"user": secret}',
        '["secret"]',
        "a,user=secret v=x",
    ]:
        topic.send(message)
    topic.flush()
    driver = topic.driver({"once": True, "ignore": frozenset({"user"})}).drain()
    assert [bad.text for bad in driver.bad] == [WITHHELD] * 4
    assert "secret" not in repr([driver.bad, driver.cursor])


def test_a_backtest_reads_the_whole_topic_and_commits_nothing(topic, project, monkeypatch):
    monkeypatch.setattr(kafka, "BATCH_ROWS", 7)
    topic.count(range(30))
    source = f'type = "kafka", brokers = {topic.brokers}, topic = "{topic.name}", start = "latest"'
    project.configure(f"[monitors.monitor]\nsource = {{ {source} }}")
    assert "replayed 30 rows" in oddwatch(project, "backtest").stderr
    assert topic.committed() == 0
