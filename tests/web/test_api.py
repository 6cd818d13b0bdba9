import re

import pytest

from oddwatch import History
from oddwatch.store.database import StoreAway
from tests.past import usual_past
from tests.project import parse
from tests.web.serving import ANY_PORT, serving


def every_page(client, url):
    records = []
    while url:
        answer = client.get(url)
        records, url = records + answer.json(), answer.links.get("next", {}).get("url")
    return records


def test_links_lead_through_what_python_gives(client, project):
    with History(project.config) as history:
        expected = [
            each.model_dump(mode="json") for each in history.incidents(entity="zone=eu", newest_first=True)
        ]
    assert every_page(client, "/api/incidents?entity=zone=eu&limit=2") == expected
    assert [model["id"] for model in every_page(client, "/api/models?monitor=shop&limit=3")] == [4, 3, 2, 1]
    verdicts = every_page(client, "/api/verdicts?state=anomaly&order=oldest")
    assert (len(verdicts), verdicts[0]["time"], verdicts[0]["features"]) == (
        280,
        "2024-03-01T00:20:00Z",
        ["cpu"],
    )


def test_csv_streams_everything_unless_a_page_is_asked_for(client):
    whole, page = (
        client.get("/api/verdicts", params={"format": "csv", **more}) for more in ({}, {"limit": 5})
    )
    assert (len(parse(whole.text)), whole.links, whole.headers["content-type"][:8]) == (900, {}, "text/csv")
    assert (parse(page.text), list(page.links)) == (parse(whole.text)[:5], ["next"])


def test_single_records(client):
    assert client.get("/api/incidents/3").json()["blame"][0] == {
        "feature": "latency",
        "seen": 130,
        "expected": 40,
        "share": 0.9,
        "low": 35,
        "high": 45,
        "time": "2024-03-01T03:20:00Z",
        "unit": None,
        "frozen": False,
        "long_run": None,
    }
    assert [other["id"] for other in client.get("/api/incidents/3/similar").json()] == [1]
    assert client.get("/api/models/2").json()["current"]
    assert [monitor["state"] for monitor in client.get("/api/status").json()["monitors"]] == [
        "incident",
        "ok",
    ]
    line = client.get("/api/timeline?monitor=shop&entity=web2&feature=cpu&since=2024-03-01T04:09").json()
    assert [point["values"]["cpu"] for point in line["points"][:2]] == [95, 40]


def test_mistakes_get_their_status_and_cause(client):
    cases = {
        "/api/incidents?monitr=shop": (400, "monitr"),
        "/api/status?monitr=shop": (400, "monitr"),
        "/api/feedback?incidnet=1": (400, "incidnet"),
        "/api/incidents?monitor=shopp": (404, 'did you mean "shop"'),
        "/api/incidents?state=normal": (400, "'open'"),
        "/api/incidents?limit=0": (400, "limit"),
        "/api/incidents?after=1": (400, "Link header"),
        f"/api/verdicts?after=1_1_{'9' * 30}": (400, "Link header"),
        "/api/verdicts?format=csv&since=x": (400, "since"),
        f"/api/incidents/{'9' * 30}": (404, "no incident"),
        "/api/timeline?monitor=shop": (400, "one entity"),
        "/api/nothing": (404, "Not Found"),
    }
    for url, (status, words) in cases.items():
        answer = client.get(url)
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), (url, answer.text)


def test_feedback_is_given_listed_and_undone(client):
    bodies = [
        {"kind": "false_alarm", "incident": 1},
        {"kind": "real", "incident": 2, "name": "cache"},
        {"kind": "new_normal", "monitor": "shop", "since": "2h"},
        {"kind": "silence", "monitor": "shop", "entity": "host=web1,zone=eu", "duration": "1h"},
        {"kind": "rollback", "model": 1},
    ]
    given = [client.post("/api/feedback", json=body).json() for body in bodies]
    assert [said["kind"] for said in given] == [body["kind"] for body in bodies]
    assert client.get("/api/feedback").json() == given
    assert [each["id"] for each in client.get("/api/incidents?label=cache").json()] == [2]
    assert client.delete(f"/api/feedback/{given[1]['id']}").json()["state"] == "undone"
    assert client.get("/api/incidents?label=cache").json() == []
    for body, status in [
        ({"kind": "undo"}, 400),
        (bodies[0] | {"incident": 99}, 404),
        (bodies[3] | {"duration": "1"}, 400),
    ]:
        assert client.post("/api/feedback", json=body).status_code == status


def test_a_store_that_is_away_gives_503(project, monkeypatch):
    def away():
        raise StoreAway("cannot use the store")

    usual_past(project, ANY_PORT)
    with serving(project) as (daemon, client):
        monkeypatch.setattr(daemon.database, "read", away)
        for path in ("/", "/api/incidents"):
            answer = client.get(path)
            assert (answer.status_code, "cannot use the store" in answer.text) == (503, True)


@pytest.mark.parametrize("sent", ["", "/ops/watch"], ids=["the proxy strips it", "the proxy keeps it"])
def test_links_begin_with_the_public_path(project, sent):
    usual_past(project, ANY_PORT, 'public_url = "https://example.org/ops/watch/"')
    with serving(project) as (_, client):
        for path in ("", "/incidents/1", "/api/docs", "/nowhere"):
            links = re.findall(
                r'(?:href|src|data-feedback|data-spec)="([^#"]+)"', client.get(sent + path).text
            )
            assert {link[:11] for link in links} == {"/ops/watch/"}
        assert (
            client.get(f"{sent}/api/incidents?limit=1")
            .links["next"]["url"]
            .startswith("/ops/watch/api/incidents?")
        )
        assert client.get(f"{sent}/api/openapi.json").json()["servers"] == [{"url": "/ops/watch"}]
        assert client.post(f"{sent}/push/shop").status_code == 503
