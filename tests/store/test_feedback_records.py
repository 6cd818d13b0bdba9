from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from oddwatch.config.file import store_url
from oddwatch.errors import OddwatchError
from oddwatch.store.database import Database
from oddwatch.store.write import feedback
from tests.project import metrics

SINCE = datetime(2024, 3, 1, 2, tzinfo=UTC)


@pytest.fixture
def database(any_project):
    any_project.watch_file('by = ["host"]')
    any_project.append(metrics(400, faults=[330, 370]).assign(host="web1"))
    any_project.run_once()
    with Database(store_url(any_project.config)) as database:
        yield database


def test_feedback_is_listed_until_it_expires_or_is_undone(database, project):
    clock = project.clock
    given = [
        feedback.false_alarm(database, 1),
        feedback.real(database, 2, "disk full'; --"),
        feedback.new_normal(database, "pump", SINCE, "host=web1"),
        feedback.silence(database, "pump", 60, clock=clock),
        feedback.rollback(database, 1, clock=clock),
    ]
    assert feedback.listed(database, clock=clock) == given
    assert feedback.listed(database, "pump", 2) == [given[1]]
    assert [one.entity for one in given] == ["host=web1"] * 3 + [None, "host=web1"]
    assert (given[1].name, given[2].since) == ("disk full'; --", SINCE)
    assert given[4].until - given[4].given == timedelta(days=7)

    clock.sleep(60)
    assert feedback.undo(database, given[0].id) == feedback.undo(database, given[0].id)
    feedback.rollback(database, 2, clock=clock)
    states = [one.state for one in feedback.listed(database, everything=True, clock=clock)]
    assert states == ["undone", "active", "active", "expired", "undone", "active"]
    assert len(feedback.listed(database, clock=clock)) == 3


def test_an_incident_has_one_judgement_and_a_fault_one_spelling(database, project):
    with ThreadPoolExecutor(4) as operators:
        assert len(set(operators.map(lambda _: feedback.false_alarm(database, 1), range(8)))) == 1
    feedback.real(database, 1, " Disk  full ")
    assert feedback.real(database, 2, "disk FULL").name == "Disk full"
    assert project.sql("SELECT label FROM incident_history") == [("Disk full",)] * 2
    feedback.false_alarm(database, 1)
    assert feedback.real(database, 2, "disk full").name == "disk full"
    assert feedback.names(database, "pump") == ["disk full"]


def test_bad_feedback_is_refused_with_its_cause(database, project):
    project.sql("UPDATE incidents SET kind = 'silence' WHERE id = 2")
    for message, give, *arguments in [
        ("no incident 9", feedback.false_alarm, 9),
        ("no incident", feedback.false_alarm, 2**70),
        ("no rows to learn from", feedback.new_normal_from, 2),
        ("printable", feedback.real, 1, " "),
        ("printable", feedback.real, 1, "a\0b"),
        ("printable", feedback.real, 1, "x" * 81),
        ("as a false alarm instead", feedback.real, 1, "False  Alarm"),
        ('did you mean "pump"', feedback.silence, "pmup", 60),
        ('did you mean "host=web1"', feedback.silence, "pump", 60, "host=wbe1"),
        ("duration", feedback.silence, "pump", float("nan")),
        ("duration", feedback.rollback, 1, 1e30),
        ("no model 99", feedback.rollback, 99),
        ("future", feedback.new_normal, "pump", SINCE.replace(year=2999)),
        ("offset", feedback.new_normal, "pump", SINCE.replace(tzinfo=None)),
        ("no feedback 1", feedback.undo, 1),
    ]:
        with pytest.raises(OddwatchError, match=message):
            give(database, *arguments)
    assert not feedback.listed(database, everything=True)


def test_a_subject_has_one_silence_and_ending_it_brings_no_other_back(database, project):
    def in_force():
        return [one.id for one in feedback.listed(database, clock=project.clock)]

    def silence(seconds, entity=None):
        return feedback.silence(database, "pump", seconds, entity, clock=project.clock).id

    expired = silence(1)
    project.clock.sleep(2)
    first, of_entity, second = silence(7200), silence(60, "web1"), silence(60)
    feedback.undo(database, first, clock=project.clock)
    assert in_force() == [of_entity, second]
    feedback.undo(database, second, clock=project.clock)
    assert in_force() == [of_entity]
    assert feedback.listed(database, everything=True, clock=project.clock)[expired - 1].state == "expired"

    with ThreadPoolExecutor(4) as operators:
        given = list(operators.map(lambda _: silence(60, "host=web1"), range(12)))
    assert project.sql("SELECT id FROM feedback WHERE undone_at IS NULL AND id > 1") == [(max(given),)]

    # As 0.1.0 left them.
    project.sql(f"UPDATE feedback SET undone_at = NULL WHERE id IN ({first}, {second})")
    feedback.undo(database, expired, clock=project.clock)
    assert in_force() == [first, max(given)]
    feedback.undo(database, first, clock=project.clock)
    assert in_force() == [max(given)]
