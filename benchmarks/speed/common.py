"""The data, the stopwatch and the report's lines."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from scipy.signal import lfilter

from tests.project import Project

FEATURES, TRAINING = 20, 10_000


def make_values(rows: int, seed: int, features: int = FEATURES) -> np.ndarray:
    """A row a minute: a few slow loads and a daily cycle, which all features share, and noise."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(4, features))
    loads = lfilter([0.4], [1, -0.9], rng.normal(size=(rows, 4)), axis=0)
    loads[:, 0] += 2 * np.sin(2 * np.pi * np.arange(rows) / 1440)
    return (50 + loads @ mixing + rng.normal(size=(rows, features))).round(4)  # six significant digits


def make_frame(rows: int, seed: int = 0, features: int = FEATURES) -> pd.DataFrame:
    index = pd.date_range("2024-01-01", periods=rows, freq="1min", tz="UTC", name="time")
    return pd.DataFrame(make_values(rows, seed, features), index, [f"metric_{n:02}" for n in range(features)])


def make_fleet(entities: int, rows: int) -> pd.DataFrame:
    """Each host has its own data. The rows are in time order."""
    like = make_frame(rows)
    values = np.stack([make_values(rows, seed) for seed in range(entities)], axis=1).reshape(-1, FEATURES)
    hosts = [f"h{n}" for n in range(entities)] * rows
    return pd.DataFrame(values, like.index.repeat(entities), like.columns).assign(host=hosts)


def project_for(folder: Path, frame: pd.DataFrame, store: str = "sqlite:///test.db") -> Project:
    """A new folder with these rows in a file, and a monitor on it with the default settings."""
    project = Project(Path(tempfile.mkdtemp(dir=folder)), store)
    project.watch_file('by = "host"' if "host" in frame else "")
    project.append(frame)
    return project


class Ran(NamedTuple):
    seconds: float
    peak: int  # resident bytes of its main process


def one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def run(command: list[str], folder: Path) -> Ran:
    """A whole command, on one core."""
    began, peak, quiet = time.perf_counter(), 0, subprocess.DEVNULL
    with psutil.Popen(command, cwd=folder, stdout=quiet, stderr=quiet, preexec_fn=one_core) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{command} failed in {folder}")
    return Ran(time.perf_counter() - began, peak)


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
