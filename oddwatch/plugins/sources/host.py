"""The machine that oddwatch runs on."""

import math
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
from oddwatch.plugins.sources._own_use import OwnProcesses, Use

FIRST_SPAN = 0.5
"""Seconds over which the first row's rates are measured."""

SYS = Path("/sys")

# oddwatch's own use is taken off in whole steps, since its counters agree only roughly with the machine's.
# Taking off all of it would hold an idle machine at 0, which reads as frozen.
CORE_STEP, LOAD_STEP, MEMORY_STEP, DISK_STEP = 0.05, 0.1, 10e6, 1e6
LOAD_SECONDS = 60.0  # the time constant of the kernel's average
FULL = 90.0  # from this `cpu_percent`, oddwatch may have taken time that others wanted


class Counters(NamedTuple):
    at: float  # monotonic, so that a jump of the wall clock does not distort rates
    cpu: Mapping[str, float]
    totals: Mapping[str, Mapping[str, int]]  # by feature, then by device
    processes: int
    own: Use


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
        self._own = OwnProcesses()
        self._own_load = self._others_cpu = 0.0

    def read(self, cursor: Any) -> Batch:
        if self._counters is None:
            for mount in self.options.mounts:
                if not mount.exists():
                    raise SourceError(f"mounts: {mount} does not exist")
            self._counters = _counters(self._own)
            time.sleep(FIRST_SPAN)
        before, after = self._counters, _counters(self._own)
        self._counters = after
        measured = _cpu_shares(before.cpu, after.cpu) | self._levels(after) | _rates(before, after)
        if after.at > before.at:
            measured |= self._without_own_work(measured, before, after)
        values: dict[str, float | str | None] = {**measured}
        if "host" in self.context.by:
            values["host"] = socket.gethostname()
        units = {name: unit_of(name) for name in self.features if unit_of(name)}
        return Batch([Row(self.context.now(), values)], units=units)

    def _without_own_work(
        self, measured: Mapping[str, float | None], before: Counters, after: Counters
    ) -> dict[str, float]:
        span = after.at - before.at
        cores = max(after.own.cpu - before.own.cpu, 0) / span
        self._own_load = cores + (self._own_load - cores) * math.exp(-span / LOAD_SECONDS)
        own = {
            "cpu_percent": 100 * _whole(cores, CORE_STEP) / (psutil.cpu_count() or 1),
            "load_1m": _whole(self._own_load, LOAD_STEP),
            "disk_read_bytes_per_s": _whole((after.own.read - before.own.read) / span, DISK_STEP),
            "disk_write_bytes_per_s": _whole((after.own.written - before.own.written) / span, DISK_STEP),
        }
        rest = {
            name: max(value - own[name], 0.0) for name in own if (value := measured.get(name)) is not None
        }
        if (busy := measured["cpu_percent"]) is not None:
            if busy >= FULL:  # what others wanted is unknown between these two, so it stays as it was
                rest["cpu_percent"] = min(max(self._others_cpu, rest["cpu_percent"]), busy)
            self._others_cpu = rest["cpu_percent"]
        return rest

    def _levels(self, counters: Counters) -> dict[str, float | None]:
        memory, swap = psutil.virtual_memory(), psutil.swap_memory()
        used = max(memory.total - memory.available - _whole(counters.own.memory, MEMORY_STEP), 0)
        levels = {
            "load_1m": psutil.getloadavg()[0],
            "processes": float(counters.processes - counters.own.processes),
            "memory_used_percent": _percent(used, memory.total),
            "disk_used_percent": _space_used(Path("/")),
        }
        if swap.total:
            levels["swap_used_percent"] = _percent(swap.used, swap.total)
        for mount in self.options.mounts:
            levels[f"disk_used_percent{{path={mount}}}"] = _space_used(mount)
        return levels


def _counters(own: OwnProcesses) -> Counters:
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
    pids = psutil.pids()
    # Not cpu_percent(), whose baseline belongs to the calling thread.
    return Counters(time.monotonic(), psutil.cpu_times()._asdict(), totals, len(pids), own.use(pids))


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


def _whole(value: float, step: float) -> float:
    return max(value, 0) // step * step


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


@hookimpl
def register_sources(register: RegisterSource) -> None:
    register("host", HostSource)
