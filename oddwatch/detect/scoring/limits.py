"""How far rows usually go, and how far one must go to be worth a page. Both come from blocks' peaks."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import SECOND
from oddwatch.detect.rows import Floats


def _peaks(sizes: Floats, step: int) -> Floats:
    count = sizes.shape[1]
    rows = max(1, min(tuning.BLOCK_ROWS, tuning.BLOCK // step, count // tuning.BLOCKS))
    return np.asarray(np.fmax.reduce(sizes[:, count % rows :].reshape(len(sizes), -1, rows), axis=2))


def reach(sizes: Floats, step: int, floor: float) -> Floats:
    """What each feature reaches every few blocks. This allows it its usual spikes."""
    peaks = _peaks(sizes, step)[:, :-1]  # a fault that has yet to page may have begun in the last
    often = max(1 - tuning.REPEATS / peaks.shape[1], tuning.REACH_SHARE)
    middle, upper, recurring, top = np.fmax(robust.quantiles(peaks, 0.5, tuning.REACH_SHARE, often, 1), floor)
    scatter, spikes = np.minimum(upper / middle, tuning.MARGIN), np.minimum(top / upper, tuning.MOST_SPIKES)
    return np.asarray(np.maximum(upper * scatter * spikes**tuning.FAMILIAR, tuning.RECURRING * recurring))


def page_distance(distances: Floats, step: int, every: float) -> float:
    """`distances` are held out, with NaN for a fault. `every` is `false_incident_every`, in seconds."""
    usual = robust.median(distances).item()
    peaks = _peaks((distances - usual).clip(0)[None], step)[0]
    middle, upper = robust.quantiles(peaks, 0.5, tuning.PAGE_SHARE)[:, 0] + 1e-9
    # Plain noise has much the same peak in every block, and needs less room than a restless system.
    size = max(middle * np.clip((upper / middle) ** 2, *tuning.PAGE_OVER_USUAL), tuning.LEAST_PAGE)
    # The largest of n squared deviations grows as log n. Those margins hold for a week of minutes.
    rarity = np.log(max(2, every / min(step / SECOND, 60))) / np.log(7 * 24 * 60)
    return usual + float(size * rarity * ((1 + (tuning.YOUTH * tuning.PY + tuning.YD * 86400e6 / step) / np.count_nonzero(distances >= 0))) ** 0.5)
