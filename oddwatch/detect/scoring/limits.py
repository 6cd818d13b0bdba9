"""How far something must go to be worth a page, from the furthest that it goes in each few hours."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import SECOND
from oddwatch.detect.rows import Floats


def block_size(count: int, step: int) -> int:
    return max(1, min(max(tuning.BLOCK // step, tuning.BLOCK_ROWS), count // tuning.BLOCKS))


def peaks(values: Floats, step: int, extreme: np.ufunc = np.fmax) -> Floats:
    count = values.shape[1]
    size = block_size(count, step)
    return np.asarray(extreme.reduce(values[:, count % size :].reshape(len(values), -1, size), axis=2))


def limit(maxima: Floats, count: int, step: int, every: float, a: float, b: float) -> Floats:
    middle, upper = robust.fill(robust.quantiles(maxima, 0.5, tuning.UPPER), 0)
    rarity = max(0.0, float(np.log(every * SECOND / (block_size(count, step) * step)) / np.log(28)))
    return np.maximum(middle * (1 + (a - 1) * rarity**tuning.RAR), upper + b * rarity**tuning.RAR * (upper - middle))
