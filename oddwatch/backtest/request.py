"""What the user has asked to replay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from oddwatch.detect.policy import Policy
from oddwatch.engine.replay import Replayer
from oddwatch.store.read.filters import is_entity


@dataclass(frozen=True)
class Request:
    since: int
    until: int
    monitor: str | None
    entity: str | None
    origin: Literal["store", "source"] | None  # None: the store, where its rows will do
    report: bool  # its charts need every row, with its band
    progress: Callable[[int], None]
    other_entities: set[str] = field(default_factory=set)  # those that `entity` has turned away

    def replayer(self, policy: Policy) -> Replayer:
        return Replayer(policy, self.progress, keep_rows=self.report, bands=self.report)

    def wants(self, name: str, labels: Mapping[str, str]) -> bool:
        if not (wanted := is_entity(self.entity, name, labels)):
            self.other_entities.add(name)
        return wanted
