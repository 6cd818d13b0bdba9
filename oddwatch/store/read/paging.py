"""Reads records a page at a time, so that no read stays open for long."""

from typing import Any

from sqlalchemy import Select, tuple_

PAGE = 5_000

Query = Select[*tuple[Any, ...]]
Place = tuple[int, ...]
"""A record's sort key. The next page starts after the last record's."""


def page_of(
    query: Query, key: Any, times: tuple[int, int], after: Place | None, backwards: bool, size: int
) -> Query:
    """One page of the query. `key` is a time column, limited to `times`, and the columns that break ties."""
    since, until = narrowed(times, after, backwards)
    if after:
        query = query.where(tuple_(*key) < after if backwards else tuple_(*key) > after)
    order = (column.desc() if backwards else column for column in key)
    return query.where(key[0] >= since, key[0] < until).order_by(*order).limit(size)


def narrowed(times: tuple[int, int], after: Place | None, backwards: bool) -> tuple[int, int]:
    """Tighten `times` to start at `after`. Given both bounds, SQLite may seek by the looser and scan on."""
    since, until = times
    if not after:
        return times
    return (since, min(until, after[0] + 1)) if backwards else (max(since, after[0]), until)
