"""The hooks by which every plugin, built in or not, makes itself known."""

from collections.abc import Callable

import pluggy

from oddwatch.plugins.sink import Sink
from oddwatch.plugins.source import Source

hookspec = pluggy.HookspecMarker("oddwatch")
hookimpl = pluggy.HookimplMarker("oddwatch")

RegisterSource = Callable[[str, type[Source]], None]
RegisterSink = Callable[[str, type[Sink]], None]


@hookspec
def register_sources(register: RegisterSource) -> None:
    """Call `register(name, source_class)` for each source; a config names it as `type`."""


@hookspec
def register_sinks(register: RegisterSink) -> None:
    """Call `register(name, sink_class)` for each sink."""
