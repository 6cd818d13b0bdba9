"""Chooses what a long chart reads: the largest blocks of extremes that are short enough, and other rows."""

from collections.abc import Iterator

from sqlalchemy import Boolean, Connection, bindparam, case, select

from oddwatch.series.extremes import as_series
from oddwatch.series.values import Series
from oddwatch.store.blocks import BLOCK, FAN, block_of, block_start
from oddwatch.store.read.filters import Found, ids
from oddwatch.store.read.timeline import choose
from oddwatch.store.tables import entities, extremes, rows
from oddwatch.store.write.rows import FIRST_LEFT_OUT

FEWEST_BLOCKS = 100  # a block serves if this many of its length fit into the range
MOST_ROWS = 16_384  # read where no block serves
PACKED_BYTES = 500_000  # of extremes, unpacked at a time

Span = tuple[int, int]  # of positions, without its end

_extreme, _ITS = extremes.c, rows.c.entity_id == bindparam("entity")
_FIRST, _LAST = (bindparam(name, type_=rows.c.time.type) for name in ("first", "last"))
_LENGTH = _extreme.last_time - _extreme.first_time
_OUTSIDE = (_extreme.last_time < _FIRST) | (_extreme.first_time > _LAST)
_FITS = (_extreme.first_time >= _FIRST) & (_extreme.last_time <= _LAST) & (bindparam("longest") >= _LENGTH)
_SETTLED = (
    select(_extreme.block, _LENGTH.label("length"), case((~_OUTSIDE, _extreme.cells)).label("cells"))
    .where(_extreme.entity_id == bindparam("entity"), _extreme.size == bindparam("size"))
    .where(_extreme.block.between(bindparam("low"), bindparam("high")))
    .where(_FITS | _OUTSIDE | bindparam("any", type_=Boolean))
    .order_by(_extreme.block)
)
_ROWS = (
    select(rows.c.position, rows.c.time)
    .where(_ITS, rows.c.position >= bindparam("start"), rows.c.position < bindparam("end"))
    .limit(bindparam("most"))
)


class Cover:
    def __init__(self, connection: Connection, entity_id: int, first: int, last: int) -> None:
        """`first` and `last` are times, and both lie in the range."""
        self._connection, self._entity, self._first, self._last = connection, entity_id, first, last
        self._blocks: list[Found] = []
        self.positions: list[int] = []  # of the rows to read
        counts = select(*entities.c["row_count", "left_out"]).where(entities.c.id == entity_id)
        found = connection.execute(counts).one()
        starts = (block_start(entity_id, block_of(entity_id, at)) for at in (0, FIRST_LEFT_OUT))
        spans = list(zip(starts, (found.row_count, FIRST_LEFT_OUT + found.left_out), strict=True))

        longest = (last - first) // FEWEST_BLOCKS
        gaps = self._cover(spans, longest)
        # Most of the range may be empty, as when one row is dated years back.
        if (
            self._blocks
            and (filled := sum(one.length for one in self._blocks) // FEWEST_BLOCKS) < longest // FAN
        ):
            self._blocks = []
            gaps = self._cover(spans, filled)
        if crowded := self._take_rows(gaps):
            # Late rows make blocks long, but each cell of a block has its own time.
            self._take_rows(self._cover(crowded, None))
            self._take_oddest_rows()

    def series(self) -> Iterator[Series]:
        """The blocks' cells. Some may lie outside the range."""
        packed = [one.cells for one in self._blocks]
        count = PACKED_BYTES // max(map(len, packed), default=1) + 1
        for start in range(0, len(packed), count):
            yield from as_series(packed[start : start + count])

    def _cover(self, spans: list[Span], longest: int | None) -> list[Span]:
        """Take blocks that are no longer than this, or else a few hundred of any length. Returns the gaps."""
        gaps: list[Span] = []
        for start, end in spans:
            size, most = BLOCK, (end - start) // (FEWEST_BLOCKS if longest is None else 1)
            while FAN * size <= most:
                size *= FAN
            gaps += self._split(start, end, size, longest)
        return gaps

    def _split(self, start: int, end: int, size: int, longest: int | None) -> Iterator[Span]:
        if start >= end or size < BLOCK:
            yield from [(start, end)] if start < end else []
            return
        entity = self._entity
        asked = {"entity": entity, "size": size, "first": self._first, "last": self._last}
        asked |= {"low": block_of(entity, start - 1, size) + 1, "high": block_of(entity, end, size) - 1}
        asked |= {"longest": longest or 0, "any": longest is None}
        for found in self._connection.execute(_SETTLED, asked).all() if end - start >= size else ():
            yield from self._split(start, block_start(entity, found.block, size), size // FAN, longest)
            self._blocks += [found] if found.cells else []
            start = block_start(entity, found.block + 1, size)
        yield from self._split(start, end, size // FAN, longest)

    def _take_rows(self, gaps: list[Span]) -> list[Span]:
        """Returns the gaps that have too many."""
        left, crowded = MOST_ROWS, []
        for start, end in sorted(gaps, key=lambda gap: gap[1] - gap[0]):
            asked = {"entity": self._entity, "start": start, "end": end, "most": left + 1}
            if len(own := self._connection.execute(_ROWS, asked).all()) > left:
                crowded.append((start, end))
            else:
                self.positions += [position for position, time in own if self._first <= time <= self._last]
                left -= len(own)
        return crowded

    def _take_oddest_rows(self) -> None:
        """The rows of the score's chart. They are all that there is to go by where 0.1.0 stored no blocks."""
        times, _ = choose(self._connection, self._entity, self._first, self._last)
        oddest = select(rows.c.position).where(_ITS, rows.c.time.in_(ids(times)))
        self.positions += self._connection.scalars(oddest, {"entity": self._entity})
