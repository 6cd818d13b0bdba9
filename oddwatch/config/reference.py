"""Describes the config's keys and the plugins' options, from their own declarations."""

import json
from collections.abc import Iterator
from datetime import timedelta
from inspect import getdoc
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from oddwatch.clock import format_duration
from oddwatch.config.settings import FeatureSettings, MonitorSettings, PivotSettings, Settings
from oddwatch.plugins import Source
from oddwatch.plugins.registry import Registry


class Key(NamedTuple):
    name: str
    default: str  # as TOML; "required", or empty where it is simply unset
    meaning: str


class Entry(NamedTuple):
    kind: str
    name: str
    summary: str
    keys: list[Key]


def plugin_entries(registry: Registry) -> Iterator[Entry]:
    plugins: dict[str, dict[str, Any]] = {"source": registry.sources, "sink": registry.sinks}
    for kind, known in plugins.items():
        for name, cls in sorted(known.items()):
            summary = _one_line((getdoc(cls) or "").partition("\n\n")[0]) if cls.__doc__ else ""
            if issubclass(cls, Source):
                summary += f" Polled every {format_duration(cls.poll)} by default."
            yield Entry(kind, name, summary.strip(), _keys(cls.Options))


def markdown(registry: Registry) -> str:
    sections = [
        ("Top level", "", _keys(Settings)),
        ("`[monitors.NAME]`", "", _keys(MonitorSettings)),
        ("`[monitors.NAME.pivot]`", "", _keys(PivotSettings)),
        ("`[monitors.NAME.features.FEATURE]`", "", _keys(FeatureSettings)),
        *((f"{e.kind.title()} `{e.name}`", e.summary, e.keys) for e in plugin_entries(registry)),
    ]
    parts = ["# Config reference", "Generated from the code by `oddwatch plugins --reference`."]
    for title, summary, keys in sections:
        parts += [f"## {title}", summary, _table(keys)]
    return "\n\n".join(filter(None, parts))


def _table(keys: list[Key]) -> str:
    lines = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
    for name, default, meaning in keys:
        cells = f"`{name}`", default if default in ("", "required") else f"`{default}`", meaning
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines) if keys else ""


def _keys(model: type[BaseModel]) -> list[Key]:
    return [
        Key(field.alias or name, _default(field), _meaning(field))
        for name, field in model.model_fields.items()
    ]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, timedelta):
        value = format_duration(value.total_seconds())
    if isinstance(value, SecretStr):  # a default is public, since it is in the code
        value = value.get_secret_value()
    return "" if value in (None, (), [], {}) else json.dumps(to_jsonable_python(value, fallback=str))


def _meaning(field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [
        json.dumps(choice) for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)
    ]
    return _one_line((field.description or "") + (f" One of {', '.join(choices)}." if choices else ""))


def _one_line(text: str) -> str:
    return " ".join(text.split())
