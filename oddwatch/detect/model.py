"""An entity's model: everything that a refit learns, and its stored form."""

import sys
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import NamedTuple

import numpy as np

from oddwatch.detect import tuning
from oddwatch.detect.expected.band import Expectation, Memory
from oddwatch.detect.expected.profiles import Cycle, Profile, Profiles
from oddwatch.detect.expected.readings import Last
from oddwatch.detect.packing import pack, unpack
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Bools, Floats, Ints, Lasting, interned
from oddwatch.detect.scoring.scorer import Scorer
from oddwatch.detect.stacking import Record, record_size

FORMAT = 2


@dataclass(frozen=True, eq=False)
class Parameters:
    """The arrays of one model, or of many."""

    step: Ints
    counters: Bools  # features that the config lists as counters; these are shown as rates
    growth: Floats  # 1 for a feature that accumulates, -1 for one that drains, or 0
    rate_gap: Floats  # a longer wait for a value gives no rate
    unsigned: Bools  # features that were never negative
    stillness: Floats  # the repeats at which a feature is frozen
    absence: Floats  # the empty rows at which it is missing
    swings: Floats  # the rows on one side at which a sawtooth has stopped
    expectation: Expectation
    scorer: Scorer

    @property
    def gauges(self) -> Bools:
        """The features that are judged by their rates, but shown as they were read."""
        return np.asarray((self.growth != 0) & ~self.counters)


@dataclass(frozen=True, eq=False)
class Carry:
    """What scoring carries from one row to the next."""

    last: Last
    memory: Memory
    evidence: Floats
    absent: Floats
    stays: Floats


@dataclass(frozen=True)
class Origin:
    """What a model was fitted on."""

    rows: int
    length: int  # rows that the window spanned, those thinned out included
    end: int  # the position of its last row
    step: int
    accepted: tuple[Lasting, ...]  # incidents whose rows count as normal
    sparse: tuple[str, ...]  # features that have long had too few values to be modelled
    labels: tuple[str, ...]  # the labels seen, at most MOST_REGIMES + 1 of them
    regimes: tuple[str, ...]  # the labels that became regimes
    settings: str
    timezone: str
    churn: bool  # features come and go, so a new one is no reason for an early refit

    @cached_property
    def patience(self) -> int:
        return patience(self.step, self.length)


def patience(step: int, length: int) -> int:
    """The rows after which a lasting change is accepted. They are fewer while the history is short."""
    return max(tuning.LASTING_ROWS, min(tuning.PATIENCE // step, length // 2))


def settings_of(policy: Policy) -> str:
    """The settings that a model depends on. When they change, it is out of date."""
    rates = (policy.false_alarm_rate, policy.false_incident_every, policy.alert_on)
    return repr(
        (*rates, policy.window, policy.timezone, sorted(policy.counters), policy.selection, policy.seed)
    )


@dataclass(frozen=True)
class _Outline:
    names: tuple[str, ...]
    origin: Origin
    limit: float
    page_at: float
    layouts: tuple[str, str]  # of the parameters and the carry, whose data come first
    profiles: list[list[tuple[Cycle, list[int]]]]  # by kind, each with its features; their values follow


class Model(NamedTuple):
    names: tuple[str, ...]
    origin: Origin
    limit: float  # the chi2 above which a row is an anomaly
    page_at: float  # the chi2 at which an incident opens at once
    parameters: Record
    profiles: Profiles
    carry: Record  # after the last row that it was fitted on or has scored

    def with_carry(self, carry: Record) -> Model:
        return Model(*self[:-1], carry)

    def to_bytes(self) -> bytes:
        profiles = [[(one.cycle, one.features.tolist()) for one in kind] for kind in self.profiles]
        layouts = self.parameters.layout, self.carry.layout
        outline = _Outline(self.names, self.origin, self.limit, self.page_at, layouts, profiles)
        values = (one.values.astype("<f4").tobytes() for kind in self.profiles for one in kind)
        return pack(FORMAT, outline, [self.parameters.data, self.carry.data, *values])

    @classmethod
    def from_bytes(cls, data: bytes) -> Model:
        outline, rest = unpack(FORMAT, _Outline, data)
        read = BytesIO(rest).read

        def profile(cycle: Cycle, features: list[int]) -> Profile:
            values = np.frombuffer(read(4 * len(features) * cycle.slots * (1 + cycle.weekend)), "<f4")
            return Profile(cycle, np.array(features), values.reshape(len(features), -1))

        parameters, carry = (
            Record(sys.intern(layout), read(record_size(layout))) for layout in outline.layouts
        )
        profiles = Profiles(*(tuple(profile(*one) for one in kind) for kind in outline.profiles))
        names = interned(outline.names)
        return cls(names, outline.origin, outline.limit, outline.page_at, parameters, profiles, carry)
