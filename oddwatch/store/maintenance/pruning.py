"""Deletes old rows with their bands and peaks, models, bad rows and outbox entries, in steps that yield."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Column, ColumnElement, Connection, case, exists, func, or_, select

from oddwatch.store.blocks import BLOCK, FAN, block_of
from oddwatch.store.database import Database
from oddwatch.store.tables import (
    bad_rows,
    band_blocks,
    band_rows,
    entities,
    extremes,
    feature_names,
    feedback,
    incidents,
    models,
    outbox,
    peaks,
    rows,
)
from oddwatch.store.write.incidents import IN_LIST, chunks
from oddwatch.store.write.rows import FIRST_LEFT_OUT, PEAK_WIDTHS

STEP_ROWS = 1_000
STEP_MODELS = 20
STEP_PAGES = 500
AROUND, FIRST = 60, 240  # rows kept around an incident's start and end, and after its start
FEEDBACK_BEFORE, FEEDBACK_FIRST = 200, 1_000  # rows kept before and after the start, if it has feedback


def expired_rows_end(connection: Connection, entity_id: int, expiry: int, now: int) -> int:
    scored = (rows.c.entity_id == entity_id) & (rows.c.position >= 0)
    return _expired_end(connection, rows.c.position, scored, expiry, now) or 0


def prune_left_out(database: Database, entity_id: int, expiry: int, now: int) -> Iterator[None]:
    """No window holds the rows that were left out, so they go as they expire."""
    left_out = (rows.c.entity_id == entity_id) & (rows.c.position < 0)
    with database.read() as connection:
        end = _expired_end(connection, rows.c.position, left_out, expiry, now)
    yield from prune_rows(database, entity_id, FIRST_LEFT_OUT, end or FIRST_LEFT_OUT)


def _expired_end(
    connection: Connection, key: Column[int], ours: ColumnElement[bool], expiry: int, now: int
) -> int | None:
    """The key before which every record has expired.

    A wrong clock may have set `stored_at`, so order of arrival decides: a record stamped far in the past
    waits for those before it, and one stamped in the future expires with those after it.
    """
    stored_at = key.table.c.stored_at
    young = connection.scalar(select(key).where(ours, stored_at.between(expiry, now)).order_by(key).limit(1))
    old = select(key).where(ours, stored_at < expiry, *([] if young is None else [key < young]))
    last = connection.scalar(old.order_by(key.desc()).limit(1))
    return None if last is None else last + 1


def prune_rows(database: Database, entity_id: int, start: int, end: int) -> Iterator[None]:
    """Delete the rows at positions [start, end), except those around incidents."""
    row = rows.c
    page = select(row.position, row.time).where(row.entity_id == entity_id).order_by(row.position)
    while start < end:
        with database.read() as connection:
            query = page.where(row.position >= start, row.position < end).limit(STEP_ROWS)
            if not (found := connection.execute(query).all()):
                return
            runs = _unwanted(found, _kept(connection, entity_id, start, found[-1].position))
        if runs:
            with database.write() as connection:
                for run in runs:
                    between = row.position.between(run[0].position, run[-1].position)
                    connection.execute(rows.delete().where(row.entity_id == entity_id, between))
                    _prune_bands(connection, entity_id, run[0].position, run[-1].position)
                _prune_names(connection, entity_id, start, found[-1].position)
                _prune_peaks(connection, entity_id, [gone.time for run in runs for gone in run])
        start = found[-1].position + 1 if len(found) == STEP_ROWS else end
        yield


def _kept(connection: Connection, entity_id: int, low: int, high: int) -> Iterator[tuple[int, int]]:
    """The [start, end) positions to keep. A long incident's middle is not kept, as it may never end."""
    incident = incidents.c
    query = select(
        incident.first_position, incident.end_position, exists().where(feedback.c.incident_id == incident.id)
    ).where(
        incident.entity_id == entity_id,
        incident.first_position <= high + FEEDBACK_BEFORE,
        or_(incident.first_position > low - FEEDBACK_FIRST, incident.end_position > low - AROUND),
    )
    for first, end, has_feedback in connection.execute(query):
        before, most = (FEEDBACK_BEFORE, FEEDBACK_FIRST) if has_feedback else (AROUND, FIRST)
        yield first - before, first + most if end is None else min(first + most, end)
        if end is not None:
            yield end - AROUND, end + AROUND


def _unwanted(found: Sequence[Any], kept: Iterator[tuple[int, int]]) -> list[Sequence[Any]]:
    """The runs of these rows that lie outside every kept range."""
    positions, goes = np.array([row.position for row in found]), np.ones(len(found), bool)
    for low, high in kept:
        goes[slice(*np.searchsorted(positions, [low, high]))] = False
    edges = np.flatnonzero(np.diff(goes, prepend=False, append=False))
    return [found[start:end] for start, end in edges.reshape(-1, 2).tolist()]


def _prune_names(connection: Connection, entity_id: int, low: int, high: int) -> None:
    """Delete the lists of feature names that no row uses. The latest stays for rows to come."""
    own, other = feature_names.c, feature_names.alias().c
    following = select(func.min(other.first_position)).where(
        other.entity_id == entity_id,
        other.first_position > own.first_position,
        (other.first_position < 0) == (own.first_position < 0),  # rows that were left out have their own
    )
    end = following.correlate(feature_names).scalar_subquery()
    left = exists().where(rows.c.entity_id == entity_id, rows.c.position.between(own.first_position, end - 1))
    nearby = own.entity_id == entity_id, own.first_position <= high, end > low
    connection.execute(feature_names.delete().where(*nearby, ~left.correlate(feature_names)))


