"""The types that the `http` source shares with its routes in `routes.py`."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from oddwatch.plugins import Context
from oddwatch.plugins.formats.messages import Decoder, Payload


class Closed(Exception):
    """The source takes nothing more."""


class Full(Exception):
    """Too much is waiting for the store."""


@dataclass(eq=False)
class Push:
    """One request's payload, on its way to the store."""

    payload: Payload
    stored: Future[bool] = field(default_factory=Future)
    marks: list[str] = field(default_factory=list)  # a digest of each part, or "" for one without a time
    abandoned: bool = False


class PushQueue(Protocol):
    context: Context
    decoder: Decoder

    def submit(self, payload: Payload) -> Push: ...

    def abandon(self, push: Push) -> None: ...
