"""Checks a source's rows, and sorts them by entity into arrays."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
from oddwatch.daemon.monitor.refusals import Tally
from oddwatch.detect.rows import Ints, Rows
from oddwatch.engine.join import MAX_FEATURES, make_rows
from oddwatch.plugins import BadRow, Row
from oddwatch.plugins.columns import Columns
from oddwatch.plugins.source import WITHHELD
from oddwatch.records import entity_name
from oddwatch.store.database import storable

MAX_NAME = 500
_TIMES = range(-62_000_000_000_000_000, 253_000_000_000_000_000)  # what a datetime can show in any zone

Admit = Callable[[str, int], bool]  # whether there is room for an entity, at the time of its row


class PastLimit(ValueError):
    """A sound row that the monitor has no room for. Others like it will be refused too."""

    def __init__(self, reason: str, crowded_out: str | None = None) -> None:
        super().__init__(reason)
        self.crowded_out = crowded_out  # the entity, where the limit is `max_entities`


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
    bad_at: list[int] = field(default_factory=list)  # each one's place in the batch
    past_limit: PastLimit | None = None  # the latest
    text_columns: set[str] = field(default_factory=set)  # that the monitor makes no use of

    def tally(self, unread: Sequence[BadRow] = (), joined: int = 0) -> Tally:
        """`unread` and `joined` are the batch's own."""
        bad = [*unread, *self.bad]
        taken = sum(len(piece.rows) for piece in self.pieces.values())
        return Tally(taken, len(bad), bad[-1].reason if bad else "", joined)


@dataclass
class _Share:
    labels: dict[str, str]
    name: str
    names: set[str] = field(default_factory=set)
    rows: list[tuple[int, int, Mapping[str, float], str | None]] = field(default_factory=list)


def take_in(rows: Iterable[Row], settings: MonitorSettings, admit: Admit) -> Intake:
    """What cannot be taken becomes a bad row."""
    if isinstance(rows, Columns) and len(rows) and not settings.by:
        with suppress(ValueError, TypeError):  # then each row is looked at, to say what is wrong with it
            return _take_columns(rows, settings)
    intake, shares = check_rows(rows, settings, admit)
    for share in shares:
        order, times, numbers, labels = zip(*share.rows, strict=True)
        intake.pieces[share.name] = Piece(share.labels, make_rows(times, numbers, labels), np.array(order))
    return intake


def check_rows(rows: Iterable[Row], settings: MonitorSettings, admit: Admit) -> tuple[Intake, list[_Share]]:
    """An intake with only the bad rows, and the good ones by entity."""
    intake = Intake()
    shares: dict[tuple[str, ...], _Share] = {}
    sound_names: set[str] = set()
    unwatched = _unwatched(settings)
    for index, row in enumerate(rows):
        try:
            moment, values = row
            time = _time(moment)
            features = _features(values, unwatched, intake.text_columns)
            label = _text(values.get(settings.label)) if settings.label else None
            key = tuple(_text(values.get(column)) or "" for column in settings.by) if settings.by else ()
            share = shares.get(key) or _new_share(dict(zip(settings.by, key, strict=True)))
            if not features.keys() <= share.names:
                _check_names(features.keys() - sound_names)
                _widen(share.names, features)
                sound_names.update(features)
            if key and not admit(share.name, time):
                why = f"no room for the entity {share.name}: max_entities is {settings.max_entities}"
                raise PastLimit(why, share.name)
            shares[key] = share
            share.rows.append((index, time, features, label))
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            intake.bad.append(BadRow(_show(row, settings.ignore), str(error)))
            intake.bad_at.append(index)
            if isinstance(error, PastLimit):
                intake.past_limit = error
    return intake, list(shares.values())


def without_ignored(bad: Iterable[BadRow], ignore: Collection[str]) -> list[BadRow]:
    """Text that could not be read cannot be taken apart, so all of it goes if it names an ignored column."""
    keys = {name.rpartition(".")[2] or name for name in ignore}  # `disk.used` may be nested
    keys |= {json.dumps(key)[1:-1] for key in keys} | {re.sub(r"([ ,=])", r"\\\1", key) for key in keys}
    named = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, keys))})(?!\w)")
    return [row._replace(text=WITHHELD) if keys and named.search(row.text) else row for row in bad]


def _unwatched(settings: MonitorSettings) -> set[str]:
    return {*settings.by, *settings.ignore, *filter(None, [settings.label])}


def _take_columns(rows: Columns, settings: MonitorSettings) -> Intake:
    """The quick way, for one entity's columns of numbers."""
    unwatched = _unwatched(settings)
    kinds = {name: set(map(type, cells)) - {NoneType} for name, cells in rows.cells.items()}
    names = sorted(name for name in kinds if kinds[name] and name not in unwatched)
    if not names or any(kinds[name] != {float} for name in names):
        raise TypeError
    _check_names(names)
    _widen(set(), names)
    times = np.array(list(map(_time, rows.times)), np.int64)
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
            raise PastLimit(f"a feature's name must be text of 1 to {MAX_NAME} characters, without NUL")


def _widen(known: set[str], names: Iterable[str]) -> None:
    if len(known.union(names)) > MAX_FEATURES:
        raise PastLimit(
            f"an entity has {MAX_FEATURES} features at most; split it with `by`, or `ignore` some"
        )
    known.update(names)


def _new_share(labels: dict[str, str]) -> _Share:
    if len(name := entity_name(labels)) > MAX_NAME:
        raise PastLimit(f"an entity's `by` values may add up to {MAX_NAME} characters at most")
    return _Share(labels, name)


def _show(row: Any, ignore: Collection[str]) -> str:
    if isinstance(row, tuple) and len(row) == 2 and isinstance(row[1], Mapping):
        return f"{row[0]} { ({name: value for name, value in row[1].items() if name not in ignore}) }"
    return WITHHELD if ignore else repr(row)
