"""Tells when rows plainly hold several series, which would be merged into one."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import orjson

from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Floats, Ints
from oddwatch.engine.tables import Tables

FEWEST_ROWS, MOST_ROWS, MOST_COLUMNS = 24, 25_000, 20

_SERIES = re.compile(r"tag|field|metric|name|sensor|variable|point|channel|signal|parameter|measure", re.I)
_ID = re.compile(r"(^|[\W_])(id|tag|sensor|channel|device|host|node|machine)$|[a-z]I[dD]$")
_VALUE = re.compile(r"(^|[\W_])(value|val|reading)$", re.I)


def interleaving(rows: Tables, settings: MonitorSettings) -> str | None:
    """A message with the `pivot` or `by` to add, or None."""
    used = settings.columns.needed
    texts, numeric = (
        [name for name in dict.fromkeys(names) if name not in used and name not in settings.columns.ignored]
        for names in (
            (name for _, columns in rows.parts for name in columns.texts),
            (name for _, columns in rows.parts for name in columns.names if isinstance(name, str)),
        )
    )
    candidates = [*texts, *(name for name in numeric if _ID.search(name) or _ID.search(name.lower()))]
    if len(rows) < FEWEST_ROWS or not candidates:
        return None
    rows = rows.select(np.arange(min(len(rows), MOST_ROWS)))
    codes = {name: _codes(rows.text(name)) for name in candidates[:MOST_COLUMNS]}
    codes = {name: own for name, own in codes.items() if 0 < own.max() < len(rows) / 2}
    known = _codes(rows.keys([*settings.by, *([settings.pivot.names] if settings.pivot else [])]))
    values = {} if settings.pivot else {n: rows.numbers(n) for n in numeric[:MOST_COLUMNS] if n not in codes}
    if not (apart := _telling_apart(rows.times, known, codes, list(values.values()))):
        return None
    series = _grouped(known, [codes[name] for name in apart])
    varying = [name for name, own in values.items() if _jumps(own, series) > 0]
    return _advice(apart, varying, settings)


def _telling_apart(
    times: Ints, known: Ints, codes: Mapping[str, Ints], values: Sequence[Floats]
) -> list[str]:
    """The fewest columns that split the rows into plain series."""
    repeats = _repeats(times, known)

    def unique_times(names: Sequence[str]) -> bool:
        series = _grouped(known, [codes[name] for name in names])
        return series.max() < len(times) / 2 and _repeats(times, series) <= repeats / 100

    if repeats >= 0.4:
        likeliest = sorted(codes, key=lambda name: not (_SERIES.search(name) or _ID.search(name)))
        pairs = [[one, other] for at, one in enumerate(likeliest) for other in likeliest[at + 1 :]]
        if found := next(filter(unique_times, [*([name] for name in likeliest), *pairs, likeliest]), None):
            return found
    for name, own in codes.items():
        series = _grouped(known, [own])
        # Readings take turns, at times of their own, and each is far from the one before.
        ratios = [_jumps(one, series) / jumps for one in values if (jumps := _jumps(one, known))]
        if ratios and (_steps(own, known) != 0).mean() >= 0.3 and np.median(ratios) < 0.3:
            return [name]
        # One series follows another, and the clock starts again.
        if _SERIES.search(name) and (_steps(times, known) < 0).any() and (_steps(times, series) >= 0).all():
            return [name]
    return []


def _advice(apart: list[str], varying: list[str], settings: MonitorSettings) -> str:
    def quoted(value: object) -> str:
        return orjson.dumps(value).decode()

    values = next(filter(_VALUE.search, varying), varying[0] if len(varying) == 1 else None)
    names = next(filter(_SERIES.search, apart), apart[-1]) if values else None
    entities = [name for name in apart if name != names]
    settings_and_flags = []
    if names and values:
        setting = f"pivot = {{ names = {quoted(names)}, values = {quoted(values)} }}"
        settings_and_flags.append((setting, f"--pivot {quoted(f'{names}:{values}')}"))
    if entities:
        flags = " ".join(f"--by {quoted(name)}" for name in entities)
        settings_and_flags.append((f"by = {quoted([*settings.by, *entities])}", flags))
    to_add, flags = (" ".join(each) for each in zip(*settings_and_flags, strict=True))
    otherwise = f" If they are hosts or machines, put {quoted(names)} in `by` instead." if names else ""
    return (
        f"the rows hold several series, told apart by {' and '.join(map(quoted, apart))}. "
        f"Add {to_add.replace('} by', '} and by')} to the monitor, or {flags} to scan.{otherwise} "
        f"If they are one series, `ignore` {quoted(apart[0])}."
    )


def _codes(cells: Sequence[object]) -> Ints:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])


def _grouped(groups: Ints, more: Sequence[Ints]) -> Ints:
    for codes in more:
        groups = np.unique(groups * len(codes) + codes, return_inverse=True)[1]
    return groups


def _steps(cells: Ints | Floats, groups: Ints) -> Floats:
    """The change from each row to the next of its group."""
    order = groups.argsort(kind="stable")
    return np.asarray(np.diff(cells[order])[np.diff(groups[order]) == 0], float)


def _repeats(times: Ints, groups: Ints) -> float:
    """The share of rows that have the time of an earlier row in their group."""
    order = times.argsort(kind="stable")
    return float((_steps(times[order], groups[order]) == 0).sum() / len(times))


def _jumps(values: Floats, groups: Ints) -> float:
    present = np.isfinite(values)
    steps = _steps(values[present].clip(-1e100, 1e100), groups[present])
    return float(np.abs(steps).mean()) if len(steps) else 0.0
