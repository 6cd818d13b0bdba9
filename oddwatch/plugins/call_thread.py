"""A thread for calls into a plugin, which may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class CallThread:
    """Runs calls in order. Unlike a ThreadPoolExecutor's, its thread cannot block the process's exit."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def submit[T](self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((future, call))
        return future

    def close(self) -> None:
        """End the thread once the calls so far have returned."""
        self._calls.put(None)

    def _serve(self) -> None:
        while work := self._calls.get():
            future, call = work
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
            except BaseException as error:  # sys.exit in a plugin ends the call, not the daemon
                future.set_exception(RuntimeError(f"the plugin raised {error!r}"))
