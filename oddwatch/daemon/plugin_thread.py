"""A source or sink on a thread of its own, where a hang stops nothing else."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

from oddwatch.clock import format_duration
from oddwatch.errors import OddwatchError
from oddwatch.plugins import SinkError, Source, SourceError
from oddwatch.plugins.call_thread import CallThread
from oddwatch.plugins.options import MissingPackage

MAX_HUNG = 3  # Python cannot kill a thread, so hung ones must not pile up
CLOSE_SECONDS = 5.0


class Interrupted(Exception):
    """The daemon stopped waiting, because it is closing down."""


def explain(error: BaseException) -> str:
    """An error as text. The type is added unless the message was written for the user."""
    plain = isinstance(error, SourceError | SinkError | OddwatchError | MissingPackage)
    return str(error) if plain else f"{type(error).__name__}: {error}"


class PluginThread[P]:
    def __init__(self, name: str, create: Callable[[], P]) -> None:
        self._name = name
        self._create = create
        self._thread: CallThread | None = None
        self._made: list[P] = []  # holds the plugin once the current thread has created it
        self._hung: list[CallThread] = []
        self._interrupt: Future[Any] = Future()

    @property
    def plugin(self) -> P | None:
        return next(iter(self._made), None)

    def call[T](self, method: Callable[[P], T], seconds: float, interruptible: bool = True) -> T:
        """After `seconds` without an answer the plugin is given up, and the next call makes a new one."""
        self._hung = [thread for thread in self._hung if thread.alive]
        if len(self._hung) >= MAX_HUNG:
            raise OddwatchError(f"the plugin has hung {MAX_HUNG} times; it needs a restart of the daemon")
        self._thread = self._thread or CallThread(self._name)
        made = self._made

        def run() -> T:
            if not made:
                made.append(self._create())
            return method(made[0])

        future = self._thread.submit(run)
        wait([future, self._interrupt] if interruptible else [future], seconds, FIRST_COMPLETED)
        if future.done():
            return future.result()
        if interruptible and self._interrupt.done():
            raise Interrupted
        self._hung.append(self._thread)
        self.close(seconds=0)
        raise OddwatchError(f"the plugin has not answered for {format_duration(seconds)}")

    def interrupt(self) -> None:
        if not self._interrupt.done():
            self._interrupt.set_result(None)

    def close(self, seconds: float = CLOSE_SECONDS) -> None:
        thread, made, self._thread, self._made = self._thread, self._made, None, []
        if thread is not None:
            closed = thread.submit(lambda: _close(made))
            thread.close()
            with suppress(Exception):
                closed.result(seconds)


def _close(plugins: Sequence[object]) -> None:
    for plugin in plugins:
        if isinstance(plugin, Source):
            plugin.close()
