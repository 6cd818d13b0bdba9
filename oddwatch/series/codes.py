"""Bands as small whole numbers, which are right to a hundredth of the band's width, and those as bytes.

A cell has four codes. The first holds its step, a power of two, and the flags RATE and NO_RATE. The
others count steps: from 0 to the expected value, from there down to `low`, and from there up to `high`.
A cell that has no band has a step of 0.
"""

from collections.abc import Iterator, Sequence

import cramjam
import numpy as np
import orjson

from oddwatch.detect.rows import Bools, Floats, Ints
from oddwatch.detect.stacking import alike

Names = tuple[str, ...]

STEPS = 112  # in a band's width, at least. With under twice as many, each side fits a byte.
RATE, NO_RATE = 1, 2  # the cell is a counter's; and its rate is not known
BIAS = 1100  # makes the exponent of every float positive

# For each step, the power of ten to round to, as two exact factors. It is an eighth of the step at most.
_POWERS = np.floor((np.arange(2 * BIAS) - BIAS - 3) * np.log10(2))
_TIMES, _OVER = (10.0 ** (sign * _POWERS).clip(0, 22) for sign in (-1, 1))


def quantise(band: Floats, flags: Ints) -> Ints:
    """Expected, low and high as codes."""
    known = np.isfinite(band).all(axis=0)
    expected, low, high = band if known.all() else np.where(known, band, 0)
    exponent = np.frexp(np.maximum((high - low) / STEPS, np.abs(expected) * 2.0**-52))[1] - 1
    steps = np.rint(np.ldexp([expected, expected - low, high - expected], -exponent))
    return np.concatenate([[4 * known * (exponent + BIAS) + flags], steps.astype(np.int64)])


def restore(codes: Ints) -> Floats:
    """Expected, low and high, without digits that mean nothing."""
    step, (expected, below, above) = codes[0] >> 2, codes[1:]
    band = np.ldexp([expected, expected - below, expected + above], (step - BIAS).astype(np.int32))
    times, over = _TIMES[step], _OVER[step]
    short = np.rint(band * times / over) * over / times + 0.0
    band = np.where((below + above >= STEPS - 1) & (_POWERS[step] >= -22), short, band)
    return np.asarray(np.where(step > 0, band, np.nan))


def is_rate(codes: Ints) -> Bools:
    return np.asarray(codes[0] & RATE, bool)


def pack_rows(codes: Ints) -> list[bytes]:
    """Each row by itself. The high bytes come last, where their zeros can be left off."""
    parts = codes[0].astype("<u2"), codes[2].astype("u1"), codes[3].astype("u1"), _folded(codes[1])
    table = np.concatenate([_planes(part.T) for part in parts], axis=1)
    data, size = table.tobytes(), table.shape[1]
    return [data[row * size : (row + 1) * size].rstrip(b"\0") for row in range(len(table))]


def unpack_rows(packed: Sequence[bytes], width: int) -> Ints:
    data = b"".join([one.ljust(12 * width, b"\0") for one in packed])
    table = np.frombuffer(data, "u1").reshape(len(packed), 12 * width)
    step, below, above, expected = np.split(table, [2 * width, 3 * width, 4 * width], axis=1)
    return np.array([_numbers(step, "<u2"), _unfolded(_numbers(expected, "<u8")), below, above]).mT


def pack_blocks(names: Names, blocks: Ints) -> list[bytes]:
    """Each of blocks x kinds x features x rows, with the names. Changes from row to row compress well."""
    heading = orjson.dumps([names, blocks.shape[1:]]) + b"\n"
    planes = _planes(_folded(np.diff(blocks, prepend=0)).reshape(len(blocks), blocks[0].size))
    return [bytes(cramjam.zstd.compress(heading + one.tobytes(), level=3)) for one in planes]


def unpack_blocks(packed: Sequence[bytes]) -> Iterator[tuple[list[int], Names, Ints]]:
    """The blocks that have the same names together, each group with its indices in `packed`."""
    parts = [bytes(cramjam.zstd.decompress(one)).split(b"\n", 1) for one in packed]
    for same in alike(heading for heading, _ in parts):
        names, shape = orjson.loads(parts[same[0]][0])
        data = np.frombuffer(b"".join([parts[i][1] for i in same]), "u1")
        changes = _unfolded(_numbers(data.reshape(len(same), len(data) // len(same)), "<u8"))
        yield same, tuple(names), changes.reshape(len(same), *shape).cumsum(axis=-1)


def _folded(numbers: Ints) -> Ints:
    """0, -1, 1, -2 as 0, 1, 2, 3, so that a small negative number has no high bytes either."""
    return np.asarray((numbers << 1) ^ (numbers >> 63), "<i8")


def _unfolded(numbers: Ints) -> Ints:
    return np.asarray((numbers >> 1) ^ -(numbers & 1)).view(np.int64)


def _planes(table: Ints) -> Ints:
    """For each line, the first bytes of all its numbers, then the second bytes, and so on."""
    split = np.ascontiguousarray(table).view("u1").reshape(*table.shape, table.itemsize)
    return split.mT.reshape(len(table), table.shape[1] * table.itemsize)


def _numbers(planes: Ints, kind: str) -> Ints:
    size = np.dtype(kind).itemsize
    return np.ascontiguousarray(planes.reshape(len(planes), size, planes.shape[1] // size).mT).view(kind)[
        ..., 0
    ]
