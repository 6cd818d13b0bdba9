"""Keeps apart the series of one entity's senders, under names that outlast their restarts.

An entity's first sender adds nothing to names. Another adds the labels in which it differs from the first.
Senders that differ only in what a restart changes, such as a random id, are numbered, and a new one takes
the number of one that has stopped.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import orjson

from oddwatch.plugins import Context
from oddwatch.plugins.formats.messages import suffix
from oddwatch.plugins.formats.series import IDENTITY, Labels, Origin, Values, digest, with_labels
from oddwatch.plugins.sources._joining import MAX_ENTITIES

MAX_LABELS = 80
"""How many characters a sender may add to a name. Longer labels are replaced by their digest."""

MAX_SENDERS = 5_000
"""How many senders of one entity are remembered."""

LONGEST_INTERVAL = 600 * 10**6

Piece = tuple[int, Values]


@dataclass
class _Run:
    id: str
    interval: int
    last: int | None = None  # the time of its latest values; unknown after oddwatch has restarted


@dataclass
class _Sender:
    labels: Labels
    runs: list[_Run] = field(default_factory=list)  # by number


class Senders:
    def __init__(self, context: Context, wait: int, known: str = "{}", held: str = "{}") -> None:
        self._context, self._wait = context, wait
        self._entities = OrderedDict[str, dict[str, _Sender]]()  # the first sender of each comes first
        for entity, senders in orjson.loads(known).items():
            for labels, ids in senders:
                labels = {name: value for name, value in labels.items() if name not in context.ignore}
                sender = _Sender(labels, [_Run(id, 2 * wait) for id in ids])
                self._entities.setdefault(entity, {}).setdefault(suffix(labels), sender)
        self._known: str | None = known
        # A new run's values wait here until it is clear whether the run before it has stopped.
        self._held: dict[str, tuple[int, list[Piece]]] = {
            origin: (0, pieces) for origin, pieces in orjson.loads(held).items()
        }

    def add(self, origin: str, piece: Piece, clock: int) -> None:
        self._held.setdefault(origin, (clock, []))[1].append(piece)

    def take(self, clock: int, everything: bool) -> Iterator[Piece]:
        """The pieces whose names are settled, with their entity's labels among the values."""
        new = []
        for text, (_, pieces) in list(self._held.items()):
            pieces.sort(key=itemgetter(0))
            origin = Origin.of(text)
            sender, first = self._sender(origin)
            ids = [run.id for run in sender.runs]
            if origin.run in ids:
                yield from self._release(text, origin, sender, first, ids.index(origin.run))
            else:
                new.append((pieces[0][0], text, origin, sender, first))
        for start, text, origin, sender, first in sorted(new, key=itemgetter(0)):
            since, pieces = self._held[text]
            now = None if everything else pieces[-1][0] + clock - since
            if (number := self._number(sender.runs, start, now)) is not None:
                sender.runs[number : number + 1] = [_Run(origin.run, 2 * self._wait)]
                self._known = None
                yield from self._release(text, origin, sender, first, number)

    def state(self) -> dict[str, Any]:
        """The arguments that restore it. They are text, which costs a cursor less than lists do."""
        if self._known is None:
            known = {
                entity: [[each.labels, [run.id for run in each.runs]] for each in senders.values()]
                for entity, senders in self._entities.items()
            }
            self._known = orjson.dumps(known).decode()
        held = {origin: pieces for origin, (_, pieces) in self._held.items()}
        return {"known": self._known, "held": orjson.dumps(held).decode()}

    def _sender(self, origin: Origin) -> tuple[_Sender, _Sender]:
        """The origin's sender, and the first sender of its entity."""
        entity = suffix({name: origin.texts.get(name, "") for name in self._context.by})
        senders = self._entities.setdefault(entity, {})
        self._entities.move_to_end(entity)
        if len(self._entities) > MAX_ENTITIES:
            self._entities.popitem(last=False)
        if len(senders) > MAX_SENDERS:
            del senders[list(senders)[1]]
        sender = senders.setdefault(suffix(origin.hidden), _Sender(origin.hidden))
        return sender, next(iter(senders.values()))

    def _number(self, runs: list[_Run], start: int, now: int | None) -> int | None:
        """The number for a run whose values begin at `start`, or None while that is in doubt."""
        for number, run in enumerate(runs):
            run.last = start - 1 if run.last is None else run.last
            if run.last < start:  # else the two have run side by side
                stopped = now is None or now - run.last > max(self._wait, 1.5 * run.interval)
                return number if stopped else None
        return len(runs)

    def _release(
        self, text: str, origin: Origin, sender: _Sender, first: _Sender, number: int
    ) -> Iterator[Piece]:
        pieces, run = self._held.pop(text)[1], sender.runs[number]
        if run.last is not None:  # one export in quick succession, as at a flush, only halves the interval
            run.interval = min(max(pieces[0][0] - run.last, run.interval // 2), LONGEST_INTERVAL)
        run.last = pieces[-1][0]
        labels = _added_labels(sender.labels, first.labels, number)
        for time, values in pieces:
            if labels:
                values = {with_labels(feature, labels): value for feature, value in values.items()}
            yield time, {**origin.texts, **values}


def _added_labels(own: Labels, first: Labels, number: int) -> tuple[tuple[str, str], ...]:
    labels = {name: own.get(name, "") for name in {*own, *first} if own.get(name) != first.get(name)}
    if len(whole := suffix(labels)) > MAX_LABELS or "\0" in whole:
        labels = {name: labels[name][:20] for name in IDENTITY if labels.get(name, "\0").isprintable()}
        labels = dict(list(labels.items())[:2], id=digest(whole.encode())[:8])
    if number:
        labels["sender"] = str(number + 1)
    return tuple(labels.items())
