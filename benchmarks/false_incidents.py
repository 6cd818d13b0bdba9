"""Counts incidents on clean rows of six kinds, and fails if any kind exceeds the default ceiling.

python -m benchmarks.false_incidents [--days 180] [--seed 0]
"""

import argparse
from functools import partial

from benchmarks.quality import CLEAN, clean_rows, run_engine, spaced, workers
from oddwatch.detect.policy import DAY, Policy

STEP = 300


def measure(days: int, seed: int, kind: str) -> tuple[int, float, float]:
    values = clean_rows(kind, seed, int(days * DAY / STEP))
    run = run_engine(values, spaced(len(values), STEP))
    return len(run.kinds), (run.incident > 0).mean(), run.anomaly.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=180)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    ceiling = int(given.days * DAY / Policy().false_incident_every)
    with workers() as pool:
        results = dict(zip(CLEAN, pool.map(partial(measure, given.days, given.seed), CLEAN), strict=True))
    print(f"| Kind | Incidents (ceiling {ceiling}) | Time open | Rows flagged |\n| --- | --- | --- | --- |")
    for kind, (count, share, flagged) in results.items():
        print(f"| {kind} | {count} | {share:.2%} | {flagged:.2%} |")
    raise SystemExit(any(count > ceiling for count, _, _ in results.values()))


if __name__ == "__main__":
    main()
