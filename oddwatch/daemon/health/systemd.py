"""Tells systemd how the daemon is, by the protocol of sd_notify(3). Without systemd it does nothing."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from oddwatch.clock import SECOND

LONGEST_PAUSE = 15.0


class Systemd:
    def __init__(self) -> None:
        address, allowed = os.environ.get("NOTIFY_SOCKET", ""), os.environ.get("WATCHDOG_USEC", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watched = ours and allowed.isdecimal() and int(allowed) > 0
        # Ping four times per watchdog period, so that one late ping does not get the daemon killed.
        self.pause = min(int(allowed) / SECOND / 4, LONGEST_PAUSE) if self._watched else LONGEST_PAUSE

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Keep extending systemd's start timeout: a migration, or waiting for the store, may take long."""
        over = threading.Event()

        def extend_timeout() -> None:
            while not over.wait(self.pause):
                self._send(f"EXTEND_TIMEOUT_USEC={round(4 * LONGEST_PAUSE * SECOND)}")
                self.alive()

        threading.Thread(target=extend_timeout, name="starting", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def ready(self, status: str = "running") -> None:
        self._send(f"READY=1\nSTATUS={status}")

    def alive(self) -> None:
        if self._watched:
            self._send("WATCHDOG=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1\nSTATUS=stopping")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(1)
                sender.sendto(message.encode(), self._address)
