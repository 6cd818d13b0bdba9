"""The main paths, in headless Chromium."""

import re

import pytest
from click.testing import CliRunner

from oddwatch import History
from oddwatch.cli import main
from tests.past import usual_past
from tests.project import metrics
from tests.servers import wait_for
from tests.web.browser import drag, point_at, traces, visiting
from tests.web.serving import ANY_PORT, serving

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

TOKEN = "correct-horse-battery"


def test_paged_at_night_log_in_read_and_answer_by_keyboard(browser, project):
    usual_past(project, ANY_PORT, f'token = "{TOKEN}"\npublic_url = "http://localhost/watch"')
    login = {"username": "", "password": TOKEN}
    with serving(project) as (_, client), visiting(browser, client.base_url, http_credentials=login) as page:
        page.goto("/watch/incidents/3")
        expect(page.get_by_role("heading", level=1)).to_have_text("latency high")
        expect(page.locator("#why")).to_contain_text("130")
        expect(page.locator("#similar")).to_contain_text("#1")
        assert max(traces(page, "#feature-1")["seen"]["y"]) == 130

        button = page.get_by_role("button", name="False alarm", exact=True)
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == "False alarm":
                break
        page.keyboard.press("Enter")
        expect(page.locator(".about")).to_contain_text("false alarm")
        expect(button).to_be_focused()
        page.locator("#toast").get_by_role("button", name="Undo").click()
        expect(page.locator(".about")).not_to_contain_text("false alarm")

        page.get_by_label("A name for the fault").fill("slow disk")
        page.keyboard.press("Enter")
        expect(page.locator(".about")).to_contain_text("slow disk")
        page.get_by_role("button", name="Silence").click()
        expect(page.locator(".given")).to_contain_text("Silenced until")
        page.get_by_role("link", name="Model").click()
        page.get_by_role("button", name="Return to this model").click()
        expect(page.locator(".given")).to_contain_text("Held on model 1")
    with History(project.config) as history:
        assert [said.kind for said in history.feedback()] == ["real", "silence", "rollback"]


def test_a_page_updates_keeps_what_is_typed_and_says_when_it_is_stale(browser, project):
    usual_past(project, ANY_PORT)
    with serving(project) as (_, client), visiting(browser, client.base_url, "DISCONNECTED") as page:
        page.clock.install()
        page.goto("/incidents/5")
        name = page.get_by_label("A name for the fault")
        name.fill("half typ")
        project.sql(
            "UPDATE incidents SET end_time = start_time + 60000000, reason = 'recovered' WHERE id = 5"
        )
        page.clock.fast_forward(3_000)
        expect(page.locator(".about")).to_contain_text("Recovered after 1m")
        expect(name).to_have_value("half typ")
        expect(name).to_be_focused()

        page.context.set_offline(True)
        page.clock.fast_forward(20_000)
        expect(page.get_by_role("alert")).to_contain_text("Not live since")
        page.context.set_offline(False)
        page.clock.fast_forward(20_000)
        expect(page.get_by_role("alert")).to_be_hidden()


