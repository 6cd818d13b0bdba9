"""Measures detection on labelled public data, at the defaults, with the daemon's own engine.

python -m benchmarks.quality DATA [SUITE...] [--peers]

DATA holds series/SET, streams/SET and tables. Each .npz file there has `train`, `test` and the test rows'
`label`. A series also has its `step` in seconds and perhaps `times`; ASD and SMD have `spans` and `causes`.
Labels never set a threshold.
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation
from scipy.signal import lfilter
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from oddwatch import Detector
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.detector import Scores
from oddwatch.detect.rows import Rows
from oddwatch.engine.intake import Intake, Piece
from oddwatch.engine.replay import replay

HOUR, DAY = 3_600, 86_400
GRACE = 10  # rows by which an incident may miss an event and still belong to it
SERVERS = ("series/asd", "series/smd")
PEERS = ("Mahalanobis", "IsolationForest", "kNN")
PEER_ROWS = 6_000
FEATURES = 10

Lines = Iterator[tuple[str, dict[str, float]]]  # each set's name and figures


def workers(prepare: Callable[[], object] | None = None) -> Executor:
    return ProcessPoolExecutor(initializer=_start_worker, initargs=(prepare,))


def _start_worker(prepare: Callable[[], object] | None) -> None:
    threadpool_limits(1)
    if prepare:
        prepare()


def spaced(count: int, step: int) -> np.ndarray:
    return np.datetime64("2024-01-01", "us") + np.timedelta64(step, "s") * np.arange(count)


@dataclass(frozen=True)
class Recording:
    values: np.ndarray
    times: np.ndarray
    step: int
    label: np.ndarray  # of the last rows; those before them are for learning

    @classmethod
    def load(cls, path: Path) -> Recording:
        with np.load(path) as file:
            values, step = np.vstack([file["train"], file["test"]]).astype(float), int(file.get("step", 1))
            times = file["times"] if "times" in file else spaced(len(values), step)
            return cls(values, times, step, file["label"].astype(bool))

    @property
    def cut(self) -> int:
        return len(self.values) - len(self.label)

    def score(self, explain: bool = False, rate: float = 0.001) -> Scores:
        detector = Detector(rate).fit(self.values[: self.cut], self.times[: self.cut])
        return detector.score(self.values[self.cut :], self.times[self.cut :], explain=explain)


def _sets(data: Path, *patterns: str) -> list[tuple[str, list[Path]]]:
    folders = [folder for pattern in patterns for folder in sorted(data.glob(pattern))]
    found = [(folder.name, paths) for folder in folders if (paths := sorted(folder.glob("*.npz")))]
    if not found:
        raise SystemExit(f"{data} has no .npz files in {' or '.join(patterns)}")
    return found


@dataclass(frozen=True)
class Run:
    anomaly: np.ndarray
    incident: np.ndarray  # the number of the newest one open at each row, or 0
    kinds: dict[int, str]  # by number


def run_engine(values: np.ndarray, times: np.ndarray) -> Run:
    """What `oddwatch scan` does once it has read a file."""
    count = len(values)
    table = pd.DataFrame(values).add_prefix("m").sort_index(axis=1)
    moments = times.astype("datetime64[us]").astype(np.int64)
    rows = Rows(moments, tuple(table), table.to_numpy(float), np.full(count, None))
    piece = Piece({}, rows[np.argsort(moments, kind="stable")], np.arange(count))
    done = replay("benchmark", Intake({"": piece}), MonitorSettings(source={}), lambda _: None)
    (entity,) = done.entities
    if entity.refit_errors and not entity.fits:  # its silence would pass for a result
        raise RuntimeError(f"every refit failed: {entity.refit_errors[-1]}")
    stretches = entity.stretches + entity.left_out
    parts = [stretch.verdicts for stretch in stretches]
    in_order = np.argsort(np.concatenate([stretch.order for stretch in stretches]))
    return Run(
        np.concatenate([part.anomaly for part in parts])[in_order],
        np.concatenate([part.incident for part in parts])[in_order],
        {change.incident.number: change.incident.kind for part in parts for change in part.changes},
    )


def _stretches(mask: np.ndarray) -> list[slice]:
    edges = np.diff(mask.astype(int), prepend=0, append=0)
    return list(map(slice, np.flatnonzero(edges > 0), np.flatnonzero(edges < 0), strict=True))


def _events(recording: Recording) -> list[slice]:
    """Five brief events at about one time of day are a scheduled job, which is not worth a page."""
    labelled = _stretches(recording.label)
    minutes = recording.times[recording.cut :].astype("datetime64[m]").astype(np.int64)
    brief = [one for one in labelled if (one.stop - one.start) * recording.step <= HOUR / 2]
    begins = minutes[[one.start for one in brief]]

    def is_job(event: slice) -> bool:
        later = (begins - minutes[event.start]) % 1440
        return event in brief and np.count_nonzero(np.minimum(later, 1440 - later) <= 10) >= 5

    return [event for event in labelled if not is_job(event)]


def tally(recording: Recording, incident: np.ndarray) -> dict[str, float]:
    """Counts that add up over files. `incident` numbers the labelled stretch's rows, with 0 for none."""
    events, is_open = _events(recording), incident > 0
    excused = binary_dilation(recording.label, iterations=GRACE)
    wanted = np.zeros_like(excused)
    for event in events:
        wanted[max(event.start - GRACE, 0) : event.stop + GRACE] = True
    return {
        "events": len(events),
        "caught": sum(is_open[event.start : event.stop + GRACE].any() for event in events),
        "true": len(set(incident[is_open & wanted])),
        "false": len(set(incident[is_open]) - set(incident[excused])),
        "normal rows": np.count_nonzero(~excused),
        "open rows": np.count_nonzero(is_open & ~excused),
        "weeks": len(incident) * recording.step / (7 * DAY),
    }


