"""What an operator sees in Chromium. The tests share one daemon for each kind of store, and only read."""

import re
from contextlib import contextmanager
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd
import pytest

from oddwatch import History
from oddwatch.clock import to_micros
from tests.past import CONFIG, HOSTILE, Past, usual_past
from tests.project import Project, metrics
from tests.web.browser import point_at, traces, visiting
from tests.web.serving import ANY_PORT, data_of, serving

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
BACKGROUNDS = {"light": "rgb(244, 245, 247)", "dark": "rgb(16, 20, 25)"}
# Charts are drawn as they come into view, so this scrolls to the first that is still waiting.
ALL_DRAWN = """() => {
  const all = [...document.querySelectorAll("[data-chart]")];
  const waiting = all.find((chart) => chart.layout?.width !== chart.clientWidth);
  waiting?.scrollIntoView();
  return !waiting;
}"""
PLANT = '[monitors.plant]\nsource = { type = "file", path = "pump.csv" }\nlabel = "mode"\n'


class Site(NamedTuple):
    client: httpx.Client
    history: History
    scheme: str  # on a desktop; a phone gets the other


def plant_rows():
    """15 features in two regimes. `temperature` has a fault, and a few rows come two hours late."""
    frame = metrics(400, faults=[370])
    busy = np.arange(400) // 20 % 2
    spare = {f"spare{n:02}": np.random.default_rng(n + 1).normal(size=400).round(3) for n in range(12)}
    frame = frame.assign(flow=frame.flow + 50 * busy, mode=np.array(["idle", "busy"])[busy], **spare)
    late = pd.to_timedelta(np.isin(np.arange(400), range(205, 360, 30)) * 7_230, "s")
    return frame.set_axis(frame.index - late).rename_axis("time")


@contextmanager
def site_in(project, scheme):
    """The usual past, a monitor with real models, and a fleet with two crowded entities."""
    usual_past(project)
    project.configure(CONFIG + PLANT + '[monitors.fleet]\nsource = { type = "http" }', ANY_PORT)
    with Past(project) as past:
        close = [(1_000, 1_010, "cpu", 90), (1_013, 1_023, "latency", 90)]  # incidents 6 and 7
        past.entity("fleet", {"host": "close"}, np.ones(3_000), faults=close)
        many = [(row, row + 2, "cpu", 90) for row in range(5, 555, 5)]
        past.entity("fleet", {"host": "many"}, np.ones(560), faults=many)
    project.sql(
        "INSERT INTO entities (monitor_id, name, labels) WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL"
        " SELECT i + 1 FROM n WHERE i < 300) SELECT id, 'host=new' || i, '{}'"
        " FROM n, monitors WHERE name = 'fleet'"
    )
    bytes_ = "seen = 1300000000, expected = 1200000000, low = 1190000000, high = 1210000000, unit = 'B'"
    project.sql(f"UPDATE blame SET {bytes_} WHERE incident_id = 1")
    huge = "seen = 123456789012345, expected = 123456789012001, low = 123456789011999, high = 123456789012003"
    project.sql(f"UPDATE blame SET {huge} WHERE incident_id = 2")
    with serving(project) as (daemon, client), History(project.config) as history:
        project.append(plant_rows())
        daemon.monitors["plant"].poll()
        project.sql("UPDATE daemons SET expires_at = 2 * expires_at")  # no job renews its lease
        history.real(1, "slow disk")
        project.sql("UPDATE incidents SET excused_by = 1, looks_like = 'slow disk' WHERE id = 3")
        history.silence("pump", "1d")
        yield Site(client, history, scheme)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with site_in(Project(tmp_path_factory.mktemp("site")), "light") as site:
        yield site


@pytest.fixture
def postgres_site(project, postgres_server):
    project.store = postgres_server.database()
    with site_in(project, "dark") as site:
        yield site


@pytest.fixture
def page(browser, site):
    with visiting(browser, site.client.base_url, **DESKTOP) as page:
        yield page


