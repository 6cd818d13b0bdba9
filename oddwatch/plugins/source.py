"""What a source is, and what it hands to the daemon."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

from oddwatch.plugins import options
from oddwatch.plugins.patterns import short_names

BATCH_ROWS = 5_000
"""About how many rows a batch should hold at most."""

LATE_SHARE = 0.1
"""A log, whose rows keep their order, has at most this share of late rows. Other files are sorted by time."""

WITHHELD = "(not kept, since it may hold a column in `ignore`)"
"""A bad row's text, where the ignored columns cannot be told from the rest."""


class Row(NamedTuple):
    """Values measured together.

    Numbers are features; None and NaN are empty cells. Text serves the monitor's `by` and `label`.
    """

    time: datetime  # with a time zone
    values: Mapping[str, float | str | None]


class BadRow(NamedTuple):
    """Input that could not be read as a row. The daemon counts it and keeps it."""

    text: str
    reason: str


@dataclass(frozen=True)
class Batch:
    """Rows that are stored together with the cursor that follows them."""

    rows: Sequence[Row] = ()
    cursor: Any = None  # any JSON value; None leaves the stored cursor as it is
    more: bool = False  # more rows are waiting: read again at once
    bad: Sequence[BadRow] = ()
    joined: int = 0  # good records merged into another's row; counted when judging if most input is bad
    # What the source knows of its features. `disk` stands for `disk{mount=/}` too. The daemon keeps both.
    units: Mapping[str, str] = field(default_factory=dict)  # of the values as they are in `rows`
    counters: Collection[str] = ()  # running totals, which are watched as rates


class SourceError(Exception):
    """The source cannot be read just now. The message tells the user why, and what to do."""


class Pivot(NamedTuple):
    """The columns of a long table."""

    names: str
    values: str


@dataclass(frozen=True)
class Context:
    """What a source may want to know of its monitor."""

    monitor: str = "monitor"
    timezone: tzinfo = UTC  # for times that carry no offset
    by: tuple[str, ...] = ()
    label: str | None = None
    ignore: Set[str] = frozenset()  # `name in ignore` also tries the globs
    once: bool = False  # the process ends when nothing is waiting, so nothing more will be written
    trial: bool = False  # `check` or `backtest`: nothing is stored, so leave no trace and disturb no daemon
    wake: Callable[[], None] = lambda: None  # asks for a `read` now; safe from any thread
    now: Callable[[], datetime] = field(default=partial(datetime.now, UTC))
    log: logging.Logger = field(default=logging.getLogger("oddwatch.source"))
    # Called within `read` by a source that replies to senders. Gives the rows to be refused, by index.
    screen: Callable[[Sequence[Row]], Mapping[int, BadRow]] = lambda rows: {}
    pivot: Pivot | None = None
    wants: Callable[[str], bool] = lambda feature: True  # False if `only` or `ignore` would drop it unused
    wants_some: Callable[[str], bool] = lambda name: True  # the same, for a name before its tags are known
    states: frozenset[str] = frozenset()  # the names that `only_when` reads
    backtest: bool = False  # a trial that reads all of the history, and never calls `ack`

    @property
    def one_read(self) -> bool:
        """`oddwatch check` reads only once, so that read should have rows to show."""
        return self.trial and not self.backtest

    def is_state(self, feature: str) -> bool:
        """Whether `only_when` or `label` reads it."""
        return any(name in self.states or name == self.label for name in (feature, *short_names(feature)))

    @cached_property
    def text_columns(self) -> frozenset[str]:
        """The columns that stay text even where they look like numbers."""
        return frozenset(filter(None, (*self.by, self.label, self.pivot and self.pivot.names)))


class Source(ABC):
    """Yields a monitor's rows. The daemon calls every method from one thread of the source's own."""

    Options: ClassVar[type[options.Options]] = options.Options

    poll: ClassVar[float] = 10.0
    """Seconds between reads, unless the monitor sets `poll`."""

    features: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Defaults for the monitor's `features`, from a source that knows what it measures."""

    has_history: ClassVar[bool | None] = None
    """Whether `backtest` may read it from its start, with no `ack`. By default, if it defines no `ack`."""

    app: Any = None
    """An ASGI application, for a source that is pushed to. It is served at /push/<monitor>."""

    def __init__(self, options: Any, context: Context) -> None:
        self.options = options
        self.context = context

    @classmethod
    def defaults(cls, options: Any) -> Mapping[str, Any]:
        """Settings for the monitor, such as `by`, where the config does not give them."""
        return {"features": cls.features}

    @abstractmethod
    def read(self, cursor: Any) -> Batch:
        """The rows after `cursor`, which is that of the last stored batch, or None at first.

        Return an empty batch rather than wait for rows. After an exception the daemon calls again.
        """

    def ack(self) -> None:  # noqa: B027
        """The last batch is stored. No `read` comes between a batch and its `ack`."""

    def close(self) -> None:  # noqa: B027
        """Close connections. A batch that got no `ack` may not have been stored."""
