"""Tables of a value for each point of a cycle. They are too large to stack, so each entity keeps its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddwatch.detect.clock import DAY, WEEK
from oddwatch.detect.rows import Floats, Ints


class Cycle(NamedTuple):
    length: float
    slots: int
    shift: int  # puts the rows in the middle of their slots
    weekend: bool = False  # weekdays have one set of slots, and the weekend a second


class Profile(NamedTuple):
    cycle: Cycle
    features: Ints
    values: Floats  # features x slots


class Profiles(NamedTuple):
    """An entity's profiles. Those of one kind add up."""

    habits: tuple[Profile, ...] = ()  # added to the expected value
    edges: tuple[Profile, ...] = ()  # added to the spread, where being a slot early or late matters
    hours: tuple[Profile, ...] = ()  # the spread's factor by time of day, less 1


def by_the_clock(length: float) -> bool:
    return length in (DAY, WEEK)


def place(cycles: Sequence[Cycle], times: Ints, local: Ints) -> tuple[Ints, Ints]:
    """Cycles x rows: each row's turn of the cycle, and its slot."""
    length, slots, shift, weekend = np.array(cycles).T[..., None]
    moments = np.where((length == DAY) | (length == WEEK), local, times) + shift
    counted, slots = np.floor(moments * (slots / length)), slots.astype(np.int64)
    turn = np.floor(counted / slots).astype(np.int64)
    slot = counted.astype(np.int64) - turn * slots
    if weekend.any():
        slot += slots * ((weekend > 0) & ((turn + 3) % 7 >= 5))  # 1970 began on a Thursday
    return turn, slot


def look_up(profiles: Sequence[Sequence[Profile]], times: Ints, local: Ints, width: int) -> Floats:
    """Entities x features x rows: the sum of each entity's profiles. Without any, a zero for each."""
    owners = [entity for entity, own in enumerate(profiles) for _ in own]
    if not owners:
        return np.zeros((len(times), 1, 1), "f4")
    every = [profile for own in profiles for profile in own]
    slots = place([profile.cycle for profile in every], times[owners, 0], local[owners, 0])[1]
    found = np.zeros((len(times), width, times.shape[-1]), "f4")
    for entity, (_, features, values), slot in zip(owners, every, slots, strict=True):
        found[entity, slice(None) if len(features) == width else features] += values.take(slot, axis=1)
    return found
