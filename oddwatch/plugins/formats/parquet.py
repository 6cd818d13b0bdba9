"""Reads records from Parquet files."""

from collections.abc import Iterator, Set
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from oddwatch.plugins import BATCH_ROWS, SourceError
from oddwatch.plugins.formats.chunk import Cells, Chunk, Place, Table, distinct_names
from oddwatch.plugins.formats.stream import Stream

_BATCH_CELLS = 250_000


class Parquet:
    """Keeps its iterator between reads, because Parquet cannot seek into the middle of a row group."""

    def __init__(self, stream: Stream, ignore: Set[str]) -> None:
        self._stream, self._ignore = stream, ignore
        self._batches: Iterator[Any] = iter(())
        self._offset: int | None = None
        self._total = 0

    def read(self, place: Place) -> Chunk:
        """The next rows. Moves `place` past them."""
        try:
            if place.offset != self._offset:
                self._batches = self._from(place.offset)
            if (batch := next(self._batches, None)) is None:
                return Chunk()
            table = pa.Table.from_batches([batch])
            while any(map(pa.types.is_struct, table.schema.types)):
                for at, name in enumerate(table.column_names):
                    if name in self._ignore:  # flattening would rename its fields past `ignore`
                        table = table.set_column(at, name, pa.nulls(len(table)))
                table = table.flatten()
            # pandas stores its index last. Move it first, where an unnamed column counts as an index.
            index = [at for at, name in enumerate(table.column_names) if name.startswith("__index_level_")]
            table = table.select(index + [at for at in range(table.num_columns) if at not in index])
            columns = [_cells(column.combine_chunks()) for column in table.columns]
        except (pa.ArrowException, OSError) as error:
            self._offset = None
            raise SourceError(f"its Parquet data is damaged or not yet complete ({error})") from error
        first = place.offset + 1
        self._offset = place.line = place.offset = place.offset + len(table)
        found = Table(distinct_names(table.column_names), range(first, place.offset + 1), columns)
        return Chunk(
            [found],
            text=lambda line: ",".join(str(cell) for _, cell in found.without(frozenset(), line - first)),
            more=place.offset < self._total,
        )

    def _from(self, skip: int) -> Iterator[Any]:
        file = parquet.ParquetFile(self._stream.file)
        self._total = file.metadata.num_rows
        size = max(min(BATCH_ROWS, _BATCH_CELLS // max(file.metadata.num_columns, 1)), 1)
        for group in range(file.num_row_groups):
            if skip >= (rows := file.metadata.row_group(group).num_rows):
                skip -= rows
                continue
            for batch in file.iter_batches(size, row_groups=[group], use_threads=False):
                if skip < len(batch):
                    yield batch.slice(skip)
                skip = max(skip - len(batch), 0)


def _cells(column: Any) -> Cells:
    kind = column.type
    if pa.types.is_timestamp(kind):  # as text, since Python has no nanoseconds
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False).cast(pa.string())
    if pa.types.is_duration(kind):
        ticks = column.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_pylist()
        return [None if tick is None else tick / 1e6 for tick in ticks]
    if pa.types.is_temporal(kind):
        return column.cast(pa.string())
    if pa.types.is_binary(kind):  # older writers store text as binary
        return [cell.decode(errors="replace") if cell else None for cell in column.to_pylist()]
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    return column if pa.types.is_floating(kind) or pa.types.is_integer(kind) else column.to_pylist()
