"""Many entities with a row each at every tick."""

import gc
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from sklearn.ensemble import IsolationForest

from benchmarks.speed.common import FEATURES, TRAINING, at_least, at_most, make_frame, seconds
from oddwatch.store.tables import entities, models
from tests.project import Project

ENTITIES, TICKS = 1_000, 6
NETDATA_KB = 18


def measure(folder: Path) -> Iterator[str]:
    frame = make_frame(TRAINING + TICKS)
    (tick, memory), (tenth, _) = (
        _run(folder / str(count), frame, count) for count in (ENTITIES, ENTITIES // 10)
    )
    forest, row = IsolationForest(random_state=0).fit(frame.values), frame.values[:1]
    theirs = ENTITIES * seconds(lambda: forest.score_samples(row), 100)
    work = "1,000 entities, a row each, committed; beside 1,000 IsolationForest calls"
    yield at_least(work, f"{tick:.2f} against {theirs:.2f} s", theirs / tick, 15)
    each = memory / (ENTITIES * FEATURES) / 1000
    yield at_most("Memory for them, by metric", f"{memory / 1e6:.0f} MB", each, NETDATA_KB, " KB")
    yield at_most("Ten times the entities: time", f"{tick:.2f} against {tenth:.3f} s", tick / tenth, 12)


def _run(folder: Path, frame, count: int) -> tuple[float, int]:
    """Seconds for a tick, and the bytes that the loaded entities hold."""
    folder.mkdir()
    project = Project(folder)
    project.watch_file('by = ["host"]\nrefit = "30d"')
    project.append(frame[:TRAINING].assign(host="h0"))
    project.run_once()
    _multiply(project, count)
    hosts, ticks = [f"h{n}" for n in range(count)], []
    with project.daemon() as daemon:
        tracemalloc.start()
        for tick in range(TICKS):
            project.append(frame.iloc[[TRAINING + tick] * count].assign(host=hosts))
            ticks.append(seconds(daemon.monitors["pump"].poll, 1))
            if tracemalloc.is_tracing():
                gc.collect()
                memory = tracemalloc.get_traced_memory()[0]
                tracemalloc.stop()
    assert project.count(f"rows WHERE position >= {TRAINING} AND chi2 IS NOT NULL") == TICKS * count
    return min(ticks[1:]), memory


def _multiply(project: Project, count: int) -> None:
    """Copies of the one trained entity, each with its own copy of the model."""
    with project.daemon() as daemon, daemon.database.write() as connection:
        entity = connection.execute(entities.select()).one()._asdict()
        model = connection.execute(models.select().where(models.c.id == entity["model_id"])).one()._asdict()
        for n in range(1, count):
            own = {"id": entity["id"] + n, "model_id": model["id"] + n}
            connection.execute(
                entities.insert(), entity | own | {"name": f"host=h{n}", "labels": {"host": f"h{n}"}}
            )
            connection.execute(models.insert(), model | {"id": own["model_id"], "entity_id": own["id"]})
