"""Finds the paths, variables and port that a service needs. The config's secrets need not be set."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import oddwatch
from oddwatch.config.file import ConfigError, folder_of, read_toml, store_url
from oddwatch.plugins.sources.file.listing import above_globs

STATE = Path("/var/lib")

_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")


@dataclass(frozen=True)
class Needs:
    config: Path | None
    store: Path | None  # an SQLite file
    install: list[Path]  # folders that Python runs from
    reads: list[Path]  # the config, and the files and folders that it names
    mounts: list[Path]  # mount points that the host source watches
    variables: list[str]
    low_port: bool


def find_needs(path: Path | None) -> Needs:
    python, package = Path(sys.executable), Path(oddwatch.__file__).parents[1]
    folders = [python.parent, python.resolve().parent, Path(sys.prefix), Path(sys.base_prefix), package]
    install = [*folders, *(folder.resolve() for folder in folders)]
    if path is None:
        return Needs(None, STATE / "oddwatch" / "oddwatch.db", install, [], [], [], False)
    path = path.absolute().parent.resolve() / path.name
    table = read_toml(path)
    port = str(table.get("listen", "")).rpartition(":")[2]
    reads = [path, path.resolve(), *_named_paths(table, path, "path|plugins|.*_file")]
    mounts = list(_named_paths(table, path, "mounts"))
    variables = sorted({name for _, text in _texts(table) for name in _VARIABLE.findall(text)})
    low_port = port.isdecimal() and 0 < int(port) < 1024
    return Needs(path, _store(table, path), install, reads, mounts, variables, low_port)


def _store(table: dict[str, Any], path: Path) -> Path | None:
    text = str(table.get("store", ""))
    try:
        url = store_url(path)
    except ConfigError:
        if _VARIABLE.search(text) and not text.startswith("sqlite"):
            return None  # a store URL with an unset variable is taken to be PostgreSQL's
        raise
    if url.get_backend_name() != "sqlite":
        return None
    _refuse_tilde(text.removeprefix("sqlite:///"), path)
    store = Path(url.database or "")
    # With DynamicUser, systemd turns the folder under /var/lib into a link, which must not be resolved.
    return store if store.is_relative_to(STATE) and ".." not in store.parts else store.resolve()


def _named_paths(table: dict[str, Any], path: Path, keys: str) -> Iterator[Path]:
    for key, text in _texts({**table, "store": None}):
        if text.startswith("sqlite:///"):  # a source's database
            key, text = "path", text.removeprefix("sqlite:///")
        if re.fullmatch(keys, key) and not _VARIABLE.search(text):
            _refuse_tilde(text, path)
            named = folder_of(path) / text
            yield (above_globs(named) or named).resolve()


def _refuse_tilde(text: str, path: Path) -> None:
    if text.startswith("~"):
        raise ConfigError(path, f'write out the ~ in "{text}": a service may have another home than yours')


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
