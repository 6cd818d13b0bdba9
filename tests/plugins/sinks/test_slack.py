import re

import pytest

from oddwatch.plugins.sinks.slack import SlackSink
from tests.plugins.sinks.samples import SECRET, awkward, build, failure, fleet, opened, resolved
from tests.receiver import Answer


def slack(request):
    """An incoming webhook, with its documented limits."""
    blocks = request.json["blocks"]
    if len(blocks) > 50:
        return Answer(400, "invalid_blocks")
    for block in blocks:
        text, limit = block["text"], {"header": 150, "section": 3000}[block["type"]]
        if not 0 < len(text["text"].encode("utf-16-le")) // 2 <= limit:
            return Answer(400, "invalid_blocks")
        if block["type"] == "header" and text["type"] != "plain_text":
            return Answer(400, "invalid_blocks")
    return Answer(200, "ok")


@pytest.fixture
def sink(receiver):
    receiver.answer = slack
    return build(SlackSink, url=f"{receiver.url}/{SECRET}")


def test_message(sink, receiver):
    sink.send(opened())
    payload = receiver.accepted[0].json
    header, body, link = (block["text"]["text"] for block in payload["blocks"])
    assert payload["text"] == header == "pump is behaving oddly: flow, pressure"
    assert "flow was 12.5, expected 32.04" in body
    assert link == "<https://oddwatch.example/incidents/7|Open in oddwatch>"


def test_hundreds_of_entities_are_one_message(sink, receiver):
    sink.send(opened(*fleet(500)))
    sink.send(resolved(*fleet(500)))
    assert ["500 entities" in request.json["text"] for request in receiver.accepted] == [True, True]


def test_names_are_neither_mentions_nor_markup(sink, receiver):
    sink.send(opened(awkward(), public_url=None))
    (request,) = receiver.accepted
    assert not re.search(b"[<>]", request.body)
    assert "&lt;!channel&gt; *a&amp;b*" in request.json["text"]
    assert request.json["mrkdwn"] is False
    assert {block["text"]["type"] for block in request.json["blocks"]} == {"plain_text"}


@pytest.mark.parametrize("char", "&<😀x")
def test_escaping_cannot_push_a_message_past_the_limits(sink, receiver, char):
    for pad in range(5):
        long = awkward("x" * pad + char * 1000)
        sink.send(opened(*[long] * (1 + 20 * (pad % 2))))
    assert len(receiver.accepted) == 5
    assert not any(re.search(b"&(?!amp;|lt;)", request.body) for request in receiver.accepted)


@pytest.mark.parametrize(
    ("status", "name", "retry"),
    [
        (400, "invalid_payload", False),
        (404, "no_service", False),
        (410, "channel_is_archived", False),
        (403, "invalid_token", True),
        (403, "action_prohibited", True),
        (500, "rollup_error", True),
    ],
)
def test_slacks_errors(sink, receiver, status, name, retry):
    receiver.answer = Answer(status, name)
    error = failure(sink)
    assert (name in str(error), error.retry) == (True, retry)


@pytest.mark.parametrize("status", [200, 302, 404])
def test_another_servers_page_is_no_delivery(sink, receiver, status):
    receiver.answer = lambda request: Answer(status, f"<html>Log in to see {request.path}</html>")
    assert failure(sink).retry


def test_rate_limit(sink, receiver):
    receiver.answer = Answer(429, "rate_limited", {"Retry-After": "30"})
    error = failure(sink)
    assert (error.retry, error.after) == (True, 30)
