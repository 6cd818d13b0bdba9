import base64
import itertools
import logging
import math
import time
from datetime import timedelta, timezone
from email.utils import formatdate

import httpx
import pytest
from pydantic import ValidationError
from standardwebhooks import Webhook, WebhookVerificationError

from oddwatch.plugins import Blame
from oddwatch.plugins.sinks.webhook import WebhookSink
from tests.plugins.sinks.samples import SECRET, START, awkward, build, failure, incident, opened, resolved
from tests.receiver import Answer, Receiver
from tests.servers import free_port

WHSEC = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def sink(receiver):
    return build(WebhookSink, url=f"{receiver.url}/{SECRET}")


def test_payload(sink, receiver):
    sink.send(opened(incident(start=START.astimezone(timezone(timedelta(hours=2))))))
    sink.send(resolved(reason="accepted"))
    first, second = (request.json for request in receiver.requests)
    assert (first["id"], first["event"], second["id"], second["event"]) == ("n1", "opened", "n2", "resolved")
    wanted = {"id": 7, "monitor": "pump", "start": "2024-03-09T14:05:00Z", "features": ["flow", "pressure"]}
    assert first["incident"].items() >= (wanted | {"end": None, "reason": None}).items()
    assert second["incident"].items() >= {"end": "2024-03-09T14:17:00Z", "reason": "accepted"}.items()
    assert first["link"] == "https://oddwatch.example/incidents/7"
    assert receiver.requests[0].headers["content-type"] == "application/json"
    assert "webhook-signature" not in receiver.requests[0].headers


def test_blame_has_its_range_and_time_where_they_are_known(sink, receiver):
    old = incident().blame[0]
    sink.send(opened(incident(blame=[old.model_copy(update={"low": 30, "high": 34, "time": START}), old])))
    found = [
        (part["low"], part["high"], part["time"]) for part in receiver.requests[0].json["incident"]["blame"]
    ]
    assert found == [(30, 34, "2024-03-09T14:05:00Z"), (None, None, None)]


def test_names_arrive_unchanged_and_numbers_are_valid_json(sink, receiver):
    odd = awkward(chi2=math.inf, blame=[Blame(feature="a\nb", seen=math.nan, expected=1, share=1)])
    sink.send(opened(odd))
    got = receiver.requests[0].json["incident"]
    assert (got["entity"], got["features"]) == (odd.entity, ["a\nb"])
    assert (got["chi2"], got["blame"][0]["seen"]) == (None, None)


@pytest.mark.parametrize(
    ("secret", "key"), [(WHSEC, WHSEC), (WHSEC.rstrip("=") + "\n", WHSEC), ("plain words", b"plain words")]
)
def test_the_reference_library_verifies_the_signature(receiver, secret, key):
    build(WebhookSink, url=receiver.url, secret=secret).send(opened(awkward()))
    (request,) = receiver.requests
    assert Webhook(key).verify(request.body, request.headers)["id"] == request.headers["webhook-id"]
    with pytest.raises(WebhookVerificationError):
        Webhook(key).verify(request.body + b" ", request.headers)


def test_headers_and_a_password_in_the_url(receiver):
    url = receiver.url.replace("//", "//me:pass@")
    build(WebhookSink, url=url, headers={"X-Team": "ops\n", "User-Agent": "mine"}).send(opened())
    wanted = {"x-team": "ops", "user-agent": "mine", "authorization": "Basic bWU6cGFzcw=="}
    assert receiver.requests[0].headers.items() >= wanted.items()


@pytest.mark.parametrize("status", [301, 307, 400, 401, 403, 404, 410, 413, 429, 500, 503, 599])
def test_it_tries_once_and_gives_up_only_on_gone_and_too_large(sink, receiver, status):
    receiver.answer = lambda request: Answer(
        status, f"Cannot POST {request.path}", {"Location": request.path}
    )
    error = failure(sink)
    assert error.retry == (status not in (410, 413))
    assert str(status) in str(error)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("30", 30), ("soon", 0), ("-5", 0), ("nan", 0), ("9" * 400, 3600), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)],
    ids=lambda value: str(value)[:8],
)
def test_retry_after(sink, receiver, header, seconds):
    receiver.answer = Answer(429, headers={"Retry-After": header})
    assert failure(sink).after == seconds


def test_retry_after_as_a_date(sink, receiver):
    receiver.answer = Answer(503, headers={"Retry-After": formatdate(time.time() + 600, usegmt=True)})
    assert 500 < failure(sink).after <= 600


def test_no_answer_is_worth_retrying(receiver):
    receiver.queue(Answer(None), Answer(delay=60))
    errors = [
        failure(build(WebhookSink, url=f"http://127.0.0.1:{free_port()}/{SECRET}")),
        failure(build(WebhookSink, url=f"{receiver.url}/{SECRET}")),
        failure(build(WebhookSink, url=f"{receiver.url}/{SECRET}", timeout="100ms")),
    ]
    assert [str(error)[:14] for error in errors] == ["cannot connect", "no valid answe", "no answer with"]
    assert all(error.retry for error in errors)


def test_an_endless_answer_is_cut_short(sink, receiver):
    receiver.answer = Answer(500, itertools.repeat(b"x" * 1000))
    assert "500" in str(failure(sink))


def test_success_stands_however_slow_its_body(receiver):
    receiver.answer = Answer(200, (time.sleep(0.3) or b"x" for _ in itertools.count()))
    build(WebhookSink, url=receiver.url, timeout="1s").send(opened())
    assert len(receiver.accepted) == 1


def test_the_url_is_not_logged_but_other_requests_are(sink, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.queue(Answer(302, headers={"Location": f"/{SECRET}"}))
    failure(sink)
    sink.send(opened())
    httpx.post(f"{receiver.url}/other", trust_env=False)
    assert SECRET not in caplog.text
    assert "/hook/other" in caplog.text


def test_an_unknown_certificate_is_refused(tls):
    with Receiver(tls=tls) as receiver:
        assert "CERTIFICATE_VERIFY_FAILED" in str(failure(build(WebhookSink, url=receiver.url)))


def test_https_with_a_private_authority(tls, trusted):
    with Receiver(tls=tls) as receiver:
        build(WebhookSink, url=receiver.url).send(opened())
    assert len(receiver.accepted) == 1


def test_loopback_does_not_go_through_a_proxy(sink, receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        sink.send(opened())
    assert (len(receiver.requests), proxy.requests) == (1, [])


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"example.com/{SECRET}"},
        {"url": f"ftp://example.com/{SECRET}"},
        {"url": f"https:///{SECRET}"},
        {"url": f"https://me:{SECRET}/x@example.com"},
        {"url": "https://example.com:99999"},
        {"url": "https://exa mple.com"},
        {"secret": ""},
        {"secret": f"whsec_{SECRET}"},
        {"headers": {f"Authorization: {SECRET}": ""}},
        {"headers": {"Authorization": f"{SECRET}\nX: y"}},
        {"headers": {"Content-Length": "1"}},
    ],
)
def test_unusable_options_are_refused_without_showing_them(options):
    with pytest.raises(ValidationError) as caught:
        build(WebhookSink, **{"url": "http://127.0.0.1:9000/hook"} | options)
    assert SECRET not in caught.value.errors()[0]["msg"]
