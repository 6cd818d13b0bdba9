"""Tells when rows plainly hold several series, which would be merged into one."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import orjson

from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.rows import Floats, Ints
from oddwatch.engine.tables import Tables

FEWEST_ROWS, MOST_ROWS, MOST_COLUMNS = 24, 50_000, 20

_SERIES = re.compile(r"tag|field|metric|name|sensor|variable|point|channel|signal|parameter|measure", re.I)
_THINGS = "tag|item|sensor|channel|device|host|hostname|instance|node|machine|point|metric"
_ID = re.compile(rf"(^|[\W_])(id|{_THINGS})$|({_THINGS})id$|[a-z]I[dD]$")
_VALUE = re.compile(r"value$|(^|[\W_])(val|reading)$", re.I)


def interleaving(rows: Tables, settings: MonitorSettings) -> str | None:
    """A message with the `pivot` or `by` to add, or None."""
    candidates, numeric = _columns(rows, settings)
    if len(rows) < FEWEST_ROWS or not candidates:
        return None
    rows = rows.select(np.sort(rows.times.argsort(kind="stable")[:MOST_ROWS]))
    codes = {name: _codes(rows.text(name)) for name in candidates[:MOST_COLUMNS]}
    codes = {name: own for name, own in codes.items() if 0 < own.max() < len(rows) / 2}
    known = _codes(rows.keys([*settings.by, *([settings.pivot.names] if settings.pivot else [])]))
    values = {} if settings.pivot else {n: rows.numbers(n) for n in numeric[:MOST_COLUMNS] if n not in codes}
    if not (apart := _telling_apart(rows.times, known, codes, list(values.values()))):
        return None
    series = _grouped(known, [codes[name] for name in apart])
    varying = [name for name, own in values.items() if _jumps(own, series) > 0]
    return _advice(apart, varying, settings)


def may_interleave(rows: Tables, settings: MonitorSettings) -> bool:
    """Whether a column that the settings leave unused is named as if it told series apart."""
    return any(map(_names_series, _columns(rows, settings)[0]))


def _columns(rows: Tables, settings: MonitorSettings) -> tuple[list[str], list[str]]:
    """Of the columns without a role, those that could name series, and those of numbers."""

    def unused(names: Iterable[str]) -> list[str]:
        free = (name for name in dict.fromkeys(names) if name not in settings.columns.needed)
        return [name for name in free if isinstance(name, str) and name not in settings.columns.ignored]

    numeric = unused(name for _, columns in rows.parts for name in columns.names)
    texts = unused(name for _, columns in rows.parts for name in columns.texts)
    return [*texts, *filter(_is_id, numeric)], numeric


def _is_id(name: str) -> bool:
    return bool(_ID.search(name) or _ID.search(name.lower()))


def _names_series(name: str) -> bool:
    return bool(_SERIES.search(name)) or _is_id(name)


def _telling_apart(
    times: Ints, known: Ints, codes: Mapping[str, Ints], values: Sequence[Floats]
) -> list[str]:
    """The fewest columns that split the rows into plain series."""
    repeats = _repeats(times, known)

    def unique_times(names: Sequence[str]) -> bool:
        series = _grouped(known, [codes[name] for name in names])
        return int(series.max()) < len(times) / 2 and _repeats(times, series) <= repeats / 100

    if repeats >= 0.4:
        likeliest = sorted(codes, key=lambda name: not _names_series(name))
        pairs = [[one, other] for at, one in enumerate(likeliest) for other in likeliest[at + 1 :]]
        if found := next(filter(unique_times, [*([name] for name in likeliest), *pairs, likeliest]), None):
            return found
    for name in filter(_names_series, codes):
        series = _grouped(known, [codes[name]])
        # One series follows another, and the clock starts again.
        if (_steps(times, known) < 0).any() and (_steps(times, series) >= 0).all():
            return [name]
        # They take turns, at times of their own: each at its own level, or each host at its own steady pace.
        if (_steps(codes[name], known) != 0).mean() >= 0.3:
            ratios = [_jumps(one, series) / jumps for one in values if (jumps := _jumps(one, known))]
            low, high = np.percentile(_steps(times, series), [10, 90])
            if (ratios and np.median(ratios) < 0.3) or (_is_id(name) and 0 < high < 1.5 * low):
                return [name]
    return []


def _advice(apart: list[str], varying: list[str], settings: MonitorSettings) -> str:
    def quoted(value: object) -> str:
        return orjson.dumps(value).decode()

    values = next(filter(_VALUE.search, varying), varying[0] if len(varying) == 1 else None)
    names = next(filter(_SERIES.search, apart), apart[-1]) if values else None
    entities = [name for name in apart if name != names]
    to_add, flags = [], [f"--by {quoted(name)}" for name in entities]
    if names:
        to_add.append(f"pivot = {{ names = {quoted(names)}, values = {quoted(values)} }}")
        flags.insert(0, f"--pivot {quoted(f'{names}:{values}')}")
    if entities:
        to_add.append(f"by = {quoted([*settings.by, *entities])}")
    otherwise = f" If they are hosts or machines, put {quoted(names)} in `by` instead." if names else ""
    return (
        f"the rows hold several series, told apart by {' and '.join(map(quoted, apart))}. "
        f"Add {' and '.join(to_add)} to the monitor, or {' '.join(flags)} to scan.{otherwise} "
        f"If they are one series, put {quoted(apart[0])} in `ignore` or `label`."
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
