import random
from contextlib import ExitStack
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.source import WITHHELD
from oddwatch.plugins.sources import sql
from oddwatch.plugins.sources.sql import SqlSource
from tests.plugins.sources.driver import Driver, at
from tests.postgres import postgres


@pytest.fixture(scope="module")
def server():
    with postgres() as server:
        server.url = server.database()
        yield server


class Table:
    def __init__(self, url):
        self.url, self.engine = url, sa.create_engine(url, poolclass=sa.NullPool)
        self.run("CREATE TABLE readings (id integer, ts timestamptz, host text, x float)")
        self.count = 0

    def run(self, statement, parameters=None):
        with self.engine.begin() as connection:
            connection.execute(sa.text(statement), parameters)

    def add(self, *seconds, host="a"):
        """One row for each time, whose x counts the rows."""
        rows = [{"n": n, "ts": at(s).isoformat(), "host": host} for n, s in enumerate(seconds, self.count)]
        self.run("INSERT INTO readings VALUES (:n, :ts, :host, :n)", rows)
        self.count += len(rows)

    def driver(self, now=10**6, **options):
        options = {"url": self.url, **({} if "query" in options else {"table": "readings"}), **options}
        return Driver(SqlSource, options, by=("host",), now=lambda: at(now))


@pytest.fixture
def lite(tmp_path):
    return Table(f"sqlite:///{tmp_path}/a #1.db")


@pytest.fixture
def pg(server):
    table = Table(server.url)
    yield table
    table.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


@pytest.fixture(params=["lite", "pg"])
def table(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(sql, "BATCH_ROWS", 7)
    monkeypatch.setattr(sql, "LOOKBACK_ROWS", 40)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order_by": "id"},
        {"query": "SELECT ts, host, x FROM readings WHERE ts >= :cursor AND host LIKE '%' ORDER BY ts;"},
        {"query": "SELECT * FROM readings -- all of them"},
    ],
)
def test_ties_late_rows_and_kills_lose_and_double_nothing(table, small_batches, options):
    rng, driver, second = random.Random(1), table.driver(**options), 0
    for _ in range(15):
        second += rng.choice([0, 0, 1, 100])
        table.add(*[second] * rng.choice([1, 3, 20]), host=rng.choice("ab"))
        if rng.random() < 0.3:
            driver.step(commit=rng.random() < 0.5, ack=False)
            driver.restart()
        assert len(driver.step().rows) <= 7
    assert sorted(driver.drain().column("x")) == list(range(table.count))
    assert [row.time for row in driver.rows] == sorted(row.time for row in driver.rows)


def test_a_row_committed_a_little_late_is_found_and_the_cursor_stays_small(table):
    table.add(*range(0, 1000, 10))
    driver = table.driver().drain()
    table.add(945, 990)
    assert driver.drain().column("x") == list(range(102))
    assert len(driver.cursor["marks"]) < 10


def test_an_id_finds_a_row_however_late_and_is_no_feature(table):
    table.add(*range(0, 1000, 10))
    driver = table.driver(order_by="id").drain()
    table.add(5)
    assert driver.drain().rows[100:] == [(at(5), {"host": "a", "x": 100})]


def test_identical_rows_count_and_an_update_is_no_new_row(table):
    copy = "INSERT INTO readings SELECT * FROM readings LIMIT 1"
    table.add(0)
    driver = table.driver().drain()
    table.run(copy)
    assert driver.drain().column("x") == [0, 0]
    table.run("UPDATE readings SET x = 5")
    table.add(0, host="b")
    assert driver.drain().column("x") == [0, 0, 1]


def test_a_row_dated_years_ahead_hides_none_that_follow(table, small_batches):
    table.add(0, 10**9)
    driver = table.driver().drain()
    table.add(*range(100, 3000, 100))
    assert sorted(driver.drain().column("x")) == list(range(31))


def test_an_unreadable_time_is_one_bad_row(lite):
    lite.add(0)
    lite.run("INSERT INTO readings VALUES (9, 'yesterday', CAST(x'ff' AS text), 9)")
    driver = lite.driver(backfill_rows=1).drain()
    lite.add(500, 1000)
    assert driver.drain().drain().column("x") == [0, 1, 2]
    assert ["ts=yesterday" in bad.text and "not a time" in bad.reason for bad in driver.bad] == [True]


def test_backfill_is_bounded(table):
    table.add(*range(50))
    assert table.driver(backfill_rows=10).drain().column("x") == list(range(40, 50))


