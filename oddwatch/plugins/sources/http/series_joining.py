"""Joins the samples of remote write and OTLP into rows.

Each series arrives in time order, but shards may be hundreds of scrapes apart. So a row is finished once
every series of its entity has reached its time.
"""

from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice, takewhile
from operator import attrgetter, itemgetter
from typing import Any

import cramjam
import orjson

from oddwatch.clock import to_micros
from oddwatch.plugins import BadRow, Context, Row
from oddwatch.plugins.formats.messages import MessageOptions
from oddwatch.plugins.formats.series import CLASH, Samples, Values
from oddwatch.plugins.patterns import untagged
from oddwatch.plugins.sources._joining import Entity, Joiner, Waiting
from oddwatch.plugins.sources.http.senders import Senders

MAX_HELD = 600_000
"""The most values that may wait. By default, all of Prometheus's shards together queue no more."""

MAX_TOTALS = 10_000
"""For how many histograms of one entity the latest count and sum are kept."""

MAX_MARKS, STORED_MARKS = 100_000, 1_000
"""How many requests and pieces are recognised if they come again, and how many requests after a restart."""


class SeriesJoiner(Joiner):
    def __init__(self, options: MessageOptions, context: Context, state: dict[str, Any]) -> None:
        super().__init__(options, context)
        self._clock, self._read_at = 0, to_micros(context.now())
        self._senders = Senders(context, self._wait, **state.get("senders", {}))
        self._marks = dict.fromkeys(state.get("marks", "").split())
        self._pieces: dict[int, None] = {}  # hashes, for a sender whose requests overlap
        self._counters: set[str] = set()
        self._clashes: list[BadRow] = []
        for packed in state.get("held", ()):
            time, reach, values = orjson.loads(bytes(cramjam.zstd.decompress(b64decode(packed))))
            entity = self._entity(self._key(values))
            entity.waiting.append(Waiting(time, 0, reach, values, has_new=True, packed=packed))
            self._note(entity, time, values)

    def read(self, requests: Iterable[Samples], everything: bool) -> tuple[list[Row], list[BadRow]]:
        """Take in the requests. Gives the finished rows in time order, and the values that clashed."""
        self._tick()
        for samples in requests:
            if _is_new(samples.mark, self._marks):
                self._counters |= samples.counters
                for (origin, time), values in samples.pieces.items():
                    # As text, since the numbers -1 and -2 have the same hash.
                    if _is_new(hash((origin, time, orjson.dumps(values))), self._pieces):
                        self._senders.add(origin, (time, values), self._clock)
        touched = {}
        for time, values in sorted(self._senders.take(self._clock, everything), key=itemgetter(0)):
            key = self._key(values)
            touched[key] = entity = self._entity(key)
            self._add(entity, time, values)
        for entity in touched.values():
            self._release_complete(entity)
        self._release_overdue(everything)
        clashes, self._clashes = self._clashes, []
        return self._finished(), clashes

    def state(self) -> dict[str, Any]:
        """For the cursor. Every batch writes it, so a row is packed once and kept until it changes."""
        rows = [row for entity in self._active.values() for row in entity.waiting]
        for row in rows:
            if not row.packed:
                packed = cramjam.zstd.compress(orjson.dumps([row.time, row.reach, row.values]), level=1)
                row.packed = b64encode(packed).decode()
        marks = list(islice(reversed(self._marks), STORED_MARKS))
        held = [row.packed for row in rows]
        return {"held": held, "senders": self._senders.state(), "marks": " ".join(reversed(marks))}

    def _tick(self) -> None:
        """Time in which nothing was read, as in an outage of the store, hardly counts as waiting."""
        before, self._read_at = self._read_at, to_micros(self._context.now())
        self._clock += min(abs(self._read_at - before), self._wait // 3)

    def _now(self) -> int:
        return self._clock

    def _add(self, entity: Entity, time: int, values: Values) -> None:
        if None in values.values():  # a series that is stale or has no value is not waited for
            for name in [name for name, value in values.items() if value is None]:
                del values[name]
                entity.usual.pop(name, None)
        self._drop_repeats(entity, time, values)
        if features := values.keys() - self._text:
            has_new = not entity.usual.keys() >= features
            row = self._place(entity, time, values, timed=True)
            row.has_new, row.packed = row.has_new or has_new, ""
            self._joined += len(features) - 1  # each sample is a record

    def _drop_repeats(self, entity: Entity, time: int, values: Values) -> None:
        """A feature has one value for one time. Another value is another series under the same name."""
        at, label = bisect_left(entity.waiting, time, key=attrgetter("time")), self._context.label or ""
        for row in (entity.latest, *entity.waiting[at : at + 1]):
            if row and row.time == time and row.values.get(label) == values.get(label):
                for name in sorted((values.keys() & row.values.keys()) - self._text):
                    if values.pop(name) != row.values[name]:
                        self._clashes.append(BadRow(name, CLASH))

    def _make_room(self, entity: Entity) -> None:
        """Any number of one entity's rows may wait."""

    def _release_complete(self, entity: Entity) -> None:
        """A row that brings a new series has to wait, since another shard may bring more."""
        if entity.waiting and not entity.waiting[0].has_new:
            reached = min(map(itemgetter(1), entity.usual.values()), default=entity.waiting[-1].time)
            usual = entity.usual.keys()

            def is_complete(row: Waiting) -> bool:
                return not row.has_new and (row.time <= reached or row.values.keys() >= usual)

            self._release(entity, len(list(takewhile(is_complete, entity.waiting))))

    def _release_overdue(self, everything: bool) -> None:
        rows = [row for entity in self._active.values() for row in entity.waiting]
        excess = sum([len(row.values) for row in rows]) - MAX_HELD
        for row in sorted(rows, key=attrgetter("since", "time")) if excess > 0 else ():
            row.since = self._clock - self._wait
            if (excess := excess - len(row.values)) <= 0:
                break
        limit = self._clock if everything else self._clock - self._wait
        for entity in self._active.values():
            if due := [count for count, row in enumerate(entity.waiting, 1) if row.since <= limit]:
                last = entity.waiting[due[-1] - 1]
                self._release(entity, due[-1])
                # The series that have not come by now are no longer waited for.
                entity.usual = {
                    n: at for n, at in entity.usual.items() if at[1] >= last.time or n in last.values
                }
                self._release_complete(entity)

    def _release(self, entity: Entity, count: int) -> None:
        for row in entity.waiting[:count]:
            self._add_means(entity, row.values)
            entity.latest = row
        super()._release(entity, count)

    def _add_means(self, entity: Entity, values: dict[str, Any]) -> None:
        """For each histogram and summary, the mean of what it has observed since the row before."""
        if len(entity.totals) > MAX_TOTALS:
            entity.totals.clear()
        for metric, total, count, mean in list(filter(None, map(_histogram, values))):
            if metric in self._counters and count in values:
                now = values[total], values[count]
                before, entity.totals[total] = entity.totals.get(total, now), now
                if now[1] > before[1] and now[0] >= before[0]:  # else nothing was observed, or it was reset
                    values.setdefault(mean, (now[0] - before[0]) / (now[1] - before[1]))


def _is_new(mark: Any, seen: dict[Any, None]) -> bool:
    """Adds it to `seen`, and forgets the oldest."""
    if mark in seen:
        return False
    if len(seen) >= 1.1 * MAX_MARKS:
        for old in list(seen)[:-MAX_MARKS]:
            del seen[old]
    seen[mark] = None
    return True


@lru_cache(100_000)
def _histogram(feature: str) -> tuple[str, str, str, str] | None:
    """For a histogram's sum: its metric, and the features of its sum, count and mean."""
    if not (metric := untagged(feature)).endswith("_sum"):
        return None
    stem, labels = metric.removesuffix("_sum"), feature.removeprefix(metric)
    return metric, feature, f"{stem}_count{labels}", f"{stem}_mean{labels}"
