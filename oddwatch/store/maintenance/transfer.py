"""Copies a whole store into an empty PostgreSQL database, in one transaction."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from typing import Any

from sqlalchemy import JSON, Connection, LargeBinary, Table, Text, cast, func, select, text

from oddwatch.store.database import Database, StoreError
from oddwatch.store.tables import daemons, identity, metadata
from oddwatch.store.write.leases import store_time

Record = tuple[Any, ...]


def copy_store(source: Database, target: Database, progress: Callable[[int], None]) -> dict[str, int]:
    """Returns each table's count. If anything fails, the target gets nothing. The source is only read."""
    if target.path:
        raise StoreError("the target must be PostgreSQL; `oddwatch backup` copies an SQLite store to a file")
    source.check()
    try:
        source.claim()
    except StoreError as error:
        raise StoreError(_running(source) if "another" in str(error) else str(error)) from None
    with source.read() as reading:
        if not source.path:
            reading.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            if reading.scalar(select(func.count()).where(daemons.c.expires_at > store_time(reading))):
                raise StoreError(_running(source))
        if target.revision() is not None:
            target.check()  # refuses an older release's store rather than migrate it
            with target.read() as connection:
                _require_unused(connection, target)
        target.migrate()
        with target.write() as writing:
            names = ", ".join(f'"{table.name}"' for table in metadata.sorted_tables)
            writing.execute(text(f"LOCK TABLE {names} IN EXCLUSIVE MODE"))  # a daemon may be starting there
            _require_unused(writing, target)
            writing.execute(identity.delete())  # copying the source's identity keeps notification ids
            return {
                table.name: _copy_table(
                    table, _explained(source, _records(reading, table)), writing, progress
                )
                for table in metadata.sorted_tables
            }


def _running(source: Database) -> str:
    return f"a daemon is using {source}; stop it first, or the copy would miss its next rows"


def _require_unused(connection: Connection, target: Database) -> None:
    for table in metadata.sorted_tables:
        if table is not identity and connection.scalar(select(1).select_from(table).limit(1)):
            raise StoreError(f"{target} is in use, and was left as it is; copy into an empty database")


def _explained(source: Database, records: Iterator[Record]) -> Iterator[Record]:
    """Attribute read errors to the source. They occur inside the target's transaction."""
    with source._explained():
        yield from records


def _records(connection: Connection, table: Table) -> Iterator[Record]:
    """The table's rows. JSON is read as text, so that it is copied unchanged."""
    columns = [cast(column, Text) if isinstance(column.type, JSON) else column for column in table.columns]
    page = 16 if any(isinstance(column.type, LargeBinary) for column in table.columns) else 500
    with connection.execute(select(*columns).execution_options(yield_per=page)) as found:
        yield from map(tuple, found)


def _copy_table(
    table: Table, records: Iterator[Record], writing: Connection, progress: Callable[[int], None]
) -> int:
    def written(copy: Any) -> Iterator[Record]:
        for count, record in enumerate(records, 1):
            copy.write_row(record)
            if count % 1_000 == 0:
                progress(1_000)
            yield record

    names = ", ".join(f'"{column.name}"' for column in table.columns)
    cursor: Any = writing.connection.cursor()
    with cursor.copy(f'COPY "{table.name}" ({names}) FROM STDIN') as copy:
        count, checksum = _digest(written(copy))
    if _digest(_records(writing, table)) != (count, checksum):
        raise StoreError(f'the table "{table.name}" did not read back the same, so nothing was copied')
    if (key := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, key.name)
        writing.execute(select(func.setval(sequence, func.coalesce(func.max(key), 0) + 1, False)))
    writing.execute(text(f'ANALYZE "{table.name}"'))
    return count


def _digest(records: Iterable[Record]) -> tuple[int, int]:
    """The count, and a checksum of every value that does not depend on the order."""
    count = checksum = 0
    for record in records:
        count += 1
        checksum += int.from_bytes(blake2b(repr(record).encode(), digest_size=16).digest())
    return count, checksum