def test_too_many_ties_name_the_way_out(lite, small_batches, monkeypatch):
    monkeypatch.setattr(sql, "MAX_MARKS", 10)
    lite.add(*[0] * 30)
    with pytest.raises(SourceError, match="order_by"):
        lite.driver().drain()


@pytest.mark.parametrize(
    ("kind", "value", "hour"),
    [
        ("date", "'2024-03-02'", 23),
        ("timestamp", "'2024-03-01 13:00'", 12),
        ("timestamptz", "'2024-03-01 13:00+02'", 11),
        ("text", "'2024-03-01T12:00:00Z'", 12),
        ("bigint", "1709294400000", 12),
        ("numeric", "1709294400.0", 12),
        ("float", "1709294400", 12),
    ],
)
def test_kinds_of_time_and_value(pg, kind, value, hour):
    pg.run(f'CREATE TABLE t ("Time" {kind}, pump int, d numeric, b bool, i interval, n float)')
    insert = f"INSERT INTO t VALUES ({value}, 7, 1.25, true, '90 s', NULL)"
    options = {"url": pg.url.replace("+psycopg", ""), "table": "public.t", "lookback": "0s"}
    driver = Driver(SqlSource, options, by=("pump",), timezone=ZoneInfo("Europe/Berlin"))
    for _ in range(2):
        pg.run(insert)
        driver.drain()
    values = {"pump": "7", "d": 1.25, "b": 1, "i": 90, "n": None}
    assert driver.cursor["floor"]
    assert driver.rows == 2 * [(datetime(2024, 3, 1, hour, tzinfo=UTC), values)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "SELECT x FROM readings"}, "set `time` to one of x"),
        ({"time": "when"}, 'no column "when", only id, ts'),
        ({"table": "nothing"}, "nothing"),
        ({"query": "SELECT ts, x, x FROM readings"}, 'two columns are named "x"'),
        ({"query": "DELETE FROM readings RETURNING *"}, "syntax error"),
        ({"query": "SELECT * FROM readings WHERE x > :low"}, "low"),
    ],
)
def test_a_wrong_query_is_explained(table, options, message):
    table.add(0)
    with pytest.raises(SourceError, match=message):
        table.driver(**options).step()
    assert len(table.driver().drain().rows) == 1


def test_an_endless_query_times_out(table):
    table.add(0)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) AS ts FROM n"
    with pytest.raises(SourceError, match=r"took over|statement timeout"):
        table.driver(query=endless, timeout="200ms").step()


def test_a_function_cannot_write(pg):
    pg.add(0)
    pg.run("CREATE SEQUENCE s")
    with pytest.raises(SourceError, match="read-only"):
        pg.driver(query="SELECT ts, nextval('s') FROM readings").step()


def test_it_recovers_from_an_outage_and_tells_no_password(pg, server):
    pg.add(0)
    driver = pg.driver().drain()
    server.stop()
    try:
        with pytest.raises(SourceError, match="refused") as error:
            driver.step()
    finally:
        server.start()
    assert server.password not in f"{error.value} {driver.source.options}"
    pg.add(0, 1)
    assert driver.drain().column("x") == [0, 1, 2]


def test_a_relative_file_is_beside_the_config_and_is_not_created(tmp_path):
    settings = {"url": "sqlite:///plant.db", "table": "readings"}
    source = SqlSource(SqlSource.Options.model_validate(settings, context={"folder": tmp_path}), Context())
    with pytest.raises(SourceError, match=f"no database file {tmp_path}/plant.db"):
        source.read(None)
    assert list(tmp_path.iterdir()) == []
    Table(f"sqlite:///{tmp_path}/plant.db").add(0)
    assert len(source.read(None).rows) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "SELECT * FROM t WHERE ts > :cursor"}, "loses rows"),
        ({"query": "SELECT * FROM t LIMIT 100;"}, "leave out LIMIT"),
        ({}, "either table or query"),
        ({"table": "t", "url": "hunter2"}, "expected a URL"),
        ({"table": "t", "url": "postgresql://me:x@hunter2@db/d"}, "%40"),
    ],
)
def test_options_that_would_go_wrong_are_refused(options, message):
    with pytest.raises(ValidationError, match=message) as error:
        SqlSource.Options(**{"url": "sqlite:///a.db", **options})
    assert "hunter2" not in error.value.errors()[0]["msg"]


def test_a_colon_in_a_querys_text_is_no_parameter(table):
    table.add(0, host='{"rack":1} :a')
    driver = table.driver(query="""SELECT * FROM readings WHERE host = '{"rack":1} :a' AND ts >= :cursor""")
    assert driver.drain().column("x") == [0]


