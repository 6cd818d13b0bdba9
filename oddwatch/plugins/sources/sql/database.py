"""Read-only connections to a user's database, with timeouts and without secrets in errors."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from oddwatch.plugins import SourceError, require
from oddwatch.plugins.sources.sql.sqlite_wal import at_rest, pinned


class Unrepresentable(str):
    """A time that Python has no value for, such as PostgreSQL's `infinity`, in the database's words."""


class _Recovering(SourceError):
    """SQLite's -shm file needs rebuilding, which only the database's owner is allowed to do."""


def parse_url(text: str, folder: Path) -> sa.URL:
    """The URL, with a SQLite path made absolute. No error quotes it."""
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        raise ValueError('expected a URL such as "postgresql://user:password@host/database"') from None
    if "@" in f"{url.host}{url.database}" and url.get_backend_name() != "sqlite":
        raise ValueError("write an @ in the password as %40")
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise ValueError('expected a file, such as "sqlite:///readings.db"')
        path = (url.database or "").removeprefix("file:")
        return url.set(database=str((folder / Path(path).expanduser()).absolute()))
    return url


class Database:
    def __init__(self, url: str, timeout: float) -> None:
        self._url = url_ = sa.make_url(url)
        self._timeout, self._backend = timeout, url_.get_backend_name()
        whole = max(round(timeout), 1)
        driver = url_.drivername.partition("+")[2]
        arguments: dict[str, Any] = {}
        if self._backend == "sqlite":
            file = Path(url_.database or "").as_uri()
            url_ = url_.set(database=file).update_query_dict({"uri": "true", "mode": "ro"})
            arguments = {"timeout": timeout}
        elif driver in ("psycopg", "psycopg2"):
            require(driver, "psycopg[binary]" if driver == "psycopg" else "psycopg2-binary")
            arguments = {"connect_timeout": whole, "keepalives_idle": whole, "tcp_user_timeout": whole * 1000}
        elif self._backend in ("mysql", "mariadb") and driver in ("", "mysqldb", "pymysql"):
            arguments = dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), whole)
        if driver == "psycopg":
            arguments["prepare_threshold"] = None  # behind PgBouncer, others would inherit the statements
        arguments = {name: value for name, value in arguments.items() if name not in url_.query}
        try:
            # Connect for each read, so that no connection goes stale or holds a file or a snapshot.
            self._engine = sa.create_engine(url_, poolclass=sa.NullPool, connect_args=arguments)
            if self._backend == "sqlite":
                plain = url_.update_query_dict({"immutable": "1"})
                self._plain_file = sa.create_engine(plain, poolclass=sa.NullPool)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise SourceError(f"the driver for {url_.drivername} is not installed: {error}") from None

    def read[T](self, work: Callable[[sa.Connection], T]) -> T:
        """The result of `work`, in a transaction that is always rolled back. It may be called again."""
        if self._backend != "sqlite":
            return self._read(self._engine, work)
        try:
            file = Path(self._url.database or "").resolve()
            if not file.is_file():
                raise SourceError(f"there is no database file {self._url.database}")
            with pinned(file, self._timeout) as wal:
                if wal and at_rest(file):
                    # If a writer opened the database meanwhile, discard the result or error and read again.
                    try:
                        result = self._read(self._plain_file, work)
                        if at_rest(file):
                            return result
                    except SourceError:
                        if at_rest(file):
                            raise
                deadline = time.monotonic() + self._timeout
                while time.monotonic() < deadline:
                    with suppress(_Recovering):
                        return self._read(self._engine, work)
                    time.sleep(0.01)
                return self._read(self._engine, work)
        except OSError as error:
            raise SourceError(f"cannot read {self._url.database}: {error.strerror}") from None

    def _read[T](self, engine: sa.Engine, work: Callable[[sa.Connection], T]) -> T:
        try:
            with engine.connect() as connection:
                self._restrict(connection)
                return work(connection)
        except sa.exc.SQLAlchemyError as error:
            # The driver's own words, without the statement that SQLAlchemy adds.
            cause = getattr(error, "orig", None) or error
            code = getattr(cause, "sqlite_errorname", "")
            if code in ("SQLITE_READONLY_RECOVERY", "SQLITE_READONLY_CANTINIT"):
                raise _Recovering(f"cannot read {self._url.database} until its owner recovers it") from None
            message = " ".join(str(cause).split())
            if message == "interrupted":
                message = f"the query took over {self._timeout:g} s"
            raise SourceError(f"cannot read from {self._backend}: {self._scrub(message):.500}") from None

    def _restrict(self, connection: sa.Connection) -> None:
        if self._backend == "sqlite":
            sqlite: Any = connection.connection.driver_connection
            deadline = time.monotonic() + self._timeout
            sqlite.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            # Replace invalid UTF-8, or one such cell would fail every query that reads it.
            sqlite.text_factory = lambda data: data.decode(errors="replace")
        elif self._backend == "postgresql":
            if connection.dialect.driver == "psycopg":
                _load_any_time(connection.connection.driver_connection)
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {max(round(self._timeout * 1000), 1)}")
        elif self._backend in ("mysql", "mariadb"):
            connection.exec_driver_sql("START TRANSACTION READ ONLY")

    def _scrub(self, message: str) -> str:
        secrets = [self._url.password, *(self._url.query.get(key) for key in ("password", "odbc_connect"))]
        for secret in filter(None, secrets):
            message = message.replace(str(secret), "***")
        return message


def _load_any_time(connection: Any) -> None:
    """Load times that Python cannot represent as text, or one such cell would fail the whole query."""
    for name in ("timestamptz", "timestamp", "date", "time", "timetz", "interval"):
        connection.adapters.register_loader(name, _lenient_loader())


@cache
def _lenient_loader() -> type:
    import psycopg

    class Lenient(psycopg.adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            strict: Any = psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT)
            self._strict = strict(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self._strict.load(data)
            except psycopg.DataError:
                return Unrepresentable(bytes(data).decode())

    return Lenient