@pytest.mark.parametrize("store", ["site", "postgres_site"], ids=["sqlite", "postgresql"])
def test_every_page_draws_with_no_error_and_fits_a_desktop_and_a_phone(browser, request, store):
    site = request.getfixturevalue(store)
    [incident] = site.history.incidents(monitor="plant", feature="temperature", newest_first=True, limit=1)
    paths = {
        "/": HOSTILE[:30],
        "/monitors/fleet": "300 warming up",
        "/incidents?monitor=pump": HOSTILE[:30],
        "/incidents/2": "latency high",
        f"/incidents/{incident.id}": "temperature high",
        "/timeline?monitor=pump": HOSTILE[:30],
        "/feedback": "slow disk",
        "/models/6": HOSTILE[:30],
    }
    [other] = BACKGROUNDS.keys() - {site.scheme}
    with visiting(browser, site.client.base_url) as page:
        for path, text in paths.items():
            page.goto(path)
            expect(page.locator("main")).to_contain_text(text)
            for device, scheme in ((DESKTOP, site.scheme), (PHONE, other)):
                page.set_viewport_size(device["viewport"])
                page.emulate_media(color_scheme=scheme)
                expect(page.locator("body")).to_have_css("background-color", BACKGROUNDS[scheme])
                page.wait_for_function(ALL_DRAWN)
                assert page.evaluate("document.documentElement.scrollWidth") == device["viewport"]["width"], (
                    path
                )
                assert page.evaluate("document.documentElement.scrollHeight") < 3_000, path
        expect(page.locator(".legendtext")).to_contain_text(["<b>a</b>", HOSTILE[:-4]])


def test_an_entity_shows_its_features_oddest_first_with_their_bands_and_one_cursor(page, site):
    page.goto("/timeline?monitor=plant&last=1h")
    names = page.locator("#axis h3")
    expect(names).to_have_count(13)
    first_page = names.all_inner_texts()
    [model] = site.history.models("plant", limit=1)
    scores = traces(page, "#scores")
    limits = scores["envelope"]["y"][-1], scores["page_at"]["y"][-1]
    assert limits == pytest.approx((model.limit, model.summary["page_at"]), rel=1e-4)

    page.get_by_role("link", name="Next").click()
    expect(names).to_have_count(4)
    assert sorted(first_page[1:] + names.all_inner_texts()[1:]) == sorted(model.summary["features"])
    assert first_page[:2] == ["Score", "temperature"]

    page.get_by_label("Find a feature").fill("TEMP")
    expect(names).to_have_text(["Score", "temperature"])
    *_, last = site.history.series("plant", features=["temperature"])
    drawn = traces(page, "#feature-1")
    turn = len(drawn["seen"]["y"])  # the band's outline goes out along its top, and back along its bottom
    ends = [drawn["seen"]["y"][-1], drawn["expected"]["y"][-1], *drawn["band"]["y"][turn - 1 : turn + 1]]
    assert ends == pytest.approx([last.seen, last.expected, last.high, last.low], rel=1e-4)
    point_at(page, "#scores", 1)
    readings = ["2024-03-01 06:39:00 UTC", "chi2 ", f"seen {str(last.seen)[:4]}"]
    expect(page.locator("#axis output")).to_contain_text(readings)

    page.get_by_label("Find a feature").fill("temprature")
    expect(page.locator("#mistake")).to_contain_text('did you mean "temperature"?')
    expect(page.get_by_label("Find a feature")).to_be_focused()


def test_a_click_opens_the_incident_under_it_and_not_its_neighbour(page):
    for row, incident in ((1_005, 6), (1_018, 7)):
        page.goto("/timeline?monitor=fleet&entity=close")
        point_at(page, "#scores", row / 2_999)
        page.mouse.down()
        page.mouse.up()
        expect(page).to_have_url(re.compile(f"/incidents/{incident}$"))


def test_every_incident_in_the_range_is_shaded(page):
    page.goto("/timeline?monitor=fleet&entity=many")
    assert traces(page, "#scores")["incidents"]["x"].count(None) == 110


def test_late_rows_make_no_false_refit_marks(site):
    [axis] = data_of(site.client.get("/timeline?monitor=plant").text, "axis")
    scored_by = [point.model for point in site.history.timeline("plant").points]
    assert scored_by != sorted(scored_by)
    assert axis["refits"] == sorted(
        to_micros(each.window_end) / 1000 for each in site.history.models("plant")
    )


