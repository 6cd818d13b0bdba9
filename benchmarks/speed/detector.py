"""The default Detector beside scikit-learn and River."""

import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest
from sklearn.svm import OneClassSVM

from benchmarks.speed.common import FEATURES, TRAINING, at_least, at_most, make_frame, seconds
from oddwatch import Detector

ROWS, RIVER_ROWS = 1_000_000, 20_000
FIT_ROWS, WIDE_ROWS = 20_000, 2_000


def measure(folder: Path) -> Iterator[str]:
    frame = make_frame(TRAINING + ROWS)
    train, test = np.split(np.ascontiguousarray(frame), [TRAINING])
    before, after = np.split(frame.index.tz_localize(None).to_numpy(), [TRAINING])
    detector, forest = Detector().fit(train, before), IsolationForest(random_state=0).fit(train)

    ours = ROWS / seconds(lambda: detector.score(test, after))
    for name, theirs, target in (
        ("IsolationForest", ROWS / seconds(lambda: forest.score_samples(test), 2), 8),
        ("HalfSpaceTrees", _river_rate(train, test[:RIVER_ROWS]), 12),
    ):
        rates = f"{ours:,.0f} against {theirs:,.0f} rows/s"
        yield at_least(f"Score 1,000,000 rows, beside {name}", rates, ours / theirs, target)

    one = seconds(lambda: detector.score(test[:1], after[:1]), 300)
    theirs = seconds(lambda: forest.score_samples(test[:1]), 100)
    times = f"{one * 1e6:,.0f} against {theirs * 1e6:,.0f} µs"
    yield at_least("Score one row, beside IsolationForest", times, theirs / one, 50)

    scaled = (train - train.mean(0)) / train.std(0)
    fit, theirs = (
        seconds(lambda: Detector().fit(train, before)),
        seconds(lambda: OneClassSVM().fit(scaled), 2),
    )
    yield at_least(
        "Refit, beside OneClassSVM", f"{fit * 1e3:,.0f} against {theirs * 1e3:,.0f} ms", theirs / fit, 1
    )

    rows, when = np.ascontiguousarray(frame[:FIT_ROWS]), frame.index[:FIT_ROWS]
    fit = 1e3 * seconds(lambda: Detector().fit(rows, when), 10)
    yield at_most(f"Fit {FIT_ROWS:,} rows of {FEATURES} features", f"{fit:.1f} ms", fit, 25, " ms")

    narrow, wide = _fit_costs(1_000), _fit_costs(5_000)
    for (cost, unit), few, many in zip(
        (("Fit time", "s"), ("Peak memory of a fit", "MB"), ("Model size", "MB")), narrow, wide, strict=True
    ):
        # Linear growth is 5x. A fifth more still counts as about linear.
        yield at_most(
            f"{cost}, 5,000 features over 1,000", f"{many:,.2f} against {few:,.2f} {unit}", many / few, 6
        )


def _river_rate(train: np.ndarray, test: np.ndarray) -> float:
    """It scores a row at a time, so a sample gives its rate."""
    limits = dict(enumerate(zip(train.min(0).tolist(), train.max(0).tolist(), strict=True)))
    trees = HalfSpaceTrees(limits=limits, seed=0)
    for row in train.tolist():
        trees.learn_one(dict(enumerate(row)))
    rows = [dict(enumerate(row)) for row in test.tolist()]
    return len(rows) / seconds(lambda: [trees.score_one(row) for row in rows])


def _fit_costs(width: int) -> tuple[float, float, float]:
    """Seconds, peak megabytes and the model's megabytes."""
    rng, frame = np.random.default_rng(0), make_frame(WIDE_ROWS)
    rows = frame.to_numpy() @ rng.normal(size=(FEATURES, width)) / FEATURES + rng.normal(
        size=(WIDE_ROWS, width)
    )
    took = seconds(lambda: Detector().fit(rows, frame.index), 2)
    tracemalloc.start()  # only now, as tracing slows the fit
    model = Detector().fit(rows, frame.index).model_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return took, peak / 1e6, len(model.to_bytes()) / 1e6
