"""The unit in which a feature's numbers are shown."""

import re
from collections.abc import Mapping

from oddwatch.plugins.patterns import untagged
from oddwatch.plugins.sources._metric_units import per_second, unit_of


def shown_unit(declared: Mapping[str, str], feature: str, rate: bool) -> str | None:
    """If the source has declared none, the last words of the feature's name may give one."""
    name = untagged(feature)
    unit = declared.get(feature) or declared.get(name) or unit_of(re.sub(r"[ .]", "_", name.lower()))
    return per_second(unit) if rate else unit or None
