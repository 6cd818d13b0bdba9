"""What all of a daemon's monitors share."""

from collections.abc import Callable
from dataclasses import dataclass

from oddwatch.clock import Clock
from oddwatch.config.secrets import Secrets
from oddwatch.engine.pool import Pool
from oddwatch.store.database import Database


@dataclass
class Shared:
    daemon_id: str
    database: Database
    pool: Pool
    clock: Clock
    secrets: Secrets
    once: bool
    wake: Callable[[str], None]  # runs the job of that name now
    wake_sinks: Callable[[], None]
