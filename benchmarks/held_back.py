"""Chooses how readily to page on four stream sets, and measures that choice on the fifth.

python -m benchmarks.held_back DATA

DATA is as for benchmarks.quality.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import quality
from oddwatch.detect import tuning

# A factor on the page limit, and how much a feature's largest spike excuses the next.
CHOICES = list(product((0.8, 1.0, 1.25), (0.0, tuning.FAMILIAR)))
DEFAULT = (1.0, tuning.FAMILIAR)


def choose(factor: float, familiar: float) -> None:
    least, most = tuning.PAGE_OVER_USUAL
    tuning.PAGE_OVER_USUAL = factor * least, factor * most
    tuning.LEAST_PAGE *= factor
    tuning.FAMILIAR = familiar


def measure(data: Path, choice: tuple[float, float]) -> dict[str, float]:
    with quality.workers(partial(choose, *choice)) as pool:
        return {name: figures["event F1"] for name, figures in quality.stream(data, pool)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    data = parser.parse_args().data
    found = {choice: measure(data, choice) for choice in CHOICES}
    lines = []
    for name, default in found[DEFAULT].items():
        others = {choice: (sum(f1.values()) - f1[name]) / (len(f1) - 1) for choice, f1 in found.items()}
        best = max(others, key=others.__getitem__)
        figures = {"the others": others[best], "held back": found[best][name], "at the defaults": default}
        lines.append((f"{name} {best}", figures))
    quality.print_table("Set, and the choice without it", iter(lines))


if __name__ == "__main__":
    main()
