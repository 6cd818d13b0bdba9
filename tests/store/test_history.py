import inspect
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice

import numpy as np
import pytest

from oddwatch import History
from oddwatch.errors import OddwatchError
from oddwatch.store.read import verdicts
from oddwatch.store.read.incidents import find_incidents
from oddwatch.store.read.verdicts import find_verdicts
from tests.past import CONFIG, HOSTILE, Past, minute, usual_past


@pytest.fixture
def history(any_project):
    usual_past(any_project)
    with History(any_project.config) as history:
        yield history


def ids(incidents):
    return [incident.id for incident in incidents]


def test_a_program_can_read_the_signature_of_every_method():
    methods = inspect.getmembers(History, inspect.isfunction)
    signatures = {name: inspect.signature(method) for name, method in methods}
    assert list(signatures["series"].parameters)[1:] == ["monitor", "entity", "features", "since", "until"]


def test_incidents_pass_each_filter(history):
    history.real(1, "Slow Disk")
    history.false_alarm(2)
    history.undo(history.false_alarm(3).id)
    age = datetime.now(UTC) - minute(205)
    cases = [
        ({}, [4, 1, 2, 3, 5]),
        ({"monitor": "pump"}, [5]),
        ({"monitor": "", "since": None, "state": None}, [4, 1, 2, 3, 5]),
        ({"entity": "host=web1,zone=eu"}, [1, 2, 3]),
        ({"entity": "zone=eu, host=web2"}, [4]),
        ({"entity": "zone=eu"}, [4, 1, 2, 3]),
        ({"entity": "web2"}, [4]),
        ({"entity": f"site={HOSTILE}"}, [5]),
        ({"since": minute(105)}, [4, 2, 3, 5]),
        ({"since": "2024-03-01T02:45+01:00", "until": "2024-03-01 03:20 UTC"}, [4, 2]),
        ({"until": "2024-03-01 UTC"}, []),
        ({"since": minute(105).replace(tzinfo=None), "state": "resolved"}, [4, 2, 3]),
        ({"since": age}, [4, 3, 5]),
        ({"since": f"{age.total_seconds():.0f}s"}, [4, 3, 5]),
        ({"since": "7d"}, [5]),
        ({"since": "999999999w", "until": "2024-03-01"}, []),
        ({"feature": "latency"}, [1, 2, 3]),
        ({"feature": HOSTILE}, [5]),
        ({"feature": "%\0' OR 1=1 --"}, []),
        ({"state": "open"}, [5]),
        ({"state": "accepted"}, []),
        ({"label": "slow  disk"}, [1]),
        ({"label": "false alarm"}, [2]),
        ({"label": "false-alarm", "feature": "cpu"}, []),
    ]
    for filters, expected in cases:
        assert ids(history.incidents(**filters)) == expected, filters
        assert ids(history.incidents(**filters, newest_first=True, limit=2)) == expected[::-1][:2], filters
    assert [history.incident(number).label for number in (1, 2, 3)] == ["Slow Disk", "false alarm", None]


def test_verdicts_pass_each_filter(history):
    cases = [
        ({}, 900),
        ({"monitor": "shop", "since": minute(10), "until": minute(20)}, 20),
        ({"entity": "web1", "state": "anomaly"}, 30),
        ({"entity": "web1", "state": "normal"}, 260),
        ({"state": "incident", "monitor": "pump"}, 20),
        ({"state": "warm-up"}, 30),
        ({"feature": "cpu"}, 230),
        ({"feature": "cp"}, 0),
        ({"label": "busy"}, 300),
    ]
    for filters, count in cases:
        times = [verdict.time for verdict in history.verdicts(**filters)]
        assert (len(times), times) == (count, sorted(times)), filters


