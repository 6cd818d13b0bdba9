import json
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from oddwatch.clock import SECOND, to_datetime
from oddwatch.config.load import load_config
from oddwatch.daemon.retention.ages import Ages
from oddwatch.daemon.retention.sweep import Retention
from oddwatch.engine.pool import Pool
from oddwatch.store.maintenance import pruning
from oddwatch.store.write import feedback
from tests.clock import FakeClock
from tests.project import Project, metrics
from tests.receiver import Answer

DAY = 86_400
YEAR = 365 * DAY * SECOND
PUMP = '[monitors.pump]\nsource = { type = "file", path = "pump.csv" }\nwindow = "5h"\nrefit = "10h"\n'


class OneFit(Pool):
    """Where only the bookkeeping matters, each refit gives the first model that had enough rows."""

    fit = None

    def submit(self, policy, jobs):
        if OneFit.fit is not None:
            future = Future()
            future.set_result([replace(OneFit.fit, id=None) for _ in jobs])
            return future
        future = super().submit(policy, jobs)
        if len(jobs[0].window.rows) >= 250:
            OneFit.fit = future.result()[0]
        return future


def configure(project, more="", retention="10d"):
    project.configure(f'retention = "{retention}"\n{PUMP}{more}')


def run(project, frame=None, days=0, pool=None):
    """Let days pass, store the rows, and sweep. Returns the positions of the rows that are left."""
    project.clock.sleep(days * DAY)
    if frame is not None:
        project.append(frame)
    with project.daemon(once=True, pool=pool or OneFit()) as daemon:
        daemon.run_once()
        list(Retention(daemon).steps())
    return [position for (position,) in project.sql("SELECT position FROM rows ORDER BY position")]


def test_old_rows_go_with_their_peaks_and_models_and_young_ones_stay(any_project):
    project, frame = any_project, metrics(3000)
    configure(project)
    assert len(run(project, frame[:2000])) == 2000  # their own times are long past
    assert len(run(project, frame[2000:], days=6)) == 3000
    models = project.count("models")
    assert run(project, days=6) == list(range(2000, 3000))
    named = project.sql("SELECT model_id FROM rows UNION SELECT model_id FROM entities")
    assert set(project.sql("SELECT id FROM models")) == set(named)
    assert len(named) < models
    buckets = "SELECT DISTINCT width, rows.time / width FROM rows, peaks"
    assert set(project.sql("SELECT width, bucket FROM peaks")) == set(project.sql(buckets))


def test_the_window_is_spared_so_that_verdicts_are_as_without_retention(tmp_path):
    frame, verdicts = metrics(1500), {}
    frame.index = frame.index.where(
        ~np.isin(np.arange(1500), [100, 799]), pd.Timestamp("2035-01-01", tz="UTC")
    )
    for retention in ("1h", "100d"):
        (tmp_path / retention).mkdir()
        project = Project(tmp_path / retention)
        configure(project, retention=retention)
        run(project, frame[:800], pool=Pool())
        left = run(project, days=1)
        assert left == list(range(800)) if retention == "100d" else 300 <= len(left) <= 410
        run(project, frame[800:], pool=Pool())
        verdicts[retention] = project.sql("SELECT chi2, model_id FROM rows WHERE position >= 800")
    assert verdicts["1h"] == verdicts["100d"]
    assert len({model for _, model in verdicts["1h"]}) > 1


def test_incidents_keep_the_rows_round_them_and_feedback_keeps_more(any_project):
    project = any_project
    configure(project)
    run(project, metrics(3000, faults=[1000, 2000]))
    with project.daemon() as daemon:
        feedback.real(daemon.database, 2, "overheating")
        feedback.undo(daemon.database, feedback.rollback(daemon.database, 1).id)
    listed = "SELECT id, start_time, end_time, chi2, model_id FROM incidents ORDER BY id"
    incidents = project.sql(listed)
    (first, end), (taught, taught_end) = project.sql(
        "SELECT first_position, end_position FROM incidents ORDER BY id"
    )
    left = [position for position in run(project, days=11) if position < 2500]
    assert left == [*range(first - 60, end + 60), *range(taught - 200, taught_end + 60)]
    assert project.sql(listed) == incidents
    named = " UNION ".join(f"SELECT model_id FROM {t}" for t in ("rows", "incidents", "feedback", "entities"))
    assert set(project.sql("SELECT id FROM models")) == set(project.sql(named)) - {(None,)}
    assert project.count("models WHERE id = 1")


