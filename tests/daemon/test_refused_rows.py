"""Rows without values, and rows that are refused: nobody is left to think that all is well."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest

from oddwatch.clock import SECOND
from oddwatch.config.settings import MonitorSettings
from oddwatch.daemon.health.metrics import exposition
from oddwatch.engine.entity_limit import EntityLimit
from tests.clock import FakeClock
from tests.project import fleet, metrics, parse, webhook
from tests.web.serving import ANY_PORT, serving

FEATURES = ["pressure", "temperature", "flow"]


def incidents(project):
    return project.sql("SELECT kind, entity, reason FROM incident_history ORDER BY id")


def emptied(frame, cell):
    return frame.assign(**dict.fromkeys(FEATURES, cell))


@contextmanager
def pushing(project, settings="", sinks=""):
    """Yields a function that posts a body, and runs the daemon's jobs until it is answered."""
    project.configure(f'[monitors.pump]\nsource = {{ type = "http" }}\n{settings}\n{sinks}', ANY_PORT)
    with serving(project) as (daemon, client), ThreadPoolExecutor(1) as thread:
        project.tick(daemon)

        def push(body, path="", after=0):
            project.clock.sleep(after)
            content = body if isinstance(body, str | bytes) else json.dumps(body)
            answer = thread.submit(client.post, f"/push/pump{path}", content=content)
            while not answer.done():
                project.tick(daemon, 0)
            project.tick(daemon, 0)
            return answer.result()

        push.daemon = daemon
        yield push


@pytest.mark.parametrize("cell", ["", "NaN", "ERR", "inf"])
@pytest.mark.parametrize("live", [False, True], ids=["once", "live"])
def test_rows_without_values_are_no_sign_of_life(project, receiver, cell, live):
    frame = metrics(260)
    project.watch_file(sinks=webhook(receiver))
    with project.daemon(once=not live) as daemon:
        for part in (frame[:100], emptied(frame[100:200], cell)):
            for start in range(0, 100, 5 if live else 100):
                project.append(part[start : start + (5 if live else 100)])
                project.tick(daemon, 20)
        assert incidents(project) == [("silence", "", None)]
        assert "no values" in receiver.requests[0].json["incident"]["detail"]
        project.append(frame[200:])
        project.tick(daemon)
    assert incidents(project) == [("silence", "", "recovered")]


@pytest.mark.parametrize(("blank", "silent"), [("b", ["host=b"]), ("abc", [""]), ("", [])])
def test_entities_that_all_turn_blank_are_one_incident(project, blank, silent):
    frame = fleet(40, dict.fromkeys("abc", ()))
    frame.loc[frame.host.isin(list(blank)) & (frame.index >= frame.index[60]), FEATURES] = None
    project.watch_file('by = ["host"]')
    for start in range(0, 120, 6):
        project.append(frame[start : start + 6])
        project.run_once()
    assert incidents(project) == [("silence", entity, None) for entity in silent]


def test_a_few_blank_rows_are_no_silence(project):
    frame = metrics(100)
    project.watch_file()
    project.append(pd.concat([frame[:97], emptied(frame[97:], "")]))
    project.run_once()
    assert incidents(project) == []


def test_a_source_that_never_had_a_value_is_reported(project):
    project.watch_file()
    project.append(emptied(metrics(30), ""))
    with project.daemon() as daemon:
        project.tick(daemon)
        assert b'oddwatch_entities{monitor="pump"} 1' in exposition(daemon)[0]
    assert incidents(project) == [("silence", "", None)]


def test_a_push_past_max_entities_is_told_so_and_so_are_the_sinks(any_project, receiver):
    project = any_project
    with pushing(project, 'by = ["host"]\nmax_entities = 2', webhook(receiver)) as push:
        answer = push([{"host": host, "load": 1} for host in "abc"])
        assert (answer.status_code, answer.json()["accepted"], answer.json()["bad"]) == (200, 2, 1)
        assert "max_entities is 2" in answer.json()["error"]
        assert push({"host": "d", "load": 1}).status_code == 400
        line = push("cpu,host=e load=1", "/api/v2/write")  # a line that would have waited for its row
        assert (line.status_code, "host=e" in line.text) == (400, True)
        assert b'oddwatch_rows_stored_total{monitor="pump"} 2.0' in exposition(push.daemon)[0]
        assert (project.count("rows"), project.count("bad_rows")) == (2, 3)
        assert incidents(project) == [("broken", "", None)]
        for _ in range(7):
            push([{"host": host, "load": 1} for host in "ab"], after=60)
    assert incidents(project) == [("broken", "", "recovered")]
    assert [request.json["event"] for request in receiver.requests] == ["opened", "resolved"]
    assert "max_entities" in receiver.requests[0].json["incident"]["detail"]


