"""Incidents and verdicts as people and programs see them: in history, over HTTP and in notifications."""

from collections.abc import Mapping
from datetime import datetime
from math import isfinite
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, computed_field

_ESCAPED = str.maketrans({"\\": "\\\\", ",": "\\,"})

Kind = Literal["anomaly", "missing", "silence", "broken", "trial"]
DETECTED = "anomaly", "missing"  # the kinds that come from verdicts: an entity may have several open
Reason = Literal["recovered", "accepted", "gone", "removed"]


def _finite(value: float | None) -> float | None:
    return value if value is not None and isfinite(value) else None


Reading = Annotated[float | None, AfterValidator(_finite)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    def keys(self) -> list[str]:
        return [*type(self).model_fields, *type(self).model_computed_fields]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self.keys()]

    def __len__(self) -> int:
        return len(self.keys())

    def __contains__(self, key: object) -> bool:
        return key in vars(self) or key in type(self).model_computed_fields

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self else default


# pandas names a frame's columns only if its rows are mappings. Inheriting would change how pydantic
# iterates over a record, and `Mapping.values` would clash with a field of that name.
Mapping.register(Record)


class Blame(Record):
    """One feature's part in an incident, in its own units (per second for a counter)."""

    feature: str
    seen: Reading
    expected: Reading
    share: float
    low: Reading = None
    """The usual range is from `low` to `high`."""
    high: Reading = None
    time: datetime | None = None
    """Of the row that these numbers are from."""
    unit: str | None = None
    """As the source or the feature's name gives it, such as `W` or `B/s`."""
    long_run: Reading = None
    """Its level in the long run. It is given where the band has followed the feature far from there."""
    frozen: bool = False
    """It stands still, or is a sawtooth that no longer turns. So `seen` may well lie in the usual range."""


class Incident(Record):
    """A stretch of odd rows, features that are missing, a silence, or a monitor that cannot do its work."""

    id: int
    monitor: str
    entity: dict[str, str] = {}
    """The values of the monitor's `by` columns."""
    kind: Kind = "anomaly"
    start: datetime
    end: datetime | None = None
    reason: Reason | None = None
    """Why it ended: things recovered, a new level became normal, or its entity or its monitor went."""
    chi2: float | None = None
    """At the oddest row so far, as is `p_value`."""
    p_value: float | None = None
    blame: tuple[Blame, ...] = ()
    """Most blamed first, each at its most extreme reading. For `missing`, the features that stopped."""
    detail: str | None = None
    """What is wrong, in words, for the kinds that have no blame."""
    looks_like: str | None = None
    """The name that an operator gave to earlier incidents like this one."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def features(self) -> list[str]:
        return [part.feature for part in self.blame]


class StoredIncident(Incident):
    """An incident in history, with what became of it."""

    label: str | None = None
    """The operator's feedback: the name of a real incident, or "false alarm"."""
    excused: bool = False
    """Earlier feedback kept it from paging."""
    model: int | None = None
    """The model that opened it."""


class Verdict(NamedTuple):
    """What a model made of one row. The scores and their limits are None during warm-up."""

    time: datetime
    chi2: float | None
    p_value: float | None
    anomaly: bool
    incident: int | None
    features: tuple[str, ...]  # most blamed first
    monitor: str
    entity: str
    # New fields go last, since a program may take the others by position.
    envelope: float | None = None  # the row is an anomaly when its chi2 is above this
    page_at: float | None = None  # the chi2 at which an incident opens at once
    kind: Kind | None = None  # of `incident`, which is the newest that is open


def entity_name(labels: Mapping[str, str]) -> str:
    """As in "disk=sda,host=web1". Escaping keeps different labels from sharing a name."""
    return ",".join(key + "=" + value.translate(_ESCAPED) for key, value in sorted(labels.items()))
