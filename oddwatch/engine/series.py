"""The readings and bands of an entity that was replayed in memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from oddwatch.detect.tuning import LONGEST_GAP
from oddwatch.engine.entity import Entity, Stretch
from oddwatch.series.banded import Banded, band_rows, join_banded
from oddwatch.series.values import Part, Series, join_series


def replayed_series(monitor: str, entities: Sequence[Entity]) -> Iterator[Part]:
    """In the order of `oddwatch series`."""
    return (Part(monitor, one.name, entity_series(one)) for one in sorted(entities, key=lambda one: one.name))


def entity_series(entity: Entity) -> Series:
    """In time order, with the same numbers as the store would give."""
    whole = join_series([*_parts(entity, entity.left_out), *_parts(entity, entity.stretches)])
    return whole[whole.times.argsort(kind="stable")]


def _parts(entity: Entity, stretches: list[Stretch]) -> Iterator[Series]:
    earlier: list[Banded] = []
    for stretch in stretches:
        band, positions = stretch.verdicts.band, np.arange(stretch.position, stretch.end)
        names = tuple(sorted({*stretch.rows.names, *(band.names if band else ())}))
        own = band_rows(names, positions, [stretch.rows], [band], entity.stream.policy.is_counter).banded
        both = join_banded([*earlier, own])
        yield both.series(np.arange(len(both) - len(own), len(both)))
        earlier = [both[-LONGEST_GAP:]]
