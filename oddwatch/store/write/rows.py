"""Writes rows with their verdicts, and bad rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from oddwatch.clock import SECOND
from oddwatch.detect.rows import Rows, Verdicts
from oddwatch.store import tables
from oddwatch.store.database import storable, to_json

PEAK_WIDTHS = tuple(seconds * SECOND for seconds in (2**10, 2**14, 2**18))
BAD_ROW_CHARACTERS = 65_536

_COLUMNS = ", ".join(f'"{column.name}"' for column in tables.rows.columns)


@dataclass(frozen=True)
class Scored:
    """Consecutive rows of one entity, scored by one model."""

    entity_id: int
    position: int
    rows: Rows
    verdicts: Verdicts
    model_id: int | None
    incident_ids: Mapping[int, int]  # by the numbers in `verdicts`


def insert_rows(connection: Connection, stretches: Sequence[Scored], now: int) -> None:
    if not stretches:
        return
    # Straight to the driver: building SQLAlchemy's parameters would cost more than the insert.
    cursor: Any = connection.connection.cursor()
    records = (record for stretch in stretches for record in _records(stretch, now))
    if connection.dialect.name == "sqlite":
        marks = ", ".join("?" * len(tables.rows.columns))
        cursor.executemany(f"INSERT INTO rows ({_COLUMNS}) VALUES ({marks})", records)
    else:
        with cursor.copy(f"COPY rows ({_COLUMNS}) FROM STDIN") as copy:
            for record in records:
                copy.write_row(record)
    _raise_peaks(connection, stretches)


def _records(stretch: Scored, now: int) -> Iterator[tuple[Any, ...]]:
    rows, verdicts = stretch.rows, stretch.verdicts
    blamed: list[str | None] = [None] * len(rows)
    for row, names in verdicts.features.items():
        blamed[row] = to_json(names)
    return zip(
        repeat(stretch.entity_id),
        range(stretch.position, stretch.position + len(rows)),
        rows.times.tolist(),
        repeat(now),
        repeat(stretch.model_id),
        _nullable(verdicts.chi2.tolist()),
        _nullable(verdicts.p_value.tolist()),
        verdicts.anomaly.tolist(),
        map(stretch.incident_ids.get, verdicts.incident.tolist()),
        blamed,
        rows.labels.tolist(),
        _features(rows),
    )


def _features(rows: Rows) -> list[str]:
    """Each row as a JSON object, without its empty cells."""
    if len(rows) == 1 or not rows.names or np.isnan(rows.values).any():
        pairs = (zip(rows.names, values, strict=True) for values in rows.values.tolist())
        return [orjson.dumps({name: cell for name, cell in row if cell == cell}).decode() for row in pairs]
    # All numbers are spelled in one call, and the names set between them.
    numbers = orjson.dumps(rows.values.ravel(), option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1].split(",")
    first, *rest = (orjson.dumps(name).decode() for name in rows.names)
    parts = [f"}}\n{{{first}:", "", *chain(*((f",{name}:", "") for name in rest))] * len(rows)
    parts[1::2] = numbers
    return ("".join(parts) + "}").split("\n")[1:]


def _nullable(values: list[float]) -> list[float | None]:
    return [value if value == value else None for value in values]


def _raise_peaks(connection: Connection, stretches: Sequence[Scored]) -> None:
    entity = np.repeat([s.entity_id for s in stretches], [len(s.rows) for s in stretches])
    time = np.concatenate([s.rows.times for s in stretches])
    chi2 = np.concatenate([s.verdicts.chi2 for s in stretches])
    kept = np.flatnonzero(~np.isnan(chi2))
    if not len(kept):
        return
    peaks = []
    for width in PEAK_WIDTHS:  # each is a multiple of the last, so its peaks are among the last's
        kept = kept[np.lexsort((-chi2[kept], time[kept] // width, entity[kept]))]
        starts = (np.diff(entity[kept]) != 0) | (np.diff(time[kept] // width) != 0)
        kept = kept[np.concatenate([[True], starts])]
        peaks += [
            {"entity_id": e, "width": width, "bucket": t // width, "time": t, "chi2": c}
            for e, t, c in zip(entity[kept].tolist(), time[kept].tolist(), chi2[kept].tolist(), strict=True)
        ]
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(tables.peaks)
    upsert = insert.on_conflict_do_update(
        index_elements=tables.peaks.primary_key,
        set_={"time": insert.excluded.time, "chi2": insert.excluded.chi2},
        where=insert.excluded.chi2 > tables.peaks.c.chi2,
    )
    connection.execute(upsert, peaks)


def insert_bad_rows(
    connection: Connection, monitor_id: int, bad: Iterable[tuple[str, str]], now: int
) -> None:
    records = [
        {"text": storable(text[:BAD_ROW_CHARACTERS]), "reason": storable(reason[:1000])}
        for text, reason in bad
    ]
    if records:
        connection.execute(tables.bad_rows.insert().values(monitor_id=monitor_id, stored_at=now), records)
