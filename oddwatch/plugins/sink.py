"""What a sink is, and what the daemon hands to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from oddwatch.plugins import options
from oddwatch.records import Incident


@dataclass(frozen=True)
class Notification:
    """The opening or resolution of an incident, or of several of one monitor's if the sink `groups`."""

    id: str  # the same on every retry
    key: str  # the same for an opening and for the resolutions of its incidents
    event: Literal["opened", "resolved"]
    incidents: tuple[Incident, ...]
    still_open: int = 0  # on a resolution: how many incidents under `key` are open yet
    public_url: str | None = None
    summary: bool = False  # its incidents were long over when their rows arrived

    @property
    def incident(self) -> Incident:
        return self.incidents[0]

    def link(self, incident: Incident) -> str | None:
        """The incident's page, if the config sets `public_url`."""
        if self.public_url is None:
            return None
        return self.public_url if incident.kind == "trial" else f"{self.public_url}/incidents/{incident.id}"


class SinkError(Exception):
    """A failed attempt. Any other exception from a sink counts as one worth retrying."""

    def __init__(self, message: str, *, retry: bool = True, after: float = 0.0) -> None:
        super().__init__(message)
        self.retry = retry  # False: this notification will never be accepted
        self.after = after  # seconds to wait before the next attempt


class Sink(ABC):
    """Takes notifications somewhere. The daemon calls every method from one thread of the sink's own."""

    Options: ClassVar[type[options.Options]] = options.Options

    groups: ClassVar[bool] = False
    """Set for sinks that people read: entities that fail together then come as one notification."""

    holds_alerts: ClassVar[bool] = True
    """The service keeps an alert open until it is resolved. If not, a summary needs no resolution."""

    pause: ClassVar[float] = 0.0
    """Seconds that the daemon leaves between two notifications."""

    repeats: ClassVar[bool] = False
    """Set if the service expires alerts that are not resent. The daemon calls `repeat` every minute."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def send(self, notification: Notification) -> None:
        """Try once, with a timeout. The daemon retries."""

    def repeat(self, notifications: Sequence[Notification]) -> None:
        """Send again the openings of open incidents, and the resolutions of the last five minutes."""
        for notification in notifications:
            self.send(notification)