def test_making_room_ends_the_incident(project):
    frame = fleet(4, dict.fromkeys("abc", ()))
    for cap, part, reason in ((2, frame[:6], None), (3, frame[6:], "recovered")):
        project.watch_file(f'by = ["host"]\nmax_entities = {cap}')
        project.append(part)
        project.run_once()
        assert incidents(project) == [("broken", "", reason)]


def pods(count):
    """Each lives for three hours, and a new one starts each hour."""
    starts = pd.date_range("2024-03-01", periods=count, freq="1h")
    lives = [metrics(18, start=start, step="10min").assign(pod=f"p{n}") for n, start in enumerate(starts)]
    return pd.concat(lives).sort_index(kind="stable")


@pytest.mark.parametrize("size", [100, 2_000])
def test_pods_that_died_give_up_their_places_by_the_rows_clock(any_project, size):
    project, frame = any_project, pods(60)
    project.watch_file('by = ["pod"]\nmax_entities = 6')
    for start in range(0, len(frame), size):
        project.append(frame[start : start + size])
        assert project.run_once()
    assert (project.count("rows"), project.count("bad_rows"), incidents(project)) == (len(frame), 0, [])
    assert project.count("entities WHERE NOT gone") == 6


def test_a_pushed_replay_with_churn_loses_nothing(project):
    frame = pods(30)
    with pushing(project, 'by = ["pod"]\nmax_entities = 6') as push:
        answer = push(frame.reset_index().to_json(orient="records", date_format="iso"))
    assert answer.json() == {"accepted": len(frame), "bad": 0}
    assert project.count("rows") == len(frame)


@pytest.mark.parametrize("seed", range(20))
def test_an_entity_that_keeps_sending_never_loses_its_place(seed):
    rng, clock = random.Random(seed), FakeClock()
    places = EntityLimit(MonitorSettings(source={}, max_entities=5), clock)
    for minute in range(600):
        clock.sleep(60)
        assert all(places.admit(name, clock.now()) for name in "ab")
        places.admit(f"pod{minute}", clock.now() + rng.choice([0, -1, 1]) * rng.randrange(10**9) * SECOND)
    assert 0 < sum(f"pod{minute}" in places for minute in range(300, 600)) <= 3


def test_rows_that_keep_being_unreadable_open_one_incident(project, receiver):
    with pushing(project, sinks=webhook(receiver)) as push:
        for _ in range(3):
            push({"load": 1}, after=10)
        for _ in range(30):  # a burst is not lasting
            push("nonsense")
        for _ in range(25):
            push({"load": 1}, after=10)
        assert incidents(project) == []
        for _ in range(40):
            push("nonsense\nnonsense\nnonsense\ncpu load=1", after=15)
        assert incidents(project) == [("broken", "", None)]
        push([{"load": 1}] * 30)
    assert incidents(project) == [("broken", "", "recovered")]
    assert "expected line protocol" in receiver.requests[0].json["incident"]["detail"]


def test_no_command_succeeds_when_it_refused_most_of_its_input(project):
    frame = pd.DataFrame(1.0, metrics(50).index, [f"c{n}" for n in range(5_100)])
    frame.iloc[0, 10:] = None
    project.append(frame)
    project.watch_file()
    for command in (["scan", "pump.csv"], ["check"], ["run", "--once"]):
        done = project.run(*command, status=1)
        assert "49 of 50 rows were refused" in done.stderr + done.stdout
        assert "5000 features" in done.stderr + done.stdout
    assert [row["kind"] for row in parse(project.run("history", "--format", "csv").stdout)] == ["broken"]


