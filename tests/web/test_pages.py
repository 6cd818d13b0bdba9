"""Every view can be reached and shown, whatever the store holds."""

import html
import re

import pytest

from oddwatch import History
from oddwatch.store.write import incidents
from oddwatch.store.write.feedback import false_alarm
from tests.daemon.plant import Plant
from tests.past import CONFIG, usual_past
from tests.project import metrics
from tests.web.serving import ANY_PORT, serving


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
        waiting += [link for link in links if not re.search("last=[^1]|last=1[hd]", link)]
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
            for kind, entity in [("silence", None), ("silence", 1), ("broken", None)]:
                whose = {"monitor_id": 1, "entity_id": entity, "start_time": 2 * 10**15}
                incidents.open_incident(connection, kind=kind, detail="<img src=x>", stored_at=0, **whose)
        pages = crawl(client)
    assert {f"/incidents/{n}" for n in range(1, 9)} | {f"/models/{n}" for n in range(1, 7)} <= pages.keys()
    assert "4 open incidents" in pages["/"]


def test_blame_shows_its_range_and_time(client, project):
    page, shown = client.get("/incidents/1").text, project.run("show", "1").stdout
    assert ">35 to 45<" in page
    assert re.search(r"<strong>120</strong> <small>\s*<time[^>]*>00:50:00<", page)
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
        assert "No rows have arrived" in crawl(client)["/"]
        project.append(frame[:5])
        project.tick(daemon)
        assert "still warming up" in crawl(client)["/timeline?monitor=pump"]
        project.append(frame[5:])
        project.tick(daemon)
        pages = crawl(client)
    assert any("<h1>temperature high</h1>" in page and "feature-1" in page for page in pages.values())
    assert any("model-quantiles" in page for page in pages.values())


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
