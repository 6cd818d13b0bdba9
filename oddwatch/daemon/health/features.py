"""The Prometheus metrics at /metrics/features: each feature's latest reading, its band and its age.

A fleet has a million such lines, which prometheus_client would take many seconds to write.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import orjson

from oddwatch.clock import SECOND
from oddwatch.records import entity_name
from oddwatch.store.read.latest import Latest

GAUGES = {
    "age_seconds": "How far the time of the feature's latest reading is behind now.",
    "seen": "The feature's latest reading; per second for a counter.",
    "expected": "What the model expected of that reading.",
    "low": "The lower edge of the usual range at that reading.",
    "high": "The upper edge of the usual range at that reading.",
}
_ESCAPED = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def feature_exposition(entities: Sequence[Latest], now: int) -> Iterator[str]:
    """A gauge at a time."""
    labels = [_labels(entity.monitor, entity.labels) for entity in entities]
    yield _heading("oddwatch_entity_info", "Always 1. It has the entity's name beside its labels.")
    yield "".join(
        f'oddwatch_entity_info{{{own},entity_name="{entity_name(entity.labels).translate(_ESCAPED)}"}} 1\n'
        for entity, own in zip(entities, labels, strict=True)
    )
    series = [
        f'{own},feature="{feature.translate(_ESCAPED)}"'
        for entity, own in zip(entities, labels, strict=True)
        for feature in entity.features
    ]
    numbers = np.concatenate([np.empty((5, 0)), *(entity.numbers for entity in entities)], axis=1)
    numbers[0] = (now - numbers[0]) / SECOND
    for (name, meaning), values in zip(GAUGES.items(), numbers, strict=True):
        gauge = f"oddwatch_feature_{name}"
        texts = orjson.dumps(values.tolist())[1:-1].decode().split(",")
        yield _heading(gauge, meaning)
        yield "".join(
            [f"{gauge}{{{own}}} {text}\n" for own, text in zip(series, texts, strict=False) if text != "null"]
        )


def _heading(gauge: str, meaning: str) -> str:
    return f"# HELP {gauge} {meaning}\n# TYPE {gauge} gauge\n"


def _labels(monitor: str, labels: Mapping[str, str]) -> str:
    """A column may have any name, but a label has only letters, digits and underscores, and comes once."""
    named = {"monitor": monitor}
    for column in sorted(labels, key=lambda column: (not column.isidentifier(), column)):
        name = re.sub(r"\W", "_", column, flags=re.ASCII)
        while (
            name in named or name in ("feature", "entity_name") or name[:1].isdigit() or name.startswith("__")
        ):
            name = f"exported_{name}"
        named[name] = labels[column]
    return ",".join(f'{name}="{value.translate(_ESCAPED)}"' for name, value in named.items())
