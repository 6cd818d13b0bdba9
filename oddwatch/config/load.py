"""Turns a config file into typed settings, or into a list of its mistakes."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import URL

from oddwatch.addresses import is_loopback, split_address
from oddwatch.config.file import ConfigError, folder_of, parse_store_url, read_toml, substitute
from oddwatch.config.secrets import Secrets
from oddwatch.config.settings import FeatureSettings, MonitorSettings, PivotSettings, Settings
from oddwatch.detect.policy import FeatureRule, Policy
from oddwatch.errors import OddwatchError, suggest
from oddwatch.plugins import Options, Sink, Source
from oddwatch.plugins.registry import Registry, load_plugins

_EXPECTED = {
    "dict_type": "expected a table of keys and values",
    "model_type": "expected a table of keys and values",
    "tuple_type": 'expected a list, such as ["a", "b"]',
    "missing": "is required",
}


@dataclass(frozen=True)
class Plugin[P: (Source, Sink)]:
    """A source or sink as configured. `cls` is None where its plugin could not be loaded."""

    name: str  # its `type` in the config
    cls: type[P] | None
    options: Options | None
    problem: str = ""

    @property
    def defaults(self: Plugin[Source]) -> Mapping[str, Any]:
        return self.cls.defaults(self.options) if self.cls and self.options is not None else {}

    def create(self, *more: Any) -> P:
        if self.cls is None:
            raise OddwatchError(self.problem)
        return self.cls(self.options, *more)


@dataclass(frozen=True)
class MonitorConfig:
    name: str
    settings: MonitorSettings
    source: Plugin[Source]
    sinks: tuple[str, ...]

    @property
    def poll(self) -> float:
        if self.settings.poll is None:
            return (self.source.cls or Source).poll
        return self.settings.poll.total_seconds()

    @property
    def rereads(self) -> bool:
        """The source acknowledges nothing, so rows that are not stored wait in it."""
        return (self.source.cls or Source).ack is Source.ack

    @property
    def has_history(self) -> bool:
        """A backtest may read the source from its start."""
        said = (self.source.cls or Source).has_history
        return self.rereads if said is None else said

    @property
    def policy(self) -> Policy:
        """The detector's policy. The config's feature rules override the source's defaults."""
        policy = self.settings.policy()
        usual = {name: FeatureRule(**rule) for name, rule in self.source.defaults.get("features", {}).items()}
        return replace(policy, features={**usual, **policy.features})


@dataclass(frozen=True)
class Config:
    path: Path | None
    settings: Settings
    store: URL
    monitors: dict[str, MonitorConfig]
    sinks: dict[str, Plugin[Sink]]
    secrets: Secrets
    registry: Registry


def load_config(path: Path | None) -> Config:
    """Raises ConfigError, with the file, the key and the likely fix of each mistake."""
    check = _Check(path)
    settings = check.model(Settings, substitute(read_toml(path), (), path, check.secrets))
    check.raise_problems()
    assert settings is not None
    _check_top(settings, check)
    registry = load_plugins(settings.plugins)
    sinks = {
        name: check.plugin(table, registry.sinks, registry, "sinks", name)
        for name, table in (settings.sinks or {"log": {"type": "log"}}).items()
    }
    monitors = {}
    for name, monitor in settings.monitors.items():
        notify = tuple(dict.fromkeys(sinks if monitor.notify is None else monitor.notify))
        for sink in sorted(set(notify) - set(sinks)):
            check.add(f"monitors.{name}.notify", f'no sink is named "{sink}"; {suggest(sink, sinks)}')
        source = check.plugin(monitor.source, registry.sources, registry, "monitors", name, "source")
        if usual := {key: value for key, value in source.defaults.items() if key != "features"}:
            given = {key: getattr(monitor, key) for key in monitor.model_fields_set}
            monitor = check.model(MonitorSettings, usual | given, "monitors", name) or monitor
        monitors[name] = MonitorConfig(name, monitor, source, notify)
    try:
        store = parse_store_url(settings.store, folder_of(path))
    except ValueError as error:
        check.add("store", str(error))
    check.raise_problems()
    check.secrets.add(store.password or "")
    return Config(path, settings, store, monitors, sinks, check.secrets, registry)


