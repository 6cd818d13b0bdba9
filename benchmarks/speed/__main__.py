"""Prints each figure beside its target.

python -m benchmarks.speed [PART...]
"""

import argparse
import logging
import tempfile
from importlib import import_module
from pathlib import Path

PARTS = ["detector", "replay", "entities", "sources", "folders", "shaping", "queries", "history", "service"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    logging.disable(logging.WARNING)
    print("| Work | Measured | Result | Target | |\n| --- | --- | --- | --- | --- |")
    for part in parser.parse_args().parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for line in import_module(f"benchmarks.speed.{part}").measure(Path(folder)):
                print(line, flush=True)
