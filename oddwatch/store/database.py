"""Connections, transactions and migrations."""

import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

import orjson
from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from oddwatch.errors import OddwatchError
from oddwatch.store.tables import metadata

REVISION = "0002"
BUSY_SECONDS = 5
OWNER_ONLY = 0o600


class StoreError(OddwatchError):
    """The store cannot be used as it is."""


class StoreAway(StoreError):
    """The store is down, locked or full. The same request may succeed later."""


class StoreRefused(StoreAway):
    """The store works, but rejected this request. So the error itself can still be stored."""


def to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def storable(text: str) -> str:
    """PostgreSQL takes no NUL, and neither database takes a lone surrogate."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def is_id(number: int) -> bool:
    """Whether the number is in the range of ids. A larger one would make the driver raise."""
    return 0 < number < 2**63


class Database:
    def __init__(self, url: URL, name: str = "oddwatch") -> None:
        """`name` marks this process's connections, so that PostgreSQL can be asked to end them."""
        self.url = url
        self.path = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self._engine = _sqlite(url) if self.path else _postgresql(url, name)
        # SQLite's own busy wait is a poll, in which a busy writer can starve the others.
        self._turn = threading.Lock() if self.path else nullcontext()
        self._lock: BaseFileLock | None = None

    def __str__(self) -> str:
        return str(self.path or self.url.set(drivername="postgresql", query={}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Keep it short: an open read keeps SQLite's log from being truncated."""
        with self._explained(), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._explained(), self._turn, self._engine.execution_options(write=True).begin() as connection:
            yield connection

    def claim(self) -> None:
        """Become the one daemon of an SQLite file. PostgreSQL is shared, by leases."""
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = self._lock or _lock_of(self.path)
            self._lock.acquire(timeout=0.5)  # `claimed` holds it for a moment
            with suppress(FileExistsError):  # SQLite gives its -wal and -shm files the same mode
                self.path.resolve().touch(OWNER_ONLY, exist_ok=False)
        except Timeout:
            raise StoreError(
                f"another oddwatch daemon is using {self}; stop it, or give this one its own store"
            ) from None
        except OSError as error:
            raise StoreError(f"cannot write to {self.path.parent}: {error.strerror}") from None

    def claimed(self) -> bool:
        """Whether a daemon holds this SQLite file's lock. This works even when the disk is full."""
        # A lock file made by another user's `status` would keep the daemon out.
        if self.path is None or not _lock_path(self.path).exists():
            return False
        try:
            with _lock_of(self.path).acquire(blocking=False):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def migrate(self) -> None:
        """Create the tables, or bring them up to this release, in one transaction."""
        if self.revision() == REVISION:
            return
        from alembic import command

        if self.path:
            with self._explained(), self._engine.execution_options(bare=True).connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")  # only before the first table
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self._explained(), self._engine.execution_options(migrate=True).begin() as connection:
            if not self.path:
                connection.execute(text("SELECT pg_advisory_xact_lock(8650)"))  # daemons may start together
            command.upgrade(alembic_config(connection), "head")
        self._engine.dispose()  # that connection has foreign keys off

    def check(self) -> None:
        """Raise unless the store is at this release's revision. Readers neither create nor migrate it."""
        revision = self.revision()
        if revision is None:
            raise StoreError(f"nothing is stored yet in {self}; start `oddwatch run`, or name its --config")
        if revision != REVISION:
            raise StoreError(f"{self} is from an older release; `oddwatch run` upgrades it")

    def revision(self) -> str | None:
        """None for a store that is not set up yet. Refuses a newer release's, and another program's."""
        if self.path and not self.path.exists():
            return None
        with self.read() as connection:
            tables = set(inspect(connection).get_table_names())
            ours = "oddwatch_version" in tables
            revision: str | None = connection.scalar(text("SELECT * FROM oddwatch_version")) if ours else None
        if not ours and (taken := tables & metadata.tables.keys()):
            raise StoreError(f'{self} has another program\'s table "{min(taken)}"; use an empty database')
        if revision is not None and revision > REVISION:
            raise StoreError(f"{self} is from a newer release of oddwatch, and was left untouched; upgrade")
        return revision

    def close(self) -> None:
        self._engine.dispose()
        if self._lock is not None:
            self._lock.release(force=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        driver = self._engine.dialect.loaded_dbapi
        try:
            yield
        except (SQLAlchemyError, driver.Error) as error:
            original = error.orig if isinstance(error, DBAPIError) else error
            cause = str(original).strip().partition("\n")[0]
            refused = isinstance(original, driver.IntegrityError | driver.DataError | driver.ProgrammingError)
            kind = StoreError if "not a database" in cause else StoreRefused if refused else StoreAway
            raise kind(f"cannot use the store {self}: {cause}") from error


def _lock_path(store: Path) -> Path:
    return Path(f"{store.resolve()}.lock")


def _lock_of(store: Path) -> BaseFileLock:
    path = _lock_path(store)
    # filelock sets the mode at each use, and one that the user has chosen must stay.
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else OWNER_ONLY
    return FileLock(path, mode=mode, thread_local=False)


def alembic_config(connection: Connection) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "oddwatch.store:migrations")
    return config


def _create(url: URL, **options: Any) -> Engine:
    return create_engine(
        url, json_serializer=to_json, json_deserializer=orjson.loads, hide_parameters=True, **options
    )


def _sqlite(url: URL) -> Engine:
    # With isolation_level=None the driver sends no BEGIN of its own, so ours covers reads and DDL too.
    engine = _create(url, max_overflow=-1, connect_args={"timeout": BUSY_SECONDS, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def connect(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")  # a source is acknowledged after the commit
        connection.execute("PRAGMA journal_size_limit = 67108864")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        options = connection.get_execution_options()
        if options.get("migrate"):
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        if not options.get("bare"):
            writes = options.get("write") or options.get("migrate")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgresql(url: URL, name: str) -> Engine:
    # Without these, a server that vanishes from the network would hold a thread for hours.
    patience = {
        "connect_timeout": 10,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 30_000,
    }
    arguments = {key: value for key, value in patience.items() if key not in url.query}
    # Behind PgBouncer each transaction may get another server session, so none may hold any state.
    sessionless = {"prepare_threshold": None, "application_name": name}
    try:
        engine = _create(url, pool_pre_ping=True, connect_args=arguments | sessionless)
    except ImportError:
        raise StoreError("a PostgreSQL store needs its driver: pip install 'psycopg[binary]'") from None

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{BUSY_SECONDS}s'")

    return engine
