"""Serves the application on a thread beside the daemon."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from oddwatch.addresses import split_address
from oddwatch.config.load import Config
from oddwatch.daemon.service import Daemon
from oddwatch.errors import OddwatchError
from oddwatch.web.app import make_app

log = logging.getLogger("oddwatch")


@contextmanager
def listening(daemon: Daemon) -> Iterator[str | None]:
    """Yields the listener's URL, or None where it is off."""
    address = daemon.config.settings.listen
    if address == "off":
        yield None
        return
    with _bind(daemon.config) as bound:
        config = uvicorn.Config(
            make_app(daemon),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([bound],), name="listener", daemon=True)
        url = f"http://{address.rpartition(':')[0]}:{bound.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(10)


def _bind(config: Config) -> socket.socket:
    address = config.settings.listen
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family)
    except OSError as error:
        # Senders would go on pushing to the old port, so a monitor with an `http` source allows no fallback.
        pushed_to = any(monitor.source.name == "http" for monitor in config.monitors.values())
        if error.errno != errno.EADDRINUSE or pushed_to or "listen" in config.settings.model_fields_set:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise OddwatchError(f"cannot listen on {address}: {why}; set `listen` to another") from None
        log.warning("%s is taken, so a free port is used; set `listen` to fix one", address)
        bound = socket.create_server((host, 0), family=family)
    # Connections inherit it. Without it, each answer on a kept connection waits 40 ms for an ACK.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
