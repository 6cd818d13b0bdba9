"""Several daemons on one PostgreSQL."""

import signal
from contextlib import ExitStack

import pytest

from tests.project import metrics, webhook
from tests.servers import wait_for

NAMES = [f"pump{n}" for n in range(3)]
OWNERS = "SELECT m.name, d.pid FROM monitors m JOIN daemons d ON d.id = m.owner"


@pytest.fixture
def shared(project, postgres_server):
    project.store = postgres_server.database()
    return project


def test_the_work_of_a_killed_and_of_a_frozen_daemon_is_taken_over(shared, receiver):
    project, frame = shared, metrics(500, faults=[400], start="2099-01-01")
    tables = (f'[monitors.{name}]\nsource = {{ type = "file", path = "pump.csv" }}\n' for name in NAMES)
    project.configure("".join(tables) + webhook(receiver))
    project.append(frame[:300])
    with ExitStack() as stack:
        killed, frozen, survivor = (stack.enter_context(project.process()) for _ in range(3))
        wait_for(lambda: len(set(dict(project.sql(OWNERS)).values())) == 3 and project.count("rows") == 900)
        project.append(frame[300:404])
        frozen.send_signal(signal.SIGSTOP)
        killed.kill()
        wait_for(lambda: dict(project.sql(OWNERS)) == dict.fromkeys(NAMES, survivor.pid), timeout=30)
        project.append(frame[404:406])
        wait_for(lambda: project.count("rows") == 3 * 406)
        frozen.send_signal(signal.SIGCONT)
        wait_for(lambda: frozen.pid in dict(project.sql(OWNERS)).values())
        project.append(frame[406:])
        wait_for(lambda: project.count("outbox WHERE state = 'sent'") == 6 and project.count("rows") >= 1500)
    stored = project.sql("SELECT count(*), count(DISTINCT time_us) FROM verdicts GROUP BY monitor")
    assert stored == [(500, 500)] * 3
    assert sorted(project.sql("SELECT monitor FROM incident_history")) == [(name,) for name in NAMES]
    assert len({request.json["id"] for request in receiver.requests}) == 6


def test_a_daemon_whose_lease_has_moved_cannot_write(shared):
    shared.watch_file()
    shared.append(metrics(10))
    with shared.daemon() as paused:
        shared.tick(paused)
        shared.sql("UPDATE daemons SET expires_at = 0")
        with shared.daemon() as successor:
            shared.append(metrics(10, start="2025-01-01"))
            paused.monitors["pump"].poll()
            assert shared.count("rows") == 10
            assert not paused.monitors["pump"].owned
            shared.tick(successor)
        shared.tick(paused)
        assert paused.monitors["pump"].owned
    assert shared.count("rows") == 20


def test_a_daemon_frozen_inside_a_transaction_loses_its_locks(shared):
    shared.watch_file()
    shared.append(metrics(10))
    with shared.daemon() as frozen:
        shared.sql("UPDATE daemons SET expires_at = 0")
        stuck = frozen.database._engine.connect()
        stuck.exec_driver_sql("UPDATE monitors SET polled_at = 1")
        with shared.daemon() as successor:
            shared.tick(successor)
        stuck.invalidate()
    assert shared.count("rows") == 10


def test_a_daemon_in_another_container_with_the_same_host_name_keeps_its_lease(shared):
    shared.watch_file()
    with shared.daemon() as first:
        shared.sql("UPDATE daemons SET pid = 2000000000")
        with shared.daemon():
            assert (first.id,) in shared.sql("SELECT id FROM daemons")
