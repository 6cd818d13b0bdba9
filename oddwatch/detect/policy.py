"""The settings of a monitor that bear on detection. Durations are in seconds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

DAY = 86_400.0


@dataclass(frozen=True)
class FeatureRule:
    """Which changes of one feature are worth a page."""

    direction: Literal["both", "up", "down"] = "both"
    min_change: float = 0.0


@dataclass(frozen=True)
class Policy:
    false_alarm_rate: float = 0.001
    false_incident_every: float = 7 * DAY
    alert_on: Literal["incidents", "rows"] = "incidents"
    refit: float = DAY
    window: float = 35 * DAY
    timezone: str = "UTC"
    counters: tuple[str, ...] = ()  # names or globs
    declared: Collection[str] = ()  # further counters, which the source names as it reads
    stops: bool = False  # rows are left out while a machine stands still
    features: Mapping[str, FeatureRule] = field(default_factory=dict)
    selection: Literal["rule", "likelihood"] = "rule"
    seed: int = 0

    def is_counter(self, feature: str) -> bool:
        return bool(self.counters or self.declared) and any(
            name in self.declared or any(name == one or fnmatchcase(name, one) for one in self.counters)
            for name in {feature, _untagged(feature)}
        )

    def rule_for(self, feature: str) -> FeatureRule | None:
        return self.features.get(feature) or self.features.get(_untagged(feature))


def _untagged(feature: str) -> str:
    """A setting for `disk` also holds for `disk{mount=/var}`."""
    return feature.partition("{")[0]