def _stream_file(path: Path) -> dict[str, float]:
    recording = Recording.load(path)
    run = run_engine(recording.values, recording.times)
    firsts = zip(*np.unique(run.incident, return_index=True), strict=True)
    lasting = max(12, HOUR // recording.step)
    outside = [rows for rows in _stretches(run.anomaly) if rows.stop - rows.start >= lasting]
    return tally(recording, run.incident[recording.cut :]) | {
        "opened inside": sum(run.kinds.get(n) == "anomaly" and not run.anomaly[row] for n, row in firsts),
        "unpaged runs": sum(not run.incident[rows].any() for rows in outside),
    }


def _peer_flags(peer: str, past: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows that are odder than all but a thousandth of the past."""
    centre, unit = past.mean(axis=0), past.std(axis=0)
    unit[unit <= 1e-9] = 1
    past, rows = (past[:: 1 + len(past) // PEER_ROWS] - centre) / unit, (rows - centre) / unit
    if peer == "kNN":
        search = NearestNeighbors(n_neighbors=5).fit(past).kneighbors
        usual, odd = search()[0].max(axis=1), search(rows)[0].max(axis=1)  # no row is its own neighbour
    elif peer == "IsolationForest":
        forest = IsolationForest(random_state=0).fit(past)
        usual, odd = -forest.score_samples(past), -forest.score_samples(rows)
    else:
        usual, odd = map(LedoitWolf().fit(past).mahalanobis, (past, rows))
    return odd > np.quantile(usual, 0.999)


def _peer_file(peer: str, path: Path) -> dict[str, float]:
    """Each day is judged by the week before it. Flags close together make one incident."""
    recording = Recording.load(path)
    values, daily = pd.DataFrame(recording.values).ffill().bfill().to_numpy(), DAY // recording.step
    days = range(recording.cut, len(values), daily)
    flags = [_peer_flags(peer, values[:day][-7 * daily :], values[day:][:daily]) for day in days]
    incident, number, last = np.zeros(len(recording.label), int), 0, -np.inf
    for row in np.flatnonzero(np.concatenate(flags)):
        if row - last > GRACE:
            number, last = number + 1, row
        incident[last : row + 1], last = number, row
    return tally(recording, incident)


def _stream_figures(tallies: Iterator[dict[str, float]]) -> dict[str, float]:
    total = pd.DataFrame(tallies).sum()
    caught, wrongly_open = total["caught"] / total["events"], total["open rows"] / total["normal rows"]
    # Without the second factor, one endless incident would score perfectly.
    precision = (1 - total["false"] / max(1, total["true"] + total["false"])) * (1 - wrongly_open)
    return {
        "event F1": 2 * caught * precision / (caught + precision) if caught else 0.0,
        "caught": caught,
        "false a week": total["false"] / total["weeks"],
        "wrongly open": wrongly_open,
    } | {name: int(total[name]) for name in ("opened inside", "unpaged runs") if name in total}


def stream(data: Path, pool: Executor, peers: bool = False) -> Lines:
    for name, paths in _sets(data, *SERVERS, "streams/*"):
        yield name, _stream_figures(pool.map(_stream_file, paths))
        if peers:
            theirs = {peer: _stream_figures(pool.map(partial(_peer_file, peer), paths)) for peer in PEERS}
            best = max(theirs, key=lambda peer: theirs[peer]["event F1"])
            yield f"{name}, best peer: {best}", theirs[best]


def _series_file(path: Path) -> float:
    recording = Recording.load(path)
    return average_precision_score(recording.label, recording.score().chi2)


def series(data: Path, pool: Executor) -> Lines:
    for name, paths in _sets(data, "series/*"):
        yield name, {"AP": np.mean(list(pool.map(_series_file, paths)))}


def _causes_file(path: Path) -> list[float]:
    """For each event with k causes, the share of them among the k most blamed features."""
    shares, hits = Recording.load(path).score(explain=True).contributions, []
    with np.load(path) as file:
        for (first, last), guilty in zip(file["spans"], file["causes"], strict=True):
            ranking = np.argsort(-shares[first : last + 1].mean(axis=0))
            hits.append(guilty[ranking[: np.count_nonzero(guilty)]].mean())
    return hits


def causes(data: Path, pool: Executor) -> Lines:
    for name, paths in _sets(data, *SERVERS):
        yield name, {"hit rate": np.concatenate(list(pool.map(_causes_file, paths))).mean()}


def _table_file(path: Path) -> float:
    with np.load(path) as file:
        return roc_auc_score(
            file["label"], Detector(ordered=False).fit(file["train"]).score(file["test"]).chi2
        )


def tables(data: Path, pool: Executor) -> Lines:
    for name, paths in _sets(data, "tables"):
        yield name, {"AUROC": np.mean(list(pool.map(_table_file, paths)))}


def _three_modes(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    mode = rng.integers(3, size=shape[0]).repeat(50)[: shape[0]]
    return rng.normal(3 * (mode[:, None] == np.arange(FEATURES)), 0.5)


CLEAN = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "three-modes": _three_modes,
    "heavy-tailed": lambda rng, shape: rng.standard_t(5, shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 0.5, shape),
    "counts": lambda rng, shape: rng.poisson(np.geomspace(0.05, 50, FEATURES), shape),
    "autocorrelated": lambda rng, shape: lfilter([1], [1, -0.95], rng.normal(size=shape), axis=0),
}


def clean_rows(kind: str, seed: int, count: int) -> np.ndarray:
    """The first 200 are dropped, since an autocorrelated series takes time to reach its spread."""
    return CLEAN[kind](np.random.default_rng(seed), (200 + count, FEATURES))[200:].astype(float)


def _flagged(kind: str, rate: float, seed: int) -> float:
    recording = Recording(clean_rows(kind, seed, 35_000), spaced(35_000, 10), 10, np.zeros(30_000, bool))
    return recording.score(rate=rate).anomaly.mean() / rate


def calibration(data: Path, pool: Executor) -> Lines:
    """How many times the promised share of clean rows is flagged."""
    for kind in CLEAN:
        found = {rate: pool.map(partial(_flagged, kind, rate), range(3)) for rate in (0.01, 0.001)}
        yield kind, {f"flagged over {rate}": np.mean(list(ratios)) for rate, ratios in found.items()}


SUITES = {suite.__name__: suite for suite in (stream, series, causes, tables, calibration)}


def print_table(corner: str, lines: Lines) -> None:
    """In Markdown, each line as soon as it is known."""
    columns: list[str] = []
    for name, figures in lines:
        if not columns:
            columns = list(figures)
            print(f"| {corner} | {' | '.join(columns)} |\n|{' --- |' * (1 + len(columns))}")
        print(
            f"| {name} | {' | '.join(_cell(column, figures.get(column)) for column in columns)} |", flush=True
        )
    print()


def _cell(column: str, value: float | None) -> str:
    if value is None:
        return ""
    return format(value, "d" if isinstance(value, int) else ".2%" if column == "wrongly open" else ".3f")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default: all")
    parser.add_argument(
        "--peers", action="store_true", help=f"add to each stream the best of {', '.join(PEERS)}"
    )
    given = parser.parse_intermixed_args()
    if unknown := set(given.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    suites = SUITES | {"stream": partial(stream, peers=given.peers)}
    with workers() as pool:
        for name in given.suites or suites:
            print_table(name, suites[name](given.data, pool))


if __name__ == "__main__":
    main()
