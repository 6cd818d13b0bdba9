"""What a monitor's source has said of its features: their units, and which are counters."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice

from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.policy import Policy
from oddwatch.engine.intake import is_valid_name
from oddwatch.plugins import Batch
from oddwatch.plugins.units import shown_unit
from oddwatch.store.database import storable

MAX_DECLARED = 20_000
MAX_UNIT = 30


@dataclass
class Declared:
    units: dict[str, str] = field(default_factory=dict)
    counters: dict[str, None] = field(default_factory=dict)

    def update(self, batch: Batch, settings: MonitorSettings) -> bool:
        """Returns whether the batch said anything new."""
        units = {name: unit for name, unit in batch.units.items() if self.units.get(name) != unit}
        units = {name: storable(str(unit)[:MAX_UNIT]) for name, unit in units.items() if is_valid_name(name)}
        counters = [name for name in batch.counters if name not in self.counters and is_valid_name(name)]
        self.units.update({name: unit for name, unit in units.items() if name not in settings.derive})
        self.counters.update(dict.fromkeys(counters))
        for known in (self.units, self.counters):
            for name in list(islice(known, max(len(known) - MAX_DECLARED, 0))):
                del known[name]
        return bool(counters or units.keys() - settings.derive.keys())

    def added_to(self, policy: Policy) -> Policy:
        """The policy with these counters, and those that are declared later."""
        return replace(policy, declared=self.counters)

    def unit_for(self, policy: Policy) -> Callable[[str], str | None]:
        """Gives the unit of a feature's values in blame, where a counter's are per second."""
        return lambda feature: shown_unit(self.units, feature, policy.is_counter(feature))
