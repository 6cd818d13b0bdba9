"""Writes rows with their verdicts, and bad rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import orjson
from sqlalchemy import Connection

from oddwatch.clock import SECOND
from oddwatch.detect.rows import Floats, Ints, Rows, Verdicts
from oddwatch.detect.stacking import alike
from oddwatch.series.banded import Exact, IsCounter, band_rows
from oddwatch.series.codes import Names
from oddwatch.store import tables
from oddwatch.store.database import storable, to_json
from oddwatch.store.write import bulk
from oddwatch.store.write.bands import insert_bands
from oddwatch.store.write.latest import update_latest

PEAK_WIDTHS = tuple(seconds * SECOND for seconds in (2**10, 2**14, 2**18))
CELLS = 50_000  # written at a time, which keeps the work in cache
BAD_ROW_CHARACTERS = 65_536
FIRST_LEFT_OUT = -(2**46)  # the position of an entity's first row that is left out


class Scored(NamedTuple):
    """Consecutive rows of one entity, scored by one model."""

    entity_id: int
    position: int
    rows: Rows
    verdicts: Verdicts
    model_id: int | None
    incident_ids: Mapping[int, int]  # by the numbers in `verdicts`


def names_for(names: Names, before: Names | None) -> Names:
    """The names to store cells under. Those `before` are kept, or added to, while few cells stay empty."""
    if before is None or names == before:
        return names
    both = tuple(sorted({*names, *before}))
    return both if len(both) <= 2 * len(names) + 8 else names


def insert_rows(
    connection: Connection,
    stretches: Sequence[Scored],
    names: dict[int, Names | None],
    now: int,
    is_counter: IsCounter = lambda name: False,
) -> None:
    """`names` holds what each entity's latest row is stored under, and is kept up to date."""
    ends = np.cumsum([stretch.rows.values.size for stretch in stretches])
    for same in alike((ends // CELLS).tolist()):
        _insert_some(connection, stretches[same[0] : same[-1] + 1], names, now, is_counter)


def _insert_some(
    connection: Connection,
    stretches: Sequence[Scored],
    names: dict[int, Names | None],
    now: int,
    is_counter: IsCounter,
) -> None:
    before = {stretch.entity_id: names.get(stretch.entity_id) for stretch in stretches}
    stored = _store_names(connection, stretches, names)
    counts = [len(stretch.verdicts.chi2) for stretch in stretches]
    (entity, position), starts = _places(stretches), np.cumsum(counts) - counts
    time = np.concatenate([stretch.rows.times for stretch in stretches])
    chi2, p_value, anomaly, numbers = (
        np.concatenate([getattr(stretch.verdicts, name) for stretch in stretches])
        for name in ("chi2", "p_value", "anomaly", "incident")
    )
    incidents, blamed = list[int | None]([None] * len(entity)), list[str | None]([None] * len(entity))
    within = np.flatnonzero(numbers)
    for row, which in zip(within.tolist(), (starts.searchsorted(within, "right") - 1).tolist(), strict=True):
        incidents[row] = stretches[which].incident_ids.get(int(numbers[row]))
    for start, stretch in zip(starts.tolist(), stretches, strict=True):
        for row, features in stretch.verdicts.features.items():
            blamed[start + row] = to_json(features)
    columns: dict[str, Iterable[object]] = {
        "entity_id": entity.tolist(),
        "position": position.tolist(),
        "time": time.tolist(),
        "stored_at": repeat(now),
        "model_id": chain.from_iterable(
            map(repeat, [stretch.model_id for stretch in stretches], counts, strict=True)
        ),
        "chi2": _nullable(chi2),
        "p_value": _nullable(p_value),
        "anomaly": anomaly.astype(int).tolist(),
        "cells": _cells(stretches, stored),
    }
    labels = np.concatenate([stretch.rows.labels for stretch in stretches]).tolist()
    # Columns that are empty throughout are left out, since sqlite3 is slow to bind None.
    rare: dict[str, Sequence[object]] = {"incident_id": incidents, "blamed": blamed, "label": labels}
    columns |= {name: column for name, column in rare.items() if column.count(None) < len(column)}
    bulk.insert(connection, tables.rows, columns)
    _raise_peaks(connection, entity, time, chi2)
    groups = list(_with_bands(stretches, stored, is_counter))
    insert_bands(connection, [(owners, own.banded) for owners, own in groups])
    if position[0] >= 0:
        update_latest(connection, groups, before)


def _store_names(
    connection: Connection, stretches: Sequence[Scored], names: dict[int, Names | None]
) -> list[Names]:
    """The names to store each stretch under. It stores those that are new."""
    stored, new = [], []
    for stretch in stretches:
        before = names.get(stretch.entity_id)
        if (own := names_for(stretch.rows.names, before)) != before:
            names[stretch.entity_id] = own
            new.append({"entity_id": stretch.entity_id, "first_position": stretch.position, "names": own})
        stored.append(own)
    if new:
        connection.execute(tables.feature_names.insert(), new)
    return stored


def _with_bands(
    stretches: Sequence[Scored], stored: Sequence[Names], is_counter: IsCounter
) -> Iterator[tuple[Ints, Exact]]:
    """The stretches that can share their arrays, joined, with the entity of each row."""
    bands = [stretch.verdicts.band for stretch in stretches]
    keys = zip(stored, (band and (band.names, band.rated.tobytes()) for band in bands), strict=True)
    for same in alike(keys):
        own = [stretches[i] for i in same]
        owners, positions = _places(own)
        rows = [stretch.rows for stretch in own]
        yield owners, band_rows(stored[same[0]], positions, rows, [bands[i] for i in same], is_counter)


def _places(stretches: Sequence[Scored]) -> tuple[Ints, Ints]:
    """Each row's entity and position."""
    counts = [len(stretch.verdicts.chi2) for stretch in stretches]
    entity = np.repeat([stretch.entity_id for stretch in stretches], counts)
    shifts = [stretch.position for stretch in stretches] - (np.cumsum(counts) - counts)
    return entity, np.repeat(shifts, counts) + np.arange(len(entity))


def _cells(stretches: Sequence[Scored], stored: Sequence[Names]) -> Iterable[str]:
    """Each row as a JSON array."""
    matrices = [stretch.rows.columns(own) for stretch, own in zip(stretches, stored, strict=True)]
    texts: list[list[str]] = [[]] * len(stretches)
    for same in alike(matrix.shape[1] for matrix in matrices):
        joined = np.ascontiguousarray(np.concatenate([matrices[i] for i in same]))
        text = orjson.dumps(joined, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"],", b"]\n")
        lines, start = text.decode().split("\n") if joined.size else ["[]"] * len(joined), 0
        for i in same:
            texts[i] = lines[start : (start := start + len(matrices[i]))]
    return chain.from_iterable(texts)


def _nullable(values: Floats) -> list[float | None]:
    found: list[float | None] = np.where(np.isnan(values), np.array(None), values).tolist()
    return found


def _raise_peaks(connection: Connection, entity: Ints, time: Ints, chi2: Floats) -> None:
    kept, levels = np.flatnonzero(~np.isnan(chi2)), []
    if not len(kept):
        return
    for width in PEAK_WIDTHS:  # each is a multiple of the last, so its peaks are among the last's
        kept = kept[np.lexsort((-chi2[kept], time[kept] // width, entity[kept]))]
        starts = (np.diff(entity[kept]) != 0) | (np.diff(time[kept] // width) != 0)
        levels.append(kept := kept[np.concatenate([[True], starts])])
    kept, widths = np.concatenate(levels), np.repeat(PEAK_WIDTHS, list(map(len, levels)))
    at = np.argsort(entity[kept], kind="stable")  # in the order of the table's pages
    kept, widths = kept[at], widths[at]
    columns = entity[kept], widths, time[kept] // widths, time[kept], chi2[kept]
    bulk.upsert(
        connection,
        tables.peaks,
        {column.name: values.tolist() for column, values in zip(tables.peaks.c, columns, strict=True)},
        "(entity_id, width, bucket) DO UPDATE SET time = excluded.time, chi2 = excluded.chi2"
        " WHERE excluded.chi2 > peaks.chi2",
    )


def insert_bad_rows(
    connection: Connection, monitor_id: int, bad: Iterable[tuple[str, str]], now: int
) -> None:
    records = [
        {"text": storable(text[:BAD_ROW_CHARACTERS]), "reason": storable(reason[:1000])}
        for text, reason in bad
    ]
    if records:
        connection.execute(tables.bad_rows.insert().values(monitor_id=monitor_id, stored_at=now), records)