def test_zooming_one_chart_changes_the_url_and_the_rows_of_all(browser, client):
    def points():
        return [
            len(traces(page, chart)[name]["x"])
            for chart, name in (("#scores", "chi2"), ("#feature-1", "seen"))
        ]

    with visiting(browser, client.base_url, timezone_id="Asia/Tokyo") as page:
        page.goto("/")
        page.get_by_role("link", name="host=web1,zone=eu", exact=True).click()
        assert points()[0] == 290
        drag(page, "#feature-1", 0.11, 0.21)
        expect(page.locator("#incidents li")).to_have_count(1)
        assert "since=2024-03-01T00%3A3" in page.url  # in UTC, whatever the browser's zone
        wait_for(lambda: all(25 < count < 35 for count in points()))  # charts are redrawn after the list
        page.locator("#scores").dblclick()
        expect(page.locator("#incidents li")).to_have_count(3)
        page.go_back()
        expect(page.locator("#incidents li")).to_have_count(1)
        page.get_by_role("link", name="1h", exact=True).press("Enter")
        expect(page.locator("#incidents")).to_contain_text("There are none")

        # At the present, both ways of zooming in keep the latest row.
        point_at(page, "#scores", 0.5)
        expect(page.locator(".ruler output")).to_contain_text(re.compile("04:2[89]"))
        page.get_by_role("link", name="Zoom in").press("Enter")
        expect(page.locator(".ruler output")).to_contain_text(re.compile("04:4[34]"))  # the pointer rests
        wait_for(lambda: points() == [31, 31])
        assert page.url.endswith("last=30m")
        drag(page, "#scores", 0.51, 1.005)
        wait_for(lambda: points() == [15, 15])
        assert "until" not in page.url
        assert traces(page, "#scores")["chi2"]["x"][-1].startswith("2024-03-01 04:59")


def test_a_form_of_another_site_is_refused(browser, client, receiver):
    form = "Object.assign(document.createElement('form'), {action, method: 'POST'})"
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(receiver.url)  # any page of another origin will do
        with page.expect_response("**/api/feedback") as posted:
            page.evaluate(
                f"action => document.body.appendChild({form}).submit()",
                str(client.base_url.join("/api/feedback")),
            )
        assert posted.value.status == 403


def test_the_api_page_works_without_a_network(browser, client):
    with visiting(browser, client.base_url) as page:
        page.goto("/api/docs")
        page.get_by_text("Get Status").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"monitors"')


def test_a_report_is_one_file_with_the_same_charts(browser, tmp_path):
    name, report = "</script><b>temperature", tmp_path / "out.html"
    metrics(300, faults=[270]).rename(columns={"temperature": name}).to_csv(tmp_path / "pump.csv")

    def scan(destination):
        return CliRunner().invoke(main, ["scan", str(tmp_path / "pump.csv"), "--report", str(destination)])

    assert [scan(path).exit_code for path in (tmp_path / "pump.csv", tmp_path / "no" / "a.html", report)] == [
        2,
        2,
        0,
    ]
    with visiting(browser, report.as_uri(), offline=True) as page:
        page.goto(report.as_uri())
        page.get_by_role("link", name=f"{name} high").last.click()
        for chart in page.locator("[data-chart]").all():
            chart.scroll_into_view_if_needed()
            expect(chart.locator(".xtick, .ytick").first).to_be_attached()
        kinds = page.evaluate(
            "[...document.querySelectorAll('[data-chart]')].map(e => JSON.parse(e.dataset.chart).kind)"
        )
        assert set(kinds) == {"axis", "scores", "feature", "quantiles"}
        assert traces(page, "#feature-1-1")["band"]["y"]

        def ranges():
            return page.locator("#around-1 .chart").evaluate_all(
                "all => all.map(e => e.layout.xaxis.range[0])"
            )

        [whole] = set(ranges())
        drag(page, "#feature-1-1", 0.3, 0.6)
        wait_for(lambda: len(set(ranges())) == 1 and ranges()[0] > whole)


@pytest.mark.parametrize("counted", [True, False], ids=["a mouse", "two taps"])
def test_a_double_click_undoes_one_thing(browser, project, counted):
    usual_past(project, ANY_PORT)
    with (
        serving(project) as (_, client),
        visiting(browser, client.base_url) as page,
        History(project.config) as history,
    ):
        for incident in (1, 2, 3):
            history.false_alarm(incident)
        page.goto("/feedback")
        # The second click comes after the list has moved up, and counts as soon however slow the machine.
        page.evaluate("Object.defineProperty(Event.prototype, 'timeStamp', { value: 0 })")
        page.locator("#active button").first.hover()
        for count in (1, 1 + counted):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(page.locator("#past li")).to_have_count(1)
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("h1.lamp")).to_be_visible()
        assert [said.incident for said in history.feedback()] == [1, 2]
