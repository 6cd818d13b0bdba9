"""The outbox, against real local receivers, on a clock that the test moves."""

import pandas as pd
import pytest

from tests.project import fleet, metrics, webhook
from tests.receiver import Answer, Receiver

BACKLOG = "notify_backlog = true"
PERSON = """
import httpx
from oddwatch import plugins

class Person(plugins.Sink):
    groups = repeats = True

    class Options(plugins.Options):
        url: str

    def send(self, n):
        ids = [incident.id for incident in n.incidents]
        body = dict(id=n.id, key=n.key, event=n.event, incidents=ids, still_open=n.still_open)
        httpx.post(self.options.url, json=body).raise_for_status()

    def repeat(self, notifications):
        httpx.post(self.options.url, json=dict(event="repeat", of=[n.event for n in notifications]))

@plugins.hookimpl
def register_sinks(register):
    register("person", Person)
"""


def events(requests):
    return [(request.json["event"], request.json["incident"]["id"]) for request in requests]


def tell_person(project, receiver, settings):
    project.plugin("person.py", PERSON)
    project.watch_file(settings, f'[sinks.person]\ntype = "person"\nurl = "{receiver.url}"')


def test_incidents_that_ended_before_the_first_run_are_only_stored(any_project, receiver):
    project = any_project
    project.append(metrics(6_000, faults=[300, 4_995, 5_994]))  # the second is open as a batch ends
    project.watch_file('refit = "7d"', webhook(receiver))
    project.run_once()
    assert project.count("incidents") == 3
    assert events(receiver.requests) == [("opened", 3)]


def test_a_failed_notification_is_retried_with_backoff_under_the_same_id(any_project, receiver):
    project = any_project
    project.append(metrics(400, faults=[300]))
    project.watch_file(f"{BACKLOG}\nalert_on_silence = false", webhook(receiver))
    receiver.answer = Answer(503)
    with project.daemon() as daemon:
        for _ in range(40):
            project.tick(daemon)
        assert len(receiver.requests) == 6  # after 0, 1, 3, 7, 15 and 31 seconds
        assert len({request.json["id"] for request in receiver.requests}) == 1
        receiver.answer = Answer(200)
        project.tick(daemon, 60)
    assert events(receiver.accepted) == [("opened", 1), ("resolved", 1)]
    assert receiver.accepted[0].json["id"] == receiver.requests[0].json["id"]
    assert receiver.accepted[0].json["incident"]["end"] is None


def test_once_tries_what_waits_whatever_its_backoff(project, receiver):
    project.append(metrics(400, faults=[300]))
    project.watch_file(BACKLOG, webhook(receiver))
    receiver.queue(Answer(429, headers={"Retry-After": "3000"}))
    assert project.run_once()
    assert receiver.accepted == []
    project.run_once()
    assert events(receiver.accepted) == [("opened", 1), ("resolved", 1)]


def test_retry_after_is_honoured(project, receiver):
    project.append(metrics(400, faults=[300]))
    project.watch_file(BACKLOG, webhook(receiver))
    receiver.queue(Answer(429, headers={"Retry-After": "100"}))
    with project.daemon() as daemon:
        project.tick(daemon)
        project.tick(daemon, 99)
        assert len(receiver.requests) == 1
        project.tick(daemon, 2)
    assert len(receiver.accepted) == 2


@pytest.mark.parametrize(("status", "state"), [(500, "waiting"), (410, "refused")])
def test_one_notification_that_fails_holds_up_no_other(project, receiver, status, state):
    project.append(metrics(700, faults=[300, 600]))
    project.watch_file(BACKLOG, webhook(receiver))
    receiver.answer = lambda request: Answer(status if request.json["incident"]["id"] == 1 else 200)
    with project.daemon() as daemon:
        for _ in range(20):
            project.tick(daemon)
    assert events(receiver.accepted) == [("opened", 2), ("resolved", 2)]
    assert project.sql("SELECT DISTINCT state FROM outbox WHERE incident_id = 1") == [(state,)]


def test_a_monitor_tells_only_its_own_sinks(project, receiver):
    project.append(metrics(400, faults=[300]))
    with Receiver() as other:
        project.watch_file(f'{BACKLOG}\nnotify = ["ops"]', webhook(receiver) + webhook(other, "other"))
        project.run_once()
        assert (len(receiver.requests), len(other.requests)) == (2, 0)


def test_a_person_gets_one_message_when_entities_fail_together(any_project, receiver):
    project, hosts = any_project, [f"web{n}" for n in range(6)]
    frame = fleet(200, {host: [] for host in hosts}, start="2099-01-01")
    minute = (frame.index - frame.index[0]) // pd.Timedelta("1min")
    frame.loc[
        (minute >= 150 + (frame.host > "web2")) & (minute < 155 + 15 * (frame.host == "web0")), "flow"
    ] += 90
    tell_person(project, receiver, 'by = ["host"]')
    with project.daemon() as daemon:
        project.append(frame[minute < 150])
        for now in range(150, 200):
            project.append(frame[minute == now])
            project.tick(daemon, 2)
        project.tick(daemon, 15)
    opened, most, last = (request.json for request in receiver.requests if request.json["event"] != "repeat")
    assert (opened["event"], len(opened["incidents"])) == ("opened", 6)
    assert (len(most["incidents"]), most["still_open"]) == (5, 1)
    assert (len(last["incidents"]), last["still_open"]) == (1, 0)
    assert opened["key"] == most["key"] == last["key"]
    assert len({opened["id"], most["id"], last["id"]}) == 3


def test_a_sink_that_forgets_is_reminded_until_five_minutes_after_the_end(project, receiver):
    frame = metrics(400, faults=[300])
    tell_person(project, receiver, f"{BACKLOG}\nalert_on_silence = false")
    with project.daemon() as daemon:
        project.append(frame[:305])
        project.tick(daemon)
        project.tick(daemon, 61)
        project.append(frame[305:])
        for _ in range(10):
            project.tick(daemon, 61)
    repeats = [request.json["of"] for request in receiver.requests if request.json["event"] == "repeat"]
    assert repeats == [["opened"]] * 2 + [["resolved"]] * 5


def test_a_secret_in_a_sinks_error_is_neither_logged_nor_stored(project, receiver, monkeypatch, caplog):
    monkeypatch.setenv("HOOK_KEY", "hunter2-hunter2")
    project.append(metrics(400, faults=[300]))
    tell_person(project, receiver, BACKLOG)
    project.config.write_text(
        project.config.read_text().replace(receiver.url, receiver.url + "?k=${HOOK_KEY}")
    )
    receiver.answer = Answer(500)
    project.run_once()
    [(error,)] = project.sql("SELECT error FROM outbox WHERE error IS NOT NULL")
    assert "k=${HOOK_KEY}" in error
    assert "hunter2" not in caplog.text
