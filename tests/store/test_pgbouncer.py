"""The store behind PgBouncer in transaction mode."""

from contextlib import ExitStack

import sqlalchemy as sa

from tests.project import metrics, webhook

STATE = "SELECT current_setting('lock_timeout'), (SELECT count(*) FROM pg_prepared_statements)"


def test_the_daemon_works_and_leaves_the_sessions_as_they_were(project, postgres_server, receiver):
    frame = metrics(1500, faults=[1300])
    with postgres_server.pooled(postgres_server.database()) as project.store:
        engine = sa.create_engine(project.store, poolclass=sa.NullPool)

        def sessions():
            with ExitStack() as stack:
                return [stack.enter_context(engine.connect()).exec_driver_sql(STATE).one() for _ in range(3)]

        before = sessions()  # which also fills the pool, so that transactions move between sessions
        project.watch_file(sinks=webhook(receiver))
        for part in (frame[:1200], frame[1200:]):
            project.append(part)
            project.run_once()
        with project.daemon() as daemon:
            for _ in range(10):
                project.tick(daemon)
        assert project.count("verdicts") == 1500
        assert [request.json["event"] for request in receiver.accepted] == ["opened", "resolved"]
        assert sessions() == before