def _prune_bands(connection: Connection, entity_id: int, low: int, high: int) -> None:
    """Delete the bands of the rows from `low` to `high`, and all extremes that may be of those rows."""
    waiting, packed, extreme = band_rows.c, band_blocks.c, extremes.c
    connection.execute(
        band_rows.delete().where(waiting.entity_id == entity_id, waiting.position.between(low, high))
    )
    start = packed.block * BLOCK - entity_id
    left = exists().where(rows.c.entity_id == entity_id, rows.c.position.between(start, start + BLOCK - 1))
    touched = packed.block.between(block_of(entity_id, low), block_of(entity_id, high))
    connection.execute(band_blocks.delete().where(packed.entity_id == entity_id, touched, ~left))
    its, size = extreme.entity_id == entity_id, BLOCK
    largest = connection.scalar(select(func.max(extreme.size)).where(its)) or 0
    while size <= largest:
        touched = extreme.block.between(block_of(entity_id, low, size), block_of(entity_id, high, size))
        connection.execute(extremes.delete().where(its, extreme.size == size, touched))
        size *= FAN


def _prune_peaks(connection: Connection, entity_id: int, times: Sequence[int]) -> None:
    """Delete the peaks whose stretch of time has no rows left."""
    peak = peaks.c
    start = peak.bucket * peak.width
    left = exists().where(
        rows.c.entity_id == entity_id, rows.c.time >= start, rows.c.time < start + peak.width
    )
    for width in PEAK_WIDTHS:
        for buckets in chunks(sorted({time // width for time in times})):
            ours = peak.entity_id == entity_id, peak.width == width, peak.bucket.in_(buckets)
            connection.execute(peaks.delete().where(*ours, ~left))


def prune_models(database: Database, entity_id: int, end: int) -> Iterator[None]:
    """Delete the models that nothing refers to, once the rows before `end` have been pruned."""
    row = rows.c
    scored = select(row.model_id).where(row.entity_id == entity_id, row.model_id.is_not(None))
    with database.read() as connection:
        # Rows from `end` on use this model or a newer one, so only the first need be read. The exception is a
        # rollback's model, which is kept because its feedback refers to it.
        following = connection.scalar(scored.where(row.position >= end).order_by(row.position).limit(1))
        current = connection.scalar(select(entities.c.model_id).where(entities.c.id == entity_id))
        oldest = min(filter(None, (following, current)), default=0)
        older = set(
            connection.scalars(
                select(models.c.id).where(models.c.entity_id == entity_id, models.c.id < oldest)
            )
        )
        for query in (
            select(incidents.c.model_id).where(incidents.c.entity_id == entity_id),
            select(feedback.c.model_id).where(feedback.c.model_id.is_not(None)),
            scored.where(row.position < end),
        ):
            if older:
                older -= set(connection.scalars(query.distinct()))
    unnamed, rolled_back = sorted(older), exists().where(feedback.c.model_id == models.c.id)
    for start in range(0, len(unnamed), STEP_MODELS):
        with database.write() as connection:
            some = models.c.id.in_(unnamed[start : start + STEP_MODELS])
            connection.execute(models.delete().where(some, ~rolled_back))  # a rollback may be new
        yield


def prune_bad_rows(database: Database, monitor_id: int, expiry: int, now: int) -> Iterator[None]:
    key, ours = bad_rows.c.id, bad_rows.c.monitor_id == monitor_id
    with database.read() as connection:
        end = _expired_end(connection, key, ours, expiry, now)
    while end:
        with database.write() as connection:
            some = select(key).where(ours, key < end).order_by(key).limit(IN_LIST)
            if connection.execute(bad_rows.delete().where(key.in_(some))).rowcount < IN_LIST:
                end = 0
        yield


def prune_outbox(database: Database, monitor_id: int, expiry: int) -> Iterator[None]:
    """Delete an incident's entries only together, because its resolution is built from its opening."""
    entry = outbox.c
    live = or_(entry.state == "waiting", func.coalesce(entry.tried_at, entry.stored_at) >= expiry)
    query = (
        select(entry.incident_id)
        .join_from(outbox, incidents)
        .where(incidents.c.monitor_id == monitor_id, incidents.c.told == "all")
        .group_by(entry.incident_id)
        .having(func.count(case((live, 1))) == 0)
    )
    with database.read() as connection:
        done = connection.scalars(query).all()
    for ids in chunks(done):
        with database.write() as connection:
            connection.execute(outbox.delete().where(entry.incident_id.in_(ids)))
        yield


def shrink(database: Database) -> Iterator[None]:
    """Give SQLite's free pages back to the disk, except for a few that new rows will soon fill."""
    while database.path:
        with database.read() as connection:
            free, pages, mode = (
                connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
                for name in ("freelist_count", "page_count", "auto_vacuum")
            )
        if not mode or free <= pages // 20:
            return
        with database.write() as connection:
            cursor = connection.connection.cursor()
            for _ in range(min(free, STEP_PAGES)):  # through sqlite3, each call frees only one page
                cursor.execute("PRAGMA incremental_vacuum(1)")
            cursor.close()
        yield
