"""The machine that oddwatch runs on."""

import re
import socket
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import psutil

from oddwatch import plugins
from oddwatch.plugins import Batch, ConfigPath, Context, RegisterSource, Row, Source, SourceError, hookimpl
from oddwatch.plugins.sources._metric_units import unit_of

FIRST_SPAN = 0.5
"""Seconds over which the first row's rates are measured."""

SYS = Path("/sys")


class Counters(NamedTuple):
    at: float  # monotonic, so that a jump of the wall clock does not distort rates
    cpu: Mapping[str, float]
    totals: Mapping[str, Mapping[str, int]]  # by feature, then by device


class HostSource(Source):
    """This machine's processor, memory, disks and network."""

    class Options(plugins.Options):
        mounts: tuple[ConfigPath, ...] = ()
        """Mount points whose use of space is watched, besides the root file system."""

    options: Options
    poll = 1.0
    # Without these minimums, merely opening a file would page on a quiet machine.
    features: ClassVar = {
        "cpu_percent": {"min_change": 20},
        "cpu_iowait_percent": {"direction": "up", "min_change": 10},
        "load_1m": {"direction": "up", "min_change": 1},
        "processes": {"min_change": 50},
        "memory_used_percent": {"min_change": 5},
        "swap_used_percent": {"direction": "up", "min_change": 5},
        "disk_used_percent": {"min_change": 1},
        "disk_read_bytes_per_s": {"min_change": 20e6},
        "disk_write_bytes_per_s": {"min_change": 20e6},
        "net_received_bytes_per_s": {"min_change": 1e6},
        "net_sent_bytes_per_s": {"min_change": 1e6},
    }

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._counters: Counters | None = None

    def read(self, cursor: Any) -> Batch:
        if self._counters is None:
            for mount in self.options.mounts:
                if not mount.exists():
                    raise SourceError(f"mounts: {mount} does not exist")
            self._counters = _counters()
            time.sleep(FIRST_SPAN)
        before, self._counters = self._counters, _counters()
        values: dict[str, float | str | None] = {
            **_cpu_shares(before.cpu, self._counters.cpu),
            **self._levels(),
            **_rates(before, self._counters),
        }
        if "host" in self.context.by:
            values["host"] = socket.gethostname()
        units = {name: unit_of(name) for name in self.features if unit_of(name)}
        return Batch([Row(self.context.now(), values)], units=units)

    def _levels(self) -> dict[str, float | None]:
        memory, swap = psutil.virtual_memory(), psutil.swap_memory()
        levels = {
            "load_1m": psutil.getloadavg()[0],
            "processes": float(len(psutil.pids())),
            "memory_used_percent": _percent(memory.total - memory.available, memory.total),
            "disk_used_percent": _space_used(Path("/")),
        }
        if swap.total:
            levels["swap_used_percent"] = _percent(swap.used, swap.total)
        for mount in self.options.mounts:
            levels[f"disk_used_percent{{path={mount}}}"] = _space_used(mount)
        return levels


def _counters() -> Counters:
    totals: dict[str, dict[str, int]] = {}
    # Device by device, because they come and go.
    disks = psutil.disk_io_counters(perdisk=True, nowrap=False) or {}
    if names := _physical_disks(disks):
        totals["disk_read_bytes_per_s"] = {name: disks[name].read_bytes for name in names}
        totals["disk_write_bytes_per_s"] = {name: disks[name].write_bytes for name in names}
    cards = psutil.net_io_counters(pernic=True, nowrap=False)
    if names := _external_cards(cards):
        totals["net_received_bytes_per_s"] = {name: cards[name].bytes_recv for name in names}
        totals["net_sent_bytes_per_s"] = {name: cards[name].bytes_sent for name in names}
    # Not cpu_percent(), whose baseline belongs to the calling thread.
    return Counters(time.monotonic(), psutil.cpu_times()._asdict(), totals)


def _physical_disks(names: Collection[str]) -> list[str]:
    """Only real disks: Linux counts the same bytes again for each partition, volume and array."""
    if not (SYS / "block").is_dir():
        return list(names)
    # With NVMe multipath, nvme0n1 stands for the paths nvme0c0n1, nvme0c1n1 and so on.
    joined = {f"{path[1]}{path[2]}" for name in names if (path := re.fullmatch(r"(nvme\d+)c\d+(n\d+)", name))}
    folders = {name: SYS / "block" / name.replace("/", "!") for name in names if name not in joined}
    return [
        name
        for name, folder in folders.items()
        if (folder / "device").exists() or (name.startswith(("nbd", "rbd")) and folder.exists())
    ]


def _external_cards(names: Collection[str]) -> list[str]:
    """Only outward cards: Linux counts the same bytes again for each bond, bridge, VLAN and tunnel."""
    # Loopback would count the dashboard's own traffic.
    folders = {name: SYS / "class/net" / name for name in names if name not in ("lo", "lo0")}
    # Prefer hardware cards. A container has none, so then take the links that lead out of it.
    for leads_out in (lambda card: (card / "device").exists(), _links_out, lambda card: True):
        if found := [
            name for name, card in folders.items() if leads_out(card) and not any(card.glob("lower_*"))
        ]:
            return found
    return []


def _links_out(card: Path) -> bool:
    try:
        peer, own = (int((card / name).read_text()) for name in ("iflink", "ifindex"))
    except OSError:
        return False
    return peer not in (0, own) and not (card / "master").exists()


def _cpu_shares(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float | None]:
    # Linux counts the time of guests under user and nice as well.
    spent = {state: max(after[state] - before[state], 0.0) for state in after if "guest" not in state}
    total = sum(spent.values())
    shares = {"cpu_percent": _percent(total - spent["idle"] - spent.get("iowait", 0.0), total)}
    if "iowait" in spent:
        shares["cpu_iowait_percent"] = _percent(spent["iowait"], total)
    return shares


def _rates(before: Counters, after: Counters) -> dict[str, float | None]:
    rates: dict[str, float | None] = {}
    span = after.at - before.at
    for feature, totals in after.totals.items():
        earlier = before.totals.get(feature, {})
        # A counter that fell was reset, and tells nothing about this span.
        rises = [
            total - earlier[name] for name, total in totals.items() if total >= earlier.get(name, total + 1)
        ]
        rates[feature] = sum(rises) / span if rises and span > 0 else None
    return rates


def _space_used(mount: Path) -> float | None:
    try:
        usage = psutil.disk_usage(str(mount))
    except OSError:
        return None  # a missing disk must not stop the other features
    return _percent(usage.used, usage.used + usage.free)


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("host", HostSource)
