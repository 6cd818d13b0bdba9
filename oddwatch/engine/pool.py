"""Where refits run: in this process, or in a local pool."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from oddwatch.detect.fit import Job, fit_models
from oddwatch.detect.policy import Policy
from oddwatch.detect.training import well_dated
from oddwatch.engine.memory import tune_allocator
from oddwatch.store.write.state import Fit

REFIT_SECONDS = 600.0

Outcome = Fit | str  # a model, or why the refit failed


def refit(policy: Policy, jobs: Sequence[Job]) -> list[Outcome]:
    began = time.perf_counter()
    results, outcomes = fit_models(policy, jobs), list[Outcome]()
    seconds = (time.perf_counter() - began) / max(1, len(jobs))
    for job, result in zip(jobs, results, strict=True):
        if isinstance(result, Exception):
            outcomes.append(str(result) or repr(result))
        else:
            (model, summary), times = result, job.window.rows.times
            times = times[well_dated(times, model.origin.step)]  # the fit left the others out
            start, end = int(times.min()), int(times.max())  # they are in order of arrival
            outcomes.append(Fit(model.to_bytes(), summary, start, end, len(times), model.limit, seconds))
    return outcomes


class Pool:
    """Refits at once, in the caller's thread."""

    width = 1  # how many tasks a monitor may have under way
    seconds = REFIT_SECONDS  # the time limit of a task
    closed = False

    def submit(self, policy: Policy, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        future: Future[list[Outcome]] = Future()
        try:
            future.set_result(refit(policy, jobs))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        self.closed = True


class LocalPool(Pool):
    """Refits in worker processes, so that a stuck refit can be killed. They start at the first refit."""

    def __init__(self) -> None:
        self._workers = max(1, min(4, _cores() - 1))  # one core stays free for scoring
        self.width = 2 * self._workers
        self._pool: Any = None
        self._lock = threading.Lock()

    def submit(self, policy: Policy, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        future: Future[list[Outcome]] = Future()
        with self._lock:
            if not self.closed:  # whoever waits for a refit watches `closed` too
                future = self._running().schedule(refit, [policy, jobs], timeout=self.seconds)
        return future

    def close(self) -> None:
        with self._lock:
            super().close()
            self._end()

    def _running(self) -> Any:
        from pebble import ProcessPool

        if self._pool is None or not self._pool.active:  # a worker that dies idle breaks the whole pool
            self._end()
            context: Any = multiprocessing.get_context("spawn")  # a fork would copy locks that threads hold
            self._pool = ProcessPool(self._workers, initializer=_prepare_worker, context=context)
        return self._pool

    def _end(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.stop()
            pool.join()


def default_pool(once: bool) -> Pool:
    """`--once` waits for every refit. On a single core, a second process would only add its own costs."""
    return Pool() if once and _cores() == 1 else LocalPool()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _prepare_worker() -> None:
    from threadpoolctl import threadpool_limits

    tune_allocator()
    threadpool_limits(1)
    for name in {"SIGINT", "SIGHUP"} & set(dir(signal)):  # a terminal sends these to the whole process group
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a handler would wait for the solver to return
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
