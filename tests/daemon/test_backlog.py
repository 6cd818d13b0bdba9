"""Which incidents are news, whatever the rows' clock says."""

import pandas as pd
import pytest

from tests.project import fleet, metrics, webhook
from tests.receiver import Receiver

DAY = 144  # rows, ten minutes apart
QUIET = 'alert_on_silence = false\nrefit = "30d"'


def events(receiver):
    return [(request.json["event"], request.json["incident"]["id"]) for request in receiver.requests]


def history(days, faults=(), start="2024-03-01"):
    """Each fault is of another size, so that none becomes familiar."""
    frame = metrics(days * DAY, start=start, step="10min")
    for number, row in enumerate(faults):
        frame.iloc[row : row + 6, number % 3] += 60 * 3**number
    return frame


@pytest.fixture
def chat():
    with Receiver() as chat:
        yield chat


def slack(chat):
    return f'[sinks.chat]\ntype = "slack"\nurl = "{chat.url}"\n'


@pytest.mark.parametrize("start", ["2020-01-01", "2099-01-01"], ids=["lagging", "ahead"])
def test_the_backlog_is_what_was_waiting_and_the_next_day_is_news(project, receiver, start):
    frame = history(4, faults=[300, 3 * DAY + 5], start=start)
    project.watch_file(sinks=webhook(receiver))
    project.append(frame[: 3 * DAY])
    project.run("run", "--once")
    assert (project.count("incidents"), events(receiver)) == (1, [])
    project.append(frame[3 * DAY :])
    project.run("run", "--once")
    assert events(receiver) == [("opened", 2), ("resolved", 2)]


def test_a_file_that_was_not_there_at_the_first_run_has_no_backlog(project, receiver):
    project.watch_file(sinks=webhook(receiver))
    assert not project.run_once()
    project.append(history(3, faults=[400]))
    assert project.run_once()
    assert events(receiver) == [("opened", 1), ("resolved", 1)]


def test_rows_that_came_while_the_backlog_could_not_be_read_are_news(project, receiver):
    project.watch_file(sinks=webhook(receiver))
    (project.folder / "pump.csv").symlink_to("pump.csv")  # a loop, which not even root can read
    assert not project.run_once()
    (project.folder / "pump.csv").unlink()
    project.clock.sleep(12 * 3600)
    project.append(history(4, faults=[3 * DAY, 4 * DAY - 40]))
    assert project.run_once()
    assert events(receiver) == [("opened", 2), ("resolved", 2)]


def test_a_backfill_is_one_summary_for_people_and_its_last_day_pages(any_project, receiver, chat):
    project, frame = any_project, history(45, faults=[1_000, 2_500, 4_000, 6_000, 45 * DAY - 50])
    project.watch_file(QUIET, webhook(receiver) + slack(chat))
    project.append(frame[: 3 * DAY])
    project.run_once()
    project.append(frame[3 * DAY :])  # more than one batch
    project.run_once()
    summary, opened, resolved = (request.json["text"] for request in chat.requests)
    assert "4 past incidents" in summary
    assert "behaving oddly" in opened
    assert "Resolved" in resolved
    assert sorted(events(receiver)) == [(event, n) for event in ("opened", "resolved") for n in range(1, 6)]
    assert project.count("outbox WHERE state <> 'sent'") == 0


def test_a_summary_does_not_stay_open_in_pagerduty(project, receiver):
    frame = history(12, faults=[600, 900, 1_200])
    project.watch_file(
        QUIET, f'[sinks.pd]\ntype = "pagerduty"\nrouting_key = "{"k" * 32}"\nurl = "{receiver.url}"'
    )
    receiver.answer.status = 202
    for part in (frame[: 3 * DAY], frame[3 * DAY :]):
        project.append(part)
        project.run_once()
    trigger, resolve = (request.json for request in receiver.requests)
    assert (trigger["event_action"], resolve["event_action"]) == ("trigger", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"]


def test_a_backfill_that_arrives_in_parts_is_still_one_summary(project, chat):
    frame = history(12, faults=[600, 900, 1_200])
    project.watch_file(QUIET, slack(chat))
    project.append(frame[: 3 * DAY])
    with project.daemon() as daemon:
        for day in range(3, 13):
            project.tick(daemon)
            project.append(frame[day * DAY : (day + 1) * DAY])
        assert not chat.requests
        for _ in range(5):
            project.tick(daemon, 2)
    [summary] = chat.requests
    assert "3 past incidents" in summary.json["text"]


def test_a_source_that_never_pauses_still_pages(project, receiver):
    frame = metrics(3_000)
    frame.iloc[400:, 1] += 40
    project.watch_file(QUIET, webhook(receiver))
    project.append(frame[:390])
    with project.daemon() as daemon:
        for start in range(390, 390 + 12 * 80, 12):
            project.append(frame[start : start + 12])
            project.tick(daemon, 4)
    assert ("opened", 1) in events(receiver)


def test_an_entity_that_the_backlog_left_in_mid_incident_pages_only_if_it_goes_on(project, receiver):
    late = metrics(400, faults=[388], seed=1).assign(host="late")
    project.watch_file(f'by = ["host"]\n{QUIET}', webhook(receiver))
    project.append(pd.concat([late[:392], fleet(3_000, {"well": []})]))
    project.run_once()
    assert (project.count("incidents"), events(receiver)) == (1, [])
    project.append(late[392:])  # two days behind the other entity
    project.run_once()
    assert events(receiver) == [("opened", 2)]


@pytest.mark.parametrize(("right", "wrong"), [("pump.csv", "pmup.csv"), ("by = []", 'by = ["hots"]')])
def test_a_run_with_a_mistake_in_the_config_is_not_the_first(project, receiver, right, wrong):
    project.watch_file("by = []", webhook(receiver))
    project.append(history(4, faults=[400, 4 * DAY - 40]))
    config = project.config.read_text()
    project.config.write_text(config.replace(right, wrong))
    assert not project.run_once()
    project.clock.sleep(86_400)
    project.config.write_text(config)
    assert project.run_once()
    assert (project.count("incidents"), events(receiver)) == (2, [])
