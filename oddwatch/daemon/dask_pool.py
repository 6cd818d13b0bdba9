"""Runs refits on a Dask cluster, and falls back on the local pool when the cluster fails."""

import asyncio
import logging
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from oddwatch.clock import format_duration
from oddwatch.daemon.plugin_thread import explain
from oddwatch.detect.fit import Job
from oddwatch.detect.policy import Policy
from oddwatch.engine.pool import LocalPool, Outcome, Pool
from oddwatch.errors import OddwatchError

log = logging.getLogger("oddwatch")

ANSWER_SECONDS = 10.0  # how long the Dask scheduler may take to answer
LOOK_SECONDS = 2.0
MAX_TASKS = 64  # bounds memory: the daemon holds the windows of every running task

Task = tuple[Policy, Sequence[Job]]


def for_a_worker(release: str, task: Task) -> Callable[[], list[Outcome]]:
    """Wrap a refit in a closure, which Dask pickles by value and which imports oddwatch only when it runs.

    The scheduler then needs no oddwatch, and a worker without it fails the task instead of crashing.
    """
    packed = pickle.dumps(task)

    def oddwatch_refit():  # type: ignore[no-untyped-def]  # annotations would be pickled too
        from oddwatch.engine.pool import refit

        if release != version("oddwatch"):
            raise RuntimeError(f"a worker has oddwatch {version('oddwatch')}, and the daemon {release}")
        return refit(*pickle.loads(packed))

    return oddwatch_refit


class DaskPool(Pool):
    """Every call to the cluster runs on one event loop, so that a call that hangs can be cancelled."""

    def __init__(self, address: str) -> None:
        if find_spec("distributed") is None:
            raise OddwatchError("`dask` in the config needs its package: pip install distributed")
        self._address = address
        self._local: Pool = LocalPool()
        self.width = self._local.width
        self._release = version("oddwatch")
        self._loop = asyncio.new_event_loop()
        self._client: Any = None
        self._usable = False
        self._checked = asyncio.Event()
        self._said: dict[str, str] = {}

    def start(self) -> None:
        threading.Thread(target=self._loop.run_forever, name="dask", daemon=True).start()
        self._watcher = asyncio.run_coroutine_threadsafe(self._watch_cluster(), self._loop)

    def submit(self, policy: Policy, jobs: Sequence[Job]) -> Future[list[Outcome]]:
        return asyncio.run_coroutine_threadsafe(self._refit((policy, jobs)), self._loop)

    def close(self) -> None:
        super().close()
        self._local.close()
        if self._usable:  # disconnect, so that the cluster drops the running tasks
            wait([asyncio.run_coroutine_threadsafe(self._disconnect(), self._loop)], timeout=2)

    async def _refit(self, task: Task) -> list[Outcome]:
        await self._checked.wait()
        if self._usable:
            try:
                # The engine waits twice `seconds`, so the local pool still gets its full time after this.
                if fit := await self._on_cluster(task, self._loop.time() + self.seconds / 2):
                    return fit
            except Exception as error:
                if self._usable:
                    self._say("refit", f"a refit failed on Dask, and is tried locally: {explain(error)}")
        return await asyncio.wrap_future(self._local.submit(*task))

    async def _on_cluster(self, task: Task, deadline: float) -> list[Outcome] | None:
        """None if the cluster goes away meanwhile. A dead worker's task is run again by Dask itself."""
        client = self._client
        remote = client.submit(for_a_worker(self._release, task), pure=False)
        result: asyncio.Future[list[Outcome]] = asyncio.ensure_future(remote.result())
        try:
            while self._usable and self._client is client:
                if self._loop.time() > deadline:
                    raise OddwatchError(f"it had no result after {format_duration(self.seconds / 2)}")
                await asyncio.wait([result], timeout=0.5)
                if result.done():
                    return None if result.cancelled() else result.result()
            return None
        finally:
            result.cancel()
            remote.release()

    async def _watch_cluster(self) -> None:
        while not self.closed:
            threads = await self._cluster_threads()
            self._usable, self.width = threads > 0, max(self._local.width, min(2 * threads, MAX_TASKS))
            self._checked.set()
            await asyncio.sleep(LOOK_SECONDS)

    async def _cluster_threads(self) -> int:
        """How many refits the cluster can run at once."""
        try:
            self._client = self._client or _new_client(self._address)
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._client
                threads: int = sum((await self._client.nthreads()).values())
            problem = "has no workers"
        except Exception as error:
            away = isinstance(error, OSError)  # includes TimeoutError
            threads, problem = 0, "is away" if away else f"cannot be used ({explain(error)})"
            await self._disconnect()
        if threads:
            self._say("cluster", f"refits run on Dask at {self._address}", logging.INFO)
        else:
            self._say("cluster", f"Dask at {self._address} {problem}; refits run locally meanwhile")
        return threads

    async def _disconnect(self) -> None:
        client, self._client, self._usable = self._client, None, False
        if client is not None:
            with suppress(Exception):
                await client.close(timeout=ANSWER_SECONDS)

    def _say(self, topic: str, message: str, level: int = logging.WARNING) -> None:
        if self._said.get(topic) != message and not self.closed:
            self._said[topic] = message
            log.log(level, "%s", message)


def _new_client(address: str) -> Any:
    import distributed

    # Mute Dask's own log handler, which prints a traceback for each failed connection.
    theirs = logging.getLogger("distributed")
    theirs.handlers, theirs.propagate = [logging.NullHandler()], False
    client: Any = distributed.Client
    return client(address, timeout=ANSWER_SECONDS, asynchronous=True, set_as_default=False, name="oddwatch")
