import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from pydantic import ValidationError

from oddwatch.plugins.sinks import alertmanager
from oddwatch.plugins.sinks.alertmanager import AlertmanagerSink
from tests.plugins.sinks.samples import (
    AWKWARD,
    SECRET,
    START,
    build,
    failure,
    fleet,
    incident,
    opened,
    resolved,
)
from tests.receiver import Answer, Receiver
from tests.servers import free_port, program, running, wait_for

CONFIG = """
route:
  receiver: nobody
  routes: [{receiver: person, matchers: [monitor=paged], group_by: [team], group_wait: 2s}]
receivers: [{name: nobody}, {name: person, webhook_configs: [{url: "%s"}]}]
"""


@pytest.fixture(scope="module")
def person():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def url(tmp_path_factory, person):
    folder, port = tmp_path_factory.mktemp("alertmanager"), free_port()
    (folder / "config.yml").write_text(CONFIG % person.url)
    command = [
        program("prometheus-alertmanager"),
        f"--config.file={folder}/config.yml",
        f"--storage.path={folder}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    with running(command, port, stderr=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def team():
    """A label that keeps one test's alerts apart from the others'."""
    return datetime.now(UTC).isoformat()


@pytest.fixture
def sink(url, team):
    return build(AlertmanagerSink, url=url, labels={"team": team})


@pytest.fixture
def firing(url, team):
    query = {"filter": f'team="{team}"'}
    return lambda: httpx.get(f"{url}/api/v2/alerts", params=query, trust_env=False, verify=False).json()


@pytest.fixture
def told(person, team):
    """The first message that a person gets."""

    def messages():
        return [request.json for request in person.requests if request.json["groupLabels"]["team"] == team]

    return lambda: wait_for(messages, 20)[0]


@pytest.fixture
def earlier(monkeypatch):
    """Calls a function as if some minutes ago."""

    def call(minutes, function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(alertmanager, "_now", lambda: datetime.now(UTC) - timedelta(minutes=minutes))
            function(*arguments)

    return call


def test_an_alert_fires_until_it_is_resolved(sink, firing, team, earlier):
    earlier(3, sink.send, opened(incident(entity={"host": "a"})))
    (alert,) = firing()
    own = {"alertname": "oddwatch", "monitor": "pump", "kind": "anomaly", "incident": "7"}
    assert alert["labels"] == own | {"host": "a", "team": team}
    assert datetime.fromisoformat(alert["annotations"]["start"]) == START
    assert alert["annotations"]["features"] == "flow, pressure"
    assert alert["generatorURL"].endswith("/incidents/7")
    sink.send(resolved(incident(entity={"host": "a"})))
    assert firing() == []


def test_a_repeat_updates_the_same_alert(sink, firing):
    sink.send(opened())
    (first,) = firing()
    sink.repeat([opened(incident(p_value=0.0, looks_like="clog"))])
    (alert,) = firing()
    assert alert["annotations"]["looks_like"] == "clog"
    assert alert["startsAt"] == first["startsAt"]


def test_repeating_a_resolution_leaves_the_next_incident_firing(sink, firing):
    sink.repeat([opened(incident(id=8)), resolved(incident(id=7))])
    assert [alert["labels"]["incident"] for alert in firing()] == ["8"]


def test_hundreds_are_repeated(sink, firing):
    sink.repeat([opened(each) for each in fleet(450)])
    assert len(firing()) == 450


@pytest.mark.parametrize(("start", "end"), [(3, 4), (-3, 3), (-3, -4), (-3, -3)])
def test_rows_from_a_wrong_clock(sink, firing, earlier, start, end):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    earlier(3, sink.send, opened(incident(start=now + start * hour)))
    assert len(firing()) == 1
    sink.send(resolved(incident(start=now + start * hour, end=now + end * hour)))
    assert firing() == []


def test_any_column_becomes_a_label_and_displaces_none(sink, firing):
    entity = {"k8s.pod": AWKWARD, "k8s-pod": "b", "9é": "c", "monitor": "d", "team": "e", "": "f", "g": ""}
    sink.send(opened(incident(entity=entity)))
    (alert,) = firing()
    wanted = {"entity_k8s_pod": AWKWARD, "k8s_pod": "b", "_9_": "c", "entity_monitor": "d", "monitor": "pump"}
    assert alert["labels"].items() >= (wanted | {"entity_team": "e", "_": "f"}).items()


def test_entities_that_fail_together_in_rows_that_lag_come_as_one_message(sink, told):
    for each in fleet(3, monitor="paged"):
        sink.send(opened(each))
    assert len(told()["alerts"]) == 3


@pytest.mark.parametrize("kind", ["trial", "anomaly"])
def test_an_incident_resolved_at_once_still_reaches_a_person(sink, told, firing, kind):
    brief = incident(monitor="paged", kind=kind, start=datetime.now(UTC))
    sink.send(opened(brief))
    sink.send(resolved(brief))
    sink.repeat([resolved(brief)])
    assert told()["status"] == "firing"
    assert datetime.fromisoformat(firing()[0]["endsAt"]) <= datetime.now(UTC) + timedelta(minutes=2)


def test_a_repeated_resolution_keeps_its_end(receiver, earlier):
    sink = build(AlertmanagerSink, url=receiver.url)
    earlier(4, sink.send, resolved())
    sink.repeat([resolved()])
    assert receiver.requests[0].json == receiver.requests[1].json


@pytest.mark.parametrize("tail", ["", "/", "/api/v2/alerts", "/#/alerts"])
def test_the_address_as_people_paste_it(receiver, tail):
    build(AlertmanagerSink, url=receiver.url + tail, headers={"X-Scope-OrgID": "a"}).send(opened())
    (request,) = receiver.requests
    assert (request.path, request.headers["x-scope-orgid"]) == ("/hook/api/v2/alerts", "a")


@pytest.mark.parametrize("status", [400, 401, 503])
def test_refusals_are_retried(receiver, status):
    receiver.answer = lambda request: Answer(status, request.path)
    assert failure(build(AlertmanagerSink, url=f"{receiver.url}?token={SECRET}")).retry
    assert receiver.requests[0].path == f"/hook/api/v2/alerts?token={SECRET}"


@pytest.mark.parametrize("name", ["on-call", "incident", ""])
def test_unusable_labels(name):
    with pytest.raises(ValidationError, match="label"):
        build(AlertmanagerSink, url="http://127.0.0.1:9093", labels={name: "x"})
