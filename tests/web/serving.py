"""A daemon's listener, in this process."""

import html
import json
import re
from contextlib import contextmanager

import httpx

from oddwatch.web.listener import listening

ANY_PORT = "127.0.0.1:0"


@contextmanager
def serving(project):
    """Yields the daemon, whose jobs run only on `project.tick`, and a client of its listener."""
    with (
        project.daemon() as daemon,
        listening(daemon) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield daemon, client


def data_of(page, what="chart"):
    """The data of each chart in a page's HTML, or of each time axis."""
    return [json.loads(html.unescape(text)) for text in re.findall(f'data-{what}="([^"]*)"', page)]
