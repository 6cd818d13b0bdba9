"""Writes many records straight through the driver: SQLAlchemy's parameters would cost more than the SQL.

JSON columns are given as text.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table


def insert(connection: Connection, table: Table, columns: Mapping[str, Iterable[Any]]) -> None:
    """The shortest column says how many records there are."""
    cursor: Any = connection.connection.cursor()
    records = zip(*columns.values(), strict=False)
    if connection.dialect.name == "sqlite":
        cursor.executemany(f"INSERT INTO {table.name} ({_listed(columns)}) {_values(columns)}", records)
    else:
        with cursor.copy(f"COPY {table.name} ({_listed(columns)}) FROM STDIN") as copy:
            for record in records:
                copy.write_row(record)


def upsert(connection: Connection, table: Table, columns: Mapping[str, Sequence[Any]], conflict: str) -> None:
    """`conflict` is what follows ON CONFLICT."""
    cursor: Any = connection.connection.cursor()
    start = f"INSERT INTO {table.name} ({_listed(columns)})"
    if connection.dialect.name == "sqlite":
        cursor.executemany(
            f"{start} {_values(columns)} ON CONFLICT {conflict}", zip(*columns.values(), strict=True)
        )
    else:
        source = _unnest(connection, table, columns)
        cursor.execute(f"{start} SELECT * FROM {source} ON CONFLICT {conflict}", _lists(columns))


def update(connection: Connection, table: Table, columns: Mapping[str, Sequence[Any]]) -> None:
    """`columns` include the primary key, which picks the records."""
    cursor: Any = connection.connection.cursor()
    keys = [column.name for column in table.primary_key]
    others = [name for name in columns if name not in keys]
    if connection.dialect.name == "sqlite":
        where = " AND ".join(f"{key} = ?" for key in keys)
        change = f"UPDATE {table.name} SET ({_listed(others)}) = ({', '.join('?' * len(others))})"
        cursor.executemany(f"{change} WHERE {where}", zip(*(columns[n] for n in others + keys), strict=True))
    else:
        where = " AND ".join(f"{table.name}.{key} = new.{key}" for key in keys)
        change = ", ".join(f'"{name}" = new."{name}"' for name in others)
        source = _unnest(connection, table, columns)
        cursor.execute(f"UPDATE {table.name} SET {change} FROM {source} WHERE {where}", _lists(columns))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _values(columns: Mapping[str, Any]) -> str:
    return f"VALUES ({', '.join('?' * len(columns))})"


def _unnest(connection: Connection, table: Table, columns: Iterable[str]) -> str:
    types = [table.c[name].type.compile(connection.dialect) for name in columns]
    # Bytes go in binary, since as text they would be twice as long.
    arrays = ", ".join(f"{'%b' if kind == 'BYTEA' else '%s'}::{kind}[]" for kind in types)
    return f"unnest({arrays}) AS new ({_listed(columns)})"


def _lists(columns: Mapping[str, Sequence[Any]]) -> list[list[Any]]:
    return [list(column) for column in columns.values()]
