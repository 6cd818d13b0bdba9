"""Every view can be reached and shown, whatever the store holds."""

import html
import re

import numpy as np
import pytest

from oddwatch import History
from oddwatch.store.read import marks
from oddwatch.store.write import incidents
from oddwatch.store.write.feedback import false_alarm
from oddwatch.web.pages import entity
from tests.daemon.plant import Plant
from tests.past import CONFIG, Past, usual_past
from tests.project import metrics
from tests.web.serving import ANY_PORT, data_of, serving


def crawl(client):
    """The text of each page that links lead to. Of a timeline's endless ranges, only the first few."""
    pages, waiting = {}, ["/"]
    while waiting:
        if (url := waiting.pop(0)) in pages or ("since=" in url and sum("since=" in u for u in pages) > 8):
            continue
        answer = client.get(url)
        assert answer.status_code == 200, (url, answer.text)
        assert "<img src=x" not in answer.text or url.startswith("/api/")
        pages[url] = answer.text
        links = map(html.unescape, re.findall(r'<a [^>]*href="(/[^"]*)"', answer.text))
        waiting += [link for link in links if not re.search("last=(?!15m)", link)]
    return pages


def test_every_link_leads_to_a_page(any_project):
    usual_past(any_project, ANY_PORT)
    with History(any_project.config) as history:
        history.real(1, "<img src=x>")
        history.silence("shop", "1h")
        history.rollback(1)
        history.undo(history.new_normal("pump", "1h").id)
    any_project.sql("UPDATE monitors SET error = '<img src=x>', bad_rows = 3")
    with serving(any_project) as (daemon, client):
        with daemon.database.write() as connection:
            for kind, entity_id in [("silence", None), ("silence", 1), ("broken", None)]:
                whose = {"monitor_id": 1, "entity_id": entity_id, "start_time": 2 * 10**15}
                incidents.open_incident(connection, kind=kind, detail="<img src=x>", stored_at=0, **whose)
        pages = crawl(client)
    assert {f"/incidents/{n}" for n in range(1, 9)} | {f"/models/{n}" for n in range(1, 7)} <= pages.keys()
    assert "4 open incidents" in pages["/"]


def test_blame_shows_its_range_and_time(client, project):
    page, shown = client.get("/incidents/1").text, project.run("show", "1").stdout
    assert ">35 to 45<" in page
    assert re.search(r"<strong>120</strong> <small>\s*<time[^>]*>2024-03-01 00:50:00 UTC<", page)
    assert re.search("35 to 45 +2024-03-01T00:50:00Z", shown)


def test_hundreds_of_missing_features_make_a_short_page(client, project):
    project.sql("UPDATE incidents SET kind = 'missing', chi2 = NULL, p_value = NULL WHERE id = 5")
    project.sql(
        "UPDATE blame SET seen = NULL, expected = NULL, low = NULL, high = NULL WHERE incident_id = 5"
    )
    parts = ", ".join(f"(5, {rank}, 'pod{rank}', 0.003)" for rank in range(2, 301))
    project.sql(f"INSERT INTO blame (incident_id, rank, feature, share) VALUES {parts}")
    for text in (client.get("/incidents/5").text, project.run("show", "5").stdout):
        assert "300 features have stopped arriving" in text
        assert "280 more" in text
    assert "False alarm" in client.get("/incidents/5").text
    assert re.findall(r'href="/incidents/(\d+)"', client.get("/incidents?kind=missing").text) == ["5"]
    assert len(client.get("/api/verdicts?kind=missing").json()) == 20


def test_pages_cope_with_what_retention_has_deleted(client, project):
    project.sql("DELETE FROM rows WHERE entity_id = 1 OR position < 100")
    project.sql("DELETE FROM models WHERE id IN (1, 3)")
    pages = crawl(client)
    assert "No scored rows" in pages["/incidents/1"]
    assert "data-chart" in pages["/incidents/4"]
    assert client.get("/models/1").status_code == 404


def test_a_new_store_and_a_real_model(project):
    project.watch_file(listen=ANY_PORT)
    frame = metrics(300, faults=[270])
    with serving(project) as (daemon, client):
        overview = crawl(client)["/"]
        assert ("No rows have arrived" in overview, "pump is not watching yet" in overview) == (True, True)
        project.append(frame[:5])
        project.tick(daemon)
        pages = crawl(client)
        assert "pump is not watching yet" in pages["/"]
        warming = pages["/timeline?monitor=pump"]
        assert "still warming up" in warming
        [flow] = (chart for chart in data_of(warming) if chart.get("name") == "flow")
        assert (flow["seen"], flow["low"]) == (pytest.approx(list(frame.flow[:5]), rel=1e-4), [None] * 5)
        project.append(frame[5:])
        project.tick(daemon)
        pages = crawl(client)
    assert any("<h1>temperature high</h1>" in page and "feature-1" in page for page in pages.values())
    assert "All quiet" in pages["/"]
    assert any("model-quantiles" in page and "There is one regime" in page for page in pages.values())


