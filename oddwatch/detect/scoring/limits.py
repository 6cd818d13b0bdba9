"""How far rows usually go, and how far one must go to be worth a page. Both come from blocks' peaks."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import SECOND
from oddwatch.detect.rows import Floats


def _peaks(sizes: Floats, step: int) -> Floats:
    count = sizes.shape[1]
    rows = max(1, min(tuning.BLOCK_ROWS, tuning.BLOCK // step, count // tuning.BLOCKS))
    return np.asarray(np.fmax.reduce(sizes[:, count % rows :].reshape(len(sizes), -1, rows), axis=2))


def reach(sizes: Floats, step: int) -> Floats:
    """What each feature reaches every few blocks. This allows it its usual spikes."""
    return robust.fill(robust.quantiles(_peaks(sizes, step), tuning.REACH_SHARE)[0], 0)


def page_distance(distances: Floats, step: int, every: float) -> float:
    """`distances` are held out, with NaN for a fault. `every` is `false_incident_every`, in seconds."""
    usual = robust.median(distances).item()
    peaks = _peaks(np.sqrt((distances - usual).clip(0))[None], step)[0]
    peaks = np.sort(peaks[~np.isnan(peaks)])
    # The next after those that may have been faults, of which there are at most a quarter.
    recurring = peaks[-1 - min(tuning.RECURRENCES, len(peaks) // 4)]
    middle, upper = robust.quantiles(peaks, 0.5, 0.85)[:, 0]
    # Plain noise has much the same peak in every block, and needs less room than a restless system.
    beyond = np.clip(
        middle + tuning.PAGE_OVER_SCATTER * (upper - middle), *np.multiply(tuning.PAGE_OVER_USUAL, middle)
    )
    size = max(beyond, tuning.PAGE_OVER_RECURRING * recurring, tuning.LEAST_PAGE)
    # The largest of n squared deviations grows as log n. Those margins hold for a week of minutes.
    rarity = np.log(max(2, every / min(step / SECOND, 60))) / np.log(7 * 24 * 60)
    return usual + float(rarity * size**2 * (1 + tuning.YOUTH / np.count_nonzero(distances >= 0)))
