"""The `node` preset: a Linux host's features, from node_exporter's metrics.

A source works out each `Total`, in PromQL or from a page. `NodePreset.features` does the rest.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oddwatch.plugins.formats.messages import suffix
from oddwatch.plugins.sources._metric_units import unit_of
from oddwatch.plugins.sources.host import HostSource

MOUNT = "mountpoint"

# The patterns are read by both Python and Prometheus, and match whole values.
# These disks and cards count the bytes of others again, or are no hardware.
_STACKED_DISKS = r"(dm-|md|bcache|drbd|loop|z?ram|zd|sr|fd)\d.*|nvme\d+c\d+n\d+"
_STACKED_CARDS = (
    r"lo|.*\..*|(veth|docker|podman|br|virbr|vmbr|lx[cd]|fw(br|ln|pr)|vnet|vif|tap|tun|wg|tailscale|zt|bond|team"
    r"|vlan|macv|ipvl|vxlan|gre|genev|sit|ip6|ifb|dummy|ovs|cni|cali|cilium|flannel|kube|nodelocal|eni|azv|gke).*"
)
_UNREAL_TYPES = (
    r"(dev)?tmpfs|ramfs|rootfs|overlay|squashfs|iso9660|nsfs|autofs|efivarfs|fuse\.(lxcfs|gvfs.*|portal)"
)
# Containers' mounts come and go. Inside one, /etc/hosts is left to show the disk under it.
_PASSING_MOUNTS = (
    r"/(dev|proc|sys|run|snap)(/.*)?|/etc/(hostname|resolv\.conf)"
    r"|/var/lib/(docker|containerd|containers|kubelet)/.+"
)


@dataclass(frozen=True, eq=False)
class Total:
    """One number for each host, or each mount, from the series of a metric."""

    metric: str
    parts: tuple[str, ...] = ()  # the labels that tell one host's series apart
    only: tuple[tuple[str, str], ...] = ()  # labels, and patterns that they must match
    without: tuple[tuple[str, str], ...] = ()  # labels, and patterns that they must not match
    counter: bool = False  # the series' rates are taken
    largest: bool = False  # in place of the sum

    def takes(self, labels: Mapping[str, str]) -> bool:
        def matches(tests: tuple[tuple[str, str], ...]) -> list[object]:
            return [re.fullmatch(pattern, labels.get(label, "")) for label, pattern in tests]

        return all(matches(self.only)) and not any(matches(self.without))


class Feature(NamedTuple):
    totals: tuple[Total, ...]
    formula: Callable[..., Any] = lambda value: value  # of the totals, each NaN where a host lacks it


def _gauge(name: str) -> Total:
    return Total(f"node_{name}")


def _rate(name: str) -> Total:
    return Total(f"node_{name}", counter=True)


def _cpu(modes: str) -> Total:
    return Total("node_cpu_seconds_total", ("cpu", "mode"), only=(("mode", modes),), counter=True)


def _devices(name: str, stacked: str, largest: bool = False) -> Total:
    return Total(f"node_{name}_total", ("device",), (), (("device", stacked),), True, largest)


def _mounts(name: str) -> Total:
    without = ("fstype", _UNREAL_TYPES), (MOUNT, _PASSING_MOUNTS)
    return Total(f"node_filesystem_{name}", (MOUNT,), without=without, largest=True)


def _percent(share: Any) -> Any:
    return 100 * share


def _used(free: Any, size: Any) -> Any:
    return 100 * (1 - free / size)


def _space_used(available: Any, free: Any, size: Any, readonly: Any) -> Any:
    used = size - np.fmax(free, available)  # as df has it: the blocks reserved for root count as neither
    return np.where(readonly == 1, np.nan, 100 * used / (used + available))


def _inodes_used(free: Any, size: Any, readonly: Any) -> Any:
    return np.where(readonly == 1, np.nan, _used(free, size))


def _cpu_share(*counted: Total) -> Feature:
    def share(*times: Any) -> Any:
        spent = dict(zip(_CPU, times, strict=True))
        whole = spent[_WORK] + spent[_IDLE] + np.nan_to_num(spent[_IOWAIT]) + np.nan_to_num(spent[_STEAL])
        return 100 * (spent[counted[0]] + sum(np.nan_to_num(spent[more]) for more in counted[1:])) / whole

    return Feature(_CPU, share)


_CPU = _WORK, _IDLE, _IOWAIT, _STEAL = tuple(
    map(_cpu, ("user|nice|system|irq|softirq", "idle", "iowait", "steal"))
)
_READONLY = _mounts("readonly")

FEATURES = {
    "cpu_percent": _cpu_share(_WORK, _STEAL),
    "cpu_iowait_percent": _cpu_share(_IOWAIT),
    "cpu_steal_percent": _cpu_share(_STEAL),
    "cpu_pressure_percent": Feature((_rate("pressure_cpu_waiting_seconds_total"),), _percent),
    "load_1m": Feature((_gauge("load1"),)),
    "memory_used_percent": Feature(
        (_gauge("memory_MemAvailable_bytes"), _gauge("memory_MemTotal_bytes")), _used
    ),
    "memory_pressure_percent": Feature((_rate("pressure_memory_waiting_seconds_total"),), _percent),
    "swap_used_percent": Feature((_gauge("memory_SwapFree_bytes"), _gauge("memory_SwapTotal_bytes")), _used),
    "oom_kills_per_s": Feature((_rate("vmstat_oom_kill"),)),
    "disk_used_percent": Feature(
        (_mounts("avail_bytes"), _mounts("free_bytes"), _mounts("size_bytes"), _READONLY), _space_used
    ),
    "inodes_used_percent": Feature((_mounts("files_free"), _mounts("files"), _READONLY), _inodes_used),
    "disk_read_bytes_per_s": Feature((_devices("disk_read_bytes", _STACKED_DISKS),)),
    "disk_write_bytes_per_s": Feature((_devices("disk_written_bytes", _STACKED_DISKS),)),
    "disk_busy_percent": Feature((_devices("disk_io_time_seconds", _STACKED_DISKS, largest=True),), _percent),
    "io_pressure_percent": Feature((_rate("pressure_io_waiting_seconds_total"),), _percent),
    "net_received_bytes_per_s": Feature((_devices("network_receive_bytes", _STACKED_CARDS),)),
    "net_sent_bytes_per_s": Feature((_devices("network_transmit_bytes", _STACKED_CARDS),)),
    "net_errors_per_s": Feature(
        tuple(_devices(f"network_{way}_errs", _STACKED_CARDS) for way in ("receive", "transmit")), np.add
    ),
    "tcp_connections": Feature((_gauge("netstat_Tcp_CurrEstab"),)),
    "tcp_retransmits_per_s": Feature((_rate("netstat_Tcp_RetransSegs"),)),
    "open_files": Feature((_gauge("filefd_allocated"),)),
}

RULES: Mapping[str, Mapping[str, Any]] = {
    **{name: rule for name, rule in HostSource.features.items() if name in FEATURES},
    "cpu_steal_percent": {"direction": "up", "min_change": 10},
    "cpu_pressure_percent": {"direction": "up", "min_change": 20},
    "memory_pressure_percent": {"direction": "up", "min_change": 5},
    "oom_kills_per_s": {"direction": "up"},
    "inodes_used_percent": {"direction": "up", "min_change": 1},
    "disk_busy_percent": {"direction": "up", "min_change": 20},
    "io_pressure_percent": {"direction": "up", "min_change": 10},
    "net_errors_per_s": {"direction": "up", "min_change": 1},
    "tcp_connections": {"min_change": 100},
    "tcp_retransmits_per_s": {"direction": "up", "min_change": 10},
    "open_files": {"direction": "up", "min_change": 1000},
}


class NodePreset:
    """Those of the features that a monitor wants."""

    def __init__(self, wants: Callable[[str], bool]) -> None:
        self._features = {name: feature for name, feature in FEATURES.items() if wants(name)}
        self.totals = list(dict.fromkeys(t for feature in self._features.values() for t in feature.totals))
        self.units = {name: unit_of(name) for name in self._features if unit_of(name)}

    def features(self, totals: Mapping[Total, Any], mount: str) -> dict[str, Any]:
        """The features that one host's totals give, or one mount's. Takes numbers or arrays."""
        tag = suffix({"path": mount}) if mount not in ("", "/") else ""  # as the host source names them
        found = {}
        with np.errstate(all="ignore"):
            for name, (needs, formula) in self._features.items():
                if needs[0] in totals:
                    values = formula(*(np.asarray(totals.get(total, np.nan)) for total in needs))
                    found[name + tag] = np.where(np.isfinite(values), values, np.nan)
        return found
