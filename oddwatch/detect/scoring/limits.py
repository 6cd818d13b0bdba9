"""Each feature's usual peak, and the distance that pages. Both come from the peaks of blocks of rows."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY, SECOND
from oddwatch.detect.rows import Floats
from oddwatch.detect.training import Training


def _peaks(sizes: Floats, step: int) -> Floats:
    count = sizes.shape[-1]
    rows = max(1, min(tuning.BLOCK_ROWS, tuning.BLOCK // step, count // tuning.BLOCKS))
    return np.asarray(np.fmax.reduce(sizes[..., count % rows :].reshape(*sizes.shape[:2], -1, rows), axis=-1))


def reach(sizes: Floats, step: int, floor: float) -> Floats:
    """How far each feature goes when nothing is wrong. This allows it its usual spikes."""
    peaks = _peaks(sizes, step)[..., :-1]  # the last block may hold a fault that has not paged yet
    often = max(1 - tuning.RECURRENCES / max(1, peaks.shape[-1] - 1), 0.5)
    found = robust.quantiles(peaks, 0.5, min(tuning.REACH_SHARE, often), often, 1)
    middle, upper, recurring, top = np.fmax(found, floor)
    # Allow more where the peaks vary widely, and where there has been a larger spike before.
    scatter = np.minimum(upper / middle, tuning.MARGIN)
    familiar = np.minimum(top / upper, tuning.WILDEST) ** tuning.FAMILIAR
    return np.asarray((upper * scatter * familiar).clip(tuning.RECURRING * recurring, top))


def moving_together(points: Floats) -> Floats:
    """About how many features move as one: the largest eigenvalue of their correlations."""
    some = robust.some(points, tuning.SAMPLE // 4)[:, robust.sample(points.shape[1], tuning.MOST_JOINT)]
    some = some.clip(-tuning.ONSET, tuning.ONSET).astype(float)
    some -= some.mean(axis=-1, keepdims=True)
    some /= np.linalg.norm(some, axis=-1, keepdims=True) + 1e-9
    return np.asarray(np.maximum(np.linalg.eigvalsh(some @ some.mT)[:, -1, None, None], 1))


def page_distance(distances: Floats, together: Floats, training: Training, every: float) -> Floats:
    """`distances` are held out, with NaN for a fault. `every` is `false_incident_every`, in seconds."""
    usual, step = robust.median(distances), training.step
    peaks = _peaks((distances - usual).clip(0), step) + 1e-9
    middle, upper = robust.quantiles(peaks, 0.5, tuning.PAGE_SHARE)
    # Plain noise has much the same peak in every block, and needs less room than a restless system.
    size = np.maximum(middle * np.clip((upper / middle) ** 2, *tuning.PAGE_OVER_USUAL), tuning.LEAST_PAGE)
    # The largest of n distances grows as log n. `size` was tuned for a week of one row a minute.
    rarity = np.log(max(2, every / min(step / SECOND, 60))) / np.log(7 * 24 * 60)
    # Raise the limit for a model with few rows, and more so if its features drift together.
    rows = robust.count(distances)
    youth = np.sqrt(1 + tuning.YOUTH / rows * together ** (1 - rows / tuning.GROWN).clip(0))
    # Features that move as one follow a load, which a model cannot know until it has seen a whole day.
    unseen = max(0, 1 - training.length * step / DAY) if training.purpose.timed else 0
    youth *= together ** (tuning.FIRST_DAY * unseen)
    return np.asarray(usual + size * rarity * youth)
