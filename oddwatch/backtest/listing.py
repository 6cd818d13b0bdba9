"""Turns each monitor's results into one list of incidents, and counts how each config did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from oddwatch.backtest.matching import match, span_of
from oddwatch.backtest.request import Request
from oddwatch.backtest.result import Result
from oddwatch.engine.replay import Replay
from oddwatch.records import Incident, StoredIncident, entity_name
from oddwatch.store.read.filters import is_entity
from oddwatch.store.write.feedback import FALSE_ALARM


class ComparedIncident(StoredIncident):
    change: Literal["same", "added", "dropped"]
    """What the second config does to it."""


@dataclass
class Score:
    """How one config did."""

    incidents: int = 0
    caught: int = 0  # of the incidents that were marked real
    missed: list[int] = field(default_factory=list)  # their stored ids
    paged_again: list[int] = field(default_factory=list)  # of those that were marked as false alarms
    quiet: int = 0


class Listing:
    def __init__(self, configs: int, request: Request) -> None:
        self.incidents: list[StoredIncident] = []
        self.scores = [Score() for _ in range(configs)]
        self.replays: list[Replay] = []  # under the last config, with the ids of `incidents`
        self.unjudged = 0  # marked incidents whose rows were not replayed
        self._request = request
        self._ids = 0  # given out so far

    @property
    def changes(self) -> Counter[str]:
        return Counter(one.change for one in self.incidents if isinstance(one, ComparedIncident))

    def add(self, results: Sequence[Result | None], marked: Sequence[StoredIncident]) -> None:
        """One monitor's result under each config. None stands for a config that lacks the monitor."""
        name = next(result.monitor.name for result in results if result)
        replays = [result.replay(self._ids + 1) if result else Replay(name, []) for result in results]
        self._ids += len(replays[0].incidents)
        if len(replays) == 2:
            replays[1] = self._numbered_like(*replays)
        wanted = [one for one in marked if self._wanted(one)]
        judged = [one for one in wanted if any(result and result.covers(one) for result in results)]
        self.unjudged += len(wanted) - len(judged)

        labelled = [self._judge(*each, marked, judged) for each in zip(replays, self.scores, strict=True)]
        # An incident that both configs open is listed if either's lies in the range, so neither loses it.
        shown = {one.id for replay in replays for one in replay.incidents if self._in_range(one)}
        lists = [{one.id: one for one in some if one.id in shown} for some in labelled]
        for score, own in zip(self.scores, lists, strict=True):
            score.incidents += len(own)
        self.incidents += _compared(*lists) if len(lists) == 2 else lists[0].values()
        self.incidents.sort(key=lambda one: (one.start, one.id))
        if results[-1]:
            ids = {key: own for key, own in replays[-1].incident_ids.items() if own in shown}
            self.replays.append(replace(replays[-1], incidents=list(lists[-1].values()), incident_ids=ids))

    def _numbered_like(self, first: Replay, second: Replay) -> Replay:
        """The second's incidents get the ids of their matches in the first, or else new ones."""
        ids = {own: other.id for own, other in match(second.incidents, first.incidents).items()}
        for one in second.incidents:
            if one.id not in ids:
                ids[one.id] = self._ids = self._ids + 1
        return replace(
            second,
            incidents=[one.model_copy(update={"id": ids[one.id]}) for one in second.incidents],
            incident_ids={key: ids[own] for key, own in second.incident_ids.items()},
        )

    def _judge(
        self, replay: Replay, score: Score, marked: Sequence[StoredIncident], judged: Sequence[StoredIncident]
    ) -> list[StoredIncident]:
        """Count the marked incidents that came again. Returns the replay's, with the labels of those."""
        again = match(marked, replay.incidents)
        for one in judged:
            if one.label != FALSE_ALARM:
                score.caught += one.id in again
                score.missed += [] if one.id in again else [one.id]
            elif one.id in again:
                score.paged_again.append(one.id)
            else:
                score.quiet += 1
        labels = {again[one.id].id: one.label for one in marked if one.id in again}
        return [StoredIncident(**dict(one), label=labels.get(one.id)) for one in replay.incidents]

    def _wanted(self, one: Incident) -> bool:
        return self._in_range(one) and is_entity(self._request.entity, entity_name(one.entity), one.entity)

    def _in_range(self, incident: Incident) -> bool:
        """As in history, an incident lies in the range if any part of it does."""
        start, end = span_of(incident)
        return start < self._request.until and end >= self._request.since


def _compared(first: dict[int, StoredIncident], second: dict[int, StoredIncident]) -> list[ComparedIncident]:
    return [
        *(
            ComparedIncident(**dict(one), change="same" if i in second else "dropped")
            for i, one in first.items()
        ),
        *(ComparedIncident(**dict(one), change="added") for i, one in second.items() if i not in first),
    ]