def test_an_incident_that_never_ends_keeps_only_its_beginning(project):
    configure(project)
    run(project, metrics(3000, faults=[1000]))
    project.sql("UPDATE incidents SET end_position = NULL")
    assert [position for position in run(project, days=11) if position < 2500] == list(range(940, 1240))


def test_a_clock_that_jumps_ahead_costs_nothing_and_retention_goes_on_after_it(project):
    frame = metrics(2000)
    configure(project)
    run(project, frame[:1000])
    project.clock.wall += YEAR
    assert len(run(project, frame[1000:])) == 2000
    assert len(run(project, days=8)) == 2000
    assert run(project, days=1.5)[0] == 1000


def test_rows_stamped_by_a_wrong_clock_go_in_their_turn(project):
    frame = metrics(2000)
    configure(project)
    for start, error in ((0, YEAR), (250, 0), (500, 0), (750, -YEAR)):
        project.clock.wall += error
        project.append(frame[start : start + 250])
        with project.daemon(once=True, pool=OneFit()) as daemon:
            daemon.run_once()
        project.clock.wall -= error
        project.clock.sleep(3 * DAY)
    # The second lot is 9 days old by now, and the third 6.
    assert len(run(project, frame[1000:])) == 2000
    assert run(project, days=2)[0] == 500
    assert run(project, days=3)[0] == 1000


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_clock_does_nothing_expires_much_too_early(seed):
    rng, clock, retention = np.random.default_rng(seed), FakeClock(), 50 * DAY * SECOND
    ages, stored, leaps = Ages.first(retention, 0, clock), [], 0
    for _ in range(200):
        stored.append((clock.now(), clock.ticks(), leaps))
        clock.sleep(rng.uniform(0, DAY))
        if rng.random() < 0.05:
            clock.wall += int(rng.uniform(0, YEAR))
            leaps += 1
        ages = ages.advance(clock)
        for stamp, ticks, leaps_before in stored:
            days = (clock.ticks() - ticks) / DAY
            assert days >= 50 - (leaps - leaps_before) if stamp < ages.expiry else days <= 50


def test_bad_rows_and_finished_notifications_go_and_the_rest_are_still_sent(any_project, receiver):
    project, frame = any_project, metrics(900, faults=[400, 600, 795])
    configure(project, f'notify_backlog = true\n[sinks.ops]\ntype = "webhook"\nurl = "{receiver.url}"')
    run(project, frame[:20])
    project.append(frame[20:500])
    with (project.folder / "pump.csv").open("a") as file:
        file.write("never,1,2,3\n" * 400)
    run(project)
    receiver.answer = lambda request: Answer(503 if request.json["incident"]["id"] == 2 else 200)
    run(project, frame[500:800])
    assert (project.count("bad_rows"), project.count("outbox")) == (400, 5)
    run(project, days=11)
    assert project.count("bad_rows") == 0
    assert project.sql("SELECT incident_id FROM outbox ORDER BY 1") == [(2,), (2,), (3,)]
    receiver.answer = Answer(200)
    run(project, frame[800:])
    told = [(request.json["incident"]["id"], request.json["event"]) for request in receiver.accepted]
    assert sorted(told) == [(incident, event) for incident in (1, 2, 3) for event in ("opened", "resolved")]


def test_an_entity_that_was_forgotten_can_come_back_to_the_same_daemon(project):
    configure(project, 'by = "host"\nalert_on_silence = false', retention="2d")

    def send(*hosts):
        project.clock.sleep(DAY / 2)
        for host in hosts:
            project.append(metrics(1, start=to_datetime(project.clock.now())).assign(host=host))
        project.tick(daemon)
        list(Retention(daemon).steps())

    with project.daemon() as daemon:
        send("a", "b")
        for _ in range(10):
            send("a")
        assert project.count("entities") == 1
        send("a", "b")
        assert (project.count("entities"), daemon.monitors["pump"].trouble) == (2, None)


