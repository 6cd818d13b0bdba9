"""Fetches the heartbeat URL while the daemon is healthy, so that an outside service notices when it stops."""

import logging
import ssl
import threading

from oddwatch.daemon.service import Daemon

log = logging.getLogger("oddwatch")

BEAT_SECONDS = 60.0
FETCH_SECONDS = 10.0


class Heartbeat:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._problem: str | None = None

    def beat(self, wait: float = 0.0) -> None:
        """Fetch the URL on a daemon thread, so that a slow answer cannot hold up the exit."""
        url = self._daemon.config.settings.heartbeat
        if url and not self._daemon.stalls():
            thread = threading.Thread(target=self._report, args=(url.get_secret_value(),), daemon=True)
            thread.start()
            thread.join(wait)

    def _report(self, url: str) -> None:
        before, self._problem = self._problem, _fetch(url)
        if self._problem and self._problem != before:
            log.warning("the heartbeat URL %s", self._problem)
        elif before and not self._problem:
            log.info("the heartbeat URL answers again")


def _fetch(url: str) -> str | None:
    """Returns what went wrong, or None. The text never quotes the URL, which is a secret."""
    import httpx

    from oddwatch.proxies import http_client

    verify = ssl.create_default_context()  # trusts the system's certificates, as sinks do
    try:
        with (
            http_client(verify, timeout=FETCH_SECONDS, follow_redirects=True) as client,
            client.stream("GET", url) as response,
        ):
            return None if response.is_success else f"answered {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return f"could not be fetched ({type(error).__name__})"
