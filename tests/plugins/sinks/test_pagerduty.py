import json
import uuid

import pytest
from pydantic import ValidationError

from oddwatch.plugins.sinks.pagerduty import PagerDutySink
from tests.plugins.sinks.samples import SECRET, awkward, build, failure, fleet, opened, resolved
from tests.receiver import Answer

KEY = SECRET.ljust(32, "0")


@pytest.fixture
def alerts(receiver):
    """The open alerts of an Events API that keeps its documented limits."""
    alerts = {}

    def enqueue(request):
        event = request.json
        key = event.get("dedup_key", uuid.uuid4().hex)
        if len(request.body) > 512_000 or len(key) > 255 or event["routing_key"] != KEY:
            return Answer(400, "Event object is invalid")
        if event["event_action"] == "resolve":
            alerts.pop(key, None)
        else:
            payload = event["payload"]
            known = payload["severity"] in ("critical", "error", "warning", "info")
            if not (known and payload["source"] and 0 < len(payload["summary"]) <= 1024):
                return Answer(400, "Event object is invalid")
            alerts.setdefault(key, event)
        return Answer(202, json.dumps({"status": "success", "dedup_key": key}))

    receiver.answer = enqueue
    return alerts


@pytest.fixture
def sink(receiver):
    return build(PagerDutySink, routing_key=f"{KEY}\n", url=receiver.url, severity="critical")


@pytest.mark.parametrize("key", ["k1", "k" * 300], ids=["short", "long"])
def test_a_retried_trigger_is_one_alert_until_resolved(sink, alerts, key):
    sink.send(opened(key=key))
    sink.send(opened(key=key))
    (alert,) = alerts.values()
    wanted = {"source": "pump", "severity": "critical", "timestamp": "2024-03-09T14:05:00Z"}
    assert alert["payload"].items() >= wanted.items()
    assert "flow was 12.5" in alert["payload"]["custom_details"]["details"]
    assert alert["links"][0]["href"].endswith("/incidents/7")
    sink.send(resolved(key=key))
    assert not alerts


def test_a_group_is_one_alert_that_ends_with_its_last_incident(sink, alerts):
    *most, last = fleet(5000)
    sink.send(opened(*most, last))
    sink.send(resolved(*most, still_open=1))
    assert list(alerts) == ["k1"]
    sink.send(resolved(last))
    assert not alerts


def test_long_names_fit(sink, alerts):
    sink.send(opened(awkward("é" * 5000), public_url=None))
    assert alerts["k1"]["links"] == []


def test_a_400_is_final_and_explained_without_the_key(sink, receiver):
    receiver.answer = Answer(400, f"Invalid routing key {KEY}")
    error = failure(sink)
    assert (error.retry, str(error)) == (False, "answered 400 Bad Request: Invalid routing key ***")


@pytest.mark.parametrize(("status", "after"), [(200, 0), (403, 0), (404, 0), (429, 120), (500, 0)])
def test_other_answers_are_retried(sink, receiver, status, after):
    receiver.answer = Answer(status)
    error = failure(sink)
    assert (error.retry, error.after) == (True, after)


def test_a_malformed_key_is_refused_before_it_costs_an_alert():
    with pytest.raises(ValidationError, match="32 characters"):
        PagerDutySink.Options(routing_key=KEY[:20])