def test_gone_entities_are_forgotten_and_can_come_back(any_project):
    project, frame = any_project, metrics(600)
    configure(project, 'by = "host"')
    hosts = {"calm": frame, "faulty": metrics(600, faults=[450]), "present": frame}
    run(project, pd.concat([rows.assign(host=name) for name, rows in hosts.items()]))
    project.sql("UPDATE entities SET gone = true, state = NULL WHERE name <> 'host=present'")
    assert len(run(project, days=9)) == 1800
    run(project, days=2)
    left = project.sql(
        "SELECT name, (SELECT count(*) FROM models WHERE entity_id = e.id) FROM entities e ORDER BY name"
    )
    assert [name for name, _ in left] == ["host=faulty", "host=present"]
    for table in ("rows", "peaks", "models"):
        assert not project.count(f"{table} WHERE entity_id NOT IN (SELECT id FROM entities)")
    assert not project.count("rows WHERE model_id NOT IN (SELECT id FROM models)")
    assert not project.count("incidents WHERE model_id NOT IN (SELECT id FROM models)")
    before, later = project.count("rows"), metrics(300, start="2024-04-01")
    assert (
        len(run(project, pd.concat([later.assign(host=name) for name in ("calm", "faulty")]))) == before + 600
    )
    assert project.count("entities WHERE model_id IS NOT NULL AND NOT gone") == 3


def test_a_monitor_that_left_the_config_goes_by_its_own_retention(any_project):
    project = any_project
    configure(project)
    run(project, metrics(500))
    project.append(metrics(1), "other.csv")
    project.configure('retention = "1h"\n[monitors.other]\nsource = { type = "file", path = "other.csv" }')
    assert len(run(project, days=9)) == 501
    assert len(run(project, days=2)) == 1
    assert [project.count(table) for table in ("models", "peaks", "entities")] == [0, 0, 1]
    configure(project)
    assert len(run(project)) == 1  # its cursor has stayed


def test_another_daemons_monitor_is_left_to_it(project, postgres_server):
    project.store = postgres_server.database()
    configure(project)
    run(project, metrics(1000))
    with project.daemon():
        project.append(metrics(1), "other.csv")
        project.configure('[monitors.other]\nsource = { type = "file", path = "other.csv" }')
        assert len(run(project, days=11)) == 1001


def test_steps_are_small_and_the_sqlite_file_shrinks(project):
    configure(project)
    project.config.write_text(project.config.read_text().replace("10h", "100d"))
    run(project, metrics(8000, step="10s"))
    size, counts = (project.folder / "test.db").stat().st_size, [8000]
    project.clock.sleep(11 * DAY)
    with project.daemon() as daemon:
        counts += [project.count("rows") for _ in Retention(daemon).steps()]
    assert counts[-1] < 2500
    assert -np.diff(counts).min() <= pruning.STEP_ROWS
    assert (project.folder / "test.db").stat().st_size < size / 2


def test_once_sweeps_too(project):
    configure(project, retention="1ms")
    project.append(metrics(1000))
    with project.daemon(once=True, pool=OneFit()) as daemon:
        daemon.run_once()
    project.run("run", "--once")
    assert 300 <= project.count("rows") <= 410


def test_the_built_in_host_monitor_stays_under_500_mb(project):
    """With the features of a machine that has swap, each at a float's full length."""
    project.configure('[monitors.pump]\nsource = { type = "host" }')
    project.run_once()
    [(names,)] = project.sql("SELECT features FROM verdicts")
    names = sorted({*json.loads(names), "swap_used_percent"})
    times = pd.date_range("2030-01-01", periods=10_000, freq="1s", tz="UTC", name="time")
    project.append(
        pd.DataFrame(np.random.default_rng(0).normal(50, 5, (len(times), len(names))), times, names)
    )
    empty = (project.folder / "test.db").stat().st_size
    project.watch_file()
    project.run_once()
    [(in_models, model)] = project.sql(
        "SELECT sum(size), max(size) FROM (SELECT length(arrays) + length(summary) AS size FROM models)"
    )
    row = ((project.folder / "test.db").stat().st_size - empty - in_models) / len(times)
    config = load_config(None)
    host = config.monitors["host"]
    days = max(config.settings.retention, host.settings.window).total_seconds() / DAY + 1 / 24
    total = days * (DAY / host.poll * row + model)
    print(f"{len(names)} features: {row:.0f} bytes a row, {model} a model, {total / 1e6:.0f} MB in all")
    assert total < 400e6  # the rest is for free pages, SQLite's log and what incidents keep
