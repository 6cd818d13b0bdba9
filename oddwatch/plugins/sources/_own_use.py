"""What this process and its descendants, such as the refit workers, use of the machine."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import psutil


class Use(NamedTuple):
    # The first three are running totals. On Linux, a child that ends adds its own to its parent's.
    cpu: float = 0.0  # seconds
    read: float = 0.0  # bytes, as are the next two
    written: float = 0.0
    memory: float = 0.0
    processes: float = 0.0


class OwnProcesses:
    def __init__(self) -> None:
        own = psutil.Process()
        self._own = {own.pid: own}
        self._known = {own.pid}

    def use(self, pids: Collection[int]) -> Use:
        """`pids` are all of the machine's. Only new ones are asked for their parent, which keeps it cheap."""
        present = set(pids)
        self._own = {pid: process for pid, process in self._own.items() if pid in present}
        for pid in sorted(present - self._known):
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).ppid() in self._own:
                    self._own[pid] = process
        self._known = present
        return Use(*map(sum, zip(*map(_use, self._own.values()), strict=True)))


def _use(process: psutil.Process) -> Use:
    try:
        cpu, memory = process.cpu_times(), process.memory_info()
    except psutil.Error:
        return Use()
    read = written = 0
    with suppress(psutil.Error, AttributeError):  # macOS and some kernels do not count these
        io = process.io_counters()
        read, written = io.read_bytes, io.write_bytes
    seconds = cpu.user + cpu.system + cpu.children_user + cpu.children_system
    # Mapped files are cache, which the machine counts as available.
    return Use(seconds, read, written, memory.rss - getattr(memory, "shared", 0), 1)
