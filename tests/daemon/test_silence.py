"""Silence and broken monitors, on a clock that the test moves."""

import numpy as np
import pandas as pd
import pytest

from oddwatch.clock import SECOND
from oddwatch.detect.rows import Rows
from oddwatch.engine.gaps import Gaps
from oddwatch.engine.pool import Pool
from tests.project import metrics, webhook

HOUR, DAY = 3_600, 86_400


def send(project, daemon, hosts, times=1, every=60):
    for _ in range(times):
        now = pd.Timestamp(project.clock.now(), unit="us")
        for host in hosts:
            project.append(metrics(1, start=now).assign(host=host))
        project.tick(daemon, every)


def incidents(project):
    return project.sql("SELECT kind, entity, reason FROM incident_history ORDER BY id")


def test_an_entity_that_falls_silent_opens_an_incident_of_its_own(any_project, receiver):
    project = any_project
    project.watch_file('by = ["host"]', webhook(receiver))
    with project.daemon() as daemon:
        send(project, daemon, "ab", 3)
        send(project, daemon, "a", 4)
        assert incidents(project) == []
        send(project, daemon, "a", 3)
        assert incidents(project) == [("silence", "host=b", None)]
        send(project, daemon, "ab")
    assert incidents(project) == [("silence", "host=b", "recovered")]
    assert [request.json["event"] for request in receiver.requests] == ["opened", "resolved"]


def test_a_silent_source_is_one_incident_even_if_its_entities_come_back_one_by_one(project):
    project.watch_file('by = ["host"]')
    with project.daemon() as daemon:
        send(project, daemon, "abc", 3)
        send(project, daemon, "", 30)
        for hosts in ("a", "ab", "abc"):
            send(project, daemon, hosts)
    assert incidents(project) == [("silence", "", "recovered")]


def test_neither_downtime_nor_a_jump_of_the_clock_is_silence(project):
    project.watch_file('ignore = ["host"]')
    with project.daemon() as daemon:
        send(project, daemon, "a", 3)
    project.clock.sleep(DAY)
    with project.daemon() as daemon:
        project.tick(daemon)
        project.clock.wall += DAY * SECOND
        project.tick(daemon)
        assert incidents(project) == []
        project.tick(daemon, 400)
    assert incidents(project) == [("silence", "", None)]


def test_the_wait_for_the_next_poll_is_no_silence(project):
    project.watch_file('ignore = ["host"]\npoll = "10m"')
    with project.daemon() as daemon:
        send(project, daemon, "a", 3)
        project.clock.sleep(590)
        daemon.monitors["pump"].watch()
        send(project, daemon, "a", every=10)
    assert incidents(project) == []


def test_a_slow_source_is_not_silent_before_its_second_row(project):
    project.watch_file('ignore = ["host"]')
    with project.daemon() as daemon:
        for _ in range(3):
            send(project, daemon, "a")
            send(project, daemon, "", 2, every=HOUR / 2)
    assert incidents(project) == []


@pytest.mark.parametrize(("others", "silent"), [("", ""), ("a", "host=b")])
def test_a_source_that_fails_now_and_then_hides_no_silence(project, others, silent):
    project.watch_file('by = ["host"]')
    with project.daemon() as daemon:
        send(project, daemon, "ab", 3)
        for _ in range(3):
            send(project, daemon, others, 3)
            away = (project.folder / "pump.csv").rename(project.folder / "away")
            (project.folder / "pump.csv").mkdir()
            project.tick(daemon)
            assert daemon.monitors["pump"].trouble
            (project.folder / "pump.csv").rmdir()
            away.rename(project.folder / "pump.csv")
    assert incidents(project) == [("silence", silent, None)]


def test_an_entity_known_only_from_history_is_not_missed(project):
    project.watch_file('by = ["host"]')
    project.append(metrics(5).assign(host="retired"))
    with project.daemon() as daemon:
        send(project, daemon, "a", 10)
    assert incidents(project) == []


def test_an_entity_that_stays_away_makes_room_and_keeps_its_history(any_project):
    project = any_project
    project.watch_file('by = ["host"]\nmax_entities = 2\nsilence = "3h"')
    with project.daemon() as daemon:
        send(project, daemon, "ab", 2)
        send(project, daemon, "a", 14, every=2 * HOUR)
        assert incidents(project) == [("silence", "host=b", "gone")]
        send(project, daemon, "c")
        send(project, daemon, "a", 14, every=2 * HOUR)
        send(project, daemon, "b")
    assert project.count("bad_rows") == 0
    assert project.count("verdicts WHERE entity = 'host=b'") == 3


