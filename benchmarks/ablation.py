"""Runs the scoreboard with each part of the detector taken out in turn.

python -m benchmarks.ablation FOLDER_OF_SCOREBOARD [PART...]
"""

import argparse
import io
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from oddwatch.detect import baseline, distance, evidence, regimes, scorer
from oddwatch.detect.policy import Policy
from tests.detect.replay import replay
from tests.detect.shop import to_rows

FIGURES = {"stream": "event F1", "series": "AP", "tables": "AUROC", "scenarios": ""}
PAGING = ("stream", "series", "scenarios")
# Parts are measured only where they act. Likelihood at each of a stream's refits would take hours.
ONLY = {
    **dict.fromkeys(("wlda", "row", "level", "change", "habits"), PAGING),
    "unrest": ("series",),
    "spikes": ("stream", "scenarios"),
    "rule": ("series", "tables"),
}


def _without_view(view: str):
    return patch.object(scorer, "SERIES", {name: it for name, it in scorer.SERIES.items() if name != view})


def _fitted_with(change):
    return patch.object(scorer, "fit_distance", lambda *given: distance.fit_distance(*change(*given)))


PARTS = {
    "nothing": nullcontext,
    "wlda": lambda: patch.object(regimes, "_discover", lambda *_: None),
    "kernel": lambda: _fitted_with(
        lambda a, b, c, shape, *rest: (a, b, c, replace(shape, landmarks=0), *rest)
    ),
    "row": lambda: patch.object(scorer, "fit_distance", _deaf_to_rows),
    "level": partial(_without_view, "level"),
    "change": partial(_without_view, "change"),
    "unrest": lambda: patch.object(scorer, "LEAST_UNREST", np.inf),
    "habits": lambda: patch.object(baseline, "find_habits", lambda values, *_: ((), np.zeros_like(values))),
    "spikes": lambda: patch.object(evidence.Evidence, "familiar", lambda *_: False),
    "rule": lambda: _fitted_with(lambda a, b, c, shape, _, seed: (a, b, c, shape, True, seed)),
}


def _deaf_to_rows(points, slack, usable, shape, select, seed):
    """The scorer needs a row view, so it gets one whose distances are all but 0."""
    if shape is scorer.SERIES["row"]:
        shape = distance.Shape(ridge=1e12)
    return distance.fit_distance(points, slack, usable, shape, select, seed)


def scan(frame: pd.DataFrame, *options: str) -> pd.DataFrame:
    """As `oddwatch scan`, but in this process, where the patches hold. A label column is named `mode`."""
    out = replay(to_rows(frame), Policy(counters=options[1:] if "--counter" in options else ()))
    features = pd.Series({row: ";".join(names) for row, names in out.features.items()}, dtype=object)
    verdicts = pd.DataFrame({"chi2": out.chi2, "anomaly": out.anomaly, "incident": out.incident})
    return verdicts.assign(incident=verdicts.incident.replace(0, np.nan), features=features)


def measure(tools: Path, part: str) -> dict[str, str]:
    def sets(pattern: str):
        for folder in sorted((tools.parent / "data").glob(pattern)):
            yield folder.name, [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]

    sys.path.append(str(tools))
    found = {}
    with patch("scan_client.scan", scan), PARTS[part](), threadpool_limits(1):
        suites = runpy.run_path(str(tools / "scoreboard.py"))["SUITES"]
        for suite in ONLY.get(part, FIGURES):
            if suite == "scenarios":
                found[suite] = _scenarios(tools)
                continue
            for name, figures in suites[suite][0]("oddwatch", sets):
                found[f"{suite} {name}"] = f"{figures[FIGURES[suite]]:.3f}"
    return found


def _scenarios(tools: Path) -> str:
    with patch("sys.argv", [""]), redirect_stdout(io.StringIO()) as said, suppress(SystemExit):
        runpy.run_path(str(tools / "scenarios.py"), run_name="__main__")
    return said.getvalue().splitlines()[-1].strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder of scoreboard.py")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(list(PARTS)[1:])}; default: all"
    )
    given = parser.parse_args()
    parts = ["nothing", *(given.parts or list(PARTS)[1:])]
    with ProcessPoolExecutor() as pool:
        for part, found in zip(parts, pool.map(partial(measure, given.tools.resolve()), parts), strict=True):
            if part == "nothing":
                columns = list(found)
                print(f"| Without | {' | '.join(columns)} |\n{'| --- ' * (1 + len(columns))}|")
            print(f"| {part} | {' | '.join(found.get(column, '') for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()
