"""The Python API for what a daemon has stored. The daemon need not be running."""

import os
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from oddwatch.clock import Clock, parse_duration, to_datetime
from oddwatch.config.file import parse_store_url, store_url
from oddwatch.errors import OddwatchError
from oddwatch.records import StoredIncident, Verdict
from oddwatch.store.database import Database
from oddwatch.store.read import paging, status
from oddwatch.store.read.filters import Filters, When, moment, span
from oddwatch.store.read.incidents import find_incident, find_incidents, find_similar
from oddwatch.store.read.models import ModelVersion, find_model, find_models
from oddwatch.store.read.status import Status
from oddwatch.store.read.verdicts import find_verdicts
from oddwatch.store.write import feedback
from oddwatch.store.write.feedback import Feedback

# These load numpy. Annotations quote them, or `inspect.signature` would fail on the missing names.
if TYPE_CHECKING:
    from oddwatch.series.values import Line
    from oddwatch.store.read.timeline import Timeline


class History:
    """Incidents, verdicts, models and feedback.

    `source` is the path of a config file, or a store's URL. None stands for the built-in config, which
    watches this machine. Whatever the caller can put right raises `oddwatch.errors.OddwatchError`.

        with History("oddwatch.toml") as history:
            for incident in history.incidents(since="7d", feature="temperature"):
                print(incident.start, incident.features)
    """

    def __init__(self, source: str | os.PathLike[str] | Database | None) -> None:
        self._borrowed = isinstance(source, Database)
        self._database = source if isinstance(source, Database) else _open(source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._borrowed:
            self._database.close()

    def incidents(
        self, *, newest_first: bool = False, limit: int | None = None, **filters: Unpack[Filters]
    ) -> Iterator[StoredIncident]:
        """By their start, read as they are needed."""
        found = find_incidents(self._database, filters, newest_first, page=_page(limit))
        return (incident for _, incident in islice(found, limit))

    def verdicts(
        self, *, newest_first: bool = False, limit: int | None = None, **filters: Unpack[Filters]
    ) -> Iterator[Verdict]:
        """One for each stored row, in time order, read as they are needed."""
        found = find_verdicts(self._database, filters, newest_first, page=_page(limit))
        return (verdict for _, verdict in islice(found, limit))

    def series(
        self,
        monitor: str,
        entity: str | None = None,
        features: Sequence[str] | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> Iterator["Line"]:  # noqa: UP037
        """A line for each row and feature, with what was expected: an entity at a time, in time order."""
        from oddwatch.series.values import lines  # here, because it loads numpy
        from oddwatch.store.read.series import find_series

        filters: Filters = {"monitor": monitor, "entity": entity, "since": since, "until": until}
        wanted = [features] if isinstance(features, str) else list(features or ())
        return lines(find_series(self._database, filters, wanted))

    def incident(self, incident: int) -> StoredIncident:
        return find_incident(self._database, incident)

    def similar(self, incident: int) -> list[StoredIncident]:
        """Up to five earlier incidents of its monitor, the most alike first."""
        return find_similar(self._database, self.incident(incident))

    def timeline(
        self,
        monitor: str,
        entity: str | None = None,
        *,
        since: When | None = None,
        until: When | None = None,
        features: Sequence[str] = (),
    ) -> "Timeline":  # noqa: UP037
        """About 600 of the entity's rows: the oddest of each stretch, so that no spike is lost."""
        from oddwatch.store.read.timeline import timeline  # here, because it loads numpy

        return timeline(self._database, monitor, entity, *span(since, until, Clock().now()), features)

    def status(self, monitor: str | None = None) -> Status:
        return status.status(self._database, monitor)

    def models(
        self, monitor: str | None = None, entity: str | None = None, *, limit: int | None = None
    ) -> Iterator[ModelVersion]:
        """Newest first."""
        return (model for _, model in islice(find_models(self._database, monitor, entity), limit))

    def model(self, model: int) -> ModelVersion:
        return find_model(self._database, model)

    def feedback(
        self, monitor: str | None = None, incident: int | None = None, *, everything: bool = False
    ) -> list[Feedback]:
        """The feedback in force, oldest first. `everything` adds what has expired or been undone."""
        return feedback.listed(self._database, monitor, incident, everything=everything)

    def false_alarm(self, incident: int) -> Feedback:
        """Its rows join normal, and the same pattern does not page again."""
        return feedback.false_alarm(self._database, incident)

    def real(self, incident: int, name: str) -> Feedback:
        """Its rows stay out of refits, and later incidents can be said to look like `name`."""
        return feedback.real(self._database, incident, name)

    def new_normal(self, monitor: str, since: When, entity: str | None = None) -> Feedback:
        """Relearn from the rows since then."""
        time = to_datetime(moment(since, Clock().now(), "since"))
        return feedback.new_normal(self._database, monitor, time, entity)

    def silence(self, monitor: str, duration: timedelta | str, entity: str | None = None) -> Feedback:
        """Announce no new incident for this long. Verdicts and incidents are still stored."""
        return feedback.silence(self._database, monitor, _seconds(duration), entity)

    def rollback(self, model: int, duration: timedelta | str | None = None) -> Feedback:
        """Return the model's entity to it, and hold off refits: for a week, unless `duration` is given."""
        seconds = feedback.HOLD_SECONDS if duration is None else _seconds(duration)
        return feedback.rollback(self._database, model, seconds)

    def undo(self, feedback_id: int) -> Feedback:
        return feedback.undo(self._database, feedback_id)


def _open(source: str | os.PathLike[str] | None) -> Database:
    if isinstance(source, str) and "://" in source:
        try:
            url = parse_store_url(source, Path.cwd())
        except ValueError as error:
            raise OddwatchError(f"not the URL of a store: {error}") from None
    else:
        url = store_url(None if source is None else Path(source).expanduser())
    database = Database(url)
    try:
        database.check()
    except OddwatchError:
        database.close()
        raise
    return database


def _page(limit: int | None) -> int:
    return min(limit or paging.PAGE, paging.PAGE)


def _seconds(duration: timedelta | str) -> float:
    try:
        return duration.total_seconds() if isinstance(duration, timedelta) else parse_duration(duration)
    except ValueError as error:
        raise OddwatchError(f"duration: {error}") from None
