import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest

from oddwatch.daemon import dask_pool as cluster
from oddwatch.daemon.dask_pool import DaskPool, for_a_worker
from oddwatch.detect.fit import Job
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Rows, Window
from oddwatch.engine.pool import LocalPool, Pool
from tests.project import Project, metrics
from tests.servers import free_port, running, wait_for

DASK = [sys.executable, "-m", "dask"]

# Loaded by a worker: its process is killed in the middle of its first refit.
DOOMED = """
import os, signal
from oddwatch.engine import pool
pool.refit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
"""
COUNTING = """
from oddwatch.engine import pool
def refit(*task, real=pool.refit):
    with open("refits", "a") as file:
        file.write("." * len(task[1]))
    return real(*task)
pool.refit = refit
"""


def task(rows=100):
    values = np.random.default_rng(0).normal(size=(rows, 2))
    part = Rows(np.arange(rows) * 60_000_000, ("a", "b"), values, np.full(rows, None, object))
    window = Window(part, np.arange(rows), np.zeros(rows, bool), np.zeros(rows, np.int64))
    return Policy(), [Job(window, None)]


@contextmanager
def scheduler(port):
    pytest.importorskip("distributed")
    options = ["--host=127.0.0.1", f"--port={port}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with running([*DASK, "scheduler", *options], port) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def worker(port, folder, name, preload):
    (folder / f"{name}.py").write_text(preload)
    options = ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard", f"--preload={name}.py"]
    with subprocess.Popen([*DASK, "worker", f"tcp://127.0.0.1:{port}", *options], cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


def replay(folder, pool):
    folder.mkdir()
    project = Project(folder)
    project.watch_file('by = "host"')
    hosts = [metrics(150, faults=[130], seed=seed).assign(host=f"h{seed}") for seed in range(4)]
    project.append(pd.concat(hosts).sort_index(kind="stable"))
    with project.daemon(once=True, pool=pool) as daemon:
        assert daemon.run_once()
    verdicts = project.sql("SELECT entity, time_us, chi2, anomaly, incident FROM verdicts ORDER BY 1, 2")
    return verdicts, project.count("models")


def test_a_replay_on_dask_with_a_worker_killed_gives_the_local_verdicts(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("oddwatch.engine.refits.TASK_ENTITIES", 1)  # so that both workers get some
    port = free_port()
    with ExitStack() as stack:
        stack.enter_context(scheduler(port))
        doomed = stack.enter_context(worker(port, tmp_path, "doomed", DOOMED))
        stack.enter_context(worker(port, tmp_path, "counting", COUNTING))
        expected, models = replay(tmp_path / "local", LocalPool())
        pool = DaskPool(f"tcp://127.0.0.1:{port}")
        pool.width = pool._local.width = 1  # so that the width tells when both workers have joined
        pool.start()
        wait_for(lambda: pool.width == 4)
        caplog.clear()
        assert replay(tmp_path / "dask", pool) == (expected, models)
        assert doomed.poll() == -signal.SIGKILL
    assert len((tmp_path / "refits").read_text()) >= models >= 8
    assert "locally" not in caplog.text


def test_no_refit_is_lost_to_a_cluster_that_is_away_empty_broken_or_frozen(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 2)
    monkeypatch.setattr(cluster, "LOOK_SECONDS", 0.1)
    caplog.set_level("INFO", "oddwatch")
    pytest.importorskip("distributed")
    port, [expected] = free_port(), Pool().submit(*task()).result()

    def refits_and_says(words):
        [fit] = pool.submit(*task()).result(120)
        wait_for(lambda: words in caplog.text)
        caplog.clear()
        assert fit.chi2_limit == expected.chi2_limit

    with closing(DaskPool(f"tcp://127.0.0.1:{port}")) as pool:
        pool._local = Pool()
        pool.start()
        refits_and_says("is away")
        with scheduler(port) as process:
            refits_and_says("has no workers; refits run locally")
            with worker(port, tmp_path, "without", "import sys\nsys.modules['oddwatch'] = None"):
                wait_for(lambda: "refits run on Dask" in caplog.text)
                refits_and_says("tried locally")
                assert pool._usable  # the worker has survived
                process.send_signal(signal.SIGSTOP)
                refits_and_says("is away")


def test_trying_an_absent_cluster_again_and_again_uses_nothing_up(monkeypatch):
    pytest.importorskip("distributed")
    attempts, new_client = [], cluster._new_client
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.02)
    monkeypatch.setattr(cluster, "LOOK_SECONDS", 0)
    monkeypatch.setattr(cluster, "_new_client", lambda address: attempts.append(1) or new_client(address))
    with closing(DaskPool(f"tcp://127.0.0.1:{free_port()}")) as pool:
        pool.start()
        wait_for(lambda: len(attempts) > 2)
        process = psutil.Process()
        before = process.num_fds() + process.num_threads()
        wait_for(lambda: len(attempts) > 30)
        assert process.num_fds() + process.num_threads() < before + 10


def test_a_worker_with_another_release_refuses():
    with pytest.raises(RuntimeError, match="a worker has oddwatch"):
        for_a_worker("0.0.0", task())()


def test_the_local_pool_starts_late_gets_over_a_killed_worker_and_leaves_none_behind():
    others = set(multiprocessing.active_children())
    with closing(LocalPool()) as pool:
        assert set(multiprocessing.active_children()) == others
        limit = pool.submit(*task()).result(120)[0].chi2_limit
        for idle in set(multiprocessing.active_children()) - others:
            os.kill(idle.pid, signal.SIGKILL)
        wait_for(lambda: not pool._pool.active)
        assert pool.submit(*task()).result(120)[0].chi2_limit == limit
        unfinished = [pool.submit(*task(20_000)) for _ in range(50)]
        workers = [child.pid for child in set(multiprocessing.active_children()) - others]
    assert workers
    assert not any(map(psutil.pid_exists, workers))
    assert not unfinished[-1].done() or unfinished[-1].exception()
