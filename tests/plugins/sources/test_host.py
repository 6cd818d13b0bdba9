import os
import socket
import subprocess
import sys
from collections import namedtuple
from datetime import UTC, datetime
from types import SimpleNamespace

import psutil
import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.sources import host
from oddwatch.plugins.sources._own_use import OwnProcesses, Use
from oddwatch.plugins.sources.host import HostSource

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Network counters, oddwatch's own use, a /sys and a monotonic clock that the test moves."""
    state = SimpleNamespace(at=0.0, cards={}, own=Use(), sys=tmp_path / "sys")
    monkeypatch.setattr(OwnProcesses, "use", lambda *_: state.own)
    monkeypatch.setattr(host, "SYS", state.sys, raising=False)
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


@pytest.fixture
def second(machine, monkeypatch):
    """Gives the row after a second in which others and oddwatch each kept so many of two cores busy."""
    cpu, disk = namedtuple("Times", "user idle"), SimpleNamespace(read_bytes=0, write_bytes=0)
    machine.busy = machine.load = 0.0
    monkeypatch.setattr(psutil, "cpu_count", lambda: 2)
    monkeypatch.setattr(psutil, "cpu_times", lambda: cpu(machine.busy, 2 * machine.at - machine.busy))
    monkeypatch.setattr(psutil, "getloadavg", lambda: [machine.load])
    monkeypatch.setattr(psutil, "disk_io_counters", lambda **_: {"disk0": disk})
    monkeypatch.setattr(psutil, "pids", lambda: range(100 + int(machine.own.processes)))
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=2e9, available=1.5e9 - machine.own.memory)
    )
    source = HostSource(HostSource.Options(), Context())
    source.read(None)

    def second(others, own):
        machine.at += 1
        machine.busy += others + own
        machine.load += (others + own - machine.load) / 60
        disk.read_bytes += 50e6 * own
        disk.write_bytes += 30e6 * own
        machine.own = Use(machine.own.cpu + own, disk.read_bytes, disk.write_bytes, 400e6 * own, 4 * own)
        return source.read(None).rows[0].values

    return second


def test_the_daemons_own_work_moves_no_feature_by_as_much_as_pages(second):
    calm = second(0.02, 0)
    for own in [1.75] * 120 + [0]:
        for name, value in second(0.02, own).items():
            assert abs(value - calm[name]) < HostSource.features[name]["min_change"] / 4, name


def test_the_work_of_others_shows_during_a_refit_and_does_not_seem_to_fall_when_it_must_share(second):
    seconds = [(0.1, 0), (0.8, 0.75), (2, 0), (1, 1), (1, 1), (2, 0), (0.1, 1)]
    assert [second(*use)["cpu_percent"] for use in seconds] == pytest.approx(
        [5, 40, 100, 100, 100, 100, 5], abs=3
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a child's times to its parent")
def test_a_child_counts_as_own_use_also_after_it_has_ended_and_the_parent_does_not():
    own = OwnProcesses()
    pids = [os.getppid(), os.getpid()]
    before = own.use(pids)
    work = (
        "import time\nheld = b'x' * 10**8\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", work], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        during = own.use([*pids, child.pid])
        child.communicate(b"\n")
    after = own.use(pids)
    assert [use.processes for use in (before, during, after)] == [1, 2, 1]
    assert during.memory - after.memory > 90e6
    assert min(during.cpu, after.cpu) - before.cpu > 0.25


def lay_out(folder, devices):
    """Each device's entries are words: `name` for a link, `name=text` for a file."""
    for device, entries in devices.items():
        (folder / device).mkdir(parents=True)
        for entry in entries.split():
            name, _, text = entry.partition("=")
            (folder / device / name).write_text(text)


@pytest.mark.parametrize(
    ("whole", "partitions", "disks"),
    [
        ({"sda": "device", "sdb": "device", "md0": "", "dm-0": ""}, ["sda1", "sdb1", "md0p1"], 2),
        ({"vda": "device", "loop0": "", "zram0": "", "zd0": "", "bcache0": ""}, [], 1),
        ({"nvme0n1": "device", "nvme0c0n1": "device", "nvme1n1": "device"}, ["nvme0n1p1"], 2),
        ({"nbd0": "", "rbd0": ""}, ["nbd0p1"], 2),
        ({}, ["disk0", "disk1"], 2),  # not Linux
    ],
)
def test_a_byte_counts_once_for_each_disk_that_it_reaches(machine, monkeypatch, whole, partitions, disks):
    def counters(perdisk=False, **_):
        def io(devices):
            return SimpleNamespace(read_bytes=0, write_bytes=100 * machine.at * devices)

        return dict.fromkeys([*whole, *partitions], io(1)) if perdisk else io(len(whole or partitions))

    lay_out(machine.sys / "block", whole)
    monkeypatch.setattr(psutil, "disk_io_counters", counters)
    source = HostSource(HostSource.Options(), Context())
    source.read(None)
    machine.at += 1
    assert source.read(None).rows[0].values["disk_write_bytes_per_s"] == 100 * disks


@pytest.mark.parametrize(
    ("cards", "outer"),
    [
        (
            {
                "eth0": "device master",
                "eth1": "device master",
                "bond0": "lower_eth0",
                "bond0.7": "lower_bond0",
            },
            2,
        ),
        ({"eth0": "device", "docker0": "lower_veth1", "veth1": "iflink=2 ifindex=5 master", "wg0": ""}, 1),
        ({"eth0": "device lower_enP1s1", "enP1s1": "device master"}, 1),
        ({"eth0": "iflink=5 ifindex=2", "tun0": "iflink=3 ifindex=3", "tunl0": "iflink=0 ifindex=4"}, 1),
        ({"eth0": "iflink=5 ifindex=2 master", "br0": "lower_eth0", "lo": ""}, 1),
    ],
    ids=["bond and VLAN", "containers' host", "accelerated card", "container", "bridge in a container"],
)
def test_a_byte_counts_once_on_its_way_into_the_machine(machine, cards, outer):
    lay_out(machine.sys / "class/net", cards)
    source = HostSource(HostSource.Options(), Context())
    machine.cards = dict.fromkeys(cards, 0)
    source.read(None)
    machine.at, machine.cards = 1, dict.fromkeys(cards, 100)
    assert source.read(None).rows[0].values["net_received_bytes_per_s"] == 100 * outer
