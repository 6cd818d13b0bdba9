"""Finds the sources and sinks: built in, installed, and in the config's plugin folder."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from oddwatch.plugins import Sink, Source, hooks, sinks, sources
from oddwatch.plugins.call_thread import CallThread

IMPORT_SECONDS = 30.0


@dataclass
class Registry:
    sources: dict[str, type[Source]] = field(default_factory=dict)
    sinks: dict[str, type[Sink]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # why each plugin could not be loaded


def load_plugins(folder: Path | None = None, import_seconds: float = IMPORT_SECONDS) -> Registry:
    """Load each plugin separately, so that one that fails or hangs does not affect the others."""
    registry = Registry()
    for origin, load in _candidates(folder):
        thread = CallThread(f"import {origin}")
        future = thread.submit(partial(_declared, load))
        thread.close()
        if not wait([future], import_seconds).done:
            registry.failures[origin] = f"still importing after {import_seconds:g} s"
        elif error := future.exception():
            registry.failures[origin] = f"{type(error).__name__}: {error}"
        else:
            _merge(registry, origin, future.result())
    return registry


def _candidates(folder: Path | None) -> Iterator[tuple[str, Callable[[], object]]]:
    for package in (sources, sinks):
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                name = f"{package.__name__}.{module.name}"
                yield name, partial(import_module, name)
    for entry in entry_points(group="oddwatch"):
        yield entry.name, entry.load
    if folder is not None:
        for path in sorted(folder.glob("[!_.]*.py")):
            yield path.name, partial(_import_file, path)


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"oddwatch_plugin_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _declared(load: Callable[[], object]) -> Registry:
    manager = pluggy.PluginManager("oddwatch")
    manager.add_hookspecs(hooks)
    manager.register(load())
    manager.check_pending()  # a misspelt hook is otherwise silent

    def register(into: dict[str, Any], base: type, name: str, plugin: Any) -> None:
        if not (isinstance(plugin, type) and issubclass(plugin, base)):
            raise TypeError(f'"{name}" must be a subclass of oddwatch.plugins.{base.__name__}')
        into[name] = plugin

    found = Registry()
    manager.hook.register_sources(register=partial(register, found.sources, Source))
    manager.hook.register_sinks(register=partial(register, found.sinks, Sink))
    if not found.sources and not found.sinks:
        raise LookupError("it registers nothing; mark register_sources or register_sinks with @hookimpl")
    return found


def _merge(registry: Registry, origin: str, found: Registry) -> None:
    taken = (found.sources.keys() & registry.sources.keys()) | (found.sinks.keys() & registry.sinks.keys())
    if taken:
        registry.failures[origin] = f'the name "{min(taken)}" is taken by another plugin'
    else:
        registry.sources |= found.sources
        registry.sinks |= found.sinks
