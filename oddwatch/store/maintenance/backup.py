"""Copies an SQLite store to a new file, while its daemon goes on writing."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from oddwatch.store.database import BUSY_SECONDS, OWNER_ONLY, Database, StoreError


def back_up(database: Database, target: Path) -> None:
    """The backup is written under a temporary name, and renamed once it has passed SQLite's check."""
    if database.path is None:
        raise StoreError(f"{database} is PostgreSQL; back it up with pg_dump")
    if database.revision() is None:
        raise StoreError(f"nothing is stored yet in {database}; name its --config")
    if target.is_dir():
        raise StoreError(f"{target} is a folder; name a new file in it")
    # SQLite would apply a leftover -wal file to the backup, or delete a backup that is named like one.
    stem = target.with_name(target.name.removesuffix("-wal").removesuffix("-shm").removesuffix("-journal"))
    for taken in (target, stem, Path(f"{target}-wal"), Path(f"{target}-journal")):
        if os.path.lexists(taken):
            raise StoreError(f"{taken} exists already, and was left as it is; name a new file")
    try:
        with TemporaryDirectory(prefix=".oddwatch-backup-", dir=target.parent) as folder:
            partial = Path(folder, "partial")
            _snapshot(database.path, partial)
            partial.chmod(OWNER_ONLY)
            target.touch(OWNER_ONLY, exist_ok=False)  # another backup may have taken the name meanwhile
            partial.replace(target)
    except (OSError, sqlite3.Error) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise StoreError(f"cannot back up {database} to {target}: {why}") from None


def _snapshot(path: Path, partial: Path) -> None:
    with (
        closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as source,
        closing(sqlite3.connect(partial)) as copy,
    ):
        copy.execute("PRAGMA synchronous = FULL")
        source.backup(copy)  # in a single step: a stepwise backup restarts at each commit
        if (found := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise StoreError(f"{path} is damaged, and no backup was made: {' '.join(found.split())}")
        # A restored store gives out incident ids again. Under the old uuid, receivers would take
        # their notifications for repeats and drop them.
        with copy:
            copy.execute("UPDATE identity SET uuid = ?", [uuid4().hex])
