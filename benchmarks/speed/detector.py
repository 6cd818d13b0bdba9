"""The default Detector beside scikit-learn and River."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest
from sklearn.svm import OneClassSVM

from benchmarks.speed.common import FEATURES, TRAINING, at_least, make_frame, reported, seconds
from oddwatch import Detector
from oddwatch.detect.kernel import KernelModel

ROWS, RIVER_ROWS = 1_000_000, 20_000


def measure(folder: Path) -> Iterator[str]:
    frame = make_frame(TRAINING + ROWS)
    train, test = np.split(np.ascontiguousarray(frame), [TRAINING])
    before, after = np.split(frame.index.tz_localize(None).to_numpy(), [TRAINING])
    detector, forest = Detector().fit(train, before), IsolationForest(random_state=0).fit(train)

    ours = ROWS / seconds(lambda: detector.score(test, after))
    for name, theirs, target in (
        ("IsolationForest", ROWS / seconds(lambda: forest.score_samples(test), 2), 2),
        ("HalfSpaceTrees", _river_rate(train, test[:RIVER_ROWS]), 12),
    ):
        rates = f"{ours:,.0f} against {theirs:,.0f} rows/s"
        yield at_least(f"Score 1,000,000 rows, beside {name}", rates, ours / theirs, target)

    one = seconds(lambda: detector.score(test[:1], after[:1]), 300)
    theirs = seconds(lambda: forest.score_samples(test[:1]), 100)
    times = f"{one * 1e6:,.0f} against {theirs * 1e6:,.0f} µs"
    yield at_least("Score one row, beside IsolationForest", times, theirs / one, 20)

    scaled = (train - train.mean(0)) / train.std(0)
    fit, theirs = (
        seconds(lambda: Detector().fit(train, before)),
        seconds(lambda: OneClassSVM().fit(scaled), 2),
    )
    yield at_least("Refit, beside OneClassSVM", f"{fit:.2f} against {theirs:.2f} s", theirs / fit, 1)

    yield _kernel_share(
        next(filter(None, (view.model for view in detector.model_.scorer.single().distances)))
    )


def _river_rate(train: np.ndarray, test: np.ndarray) -> float:
    """It scores a row at a time, so a sample gives its rate."""
    limits = dict(enumerate(zip(train.min(0).tolist(), train.max(0).tolist(), strict=True)))
    trees = HalfSpaceTrees(limits=limits, seed=0)
    for row in train.tolist():
        trees.learn_one(dict(enumerate(row)))
    rows = [dict(enumerate(row)) for row in test.tolist()]
    return len(rows) / seconds(lambda: [trees.score_one(row) for row in rows])


def _kernel_share(model: KernelModel) -> str:
    rng, count = np.random.default_rng(0), 200_000
    square = rng.normal(size=(1024, 1024)).astype(np.float32)
    peak = 2 * 1024**3 / seconds(lambda: square @ square, 10)
    landmarks, width = model.landmarks.shape
    points = np.asfortranarray(rng.normal(size=(count, width)), model.axes.dtype)
    rate = 2 * count * landmarks * (width + len(model.variances)) / seconds(lambda: model.mahalanobis(points))
    work = f"Kernel's two products ({landmarks} landmarks, {FEATURES} features)"
    return reported(work, f"{rate / 1e9:.1f} GFLOP/s, {rate / peak:.0%} of float32 matmul's {peak / 1e9:.0f}")
