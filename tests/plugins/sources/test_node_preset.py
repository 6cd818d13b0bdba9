import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from oddwatch.plugins.sources import scrape
from oddwatch.plugins.sources._node_preset import FEATURES, RULES
from oddwatch.plugins.sources.host import HostSource
from oddwatch.plugins.sources.prometheus import PrometheusSource
from oddwatch.plugins.sources.scrape import ScrapeSource
from tests import servers
from tests.plugins.sources.driver import Driver

SECONDS = 1800
FIRST = (int(time.time()) // 600 - 12) * 600


def mount(path, kind="ext4", readonly=0):
    sizes = {"size_bytes": 110, "free_bytes": 70, "avail_bytes": 60, "files": 10, "files_free": 9}
    labels = f'mountpoint="{path}",fstype="{kind}"'
    return {(f"filesystem_{name}", labels): n for name, n in (sizes | {"readonly": readonly}).items()}


BARE = {("load1", ""): 2, ("memory_MemTotal_bytes", ""): 80, ("memory_MemAvailable_bytes", ""): 60}
LEVELS = BARE | {("memory_SwapTotal_bytes", ""): 0, ("memory_SwapFree_bytes", ""): 0}
LEVELS |= mount("/") | mount("/var") | mount("/boot", readonly=1) | mount("/tmp", "tmpfs")
LEVELS |= mount("/var/lib/kubelet/pods/1") | mount("/etc/resolv.conf")
MODES = {"user": 0.2, "system": 0.1, "iowait": 0.15, "steal": 0.05, "idle": 0.5}
RATES = {("cpu_seconds_total", f'cpu="{n}",mode="{m}"'): share for n in "01" for m, share in MODES.items()}
RATES |= {("disk_read_bytes_total", f'device="{d}"'): 100 for d in ("sda", "nvme0n1", "dm-0", "md1")}
RATES |= {("disk_io_time_seconds_total", f'device="{d}"'): n for d, n in (("sda", 0.3), ("sdb", 0.6))}
RATES |= {("network_receive_bytes_total", f'device="{d}"'): 7 for d in ("eth0", "eth0.5", "lo", "veth1")}
RATES |= {("netstat_Tcp_RetransSegs", ""): 3}
EXPECTED = {
    "cpu_percent": 35,
    "cpu_iowait_percent": 15,
    "cpu_steal_percent": 5,
    "load_1m": 2,
    "memory_used_percent": 25,
    "disk_used_percent": 40,
    "disk_used_percent{path=/var}": 40,
    "inodes_used_percent": 10,
    "inodes_used_percent{path=/var}": 10,
    "disk_read_bytes_per_s": 200,
    "disk_busy_percent": 60,
    "net_received_bytes_per_s": 7,
    "tcp_retransmits_per_s": 3,
}


def lines(second, own='job="node"', levels=LEVELS, rates=RATES):
    values = levels | {series: 1000 + rate * second for series, rate in rates.items()}
    return [f"node_{name}{{{','.join(filter(None, (own, more)))}}} {n}" for (name, more), n in values.items()]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    hosts = [
        ('instance="quick",job="node"', 5, LEVELS, RATES),
        ('instance="quick",job="again"', 15, LEVELS, RATES),
        ('instance="usual",job="node"', 60, LEVELS, RATES),
        ('instance="slow",job="node"', 240, LEVELS, RATES),
        ('instance="bare",job="small"', 60, BARE, {}),
    ]
    samples = "".join(
        f"{line} {FIRST + second}\n"
        for own, interval, levels, rates in hosts
        for second in range(0, SECONDS, interval)
        for line in lines(second, own, levels, rates)
    )
    with servers.prometheus(tmp_path_factory.mktemp("prometheus"), samples) as url:
        yield url


def read(url, second=SECONDS, context=None, **options):
    options = {"url": url, "preset": "node", "delay": "0s", "backfill": "20m", **options}
    context = {"by": ("instance",), "now": lambda: datetime.fromtimestamp(FIRST + second, UTC)} | (
        context or {}
    )
    with closing(Driver(PrometheusSource, options, **context)) as found:
        assert not found.drain().bad
        return [row.values for row in found.rows]


def test_hosts_give_the_same_features_whatever_their_intervals_and_jobs(url):
    bare = {"instance": "bare", "load_1m": 2, "memory_used_percent": 25}
    full = [pytest.approx({"instance": name, **EXPECTED}) for name in ("quick", "slow", "usual")]
    assert read(url, SECONDS - 60) == [bare, *full] * 21


def test_a_host_that_has_stopped_gives_no_rows(url):
    assert read(url, SECONDS + 360, backfill="0s") == []


def test_hosts_are_picked_by_label_and_queries_add_to_the_preset(url):
    queries = {"load_1m": "10 * node_load1{job='small'}", "memory": "node_memory_MemTotal_bytes{job='small'}"}
    rows = read(url, backfill="0s", match='{job=~"sm.*"}', queries=queries)
    assert rows == [{"instance": "bare", "load_1m": 20, "memory": 80, "memory_used_percent": 25}]


def test_only_wanted_features_are_asked_for(url):
    rows = read(url, context={"wants_some": lambda name: name == "load_1m"}, backfill="0s")
    assert {name for row in rows for name in row} == {"instance", "load_1m"}


@pytest.mark.parametrize("options", [{}, {"preset": "nod"}, {"queries": {"x": "x"}, "match": 'job="a"'}])
def test_options_that_would_do_nothing_are_refused(options):
    with pytest.raises(ValidationError):
        PrometheusSource.Options(url="http://h", **options)


def test_a_url_is_enough(url, project):
    project.configure(f'[monitors.hosts]\nsource = {{ type = "prometheus", url = "{url}", preset = "node" }}')
    project.run("run", "--once")
    assert {row[0] for row in project.sql("SELECT DISTINCT entity FROM verdicts")} == {
        f"instance={name}" for name in ("bare", "quick", "slow", "usual")
    }
    assert RULES.keys() == FEATURES.keys()


def test_both_sources_and_the_host_source_agree_on_a_real_exporter(tmp_path, monkeypatch):
    monkeypatch.setattr(scrape, "FIRST_SPAN", 0.2)
    with servers.node_exporter() as instance:
        job = f"{{job_name: node, scrape_interval: 500ms, static_configs: [{{targets: ['{instance}']}}]}}"
        with servers.prometheus(tmp_path, config=f"scrape_configs: [{job}]") as url:

            def with_rates():
                rows = read(url, time.time() - FIRST, step="1s", backfill="0s")
                return rows and "cpu_percent" in rows[0] and rows[0]

            queried = servers.wait_for(with_rates)
        batches = []
        for more in ({"preset": "node"}, {}):
            with closing(
                Driver(ScrapeSource, {"urls": [f"http://{instance}"], **more}, by=("instance",))
            ) as found:
                found.restart(once=True)
                batches.append(found.step())
    preset, whole = batches
    scraped, host = preset.rows[0].values, Driver(HostSource, {}).step()
    assert scraped.keys() == queried.keys()
    for name in {"memory_used_percent", "disk_used_percent"} & scraped.keys():
        assert scraped[name] == pytest.approx(queried[name], abs=10)
        assert scraped[name] == pytest.approx(host.rows[0].values[name], abs=10)
    assert preset.units.items() >= host.units.items() >= {("net_sent_bytes_per_s", "B/s")}
    assert not whole.bad
    assert "node_load1" in whole.rows[0].values
    assert not {"node_boot_time_seconds", "node_time_seconds"} & whole.rows[0].values.keys()