def test_one_monitor_without_rows_is_enough_not_to_be_all_quiet(project):
    usual_past(project)
    project.sql("UPDATE incidents SET end_time = start_time, reason = 'recovered'")
    project.configure(CONFIG + '[monitors.new]\nsource = { type = "http" }', ANY_PORT)
    with serving(project) as (_, client):
        assert "<title>new is not watching yet" in client.get("/").text


def test_an_entity_with_very_many_features_opens_on_its_latest_rows(client, monkeypatch):
    def rows(query=""):
        return len(data_of(client.get(f"/timeline?monitor=shop&entity=web1{query}").text)[-1]["seen"])

    monkeypatch.setattr(entity, "OPENING_CELLS", 90)
    assert rows() == 300
    monkeypatch.setattr(entity, "WIDE", 3)
    assert (rows(), rows("&last=all")) == (31, 300)


def test_very_many_incidents_are_joined_but_all_shaded(any_project, monkeypatch):
    monkeypatch.setattr(marks, "MOST_SPANS", 5)
    any_project.configure(CONFIG, ANY_PORT)
    with Past(any_project) as past:
        past.entity("pump", {}, np.ones(300), faults=[(row, row + 2, "cpu", 90) for row in range(0, 300, 10)])
    with serving(any_project) as (_, client):
        [axis] = data_of(client.get("/timeline?monitor=pump").text, "axis")
        assert 5 <= len(axis["incidents"]) <= 6
        links = [one["link"] for one in axis["incidents"]]
        reached = " ".join(client.get(link).text if "?" in link else link for link in links)
    assert sorted(map(int, re.findall(r"/incidents/(\d+)", reached))) == list(range(1, 31))


def test_an_incident_is_marked_by_the_silence_that_held_it_back(any_project):
    def marked():
        items = re.findall(r'<li data-key="(\d+)">(.*?)</li>', client.get("/incidents").text, re.DOTALL)
        return sorted(int(number) for number, item in items if "badge silenced" in item)

    usual_past(any_project, ANY_PORT)
    with serving(any_project) as (_, client), History(any_project.config) as history:
        history.silence("shop", "1h", "web1")
        any_project.sql(
            "UPDATE incidents SET stored_at = (SELECT stored_at FROM feedback) WHERE id IN (3, 4)"
        )
        assert marked() == [3]  # 1 and 2 are from before it, and 4 is another entity's
        whole = history.silence("pump", "1h")
        assert marked() == [3, 5]
        history.undo(whole.id)
        assert marked() == [3]


def test_a_monitor_that_left_the_config_raises_no_alarm(project):
    usual_past(project)
    project.configure(CONFIG.partition("[monitors.pump]")[0], ANY_PORT)
    with serving(project) as (_, client):
        page = client.get("/").text
    assert ("All quiet" in page, "No longer watched" in page) == (True, True)


@pytest.mark.parametrize(
    "query", ["since=2030-01-01", "until=2001-01-01", "until=0001-01-01", "last=999999999w"]
)
def test_a_range_beyond_the_rows_still_gives_a_timeline(client, query):
    assert client.get(f"/timeline?monitor=pump&{query}").status_code == 200


def test_a_false_alarm_that_goes_on_shows_as_excused(project, receiver):
    plant = Plant(project, receiver)
    project.config.write_text(project.config.read_text().replace('"off"', f'"{ANY_PORT}"'))
    plant.run(500)
    plant.tell(false_alarm, plant.run(20, temperature=20)[0]["id"])
    plant.add(20, temperature=20)
    with serving(project) as (daemon, client):
        project.tick(daemon)
        overview, incident = client.get("/").text, client.get("/incidents/2").text
        assert client.get("/api/status").json()["monitors"][0]["state"] == "excused"
        assert "excused (show 2)" in project.run("status").stdout
    assert "All quiet" in overview
    for page in (overview, incident):
        assert "badge excused" in page
        assert not any(red in page for red in ("badge open", "badge incident", "lamp red"))
    assert " excused " in project.run("history").stdout
