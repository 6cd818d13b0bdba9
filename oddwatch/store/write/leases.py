"""Which daemon runs which monitor. A daemon's leases last for as long as it renews its own row."""

import os
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from uuid import uuid4

import psutil
from sqlalchemy import Connection, select, text

from oddwatch.clock import SECOND, Clock
from oddwatch.store.database import Database, storable
from oddwatch.store.tables import daemons, monitors

LEASE_SECONDS = 15
RENEW_SECONDS = 3


def new_daemon_id() -> str:
    return f"oddwatch-{uuid4().hex}"


def home_of(database: Database, config: Path | None) -> str:
    """Identifies a config among those that share a store.

    SQLite leaves out the host name: there is only one machine, and a container's name may change.
    """
    path = "" if config is None else str(config.absolute())
    return storable(path if database.path else f"{socket.gethostname()}:{path}")


def store_time(connection: Connection) -> int:
    """The database's time, which all daemons share even if their own clocks differ."""
    if connection.dialect.name == "sqlite":
        return Clock().now()
    return int(connection.execute(text("SELECT extract(epoch FROM clock_timestamp()) * 1e6")).scalar_one())


def connected_daemons(connection: Connection) -> set[str]:
    """The ids of the daemons that have a connection to this PostgreSQL, among other programs' names."""
    return set(connection.scalars(text("SELECT application_name FROM pg_stat_activity")))


def listed_monitors(connection: Connection) -> set[str]:
    """The monitors in the config of any running daemon."""
    return {name for names in connection.scalars(select(daemons.c.monitors)) for name in names}


def renew(
    database: Database, me: str, home: str, names: Sequence[str], now: int, error: str | None = None
) -> set[str]:
    """Renew this daemon's leases, take or hand over its share, and return the monitors that it holds.

    `error` is why it cannot store batches: a disk that is nearly full may still take this small write.
    """
    with database.write() as connection:
        _sign_in(connection, me, names, error)
    with database.write() as connection:
        live, lapsed = _live_and_lapsed(connection, me)
        if lapsed:
            _remove_lapsed(connection, lapsed)
    with database.write() as connection:
        owners = {
            row.name: row.owner for row in connection.execute(select(monitors.c.name, monitors.c.owner))
        }
        mine = {name for name, owner in _divide(live).items() if owner == me}
        taken = {"owner": me, "home": home}
        for name in sorted(mine - owners.keys()):
            connection.execute(monitors.insert(), {"name": name, "first_run_at": now, **taken})
        for name, owner in sorted(owners.items()):
            free = owner not in live
            if owner != (wanted := me if name in mine else None) and (free or owner == me):
                same = (monitors.c.name == name, monitors.c.owner.is_not_distinct_from(owner))
                connection.execute(monitors.update().where(*same), taken if wanted else {"owner": None})
        return set(connection.scalars(select(monitors.c.name).where(monitors.c.owner == me)))


def resign(database: Database, me: str) -> None:
    with database.write() as connection:
        connection.execute(daemons.delete().where(daemons.c.id == me))
        connection.execute(monitors.update().where(monitors.c.owner == me).values(owner=None))


def _sign_in(connection: Connection, me: str, names: Sequence[str], error: str | None) -> None:
    expiry = store_time(connection) + LEASE_SECONDS * SECOND
    values = {"monitors": list(names), "expires_at": expiry, "error": error}
    if not connection.execute(daemons.update().where(daemons.c.id == me), values).rowcount:
        connection.execute(
            daemons.insert(), {"id": me, "host": socket.gethostname(), "pid": os.getpid(), **values}
        )


def _live_and_lapsed(connection: Connection, me: str) -> tuple[dict[str, Sequence[str]], list[str]]:
    now, here = store_time(connection), socket.gethostname()
    alone = connection.dialect.name == "sqlite"  # this daemon holds the file's lock
    connected = set() if alone else connected_daemons(connection)
    live, lapsed = {}, []
    for daemon in connection.execute(select(daemons)):
        # A daemon restarted after a crash need not wait out its own old lease. Containers can share a
        # host name and still hide their processes from each other, so its connections must be gone too.
        dead = daemon.host == here and not psutil.pid_exists(daemon.pid) and daemon.id not in connected
        if daemon.id != me and (alone or dead or daemon.expires_at < now):
            lapsed.append(daemon.id)
        else:
            live[daemon.id] = daemon.monitors
    return live, lapsed


def _remove_lapsed(connection: Connection, lapsed: Sequence[str]) -> None:
    if connection.dialect.name != "sqlite":
        # End their connections: a daemon frozen inside a transaction would keep its locks for ever.
        connection.execute(
            text(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE application_name = ANY(:lapsed) AND usename = current_user"
            ),
            {"lapsed": list(lapsed)},
        )
    connection.execute(daemons.delete().where(daemons.c.id.in_(lapsed)))


def _divide(configured: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Give each monitor to the least loaded daemon that lists it. Every daemon gets the same result."""
    candidates: dict[str, list[str]] = {}
    for daemon in sorted(configured):
        for name in configured[daemon]:
            candidates.setdefault(name, []).append(daemon)
    load: Counter[str] = Counter()
    owners = {}
    for name in sorted(candidates, key=lambda name: (len(candidates[name]), name)):
        owners[name] = min(candidates[name], key=load.__getitem__)
        load[owners[name]] += 1
    return owners
