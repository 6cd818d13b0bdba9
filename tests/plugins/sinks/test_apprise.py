import logging
import sys

import pytest

from oddwatch.plugins.sinks.apprise import AppriseSink
from tests.plugins.sinks.samples import SECRET, awkward, build, failure, incident, opened, resolved
from tests.receiver import Answer
from tests.servers import free_port

pytest.importorskip("apprise", reason="the apprise extra is not installed")


@pytest.fixture
def url(receiver):
    return f"json://127.0.0.1:{receiver.port}/{SECRET}"


def test_opening_and_resolution(url, receiver):
    sink = build(AppriseSink, url=url)
    sink.send(opened())
    sink.send(resolved())
    first, last = (request.json for request in receiver.requests)
    assert (first["title"], first["type"]) == ("pump is behaving oddly: flow, pressure", "failure")
    assert first["message"].endswith("https://oddwatch.example/incidents/7")
    assert (last["title"], last["type"]) == ("Resolved: pump recovered", "success")


def test_names_are_neither_mentions_nor_links_in_chat(receiver):
    name = "@channel a@everyone <@123> [x](y) me@host"
    build(AppriseSink, url=f"mmost://127.0.0.1:{receiver.port}/token").send(opened(incident(monitor=name)))
    text = receiver.requests[0].json["text"]
    assert not any(live in text for live in ["@channel", "@everyone", "<@", "]("])
    assert "me@host" in text


@pytest.mark.parametrize(("markup", "escaped"), [("html", "&lt;"), ("markdown", r"\*x\*")])
def test_names_are_escaped_for_a_service_that_reads_markup(url, receiver, markup, escaped):
    build(AppriseSink, url=f"{url}?format={markup}").send(opened(awkward("<b>*x*")))
    assert escaped in receiver.requests[0].json["message"]


def test_a_message_is_cut_to_what_the_service_takes(url, receiver, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 100)
    build(AppriseSink, url=url).send(opened())
    assert 90 < len(receiver.requests[0].json["message"]) <= 100


@pytest.mark.parametrize("status", [302, 401, 500])
def test_a_failure_is_tried_once_and_retried_by_the_daemon(url, receiver, status):
    receiver.answer = Answer(status, SECRET, {"Location": "/login"})
    error = failure(build(AppriseSink, url=url))
    assert (error.retry, str(error)) == (True, f"Apprise could not send to JSON: answered {status}")
    assert len(receiver.requests) == 1


def test_timeout(url, receiver):
    receiver.answer = Answer(delay=60)
    assert "no answer" in str(failure(build(AppriseSink, url=url, timeout="100ms")))


def test_no_log_shows_the_url(url, receiver, caplog):
    caplog.set_level(1)
    receiver.queue(Answer(404, SECRET))
    sink = build(AppriseSink, url=url)
    failure(sink)
    sink.send(opened())
    assert "cannot connect" in str(
        failure(build(AppriseSink, url=f"json://127.0.0.1:{free_port()}/{SECRET}"))
    )
    logging.getLogger("apprise").debug("someone else's")
    assert SECRET not in caplog.text
    assert "someone else's" in caplog.text


@pytest.mark.parametrize("url", ["", f"nosuch://{SECRET}", f"json://127.0.0.1/{SECRET} json://127.0.0.1/b"])
def test_unusable_urls(url, caplog):
    with pytest.raises(ValueError, match="Apprise") as caught:
        build(AppriseSink, url=url)
    assert SECRET not in f"{caught.value} {caplog.text}"


def test_a_missing_package_gives_the_install_command(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ImportError, match=r"pip install 'apprise'"):
        build(AppriseSink, url=url)
