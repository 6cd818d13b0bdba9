"""Every HTTP client takes the same way to a host."""

import os
import socket
from contextlib import suppress

import pytest

from oddwatch.daemon.health.heartbeat import Heartbeat
from oddwatch.plugins import SourceError
from oddwatch.plugins.sinks.webhook import WebhookSink
from oddwatch.plugins.sources.prometheus import PrometheusSource
from tests.plugins.sinks.samples import SECRET, build, failure, opened
from tests.plugins.sources.driver import Driver

PROXY = "proxy.example"


@pytest.fixture
def dialled(monkeypatch, receiver):
    """The hosts that were asked for. Every connection goes to the receiver instead."""
    hosts, connect = [], socket.create_connection

    def divert(address, *arguments, **options):
        hosts.append(address[0])
        return connect(("127.0.0.1", receiver.port), *arguments, **options)

    monkeypatch.setattr(socket, "create_connection", divert)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", f"http://{PROXY}:3128")
    return hosts


def sink(url, _=None):
    build(WebhookSink, url=url).send(opened())


def source(url, _):
    driver = Driver(PrometheusSource, {"url": url, "queries": {"x": "x"}})
    with suppress(SourceError):  # the receiver is no Prometheus
        driver.step()
    driver.close()


def heartbeat(url, project):
    project.configure(f'heartbeat = "{url}"\n[monitors.a]\nsource = {{ type = "host" }}')
    with project.daemon() as daemon:
        Heartbeat(daemon).beat(wait=30)


@pytest.mark.parametrize("client", [sink, source, heartbeat])
def test_every_client_goes_around_the_proxy_for_a_range(dialled, monkeypatch, project, client):
    monkeypatch.setenv("NO_PROXY", "[::1],2001:db8:1::/48,192.0.2.0/25")
    for host in ("[2001:db8:1::7]", "[2001:db8:2::7]", "192.0.2.7", "192.0.2.200", "127.0.0.1"):
        client(f"http://{host}", project)
    assert dialled == ["2001:db8:1::7", PROXY, "192.0.2.7", PROXY, "127.0.0.1"]


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("example.com", ["example.com", "a.EXAMPLE.com:81"], ["anexample.com", "192.0.2.1"]),
        (".example.com, *.example.org", ["a.example.com", "a.example.org"], ["example.com"]),
        ("example.com:81 192.0.2.1:80", ["example.com:81", "192.0.2.1"], ["example.com", "192.0.2.1:81"]),
        ("2001:db8::1,[2001:db8::2]", ["[2001:db8:0::1]", "[2001:db8::2]:81"], ["[2001:db8::3]"]),
        ("[2001:db8::1]:81", ["[2001:db8::1]:81"], ["[2001:db8::1]"]),
        ("[2001:db8::]/64,192.0.2.9/24", ["[2001:db8::5]", "192.0.2.1"], ["example.com"]),
        ("http://example.com,https://example.org", ["example.com"], ["example.org"]),
        ("[,:,/,.,a:b,::/999,2.1,,example.com", ["example.com"], ["example.org", "192.0.2.1"]),
        ("example.com,*", ["example.org", "192.0.2.1"], []),
    ],
)
def test_the_forms_of_no_proxy(dialled, monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    for host in direct + proxied:
        sink(f"http://{host}")
    assert [host == PROXY for host in dialled] == [False] * len(direct) + [True] * len(proxied)


def test_a_proxy_may_lack_its_scheme_and_have_a_password(dialled, monkeypatch, receiver):
    monkeypatch.delenv("HTTP_PROXY")
    monkeypatch.setenv("ALL_PROXY", f"me:pw@{PROXY}:3128")
    sink("http://example.com/hook")
    (request,) = receiver.requests
    assert request.path == "http://example.com/hook"
    assert request.headers["proxy-authorization"] == "Basic bWU6cHc="


def test_an_unusable_proxy_is_named_without_its_password(dialled, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"gopher://me:{SECRET}@{PROXY}")
    assert "HTTP_PROXY" in str(failure(build(WebhookSink, url="http://example.com")))
    assert not dialled