TELEGRAF = [
    {"fields": {"idle": 93.5, "up": True}, "name": "cpu", "tags": {"cpu": "0", "host": "a"}, "timestamp": 0},
    {"fields": {"used": 71}, "name": "mem", "tags": {"host": "a"}, "timestamp": 0},
    {"fields": {"uptime_format": "2 days"}, "name": "system", "tags": {"host": "a"}, "timestamp": 0},
]


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("stamp", [1709294400, 1709294400_000, "2024-03-01T12:00:00Z"])
def test_telegrafs_json_gives_the_row_of_its_line_protocol(project, batched, stamp):
    sent = [metric | {"timestamp": stamp} for metric in TELEGRAF]
    with pushing(project, 'by = ["host"]') as push:
        answer = push({"metrics": sent} if batched else "\n".join(map(json.dumps, sent)))
        project.tick(push.daemon, 31)
    assert answer.json() == {"accepted": 3, "bad": 0}
    [(entity, time, features)] = project.sql("SELECT entity, time_us, features FROM verdicts")
    assert (entity, time) == ("host=a", 1709294400 * SECOND)
    assert json.loads(features) == {"cpu.idle{cpu=0}": 93.5, "cpu.up{cpu=0}": 1, "mem.used": 71}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"resourceMetrics": [{"scopeMetrics": []}]}, "OTLP"),
        ({"host": "a", "series": [1, 2]}, '"series" is a list'),
        ({"host": "a", "load": "ERR"}, '"load" is text'),
        ({"host": "a"}, "no number"),
        ('system,host=a uptime="2 days"', '"system.uptime" is text'),
        ({"metrics": []}, "no rows"),
        ("", "no rows"),
    ],
)
def test_a_body_from_which_nothing_can_be_taken_is_refused_with_the_cause(project, body, cause):
    with pushing(project, 'by = ["host"]') as push:
        answer = push(body)
    assert (answer.status_code, project.count("rows")) == (400, 0)
    assert cause in answer.json()["error"]


@pytest.mark.parametrize(
    "body",
    [
        b"cpu,host=a load=1\ncpu,host=caf\xe9 load=2\ncpu,host=b load=3",
        b'\xff{"host": "c", "load": 2}\n{"host": "a", "load": 1}\n{"host": "b", "load": 3}',
        b'[{"host": "a", "load": 1}, {"host": "caf\xe9", "load": 2}, {"host": "b", "load": 3}]',
    ],
)
def test_a_byte_that_is_not_utf8_costs_one_record(project, body):
    with pushing(project, 'by = ["host"]') as push:
        answer = push(body).json()
        project.tick(push.daemon, 31)
    assert (answer["accepted"], answer["bad"], "UTF-8" in answer["error"]) == (2, 1, True)
    assert project.sql("SELECT entity FROM verdicts ORDER BY entity") == [("host=a",), ("host=b",)]


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ('{"time": "never", "card": "hunter2", "load": 77}', "77"),
        ('{"time": "never", "user": {"é": "hunter2"}, "load": 77}', "77"),
        ('{"user": {"\\u00e9": "hunter2"}, "load": 7', "not kept"),
        ('{"card": "hunter2", "load": 7', "not kept"),
        ("cpu,card=hunter2 load=oops", "not kept"),
        ("pay pin=hunter2,load=oops", "not kept"),
        ("cpu load=oops", "oops"),
        ('pay pin="a\nhunter2" oops', "not kept"),
        (json.dumps({"host": "x" * 600, "card": "hunter2", "load": 77}), "77"),
    ],
)
def test_an_ignored_column_is_not_kept_in_a_bad_row(project, caplog, body, kept):
    with pushing(project, 'by = ["host"]\nignore = ["card", "user.é", "pay.pin"]') as push:
        assert push(body).status_code == 400
    text, reason = project.sql("SELECT text, reason FROM bad_rows ORDER BY id")[-1]
    assert kept in text
    assert "hunter2" not in text + reason + caplog.text


PLUGIN = """
from datetime import datetime
from oddwatch import plugins

class Careless(plugins.Source):
    def read(self, cursor):
        values = {"card": "hunter2", "load": 77}
        rows = [plugins.Row(datetime(2024, 1, 1), values), (None, values), [values]]
        return plugins.Batch(rows, bad=[plugins.BadRow(repr(values), "unreadable")])

@plugins.hookimpl
def register_sources(register):
    register("careless", Careless)
"""


def test_an_ignored_column_is_not_kept_in_a_plugins_bad_row(project):
    project.plugin("careless.py", PLUGIN)
    project.configure('[monitors.pump]\nsource = { type = "careless" }\nignore = ["card"]')
    project.run_once()
    assert (project.count("bad_rows"), project.count("bad_rows WHERE text LIKE '%77%'")) == (4, 2)
    assert b"hunter2" not in (project.folder / "test.db").read_bytes()


def test_bad_lines_are_weighed_against_good_lines_and_not_their_rows(project):
    body = "".join(f"disk,path=/{n} used=1\n" for n in range(50)) + "what?\n" * 5
    with pushing(project) as push:
        for _ in range(15):
            push(body, after=60)
    assert (project.count("bad_rows"), incidents(project)) == (75, [])


def test_remarks_in_a_log_are_no_silent_entity(project):
    frame = metrics(200).assign(host="a")
    frame.iloc[::20] = None
    project.watch_file('by = ["host"]')
    project.append(frame)
    project.run_once()
    assert (project.count("entities"), incidents(project)) == (2, [])