def test_the_fleet_is_counted_paged_and_searched(page):
    lines = page.locator(".heat tr:has(a) th")
    page.goto("/")
    expect(page.locator('[data-key="monitor fleet"] .counts a')).to_have_text(["300 warming up", "2 ok"])
    page.get_by_role("link", name="All 302 entities").click()
    expect(lines).to_have_count(40)
    first_page = lines.all_inner_texts()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#entities")).to_contain_text("Entities 41 to 80")
    assert not set(first_page) & set(lines.all_inner_texts())
    page.get_by_label("Find an entity").fill("NEW29")
    expect(lines).to_have_count(11)
    page.get_by_role("link", name="2 ok").click()
    expect(lines).to_have_text(["host=close", "host=many"])
    page.get_by_role("link", name="7d").click()
    page.locator(".heat a rect.incident").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("host=close")


def test_a_model_says_what_it_learnt_and_draws_both_pictures(page, site):
    [model] = site.history.models("plant", limit=1)
    page.goto(f"/models/{model.id}")
    expect(page.locator("#findings")).to_contain_text("runs in 2 ways: busy, idle")
    regimes = traces(page, "#model-projection")
    low, high = sorted((regimes[name]["x"] for name in ("busy", "idle")), key=min)
    assert max(low) < min(high)
    expect(page.locator("#model-quantiles .point")).to_have_count(
        len(site.history.model(model.id).summary["quantiles"]["seen"])
    )


def test_blame_is_readable_on_a_phone(browser, site):
    with visiting(browser, site.client.base_url, **PHONE) as page:
        page.goto("/incidents/1")
        expect(page.locator(".blame strong")).to_have_text("1.3 GB")
        expect(page.locator(".blame time")).to_have_text("2024-03-01 00:50:00 UTC")
        page.goto("/incidents/2")
        assert page.locator(".blame strong").evaluate("number => number.offsetHeight") < 30  # one line


def test_a_mistake_in_a_filter_keeps_the_form_and_gives_the_cause(page):
    page.goto("/incidents?monitor=shop")
    for field, text, cause in [
        ("since", "soon", "neither an age"),
        ("feature", "latncy", 'did you mean "latency"?'),
        ("entity", "host=web3,zone=eu", 'did you mean "host=web'),
    ]:
        box = page.locator(f"[name={field}]")
        box.fill(text)
        box.press("Enter")
        expect(page.locator("#mistake")).to_contain_text(cause)
        expect(box).to_have_value(text)
        expect(page.locator("[name=monitor]")).to_have_value("shop")
        box.clear()
    page.goto("/incidents?state=opn")
    expect(page.locator("#mistake")).to_contain_text('did you mean "open"?')
    page.goto("/incidents?monitor=shop&feature=bytes&since=9999d+ago")
    expect(page.locator("#found")).to_have_text("No incident matches.")
    page.goto("/timeline?monitor=pump&since=soon")
    expect(page.locator("#mistake")).to_contain_text("neither an age")
    expect(page.get_by_label("Find a feature")).to_be_visible()


def test_lists_give_dates_readings_and_why_an_incident_did_not_page(page):
    page.goto("/incidents?monitor=shop")
    third = page.locator('#found [data-key="3"]')
    expect(third).to_contain_text(re.compile(r"130 \(expected 40.*began 2024-03-01 03:20:00 UTC", re.DOTALL))
    expect(third.locator(".label")).to_have_text(["not paged", "looks like slow disk"])
    page.goto("/")
    expect(page.locator('#open [data-key="5"]')).to_contain_text("since 2024-03-01 04:40:00 UTC")
    expect(page.locator("#open .silenced")).to_have_count(1)
    page.goto("/feedback")
    expect(page.locator("#active li").last).to_contain_text("latency high, at 2024-03-01 00:50:00 UTC")
    expect(page.locator("#active li").last).to_contain_text(re.compile(r"given \d{4}-\S+ \S+ UTC"))
