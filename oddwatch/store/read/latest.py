"""Reads each feature's latest reading and band."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson
from sqlalchemy import Text, cast, select

from oddwatch.detect.rows import Floats
from oddwatch.store.database import Database
from oddwatch.store.read.filters import find_entities, ids
from oddwatch.store.tables import entities, feature_names, latest, monitors

_NAMES = (
    select(cast(feature_names.c.names, Text))
    .where(feature_names.c.entity_id == entities.c.id, feature_names.c.first_position >= 0)
    .order_by(feature_names.c.first_position.desc())
    .limit(1)
)
_LATEST = (
    select(monitors.c.name, entities.c.labels, _NAMES.scalar_subquery(), latest.c.numbers)
    .join_from(entities, monitors)
    .join(latest, latest.c.entity_id == entities.c.id)
    .where(~entities.c.gone)
)


class Latest(NamedTuple):
    monitor: str
    labels: dict[str, str]
    features: list[str]
    numbers: Floats  # time, seen, expected, low and high, x features; NaN where there is none


def load_latest(
    database: Database, owner: str, monitor: str | None, entity: str | None, keep: Callable[[str, str], bool]
) -> list[Latest]:
    """Of the present entities of the monitors that this daemon runs. `keep` takes a monitor and a feature."""
    query = _LATEST.where(monitors.c.owner == owner)
    with database.read() as connection:
        if monitor or entity:
            query = query.where(
                entities.c.id.in_(ids(one.id for one in find_entities(connection, monitor, entity)))
            )
        found = connection.execute(query).all()

    @cache
    def wanted(monitor: str, listed: str) -> tuple[list[str], list[int]]:
        places = {name: at for at, name in enumerate(orjson.loads(listed)) if keep(monitor, name)}
        return list(places), list(places.values())

    return [
        Latest(name, labels, names, np.frombuffer(numbers, "<f8").reshape(5, len(numbers) // 40)[:, places])
        for name, labels, listed, numbers in found
        for names, places in [wanted(name, listed)]
    ]
