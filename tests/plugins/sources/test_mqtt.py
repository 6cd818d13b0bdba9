import getpass
import json
import os
import random
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest
from pydantic import ValidationError

from oddwatch.plugins import SourceError
from oddwatch.plugins.sources import mqtt
from oddwatch.plugins.sources.mqtt import MqttSource
from oddwatch.plugins.sources.mqtt import session as mqtt_session
from oddwatch.plugins.sources.mqtt import topics as mqtt_topics
from tests.plugins.sources.driver import Driver, at
from tests.servers import free_port, program, running, wait_for

publish = pytest.importorskip("paho.mqtt.publish")


class Broker(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.drivers = folder, free_port(), []

    def start(self, *settings):
        lines = [f"user {getpass.getuser()}", "persistence true", f"listener {self.port} 127.0.0.1"]
        lines += ["set_tcp_nodelay true", *(settings or ["allow_anonymous true"])]
        (self.folder / "broker.conf").write_text("\n".join(lines) + "\n")
        command = [program("mosquitto", f"{os.environ['PATH']}:/usr/sbin"), "-c", "broker.conf"]
        self.enter_context(running(command, self.port, cwd=self.folder, stderr=subprocess.DEVNULL))
        return self

    def publish(self, messages, qos=1, retain=False):
        publish.multiple([(*message, qos, retain) for message in messages], "127.0.0.1", self.port)

    def count(self, numbers, **how):
        self.publish([("plant/a", json.dumps({"time": at(n).isoformat(), "x": n})) for n in numbers], **how)

    def driver(self, context=None, **options):
        options = {"host": "127.0.0.1", "port": self.port, "topics": ["plant/a"], **options}
        self.drivers.append(Driver(MqttSource, options, **context or {}))
        return self.drivers[-1]


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "PATIENCE", 0.7)
    with Broker(tmp_path) as broker:
        yield broker
        for driver in broker.drivers:
            driver.close()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_kills_before_and_after_the_commit_lose_and_double_nothing(broker, protocol):
    rng, driver = random.Random(0), broker.start().driver(protocol=protocol).drain()
    for round_ in range(12):
        broker.count(range(60 * round_, 60 * round_ + 60))
        driver.step()
        driver.step(commit=rng.random() < 0.5, ack=False)
        driver.restart()
    driver.restart(once=True)
    assert driver.drain().column("x") == list(range(720))


def test_marks_go_once_the_broker_has_their_acknowledgements(broker):
    driver = broker.start().driver().drain()
    broker.count(range(300))
    driver.until(300)

    def marks_after_one_more():
        broker.count([0])
        return len(driver.until(len(driver.rows) + 1).cursor["marks"])

    wait_for(lambda: marks_after_one_more() == 1, timeout=10)


def test_equal_messages_are_each_a_row(broker):
    driver = broker.start().driver().drain()
    broker.publish([("plant/a", '{"x": 1}')] * 5)
    driver.until(5).close()
    broker.publish([("plant/a", '{"x": 1}')] * 5)
    driver.restart(once=True)
    assert driver.drain().column("x") == [1] * 10


def test_it_says_that_the_broker_is_gone_and_then_resumes(broker):
    woken = threading.Event()
    driver = broker.start().driver({"wake": woken.set}).drain()
    broker.count([0])
    assert woken.wait(10)
    driver.step(ack=False)
    broker.close()
    driver.source.ack()
    with pytest.raises(SourceError, match="closed the connection"):
        driver.until(2)
    with pytest.raises(SourceError, match="cannot connect"):
        driver.step()
    broker.start().count([1])
    assert driver.until(2).column("x") == [0, 1]


FORGETFUL = ("allow_anonymous true", "persistence false")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_each_lost_session_is_reported_once(broker, caplog, protocol):
    driver = broker.start(*FORGETFUL).driver(protocol=protocol).drain()
    driver.restart()
    assert driver.drain().bad == []
    for n in range(2):
        driver.restart()
        broker.close()
        broker.start(*FORGETFUL)
        driver.step(commit=False)
        driver.drain()
        broker.count([n])
        driver.until(n + 1).restart()
        assert ["lost the session" in bad.reason for bad in driver.drain().bad] == [True] * (n + 1)
    assert (driver.column("x"), caplog.text.count("lost the session")) == ([0, 1], 2)


@pytest.mark.parametrize(
    ("stored", "trial", "reports"),
    [({}, False, 0), ({"marks": [], "held": []}, False, 1), ({"marks": [], "held": []}, True, 0)],
    ids=["never connected", "connected", "check"],
)
def test_a_session_is_expected_only_by_a_daemon_that_had_one(broker, stored, trial, reports):
    driver = broker.start().driver({"trial": trial})
    driver.cursor = {"client": "oddwatch0", "filters": ["plant/a"], **stored}
    assert len(driver.drain().bad) == reports


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_subscription_granted_at_qos_0_is_reported_once(broker, caplog, protocol):
    driver = broker.start("allow_anonymous true", "max_qos 0").driver(protocol=protocol).drain()
    broker.count(range(3), qos=0)
    assert driver.until(3).column("x") == [0, 1, 2]
    assert ['only QoS 0 for "plant/a"' in bad.reason for bad in driver.bad] == [True]
    assert caplog.text.count("only QoS 0") == 1


def test_a_publisher_at_qos_0_gets_one_warning(broker, caplog):
    driver = broker.start().driver().drain()
    broker.count([0])
    driver.until(1)
    assert "QoS 0" not in caplog.text
    broker.count([1, 2], qos=0)
    assert (driver.until(3).bad, caplog.text.count("QoS 0")) == ([], 1)


