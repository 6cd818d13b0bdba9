"""The data, the stopwatch and the report's lines."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

FEATURES, TRAINING = 20, 10_000


def make_frame(rows: int, seed: int = 0) -> pd.DataFrame:
    """A row a minute: a few slow loads and a daily cycle, which all features share, and noise."""
    mixing = np.random.default_rng(0).normal(size=(4, FEATURES))
    rng = np.random.default_rng(seed)
    loads = lfilter([0.4], [1, -0.9], rng.normal(size=(rows, 4)), axis=0)
    loads[:, 0] += 2 * np.sin(2 * np.pi * np.arange(rows) / 1440)
    values = 50 + loads @ mixing + rng.normal(size=(rows, FEATURES))
    index = pd.date_range("2024-01-01", periods=rows, freq="1min", tz="UTC", name="time")
    return pd.DataFrame(values.round(4), index, [f"metric_{n:02}" for n in range(FEATURES)])


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The quickest of several runs: what is slower than that is other programs' doing."""
    best = float("inf")
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - began)
    return best


def at_least(work: str, measured: str, ratio: float, target: float, unit: str = "x") -> str:
    return _line(work, measured, f"{ratio:.3g}{unit}", f"{target:g}{unit} or more", ratio >= target)


def at_most(work: str, measured: str, ratio: float, target: float, unit: str = "x") -> str:
    return _line(work, measured, f"{ratio:.3g}{unit}", f"{target:g}{unit} or less", ratio <= target)


def reported(work: str, measured: str) -> str:
    return f"| {work} | {measured} | | | |"


def _line(work: str, measured: str, result: str, target: str, met: bool) -> str:
    return f"| {work} | {measured} | {result} | {target} | {'met' if met else 'short'} |"
