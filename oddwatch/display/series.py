"""Readings and their bands as CSV or JSON, a piece at a time. There are too many to make a record of each."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import orjson

from oddwatch.clock import iso, to_datetime
from oddwatch.display.escaping import spreadsheet_safe
from oddwatch.series.values import Line, Part, Series

LINES = 50_000  # in one piece


def series_csv(parts: Iterable[Part]) -> Iterator[str]:
    yield ",".join(Line._fields) + "\n"
    for times, names, values in _pieces(parts, _csv_names):
        numbers = _dumped(values.T)[2:-2].replace("null", "").split("],[")
        yield "".join(
            [f"{time},{name},{own}\n" for time, name, own in zip(times, names, numbers, strict=True)]
        )


def series_json(parts: Iterable[Part]) -> Iterator[str]:
    """One array, with a record on each line."""
    start = "[\n"
    for times, names, values in _pieces(parts, _json_names):
        columns = (_dumped(column)[1:-1].split(",") for column in values)
        yield start + ",\n".join(
            [
                f'{{"time":"{time}",{name},"seen":{seen},"expected":{expected},"low":{low},"high":{high}}}'
                for time, name, seen, expected, low, high in zip(times, names, *columns, strict=True)
            ]
        )
        start = ",\n"
    yield "[\n]\n" if start == "[\n" else "\n]\n"


def _pieces(
    parts: Iterable[Part], spell: Callable[[str, str, str], str]
) -> Iterator[tuple[list[str], list[str], np.ndarray]]:
    """Each cell's time and names as text, and the numbers."""
    for monitor, entity, whole in parts:
        names = np.array([spell(monitor, entity, name) for name in whole.names], object)
        for start in range(0, len(whole), LINES):
            series = whole[start : start + LINES]
            yield _times(series), names[series.features].tolist(), series.values


def _times(series: Series) -> list[str]:
    times, which = np.unique(series.times, return_inverse=True)
    return list(np.array([iso(to_datetime(time)) for time in times.tolist()], object)[which])


def _dumped(values: np.ndarray) -> str:
    return orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _csv_names(*names: str) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(spreadsheet_safe, names))
    return text.getvalue().removesuffix("\r\n")


def _json_names(monitor: str, entity: str, feature: str) -> str:
    return orjson.dumps({"monitor": monitor, "entity": entity, "feature": feature})[1:-1].decode()