@pytest.mark.parametrize(("payload", "warnings"), [('{"x": 1}', 1), ('{"x": 1, "time": 1710324000}', 0)])
def test_queued_messages_without_a_time_get_one_warning(broker, caplog, payload, warnings):
    driver = broker.start().driver().drain()
    broker.publish([("plant/a", payload)])
    driver.until(1).restart()
    assert "no time" not in caplog.text
    broker.publish([("plant/a", payload)] * 3)
    driver.until(4)
    assert caplog.text.count("no time") == warnings


def test_a_trial_takes_nothing_and_leaves_the_daemon_connected(broker):
    daemon = broker.start().driver(client_id="fixed").drain()
    broker.count([0], retain=True)
    trial = broker.driver({"trial": True}, client_id="fixed")
    assert len(trial.step().rows) == 1
    trial.close()
    broker.count([1])
    assert daemon.until(2).column("x") == [0, 1]


def test_a_retained_message_is_not_stored_again_at_each_start(broker):
    driver = broker.start().driver().drain()
    broker.count([0], retain=True)
    driver.until(1).restart(once=True)
    assert driver.drain().column("x") == [0]


def test_once_ends_although_messages_keep_coming(broker):
    driver, done = broker.start().driver({"once": True}), threading.Event()

    def trickle():
        while not done.wait(0.05):
            broker.count([0])

    thread = threading.Thread(target=trickle)
    thread.start()
    try:
        assert 0 < len(driver.drain().rows) < 200
    finally:
        done.set()
        thread.join()


def test_a_flood_waits_outside_the_process(broker, monkeypatch):
    monkeypatch.setattr(mqtt_session, "BATCH_ROWS", 20)
    driver = broker.start().driver().drain()
    broker.count(range(500), qos=0)
    sizes = []
    wait_for(lambda: sizes.append(len(driver.step().rows)) or sum(sizes) == 500)
    assert max(sizes) == 20
    assert driver.column("x") == list(range(500))


def test_values_on_separate_topics_form_one_row_for_each_entity(broker):
    driver = broker.start().driver({"by": ("pump",)}, topics=["plant/{pump}/{sensor}"]).drain()
    broker.publish([(f"plant/{p}/{s}", str(n)) for n in range(3) for p in "ab" for s in ("flow", "heat")])
    assert [row.values for row in driver.until(6).rows if row.values["pump"] == "b"] == [
        {"pump": "b", "value{sensor=flow}": n, "value{sensor=heat}": n} for n in range(3)
    ]


def test_the_topic_as_entity_and_a_bad_message(broker):
    driver = broker.start().driver({"by": ("topic",)}, topics=["plant/#"]).drain()
    broker.publish([("plant/a", "offline"), ("plant/b/c", '{"x": 1}')])
    assert driver.until(1).rows[0].values == {"topic": "plant/b/c", "x": 1}
    assert [(bad.text, bad.reason[:10]) for bad in driver.bad] == [("offline", "on plant/a")]


def test_a_filter_that_left_the_config_is_unsubscribed(broker):
    driver = broker.start().driver(topics=["old"]).drain()
    driver.options["topics"] = ["plant/a"]
    driver.restart()
    driver.drain()
    broker.publish([("old", "1")])
    broker.count([0])
    assert driver.until(1).bad == []


def test_tls_and_passwords(broker):
    folder, authority = broker.folder, pytest.importorskip("trustme").CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", folder / "users", "me", "s3cret"], check=True)
    broker.start(
        "cafile ca.pem",
        "certfile both.pem",
        "keyfile both.pem",
        "require_certificate true",
        "password_file users",
    )
    good = {
        "ca_file": folder / "ca.pem",
        "cert_file": folder / "both.pem",
        "username": "me",
        "password": "s3cret",
    }
    assert broker.driver(**good).drain().bad == []
    for change, message in [
        ({"password": "s3cret?"}, "Not authorized"),
        ({"ca_file": None}, "certificate verify failed"),
        ({"ca_file": folder / "none.pem"}, "cannot use ca_file"),
        ({"ca_file": None, "cert_file": None}, "check tls"),
    ]:
        with pytest.raises(SourceError, match=message) as error:
            broker.driver(**good | change).drain()
        assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9, b"\x20\x03\x00\x77\x00"], ids=range(3)
)
def test_a_server_that_is_no_broker(broker, reply):
    with socket.create_server(("127.0.0.1", broker.port)) as server:

        def answer():
            with server.accept()[0] as connection, suppress(ConnectionError):
                connection.sendall(reply)
                connection.makefile("rb").read(1000)

        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(SourceError, match=f"127.0.0.1:{broker.port}"):
            broker.driver(timeout="300ms").drain()


@pytest.mark.parametrize(
    "topics", [["a/#/b"], ["a+"], ["a/x{y}"], [""], ["$share/g/a"], ["a/#", "a"], ["+/b", "a/{x}"]]
)
def test_filters_that_would_go_wrong_are_refused(topics):
    with pytest.raises(ValidationError):
        MqttSource.Options(host="broker", topics=topics)


@pytest.mark.parametrize(
    ("patterns", "tags"),
    [
        (["a/b/c"], {}),
        (["a/b/c", "d"], {"topic": "a/b/c"}),
        (["a/{x}/c"], {"x": "b"}),
        (["a/{x}/#"], {"x": "b", "topic": "a/+/c"}),
        (["a/+"], None),
    ],
)
def test_a_topic_is_a_tag_where_it_tells_messages_apart(patterns, tags):
    assert mqtt_topics.tags(patterns, "a/b/c", whole=False) == tags
