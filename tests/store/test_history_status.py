from oddwatch import History
from tests.past import usual_past
from tests.project import metrics
from tests.receiver import Answer


def states(history):
    return [(each.name, each.state, [e.state for e in each.entities]) for each in history.status().monitors]


def test_the_worst_comes_first_and_nothing_is_well_without_a_daemon(any_project):
    usual_past(any_project)
    with History(any_project.config) as history:
        assert states(history) == [("pump", "stopped", ["incident"]), ("shop", "stopped", ["stopped"] * 2)]
        with any_project.daemon():
            any_project.sql("UPDATE entities SET model_id = NULL WHERE id = 2")
            assert states(history) == [
                ("pump", "incident", ["incident"]),
                ("shop", "warming up", ["warming up", "ok"]),
            ]
            any_project.sql("UPDATE monitors SET error = 'refused' WHERE name = 'shop'")
            assert states(history)[1] == ("shop", "failing", ["failing", "warming up"])
            assert len(history.status().daemons) == 1
        assert (history.status().daemons, history.status("shop").monitors[0].state) == ([], "stopped")


def test_undelivered_alerts_and_bad_rows_are_counted(project, receiver):
    receiver.answer = Answer(503)
    project.watch_file("notify_backlog = true", f'[sinks.ops]\ntype = "webhook"\nurl = "{receiver.url}"')
    project.append(metrics(300, faults=[288]))
    with (project.folder / "pump.csv").open("a") as file:
        file.write("not a time,1,2,3\n")
    project.run_once()
    with History(project.config) as history:
        status = history.status()
    [sink], [monitor] = status.undelivered, status.monitors
    assert (sink.sink, sink.state, "503" in sink.error) == ("ops", "waiting", True)
    assert sink.count == project.count("outbox")
    assert (monitor.bad_rows, monitor.entities[0].rows, bool(monitor.last_bad_row)) == (1, 300, True)
