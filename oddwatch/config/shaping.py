"""The settings that decide what a monitor's stored rows hold."""

from typing import Any, Self

from pydantic import BaseModel

from oddwatch.config.settings import MonitorSettings


class Shaping(BaseModel):
    """It is stored as JSON, so durations are in seconds."""

    by: tuple[str, ...] = ()
    max_entities: int = 0
    label: str | None = None
    pivot: tuple[str, str] | None = None
    every: float | None = None
    grid: dict[str, Any] = {}  # the further settings that `every` reads
    derive: tuple[tuple[str, str], ...] = ()
    only_when: str | None = None
    settle: float = 0.0
    only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: MonitorSettings) -> Self:
        silence = settings.silence.total_seconds() if settings.silence else None
        grid = {"counters": sorted(settings.counters), "silence": silence, "timezone": settings.timezone}
        return cls(
            by=tuple(sorted(settings.by)),
            max_entities=settings.max_entities,
            label=settings.label,
            pivot=settings.columns.pivot,
            every=settings.every.total_seconds() if settings.every else None,
            grid=grid if settings.every else {},
            derive=tuple(settings.derive.items()),
            only_when=settings.only_when,
            settle=settings.settle.total_seconds(),
            only=tuple(sorted(settings.only)),
            ignore=tuple(sorted(settings.ignore)),
        )
