import socket
from datetime import UTC, datetime
from types import SimpleNamespace

import psutil
import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.sources import host
from oddwatch.plugins.sources.host import HostSource

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def machine(monkeypatch):
    """Network counters and a monotonic clock that the test moves."""
    state = SimpleNamespace(at=0.0, cards={})
    monkeypatch.setattr(host, "time", SimpleNamespace(monotonic=lambda: state.at, sleep=lambda _: None))
    monkeypatch.setattr(
        psutil,
        "net_io_counters",
        lambda **_: {name: SimpleNamespace(bytes_recv=n, bytes_sent=0) for name, n in state.cards.items()},
    )
    return state


def test_the_first_read_gives_a_whole_row():
    batch = HostSource(HostSource.Options(), Context(once=True, now=lambda: NOON)).read(None)
    (row,) = batch.rows
    assert row.time == NOON
    assert not batch.more
    assert {"cpu_percent", "memory_used_percent", "disk_used_percent", "processes"} <= set(row.values)
    assert all(value >= 0 for value in row.values.values())
    assert all(value <= 100 for name, value in row.values.items() if name.endswith("percent"))
    assert row.values["memory_used_percent"] == pytest.approx(psutil.virtual_memory().percent, abs=10)


def test_rates_outlast_resets_and_cards_that_come_and_go(machine):
    source = HostSource(HostSource.Options(), Context())

    def rate(**cards):
        machine.at += 2
        machine.cards = cards
        return source.read(None).rows[0].values["net_received_bytes_per_s"]

    rate(eth0=1000, veth1=5000, lo=0)
    assert rate(eth0=1200, veth1=5100, lo=9999) == 150
    assert rate(eth0=1400, veth2=70_000) == 100
    assert rate(eth0=10) is None
    assert rate(eth0=30) == 10


def test_a_machine_without_disks_or_cards_has_fewer_features(machine, monkeypatch):
    monkeypatch.setattr(psutil, "disk_io_counters", lambda **_: None)
    values = HostSource(HostSource.Options(), Context()).read(None).rows[0].values
    assert "load_1m" in values
    assert not [name for name in values if name.endswith("per_s")]


def test_a_mount_must_exist_at_first_and_may_go_later(machine, tmp_path):
    mount = tmp_path / "data"
    source = HostSource(HostSource.Options(mounts=[mount]), Context())
    with pytest.raises(SourceError, match="data does not exist"):
        source.read(None)
    mount.mkdir()
    assert source.read(None).rows[0].values[f"disk_used_percent{{path={mount}}}"] > 0
    mount.rmdir()
    assert source.read(None).rows[0].values[f"disk_used_percent{{path={mount}}}"] is None


def test_by_host_names_the_machine(machine):
    values = HostSource(HostSource.Options(), Context(by=("host",))).read(None).rows[0].values
    assert values["host"] == socket.gethostname()
