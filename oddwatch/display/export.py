"""Incidents, verdicts and models as CSV or JSON, a piece at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import orjson
from pydantic import BaseModel

from oddwatch.clock import iso
from oddwatch.display.escaping import spreadsheet_safe
from oddwatch.records import Incident, Verdict, entity_name

INCIDENT_COLUMNS = (
    *("id", "monitor", "entity", "kind", "start", "end", "reason"),
    *("chi2", "p_value", "features", "looks_like", "detail", "label"),
)
MODEL_COLUMNS = (
    "id",
    "monitor",
    "entity",
    "current",
    "stored",
    "window_start",
    "window_end",
    "rows",
    "limit",
)


def incidents_csv(incidents: Iterable[Incident], further: Sequence[str] = ()) -> Iterator[str]:
    columns = *INCIDENT_COLUMNS, *further

    def cells(incident: Incident) -> list[Any]:
        values = incident.model_dump(mode="json") | {"entity": entity_name(incident.entity)}
        for name in ("monitor", "entity", "looks_like", "detail", "label"):
            values[name] = spreadsheet_safe(values.get(name) or "")
        values["features"] = _names(incident.features)
        return [values[column] for column in columns]

    return _csv(columns, map(cells, incidents))


def verdicts_csv(verdicts: Iterable[Verdict]) -> Iterator[str]:
    def cells(verdict: Verdict) -> list[Any]:
        time, chi2, p_value, anomaly, incident, features, monitor, entity, envelope, page_at, kind = verdict
        names = [_names(features) if features else "", spreadsheet_safe(monitor), spreadsheet_safe(entity)]
        limits = _limit(envelope), _limit(page_at)
        return [iso(time), _number(chi2), _number(p_value), int(anomaly), incident, *names, *limits, kind]

    return _csv(Verdict._fields, map(cells, verdicts))


def models_csv(models: Iterable[BaseModel]) -> Iterator[str]:
    def cells(model: BaseModel) -> list[Any]:
        values = model.model_dump(mode="json")
        values |= {name: spreadsheet_safe(values[name]) for name in ("monitor", "entity")}
        values["current"] = int(values["current"])
        return [values[column] for column in MODEL_COLUMNS]

    return _csv(MODEL_COLUMNS, map(cells, models))


def as_json(records: Iterable[BaseModel | Verdict]) -> Iterator[str]:
    """One array, with a record on each line."""
    yield "["
    for count, record in enumerate(records):
        fields = record._asdict() if isinstance(record, Verdict) else record.model_dump(mode="json")
        yield (",\n" if count else "\n") + orjson.dumps(fields, option=orjson.OPT_UTC_Z).decode()
    yield "\n]\n"


def _names(features: Sequence[str]) -> str:
    # Escape each name, since some spreadsheets start a new cell at a semicolon.
    return ";".join(map(spreadsheet_safe, features))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.7g}"


_limit = lru_cache(32_768)(_number)  # many rows share a model


def _csv(header: Sequence[str], lines: Iterator[list[Any]]) -> Iterator[str]:
    chunk: list[Any] = [header]
    while chunk:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(chunk)
        yield text.getvalue()
        chunk = list(islice(lines, 1000))