def test_ids_that_start_again_are_reported_and_not_passed_over(table):
    table.add(*range(0, 1000, 10))
    driver = table.driver(order_by="id").drain()
    table.run("DELETE FROM readings")
    assert not driver.step().rows
    table.count = 0
    table.add(2000)
    with pytest.raises(SourceError, match="gone back"):
        driver.step()


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
@pytest.mark.parametrize("options", [{}, {"order_by": "id"}])
def test_a_time_beyond_the_calendar_costs_one_row(pg, kind, options):
    pg.run(f"ALTER TABLE readings ALTER ts TYPE {kind}")
    for n, time in enumerate(["-infinity", "infinity", "12000-01-01", "0044-03-15 BC"]):
        pg.run(f"INSERT INTO readings VALUES ({n - 4}, '{time}', 'a', 0)")
    driver = pg.driver(**options)
    for day in range(4):
        pg.add(day * 86400)
        driver.drain().restart()
    assert driver.column("x") == [0, 1, 2, 3]
    assert ["is not a time" in bad.reason for bad in driver.bad] == [True] * 4


def test_infinity_in_another_column_costs_nothing_even_if_rows_are_ordered_by_it(pg):
    driver = pg.driver(
        query="SELECT *, CASE x WHEN 0 THEN 'infinity' ELSE ts END AS stored, "
        "ARRAY['infinity'::date] AS days, '24:00'::time AS closes FROM readings",
        order_by="stored",
    )
    for second in range(0, 1000, 200):
        pg.add(second)
        driver.drain()
    assert driver.column("x") == list(range(5))


def test_behind_pgbouncer_it_reads_and_leaves_the_sessions_as_they_were(pg, server):
    pg.add(0, *[10**9] * 500)  # the search for a start repeats one query, which psycopg would then prepare
    state = """SELECT current_setting('statement_timeout'), current_setting('transaction_read_only'),
        (SELECT count(*) FROM pg_prepared_statements)"""
    query = "SELECT *, (SELECT count(*) FROM pg_prepared_statements) AS prepared FROM readings"
    with server.pooled(pg.url) as url, ExitStack() as stack:
        driver = pg.driver(url=url, query=query, backfill_rows=1)
        for second in range(10):
            pg.add(second)
            driver.drain()
        engine = sa.create_engine(url, poolclass=sa.NullPool)
        for _ in range(3):
            assert stack.enter_context(engine.connect()).exec_driver_sql(state).one() == ("0", "off", 0)
    assert driver.column("prepared") == [0] * 511


def test_a_bad_row_holds_nothing_that_is_ignored(pg):
    pg.run("CREATE TABLE t (ts text, who text, more jsonb, x int)")
    deep = '{"a":' * 9 + "{}" + "}" * 8 + ', "token": "secret"}'
    for time, more in [("soon", '{"token": "secret", "n": 1}'), ("sooner", deep)]:
        pg.run("INSERT INTO t VALUES (:time, 'secret', :more, 2)", {"time": time, "more": more})
    driver = Driver(SqlSource, {"url": pg.url, "table": "t"}, ignore=frozenset({"who", "more.token"})).drain()
    assert [bad.text for bad in driver.bad] == ["ts=soon, more.n=1, x=2", WITHHELD]
    assert "secret" not in repr([driver.bad, driver.cursor])


def test_rows_that_came_too_late_to_be_found_are_counted(table, small_batches):
    table.add(*range(0, 20_000, 100))
    driver = table.driver().drain()
    table.run("DELETE FROM readings WHERE x < 190")
    assert not driver.drain().bad
    table.add(19_500, 19_650, 20_000)
    driver.drain().restart()
    assert driver.drain().column("x") == [*range(200), 202]
    assert [bad.reason[:25] for bad in driver.bad] == ["2 rows were committed too"]


def test_a_sum_is_read_when_its_minute_is_over(pg):
    query = "SELECT date_trunc('minute', ts) AS ts, count(*) AS n FROM readings GROUP BY 1"
    driver = pg.driver(query=query)
    for second in range(0, 180, 10):
        pg.add(second)
        driver.restart(now=lambda second=second: at(second + 1))
        driver.drain()
    assert driver.column("n") == [6, 6]
    driver.restart(now=lambda: at(180))
    assert driver.drain().column("n") == [6, 6, 6]


def test_a_cursor_of_the_first_release_is_resumed(lite):
    lite.add(*range(0, 1000, 100))
    driver = lite.driver().drain()
    driver.cursor = {key: driver.cursor[key] for key in ("column", "floor", "marks")}
    lite.add(1000, 1100)
    assert driver.drain().drain().column("x") == list(range(12))
    assert not driver.bad