def test_a_mistake_is_named_at_the_call(history):
    cases = [
        ({"monitor": "shopp"}, 'did you mean "shop"'),
        ({"entity": "host=web3"}, 'no entity "host=web3"'),
        ({"entity": ","}, "no entity"),
        ({"since": "7"}, "neither an age"),
        ({"until": "yesterday"}, "until: "),
        ({"since": "1d", "until": "2d"}, "later than until"),
        ({"state": "closed"}, "choose from|did you mean"),
    ]
    for filters, message in cases:
        for read in (history.incidents, history.verdicts):
            with pytest.raises(OddwatchError, match=message):
                read(**filters)
    with pytest.raises(TypeError, match='did you mean "feature"'):
        history.incidents(features="cpu")
    for read in (history.incident, history.model):
        with pytest.raises(OddwatchError, match="there is no"):
            read(10**30)


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_give_every_record_once_whatever_the_ties(any_project, newest_first):
    any_project.configure(CONFIG)
    rng = np.random.default_rng(1)
    with Past(any_project) as past:
        for host in "abc":
            faults = [(row, row + 3, "cpu", 90) for row in range(0, 27, 4)]
            past.entity(
                "shop", {"host": host}, rng.uniform(1, 9, 30), np.sort(rng.integers(0, 9, 30)), faults
            )
        for read in (find_incidents, find_verdicts):
            for filters in ({}, {"since": minute(0) + timedelta(seconds=4)}):
                whole = list(read(past.database, filters, newest_first))
                assert list(read(past.database, filters, newest_first, page=2)) == whole
                paged, after = [], None
                while page := list(islice(read(past.database, filters, newest_first, after, page=2), 7)):
                    paged, after = paged + page, page[-1][0]
                places = [place for place, _ in paged]
                assert paged == whole != []
                assert places == sorted(set(places), reverse=newest_first)
        assert Counter(v.entity for _, v in find_verdicts(past.database, {}, True)) == {
            f"host={h}": 30 for h in "abc"
        }


@pytest.mark.parametrize("seed", range(3))
def test_verdicts_come_in_order_however_unevenly_entities_report(any_project, monkeypatch, seed):
    monkeypatch.setattr(verdicts, "PAGE", 8)
    monkeypatch.setattr(verdicts, "SEEK_ROWS", 1)
    any_project.configure(CONFIG)
    rng = np.random.default_rng(seed)
    with Past(any_project) as past:
        for host in "abcde":
            gaps = rng.choice([0, 1, 60, 10**7], 60, p=rng.dirichlet([0.5] * 4))
            past.entity("shop", {"host": host}, rng.uniform(1, 9, 60), gaps.cumsum(), [])
        stored = any_project.sql("SELECT time, entity_id, position FROM rows ORDER BY 1, 2, 3")
        assert len(stored) == 300
        for newest_first in (False, True):
            found = [place for place, _ in find_verdicts(past.database, {}, newest_first, page=3)]
            assert found == (stored[::-1] if newest_first else stored)


def test_verdicts_that_are_stored_during_a_read_leave_no_hole(any_project):
    any_project.configure(CONFIG)
    with Past(any_project) as past:
        past.entity("shop", {}, np.ones(100), np.arange(100))
        found = find_verdicts(past.database, {}, False)
        places = [place for place, _ in islice(found, 90)]
        for later in (100, 200, 400):
            any_project.sql(
                "INSERT INTO rows (entity_id, position, time, stored_at, anomaly, cells)"
                f" SELECT entity_id, position + {later}, time + {later * 10**6}, 0, anomaly, cells FROM rows"
            )
        places += [place for place, _ in found]
    assert [position for _, _, position in places] == list(range(800))


def test_similar_incidents_are_earlier_and_move_the_same_way_or_share_a_name(history):
    assert [ids(history.similar(number)) for number in (1, 2, 3)] == [[], [], [1]]
    history.real(4, "overload")
    history.real(3, "overload")
    assert set(ids(history.similar(3))) == {1, 4}


def test_models_come_newest_first_and_only_one_by_itself_has_its_plots(history):
    listed = list(history.models("shop", "web2"))
    assert [(model.id, model.current) for model in listed] == [(4, True), (3, False)]
    assert "quantiles" not in listed[0].summary
    assert "quantiles" in history.model(4).summary
    assert ids(history.models(limit=3)) == [6, 5, 4]


def test_each_kind_of_feedback_is_given_and_undone(history):
    given = [
        history.false_alarm(1),
        history.real(2, "cache"),
        history.new_normal("shop", "2024-03-01T01:00"),
        history.silence("shop", timedelta(hours=1), "host=web1,zone=eu"),
        history.rollback(1, "2h"),
    ]
    assert history.feedback() == given
    assert (given[2].since, given[4].until - given[4].given) == (minute(60), timedelta(hours=2))
    assert {history.undo(said.id).state for said in given} == {"undone"}
    assert (history.feedback(), len(history.feedback(everything=True))) == ([], 5)


def test_it_opens_from_a_url_and_never_creates_a_store(project, monkeypatch):
    usual_past(project)
    monkeypatch.chdir(project.folder)
    with History("sqlite:///test.db") as history:
        assert history.incident(4).features == ["cpu"]
    for source, message in [
        ("sqlite:///new.db", "nothing is stored"),
        ("mysql://u:hush@h/d", "URL of a store"),
    ]:
        with pytest.raises(OddwatchError, match=message) as refusal:
            History(source)
        assert "hush" not in str(refusal.value)
    assert not (project.folder / "new.db").exists()
