"""Headless Chromium, as installed on the machine."""

from contextlib import contextmanager

import pytest

from tests.servers import program

# It has no business on the network.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    path = program("chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=path, args=[*FLAGS, "--disable-sync", "--no-first-run"]
        )
        try:
            yield browser
        finally:
            browser.close()
