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


@contextmanager
def visiting(browser, base, expected_error=None, **options):
    """A page that must not throw, log an error, open a dialog, or ask for anything beyond `base`."""
    faults = []

    def logged(message):
        if message.type == "error" and not (expected_error and expected_error in message.text):
            faults.append(message.text)

    with browser.new_context(base_url=str(base), **options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", logged)
        page.on("dialog", faults.append)
        page.on("request", lambda r: r.url.startswith((str(base), "data:")) or faults.append(r.url))
        yield page
    assert faults == []


def traces(page, chart):
    """By name, once the chart is drawn."""
    page.locator(chart).scroll_into_view_if_needed()
    page.locator(f"{chart} .main-svg").first.wait_for(state="attached")
    return {trace.get("name"): trace for trace in page.locator(chart).evaluate("chart => chart.data")}


def point_at(page, chart, share):
    """Move the mouse to this share of the chart's time axis, as Plotly has drawn it."""
    traces(page, chart)
    box = page.locator(chart).bounding_box()
    left, width = page.locator(chart).evaluate("({_fullLayout: {xaxis}}) => [xaxis._offset, xaxis._length]")
    page.mouse.move(box["x"] + left + share * width, box["y"] + box["height"] / 2)


def drag(page, chart, start, end):
    point_at(page, chart, start)
    page.mouse.down()
    point_at(page, chart, end)
    page.mouse.up()
