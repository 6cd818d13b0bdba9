"""Monitors and sinks that are taken out of the config."""

from oddwatch.cli.run import _reload
from tests.project import metrics, webhook
from tests.receiver import Answer

OTHER = '[monitors.other]\nsource = { type = "file", path = "other.csv" }\n'
DAY = 86_400


def events(receiver):
    return [(request.json["event"], request.json["incident"]["reason"]) for request in receiver.accepted]


def in_trouble(project, receiver):
    """Returns the rows that follow, in which the fault goes on."""
    frame = metrics(124, faults=[112], start="2099-01-01")
    project.append(frame[:118])
    project.append(metrics(2), "other.csv")
    project.watch_file("", webhook(receiver))
    return frame[118:]


def test_a_removed_monitor_resolves_its_incidents_and_can_come_back(any_project, receiver):
    project = any_project
    rest = in_trouble(project, receiver)
    with project.daemon() as daemon:
        project.tick(daemon)
        project.configure(OTHER + webhook(receiver))
        _reload(daemon)
        project.tick(daemon)
        assert events(receiver) == [("opened", None), ("resolved", "removed")]
        assert "taken out of the config" in receiver.accepted[1].json["text"]
        project.append(rest)
        project.watch_file("", webhook(receiver))
        _reload(daemon)
        project.tick(daemon)
    assert project.sql("SELECT reason FROM incidents ORDER BY id") == [("removed",), (None,)]
    assert events(receiver)[2:] == [("opened", None)]


def test_another_config_on_the_store_leaves_a_stopped_monitor_alone_for_a_week(project, receiver):
    in_trouble(project, receiver)
    project.run_once()
    project.config = project.folder / "another.toml"
    project.configure(OTHER + webhook(receiver))
    project.clock.sleep(6 * DAY)
    project.run_once()
    assert events(receiver) == [("opened", None)]
    project.clock.sleep(2 * DAY)
    project.run_once()
    assert events(receiver)[1:] == [("resolved", "removed")]


def test_notifications_for_a_removed_sink_are_given_up_after_a_day(any_project, receiver):
    project = any_project
    in_trouble(project, receiver)
    project.watch_file("", webhook(receiver) + webhook(receiver, "old"))
    receiver.answer = Answer(503)
    project.run_once()
    project.watch_file("", webhook(receiver))
    states = "SELECT sink, state FROM outbox ORDER BY sink"
    with project.daemon() as daemon:
        assert project.sql(states) == [("old", "waiting"), ("ops", "waiting")]
        project.clock.sleep(DAY + 1)
        daemon.renew()
        assert project.sql(states) == [("old", "refused"), ("ops", "waiting")]
