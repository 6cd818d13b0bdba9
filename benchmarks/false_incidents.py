"""Counts incidents on clean rows of six kinds, and fails if any kind exceeds the default ceiling.

python -m benchmarks.false_incidents [--days 180] [--seed 0]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from oddwatch.detect.policy import DAY, Policy
from tests.detect.replay import replay
from tests.detect.shop import to_rows

FEATURES, ROWS_A_DAY = 10, 288


def _three_modes(rng, shape):
    mode = rng.integers(3, size=shape[0]).repeat(50)[: shape[0]]
    return rng.normal(3 * (mode[:, None] == np.arange(FEATURES)), 0.5)


KINDS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "three-modes": _three_modes,
    "heavy-tailed": lambda rng, shape: rng.standard_t(5, shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 0.5, shape),
    "counts": lambda rng, shape: rng.poisson(np.geomspace(0.05, 50, FEATURES), shape),
    "autocorrelated": lambda rng, shape: lfilter([1], [1, -0.95], rng.normal(size=shape), axis=0),
}


def measure(days: int, seed: int, kind: str) -> tuple[int, float, float]:
    values = KINDS[kind](np.random.default_rng(seed), (days * ROWS_A_DAY, FEATURES))
    index = pd.date_range("2025-01-01", periods=len(values), freq="5min", tz="UTC")
    with threadpool_limits(1):
        out = replay(to_rows(pd.DataFrame(values, index).add_prefix("m")))
    return out.incident.max(), (out.incident > 0).mean(), out.anomaly.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=180)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    ceiling = int(given.days * DAY / Policy().false_incident_every)
    with ProcessPoolExecutor() as pool:
        results = dict(zip(KINDS, pool.map(partial(measure, given.days, given.seed), KINDS), strict=True))
    print(f"| Kind | Incidents (ceiling {ceiling}) | Time open | Rows flagged |\n| --- | --- | --- | --- |")
    for kind, (count, share, flagged) in results.items():
        print(f"| {kind} | {count} | {share:.2%} | {flagged:.2%} |")
    raise SystemExit(any(count > ceiling for count, _, _ in results.values()))


if __name__ == "__main__":
    main()
