"""Read-only connections to a user's database, with timeouts and without secrets in errors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from oddwatch.plugins import SourceError, require


def parse_url(text: str, folder: Path) -> sa.URL:
    """The URL, with a SQLite path made absolute. No error quotes it."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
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
        arguments = {name: value for name, value in arguments.items() if name not in url_.query}
        try:
            # A connection for each read: none goes stale, and none holds a file or a snapshot meanwhile.
            self._engine = sa.create_engine(url_, poolclass=sa.NullPool, connect_args=arguments)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise SourceError(f"the driver for {url_.drivername} is not installed: {error}") from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that is always rolled back."""
        if self._backend == "sqlite" and not Path(self._url.database or "").is_file():
            raise SourceError(f"there is no database file {self._url.database}")
        try:
            with self._engine.connect() as connection:
                self._restrict(connection)
                yield connection
        except sa.exc.SQLAlchemyError as error:
            # The driver's own words, without the statement that SQLAlchemy adds.
            message = " ".join(str(getattr(error, "orig", None) or error).split())
            if message == "interrupted":
                message = f"the query took over {self._timeout:g} s"
            raise SourceError(f"cannot read from {self._backend}: {self._scrub(message):.500}") from None

    def _restrict(self, connection: sa.Connection) -> None:
        if self._backend == "sqlite":
            sqlite: Any = connection.connection.driver_connection
            deadline = time.monotonic() + self._timeout
            sqlite.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            # Else one cell of broken text would fail every query that meets it.
            sqlite.text_factory = lambda data: data.decode(errors="replace")
        elif self._backend == "postgresql":
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {max(round(self._timeout * 1000), 1)}")
        elif self._backend in ("mysql", "mariadb"):
            connection.exec_driver_sql("START TRANSACTION READ ONLY")

    def _scrub(self, message: str) -> str:
        secrets = [self._url.password, *(self._url.query.get(key) for key in ("password", "odbc_connect"))]
        for secret in filter(None, secrets):
            message = message.replace(str(secret), "***")
        return message
