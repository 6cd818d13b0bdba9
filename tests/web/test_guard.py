import gzip

from oddwatch.web.guard import MAX_BODY
from tests.past import usual_past
from tests.web.serving import ANY_PORT, serving

TOKEN = "correct-horse-battery"
PATHS = [
    "/",
    "/incidents/1",
    "/api/incidents",
    "/api/docs",
    "/api/openapi.json",
    "/metrics",
    "/static/live.js",
]
FALSE_ALARM = {"kind": "false_alarm", "incident": 1}


def test_with_a_token_everything_but_a_bare_health_check_needs_it(project):
    usual_past(project, ANY_PORT, f'token = "{TOKEN}"')
    wrong = [
        "",
        TOKEN,
        f"Bearer {TOKEN}x",
        "Bearer ",
        "Basic !!",
        "Basic a",
        f"Digest {TOKEN}",
        b"Bearer \xff",
    ]
    with serving(project) as (_, client):
        for path in [*PATHS, "/push/shop", "/nowhere", "/healthz/../api/incidents"]:
            answer = client.get(path)
            assert (answer.status_code, answer.headers["www-authenticate"][:5]) == (401, "Basic"), path
        for value in wrong:
            assert client.get("/", headers={"Authorization": value.strip()}).status_code == 401, value
        assert client.get("/", auth=(TOKEN, "")).status_code == 401
        for path in PATHS:
            answer = client.get(path, auth=("anyone", TOKEN), headers={"Host": "any.example"})
            assert (answer.status_code, TOKEN in answer.text) == (200, False), path
        for scheme in ("Bearer", "Token", "bearer"):
            assert (
                client.get("/healthz", headers={"Authorization": f"{scheme} {TOKEN}"}).json()["stalls"] == []
            )
        assert TOKEN not in client.get("/api/incidents", params={"monitor": TOKEN}, auth=("", TOKEN)).text

        assert client.get("/healthz").json() == {"ok": True}
        project.clock.sleep(60)  # and no lease is renewed
        answer = client.get("/healthz")
        assert (answer.status_code, answer.json()) == (503, {"ok": False})
        assert "not running its jobs" in client.get("/healthz", auth=("", TOKEN)).json()["stalls"][0]


def test_without_a_token_only_our_own_host_names_are_answered(project):
    usual_past(project, ANY_PORT, 'public_url = "https://watch.example"')
    ours = ["localhost:1", "127.0.0.1", "[::1]:8650", "LOCALHOST", "watch.example", "watch.example:443"]
    others = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "[::1", "localhost:x", ""]
    with serving(project) as (_, client):
        statuses = {
            host: client.get("/api/incidents", headers={"Host": host}).status_code for host in ours + others
        }
    assert statuses == dict.fromkeys(ours, 200) | dict.fromkeys(others, 403)


def test_another_sites_page_can_link_but_neither_read_nor_change(client, project):
    own = str(client.base_url).rstrip("/")
    foreign = [
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ]
    for headers in foreign:
        for method, path in [("GET", "/api/incidents"), ("POST", "/api/feedback"), ("POST", "/push/shop")]:
            assert client.request(method, path, json=FALSE_ALARM, headers=headers).status_code == 403, headers
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.get("/incidents/1", headers=link).status_code == 200
    assert client.post("/api/feedback", json=FALSE_ALARM, headers=link).status_code == 403
    assert project.count("feedback") == 0
    for headers in ({"Origin": own}, {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}):
        assert client.post("/api/feedback", json=FALSE_ALARM, headers=headers).status_code == 201


def test_every_answer_carries_the_policy(client):
    for path in [*PATHS, "/nowhere", "/push/shop"]:
        headers = client.get(path).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert (headers["x-content-type-options"], "access-control-allow-origin" in headers) == (
            "nosniff",
            False,
        )


def test_a_large_or_strange_body_is_refused(client):
    json, large = {"Content-Type": "application/json"}, b" " * (MAX_BODY + 1)
    cases = [
        (large, {}, 413),
        (iter([large[:-9], large[:10]]), {}, 413),
        (gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"}, 400),  # it is never unpacked
        (b"[" * 60_000, {}, 400),
        (b'{"kind": "real", "incident": 1, "name": "\\ud800"}', {}, 400),
        (b'{"kind": "\\ud800"}', {}, 400),
    ]
    for body, headers, status in cases:
        answer = client.post("/api/feedback", content=body, headers=json | headers)
        assert (answer.status_code, list(answer.json())) == (status, ["error"])