def _check_top(settings: Settings, check: _Check) -> None:
    if not settings.monitors:
        check.add("monitors", 'there are none; add [monitors.NAME] with source = { type = "host" }')
    for section, names in (("monitors", settings.monitors), ("sinks", settings.sinks)):
        for name in names:
            if not re.fullmatch(r"\w[\w .-]{0,99}", name):
                check.add(f"{section}.{name}", "a name is 1 to 100 letters, digits, spaces, dots, - or _")
    if settings.listen != "off" and not (settings.token or is_loopback(split_address(settings.listen)[0])):
        check.add("listen", 'an address beyond loopback needs a token; add token = "${ODDWATCH_TOKEN}"')
    # Path.is_dir raises on a name that is too long, or in a folder that may not be read.
    if settings.plugins is not None and not os.path.isdir(settings.plugins):  # noqa: PTH112
        check.add("plugins", f"{settings.plugins} is not a folder")


class _Check:
    """Gathers mistakes, so that the user sees them all at once."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.secrets = Secrets()
        self.problems: list[str] = []

    def add(self, key: str, problem: str) -> None:
        self.problems.append(self.secrets.hide(f"{key}: {problem}"))

    def raise_problems(self) -> None:
        if self.problems:
            raise ConfigError(self.path, *self.problems)

    def model[M: BaseModel](self, cls: type[M], table: Mapping[str, Any], *where: str) -> M | None:
        try:
            value = cls.model_validate(table, context={"folder": folder_of(self.path)})
        except ValidationError as error:
            for mistake in error.errors():
                place = tuple(str(part) for part in mistake["loc"])
                if mistake["type"] == "extra_forbidden":
                    problem = f"unknown key; {_key_hint(cls, place)}"
                else:
                    said = mistake["msg"].removeprefix("Value error, ").removeprefix("Input ")
                    problem = _EXPECTED.get(mistake["type"], said)
                self.add(".".join(where + place), problem)
            return None
        except Exception as error:  # a plugin's validator may raise anything, even during a reload
            self.add(".".join(where) or "settings", f"{type(error).__name__}: {error}")
            return None
        self.secrets.add_from(value)
        return value

    def plugin[P: (Source, Sink)](
        self, table: Mapping[str, Any], known: Mapping[str, type[P]], registry: Registry, *where: str
    ) -> Plugin[P]:
        name, key = str(table.get("type", "")), ".".join((*where, "type"))
        if name in known:
            options = {option: value for option, value in table.items() if option != "type"}
            return Plugin(name, known[name], self.model(known[name].Options, options, *where))
        hint = suggest(name, known)
        problem = f'unknown type "{name}"; {hint}' if name else f"is required; {hint}"
        if name and registry.failures:
            # A plugin that failed to load may define this type. That must stop only what uses it.
            failures = "; ".join(f"{origin}: {why}" for origin, why in registry.failures.items())
            problem = f'no plugin gives the type "{name}", and these failed to load: {failures}'
        else:
            self.add(key, problem)
        return Plugin(name, None, None, problem)


def _key_hint(cls: type[BaseModel], place: tuple[str, ...]) -> str:
    key = place[-1]
    if cls is Settings and len(place) > 1:
        cls = MonitorSettings if len(place) == 3 else PivotSettings if len(place) == 4 else FeatureSettings
    if cls is not Settings and key in Settings.model_fields:
        return "it belongs at the top of the file, before the first [section]"
    if cls is not MonitorSettings and key in MonitorSettings.model_fields:
        return "it belongs directly under [monitors.NAME]"
    return suggest(key, cls.model_fields)
