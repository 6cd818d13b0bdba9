"""How far rows usually go, and how far one must go to be worth a page. Both come from blocks' peaks."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import SECOND
from oddwatch.detect.rows import Floats


def _block(count: int, step: int) -> int:
    return max(1, min(tuning.BLOCK_ROWS, tuning.BLOCK // step, count // tuning.BLOCKS))


def _peaks(sizes: Floats, step: int) -> Floats:
    count = sizes.shape[1]
    rows = _block(count, step)
    return np.asarray(np.fmax.reduce(sizes[:, count % rows :].reshape(len(sizes), -1, rows), axis=2))


def reach(sizes: Floats, step: int) -> Floats:
    """What each feature reaches every few blocks. This allows it its usual spikes."""
    peaks = _peaks(sizes, step)
    usual = robust.fill(robust.quantiles(peaks, tuning.REACH_SHARE)[0], 0)
    return np.maximum(usual, tuning.FK * _recurring(peaks))


def _recurring(peaks: Floats) -> Floats:
    """The size that has come often enough to be no news."""
    ordered = np.sort(robust.fill(peaks, 0), axis=1)
    return ordered[:, -min(tuning.PK, peaks.shape[1] // 4 + 1), None]


def page_distance(distances: Floats, step: int, every: float) -> float:
    """`distances` are held out, with NaN for a fault. `every` is the ceiling on false incidents, in seconds."""
    usual, count = float(robust.median(distances)[0]), len(distances)
    peaks = _peaks(np.sqrt((distances - usual).clip(0))[None], step)
    # The peak of more blocks lies further out. This is 1 for a week of whole blocks.
    rarity = (np.log(max(2, every / min(step / SECOND, 60))) / np.log(7 * 24 * 60)) ** tuning.RAR
    middle, upper = robust.quantiles(peaks[0], 0.5, tuning.UPPER)[:, 0]
    size = max(tuning.PAGE_A * middle, upper + tuning.PAGE_B * (upper - middle), tuning.PM * _recurring(peaks).item(), tuning.PAGE_FLOOR)
    return usual + float(rarity * size) ** 2 * (1 + tuning.PAGE_YOUTH / np.count_nonzero(distances >= 0))
