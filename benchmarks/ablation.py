"""Measures quality with each part of the detector taken out in turn.

python -m benchmarks.ablation DATA [PART...]

DATA is as for benchmarks.quality. Two generated families, of ten seeds and three faults each, add cases
with real regimes and with a curved relation.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from benchmarks import quality
from oddwatch.detect import tuning
from oddwatch.detect.expected import regimes
from oddwatch.detect.scoring import distance

SEEDS = 10
STEP, HOUR, DAY = 300, 12, 288  # seconds a row, and rows an hour and a day
ROWS, LEARNING = 21 * DAY, 10 * DAY
FAULT_DAYS = (12, 15, 18)


def _principal_axes(wlda: Callable, points: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    if (axes := wlda(points, classes)) is None:
        return None
    return np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][: len(axes)]


# Each gives a module's attribute a new value, which may depend on the old one.
PARTS = {
    "wlda": (regimes, "_axes", lambda wlda: partial(_principal_axes, wlda)),
    "regimes": (regimes, "_discover", lambda _: lambda *given: None),
    "kernel": (distance, "_fit", lambda fit: lambda points, shape: fit(points, shape._replace(landmarks=0))),
    "relations": (tuning, "MOST_PAIRS", lambda _: 0),
    "habits": (tuning, "HABIT_GAIN", lambda _: 3),
}


def take_out(part: str) -> None:
    if part != "nothing":
        module, name, change = PARTS[part]
        setattr(module, name, change(getattr(module, name)))


def _wander(rng: np.random.Generator, keep: float, *shape: int) -> np.ndarray:
    """Noise of spread 1 that keeps this share of its last value."""
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.normal(size=shape), axis=0)


def machine(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Three unlabelled regimes, two of them close. A fault is an hour halfway between those two."""
    sensors = 24
    centres = np.zeros((3, sensors))
    centres[1, :4] = 8 * rng.choice([-1, 1], 4)
    centres[2, 2:12] = 30 * rng.choice([-1, 1], 10)
    visits = ROWS // HOUR
    regime = (rng.integers(1, 3, visits).cumsum() % 3).repeat(rng.integers(2 * HOUR, 8 * HOUR, visits))[:ROWS]
    level, label = centres[regime], np.zeros(ROWS, bool)
    for day in FAULT_DAYS:
        start = day * DAY + rng.integers(DAY)
        level[start : start + HOUR], label[start : start + HOUR] = centres[:2].mean(axis=0), True
    # Most sensors share loud noise, which draws principal axes away from what parts the close regimes.
    shared = rng.normal(0, 4, (3, sensors)) * (np.arange(sensors) >= 4)
    return 100 + level + _wander(rng, 0.5, ROWS, 3) @ shared + rng.normal(size=level.shape), label


def service(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Latency climbs ever faster with load. A fault is a busy hour's latency at middling load."""
    busy = 0.1 + 0.75 * ndtr(_wander(rng, 0.98, ROWS))
    latency, label = 20 / (1 - busy), np.zeros(ROWS, bool)
    for day in FAULT_DAYS:
        hours = busy[day * DAY : (day + 2) * DAY].reshape(-1, HOUR)
        start = day * DAY + HOUR * np.abs(hours - 0.45).max(axis=1).argmin()
        latency[start : start + HOUR] *= 1.5
        label[start : start + HOUR] = True
    load = 1000 * busy + rng.normal(0, 5, ROWS)
    return np.column_stack(
        [load, latency * rng.lognormal(0, 0.03, ROWS), rng.normal(50, 2, (ROWS, 3))]
    ), label


FAMILIES = {"machines": machine, "latency": service}


def _generated(family: str, seed: int) -> dict[str, float]:
    values, label = FAMILIES[family](np.random.default_rng(seed))
    recording = quality.Recording(values, quality.spaced(ROWS, STEP), STEP, label[LEARNING:])
    return quality.tally(recording, quality.run_engine(values, recording.times).incident[LEARNING:])


def measure(data: Path, part: str) -> dict[str, float]:
    found = {}
    with quality.workers(partial(take_out, part)) as pool:
        for suite, figure in (("stream", "event F1"), ("series", "AP"), ("tables", "AUROC")):
            for name, figures in quality.SUITES[suite](data, pool):
                found[f"{name} {figure}"] = figures[figure]
        for family in FAMILIES:
            tallies = list(pool.map(partial(_generated, family), range(SEEDS)))
            events, caught, false = (
                int(sum(one[key] for one in tallies)) for key in ("events", "caught", "false")
            )
            found |= {f"{family}: caught of {events}": caught, f"{family}: false": false}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    given = parser.parse_args()
    parts = given.parts or list(PARTS)
    for part in parts:
        if part not in PARTS:
            parser.error(f"no such part: {part}")
        module, name, _ = PARTS[part]
        if not hasattr(module, name):  # say so now, and not after minutes of other parts
            parser.error(f"cannot take out {part}: {module.__name__} has no {name}")
    quality.print_table("Without", ((part, measure(given.data, part)) for part in ["nothing", *parts]))


if __name__ == "__main__":
    main()
