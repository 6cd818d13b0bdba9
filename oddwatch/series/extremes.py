"""A block of rows as three cells for each feature: its lowest, its highest and its oddest reading.

Charts of long ranges read these in place of the rows. Cells are kept as whole numbers, so that nothing is
rounded twice: the time, the bits of `seen`, and the four codes.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from oddwatch.detect.rows import Floats, Ints
from oddwatch.series.banded import under
from oddwatch.series.codes import is_rate, pack_blocks, restore, unpack_blocks
from oddwatch.series.values import Series, ranks

EMPTY = np.array([0, np.array(np.nan).view(np.int64), 0, 0, 0, 0]).reshape(6, 1, 1)  # a cell with nothing


def as_cells(times: Ints, seen: Floats, codes: Ints) -> Ints:
    """6 x features x rows."""
    return np.concatenate([[np.broadcast_to(times, seen.shape), seen.view(np.int64)], codes])


def extremes(blocks: Ints) -> Ints:
    """From blocks x 6 x features x cells, the three cells of each block and feature."""
    chosen = ranks(_values(blocks.swapaxes(0, 1))).argmax(axis=-1).transpose(1, 2, 0)
    return np.take_along_axis(blocks, chosen[:, None], axis=-1)


def merge(groups: Sequence[Sequence[bytes]]) -> list[bytes]:
    """The extremes of each group of packed extremes. The groups are equally long."""
    size, merged = len(groups[0]), []
    found = {
        at: (names, block)
        for same, names, blocks in unpack_blocks([one for group in groups for one in group])
        for at, block in zip(same, blocks, strict=True)
    }
    for start in range(0, len(found), size):
        parts = [found[start + at] for at in range(size)]
        names = tuple(sorted({name for own, _ in parts for name in own}))
        cells = np.concatenate([under(names, own, block - EMPTY, 0) + EMPTY for own, block in parts], axis=-1)
        merged += pack_blocks(names, extremes(cells[None]))
    return merged


def as_series(packed: Sequence[bytes]) -> Iterator[Series]:
    for _, names, blocks in unpack_blocks(packed):
        cells = np.concatenate(list(blocks), axis=-1)
        yield Series.of(names, cells[0], _values(cells), is_rate(cells[2:]))


def _values(cells: Ints) -> Floats:
    return np.concatenate([cells[1:2].view(float), restore(cells[2:])])