def test_a_change_of_by_pages_nobody(project):
    for settings in ('ignore = ["host"]', 'by = ["host"]'):
        project.watch_file(settings)
        with project.daemon() as daemon:
            send(project, daemon, "a", 10)
    assert incidents(project) == []


@pytest.mark.parametrize(
    ("seconds", "limit"),
    [
        (np.arange(0, 10 * DAY, 10), 300),
        (np.arange(0, 10 * DAY, HOUR), 3 * HOUR),
        (np.arange(0, 10 * DAY, DAY), DAY + 6 * HOUR),
        (np.delete(np.arange(0, 10 * DAY, 60), np.s_[3000:3600]), 300),  # one outage
        ([day * DAY + hour * HOUR for day in range(10) for hour in range(9, 18)], 22 * HOUR),  # office hours
    ],
)
def test_silence_follows_the_usual_gaps(seconds, limit):
    gaps = Gaps()
    gaps.update(rows_at(np.array(seconds) * SECOND), None, now=0, ticks=0, caught_up=False)
    assert gaps.limit() == limit


def rows_at(times):
    return Rows(times, ("a",), np.ones((len(times), 1)), np.full(len(times), None))


def test_rows_that_arrive_an_hour_at_a_time_are_not_silent_in_between():
    gaps = Gaps()
    for hour in range(3):
        times = (hour * HOUR + np.arange(0, HOUR, 60)) * SECOND
        gaps.update(rows_at(times), None, now=int(times[-1]), ticks=hour * HOUR, caught_up=True)
    assert gaps.limit() == 3 * HOUR


def test_a_source_that_stays_broken_tells_the_sinks(any_project, receiver):
    project = any_project
    project.watch_file('ignore = ["host"]', webhook(receiver))
    with project.daemon() as daemon:
        send(project, daemon, "", 4)
        assert "pump.csv" in project.sql("SELECT error FROM monitors")[0][0]
        assert incidents(project) == []
        send(project, daemon, "", 20)
        send(project, daemon, "a")
    assert incidents(project) == [("broken", "", "recovered")]
    assert "pump.csv" in receiver.requests[0].json["incident"]["detail"]
    assert project.sql("SELECT error FROM monitors") == [(None,)]


def test_a_slow_first_batch_after_a_failure_is_not_more_of_that_failure(project):
    project.watch_file()
    with project.daemon() as daemon:
        project.tick(daemon)
        project.clock.sleep(400)
        daemon.monitors["pump"].watch()
    assert incidents(project) == []


def test_a_batch_that_the_store_will_never_take_tells_the_sinks(any_project, receiver):
    project = any_project
    project.watch_file('ignore = ["host"]', webhook(receiver))
    with project.daemon() as daemon:
        send(project, daemon, "a")
        project.sql("CREATE UNIQUE INDEX no_more ON rows (entity_id)")
        send(project, daemon, "a", 7)
        assert incidents(project) == [("broken", "", None)]
        assert daemon.stalls()
        project.sql("DROP INDEX no_more")
        send(project, daemon, "a")  # stores the batch that was held
        project.tick(daemon)
    assert [request.json["event"] for request in receiver.requests] == ["opened", "resolved"]
    assert project.count("rows") == 9


def test_failing_refits_are_counted_across_restarts(project, monkeypatch):
    monkeypatch.setattr("oddwatch.engine.pool.fit_models", lambda *_: 1 / 0)
    frame = metrics(160)
    project.watch_file()
    for part in (frame[:70], frame[70:100], frame[100:155], frame[155:]):
        project.append(part)
        project.run_once()
    assert incidents(project) == [("broken", "", None)]


def test_failing_refits_keep_the_old_model_and_tell_the_sinks(project, monkeypatch):
    frame = metrics(900)
    project.watch_file('refit = "30m"')
    with project.daemon(pool=Pool()) as daemon:
        project.append(frame[:300])
        project.tick(daemon)
        with monkeypatch.context() as patch:
            patch.setattr("oddwatch.engine.pool.fit_models", lambda *_: 1 / 0)
            project.append(frame[300:600])
            project.tick(daemon)
        assert "division by zero" in project.sql("SELECT detail FROM incidents")[0][0]
        project.append(frame[600:])
        project.tick(daemon)
    assert incidents(project) == [("broken", "", "recovered")]
    assert project.count("rows WHERE position >= 300 AND chi2 IS NULL") == 0
