"""How well incidents are named, on the 21 faults of the Tennessee Eastman plant.

The daemon runs each fault's earlier case as an entity of one monitor, and its incidents are named. It then
runs the test stretches as further entities. Every entity first gets the normal training rows.
"""

import argparse
import logging
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sqlalchemy import select

from oddwatch.config.file import store_url
from oddwatch.config.load import load_config
from oddwatch.daemon.feedback.compare import load_case
from oddwatch.daemon.service import Daemon
from oddwatch.detect.incidents.diagnosis import MOST_ROWS, Casebook, worst_case
from oddwatch.engine.pool import Pool
from oddwatch.store import tables
from oddwatch.store.database import Database
from oddwatch.store.write import feedback

CONFIG = """
store = "sqlite:///tep.db"
listen = "off"
[monitors.plant]
source = { type = "file", path = "tep.csv" }
by = ["run"]
"""


def plain_lda(rows, classes):
    fitted = LinearDiscriminantAnalysis().fit(rows, classes)
    return fitted.scalings_.T


def run(config, faults, part):
    """Feed the daemon one stretch of each fault. Returns each fault's incidents from its onset on."""
    path, onsets = config.with_name("tep.csv"), {}
    for name, fault in faults.items():
        frame = pd.DataFrame(np.concatenate([fault["train"], fault[part]])).add_prefix("x")
        frame.index = pd.date_range("2024-01-01", periods=len(frame), freq=f"{fault['step']}s", name="time")
        frame.assign(run=f"{part} {name}").to_csv(path, mode="a", header=not path.exists())
        onsets[name] = len(fault["train"]) + (int(fault["label"].argmax()) if part == "test" else 0)
    daemon = Daemon(load_config(config), once=True, pool=Pool())
    try:
        daemon.open()
        daemon.run_once()
        with daemon.database.read() as connection:
            query = select(tables.incidents, tables.entities.c.name, tables.entities.c.row_count)
            found = connection.execute(query.join(tables.entities).order_by(tables.incidents.c.id)).all()
    finally:
        daemon.close()
    return {
        name: [i for i in found if i.name == f"run={part} {name}" and end(i) > onset]
        for name, onset in onsets.items()
    }


def end(incident):
    return incident.end_position or incident.row_count


def tally(names):
    counts = Counter("none" if said is None else "right" if said == name else "wrong" for name, said in names)
    return f"{counts['right']} / {counts['wrong']} / {counts['none']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds series/tep")
    files = sorted((parser.parse_args().data / "series" / "tep").glob("*.npz"))
    if not files:
        parser.error("there is nothing in series/tep of that folder")
    faults = {path.stem: dict(np.load(path)) for path in files}
    logging.getLogger("oddwatch.alerts").disabled = True

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "oddwatch.toml"
        config.write_text(CONFIG)
        taught = run(config, faults, "earlier_case")
        with Database(store_url(config)) as database:
            for name, incidents in taught.items():
                for incident in sorted(incidents, key=lambda i: end(i) - i.first_position):
                    feedback.real(database, incident.id, name)
            tested = {name: found for name, found in run(config, faults, "test").items() if found}
            longest = {n: max(found, key=lambda i: end(i) - i.first_position) for n, found in tested.items()}
            with database.read() as connection:

                def trace(incident, rows=MOST_ROWS):
                    return load_case(connection, incident, 0, rows).trace

                cases = [(name, trace(i)) for name, incidents in taught.items() for i in incidents]
                whole = {name: trace(incident) for name, incident in longest.items()}
                early = {n: {name: trace(found[0], n) for name, found in tested.items()} for n in (1, 20)}

    print(f"Of {len(faults)} faults, {sum(map(bool, taught.values()))} opened an incident to be named,")
    print(f"and {len(tested)} opened one in the test. Figures are right / wrong / no name, out of those.\n")
    print("Stored by the daemon for each fault's longest incident:")
    print(" ", tally((name, incident.looks_like) for name, incident in longest.items()))
    print("Stored by the daemon for all incidents:")
    print(" ", tally((name, i.looks_like) for name, found in tested.items() for i in found), "\n")
    print("| Projection | Longest | At opening | At 20 rows | Untaught | Untaught, at opening | Fit |")
    print("| --- " * 7 + "|")
    features = cases[0][1].names
    for label, projector in {"WLDA": worst_case, "LDA": plain_lda}.items():
        began = time.process_time()
        book = Casebook(features, cases, projector)
        seconds = time.process_time() - began
        cells = [
            tally((n, book.looks_like(t)) for n, t in traces.items()) for traces in (whole, *early.values())
        ]
        others = {name: Casebook(features, [c for c in cases if c[0] != name], projector) for name in tested}
        for traces in (whole, early[1]):
            cells.append(f"{sum(bool(others[n].looks_like(t)) for n, t in traces.items())} of {len(tested)}")
        print(f"| {label} | {' | '.join(cells)} | {seconds:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
