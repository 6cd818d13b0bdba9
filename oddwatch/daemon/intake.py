"""Checks a source's rows, and sorts them by entity into arrays."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from oddwatch.clock import to_micros
from oddwatch.config.settings import MonitorSettings
from oddwatch.daemon.arrays import MAX_FEATURES, make_rows
from oddwatch.detect.rows import Ints, Rows
from oddwatch.plugins import BadRow, Row
from oddwatch.plugins.columns import Columns
from oddwatch.records import entity_name
from oddwatch.store.database import storable

MAX_NAME = 500
_TIMES = range(-62_000_000_000_000_000, 253_000_000_000_000_000)  # what a datetime can show in any zone


@dataclass(frozen=True)
class Piece:
    """One entity's share of a batch."""

    labels: dict[str, str]
    rows: Rows
    order: Ints  # each row's place in the batch


@dataclass
class Intake:
    pieces: dict[str, Piece] = field(default_factory=dict)  # by entity name
    bad: list[BadRow] = field(default_factory=list)
    text_columns: set[str] = field(default_factory=set)  # that the monitor makes no use of


@dataclass
class _Share:
    labels: dict[str, str]
    names: set[str] = field(default_factory=set)
    rows: list[tuple[int, int, Mapping[str, float], str | None]] = field(default_factory=list)


def take_in(rows: Iterable[Row], settings: MonitorSettings, admit: Callable[[str], bool]) -> Intake:
    """`admit` says whether there is room for an entity. What cannot be taken becomes a bad row."""
    intake = Intake()
    shares: dict[tuple[str, ...], _Share] = {}
    sound_names: set[str] = set()
    unwatched = {*settings.by, *settings.ignore, *filter(None, [settings.label])}
    if isinstance(rows, Columns) and len(rows) and not settings.by:
        with suppress(ValueError, TypeError):  # then each row is looked at, to say what is wrong with it
            return _take_columns(rows, settings, unwatched, admit)
    for index, row in enumerate(rows):
        try:
            moment, values = row
            time = _time(moment)
            features = _features(values, unwatched, intake.text_columns)
            label = _text(values.get(settings.label)) if settings.label else None
            key = tuple(_text(values.get(column)) or "" for column in settings.by) if settings.by else ()
            share = shares.get(key) or _Share(dict(zip(settings.by, key, strict=True)))
            if not features.keys() <= share.names:
                _check_names(features.keys() - sound_names)
                _widen(share.names, features)
                sound_names.update(features)
            if not share.rows:
                _check_entity(entity_name(share.labels), admit, settings.max_entities)
                shares[key] = share
            share.rows.append((index, time, features, label))
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            intake.bad.append(BadRow(_show(row), str(error)))
    for share in shares.values():
        order, times, numbers, labels = zip(*share.rows, strict=True)
        piece = Piece(share.labels, make_rows(times, numbers, labels), np.array(order))
        intake.pieces[entity_name(share.labels)] = piece
    return intake


def _take_columns(
    rows: Columns, settings: MonitorSettings, unwatched: set[str], admit: Callable[[str], bool]
) -> Intake:
    """The quick way, for one entity's columns of numbers."""
    kinds = {name: set(map(type, cells)) - {NoneType} for name, cells in rows.cells.items()}
    names = sorted(name for name in kinds if kinds[name] and name not in unwatched)
    if not names or any(kinds[name] != {float} for name in names):
        raise TypeError
    _check_names(names)
    _widen(set(), names)
    times = np.array(list(map(_time, rows.times)), np.int64)
    _check_entity(entity_name({}), admit, settings.max_entities)
    values = np.array([rows.cells[name] for name in names], float).T.copy()
    values[np.isinf(values)] = np.nan
    labels = np.full(len(rows), None)
    if settings.label and settings.label in rows.cells:
        labels[:] = list(map(_text, rows.cells[settings.label]))
    piece = Piece({}, Rows(times, tuple(names), values, labels), np.arange(len(rows)))
    return Intake({entity_name({}): piece})


def _time(moment: Any) -> int:
    if not isinstance(moment, datetime) or moment.tzinfo is None:
        raise ValueError("a row's time must be a datetime with a time zone")
    if (time := to_micros(moment)) not in _TIMES:
        raise ValueError("the time is thousands of years away")
    return time


def _features(values: Mapping[str, Any], unwatched: set[str], text_columns: set[str]) -> Mapping[str, float]:
    if not values.keys().isdisjoint(unwatched):
        values = {name: value for name, value in values.items() if name not in unwatched}
    if set(map(type, values.values())) == {float}:
        return values
    features = {}
    for name, value in values.items():
        if value is None:
            continue
        if isinstance(value, float | int | Real | Decimal | np.bool_):
            features[name] = float(value)
        elif not isinstance(value, str):
            raise ValueError(f'"{name}" is a {type(value).__name__}; a value is a number, text or None')
        elif len(text_columns) < MAX_FEATURES:
            text_columns.add(storable(str(name)[:MAX_NAME]))
    return features


def _text(value: Any) -> str | None:
    if value is None or value != value or value == "":
        return None
    return storable(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def _check_names(names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or storable(name) != name:
            raise ValueError(f"a feature's name must be text of 1 to {MAX_NAME} characters, without NUL")


def _widen(known: set[str], names: Iterable[str]) -> None:
    if len(known.union(names)) > MAX_FEATURES:
        raise ValueError(
            f"an entity has {MAX_FEATURES} features at most; split it with `by`, or `ignore` some"
        )
    known.update(names)


def _check_entity(name: str, admit: Callable[[str], bool], cap: int) -> None:
    if len(name) > MAX_NAME:
        raise ValueError(f"an entity's `by` values may add up to {MAX_NAME} characters at most")
    if not admit(name):
        raise ValueError(f"no room for the entity {name}: max_entities is {cap}")


def _show(row: Any) -> str:
    return f"{row.time} {row.values}" if isinstance(row, Row) else repr(row)
