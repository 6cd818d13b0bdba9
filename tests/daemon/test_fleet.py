"""Many entities in one monitor: refits wait in a queue, and hold nothing up."""

import numpy as np
import pandas as pd
import pytest

from oddwatch.clock import to_datetime
from oddwatch.detect.thinning import thin
from oddwatch.engine import window
from oddwatch.engine.pool import Pool
from oddwatch.engine.refits import TASK_ENTITIES
from tests.project import VERDICTS, assert_same_verdicts, fleet, metrics

HOSTS = {f"h{number}": [] for number in range(TASK_ENTITIES + 12)}


class CountingPool(Pool):
    def __init__(self):
        self.tasks = []

    def submit(self, policy, jobs):
        self.tasks.append(len(jobs))
        return super().submit(policy, jobs)


def test_a_fleets_first_models_are_fitted_together_and_not_while_rows_wait(project, monkeypatch):
    monkeypatch.setattr("oddwatch.plugins.formats.reader.FLEET_BATCHES", 1)
    start, pool = to_datetime(project.clock.now()), CountingPool()
    project.watch_file('by = "host"')
    project.append(fleet(64, HOSTS, start=start, step="1s"))  # two batches, so the first says that more waits
    with project.daemon(pool=pool) as daemon:
        daemon.monitors["pump"].poll()
        assert (project.count("rows"), pool.tasks) == (64 * len(HOSTS), [])
        project.tick(daemon)
        assert pool.tasks == [TASK_ENTITIES, 12]
        project.append(fleet(1, HOSTS, start=start + pd.Timedelta(seconds=64)))
        project.tick(daemon)
    assert project.count("rows WHERE position = 64 AND chi2 IS NOT NULL") == len(HOSTS)


def test_a_window_that_cannot_be_fitted_costs_only_its_own_entity(project):
    frame = fleet(70, {"a": [], "empty": [], "b": []})
    frame.loc[frame.host == "empty", ["pressure", "temperature", "flow"]] = np.nan
    project.watch_file('by = "host"')
    project.append(frame)
    project.run_once()
    scored = "SELECT entity, count(chi2) FROM verdicts GROUP BY 1 ORDER BY 1"
    assert project.sql(scored) == [("host=a", 10), ("host=b", 10), ("host=empty", 0)]


@pytest.mark.parametrize("seed", range(5))
def test_a_thinned_window_is_whole_at_its_end_and_spread_over_the_rest(seed):
    rng = np.random.default_rng(seed)
    first, length = rng.integers(0, 10**6), rng.integers(40_000, 3_000_000)
    kept = thin(first, first + length, 20_000)
    assert (len(kept), kept[0] >= first, (np.diff(kept) > 0).all()) == (20_000, True, True)
    assert kept[-15_000:].tolist() == list(range(first + length - 15_000, first + length))
    assert np.histogram(kept[:-15_000], 10)[0] == pytest.approx(500, rel=0.1)


def test_a_refit_reads_only_rows_that_the_last_one_lacked_and_a_restart_changes_nothing(project, monkeypatch):
    monkeypatch.setattr("oddwatch.detect.tuning.MOST_ROWS", 2_000)
    frame, read, real = metrics(12_000, faults=[9_000]), [], window.at_positions
    monkeypatch.setattr(window, "at_positions", lambda *given: read.append(len(given[2])) or real(*given))
    settings = 'window = "3d"\nrefit = "6h"'
    project.watch_file(settings)
    project.append(frame)
    project.run_once()
    assert sum(read) < 500
    whole = project.sql(VERDICTS)

    project.store = "sqlite:///parts.db"
    project.watch_file(settings)
    (project.folder / "pump.csv").unlink()
    for start in range(0, len(frame), 1_700):
        project.append(frame[start : start + 1_700])
        project.run_once()
    assert max(read) > 1_000  # a restart has no window to go on from
    assert_same_verdicts(project.sql(VERDICTS), whole)
