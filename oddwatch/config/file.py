"""Reads a config file's TOML. The path None stands for the built-in config."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from platformdirs import user_data_path
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from oddwatch.config.secrets import Secrets
from oddwatch.config.settings import Settings
from oddwatch.errors import OddwatchError

MAX_BYTES = 10_000_000
MAX_DEPTH = 20

_VARIABLE = re.compile(r"\$(\$?)\{(?:([A-Za-z_]\w*)\})?")
_BEFORE_PASSWORD = re.compile(r"[\w+]+://[^/@:]*:")


class ConfigError(OddwatchError):
    def __init__(self, path: Path | None, *problems: str) -> None:
        super().__init__("\n".join(f"{path or 'built-in config'}: {problem}" for problem in problems))


def folder_of(path: Path | None) -> Path:
    return user_data_path("oddwatch") if path is None else path.absolute().parent


def read_toml(path: Path | None) -> dict[str, Any]:
    text = ""
    try:
        with (path or Path(__file__).with_name("host.toml")).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ConfigError(path, "a config may be 10 MB at most")
        return tomllib.loads(text)
    except FileNotFoundError:
        raise ConfigError(path, "no such file; `oddwatch init` writes a starter") from None
    except OSError as error:
        raise ConfigError(path, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(path, "is not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except RecursionError:
        raise ConfigError(path, "is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(path, f"is not valid TOML: {error}{_syntax_hint(str(error), text)}") from None


def _syntax_hint(message: str, text: str) -> str:
    """A likely fix for a TOML error. It never quotes the line, which may hold a secret."""
    if place := re.search(r"at line (\d+), column (\d+)", message):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if rest.startswith("```"):
            return "; take out the ``` lines, which came along from Markdown"
        if not rest[:1].isascii() and not rest[0].isalnum():
            name = unicodedata.name(rest[0], "special character").lower()
            return f"; that is a {name} (U+{ord(rest[0]):04X}); use plain spaces and straight quotes"
    if "Unescaped" in message or "hex value" in message:
        return "; put a Windows path in 'single quotes'"
    if "Invalid value" in message or "Expected newline" in message:
        return '; text and durations need straight quotes, as in poll = "5s"'
    return ""


def substitute(value: Any, keys: tuple[str, ...], path: Path | None, secrets: Secrets) -> Any:
    """Replace each `${VAR}` with that environment variable. `$${VAR}` gives a literal `${VAR}`."""

    def look_up(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if not match[2]:  # left as it is, ${NAME:-default} could become a guessable token
            problem = "a variable is written ${NAME}, with no default; write $${ for the text itself"
            raise ConfigError(path, f"{'.'.join(keys)}: {problem}")
        if match[2] not in os.environ:
            raise ConfigError(path, f"{'.'.join(keys)}: the environment variable {match[2]} is not set")
        text = os.environ[match[2]]
        secrets.add(text, mask=match[0])
        # A URL's password is percent-encoded, because an @ or a / would end it early.
        is_password = _BEFORE_PASSWORD.fullmatch(value, 0, match.start()) and value.startswith(
            "@", match.end()
        )
        return quote(text, safe="") if is_password else text

    if len(keys) > MAX_DEPTH:
        raise ConfigError(path, f"{keys[0]}: is nested too deeply")
    if isinstance(value, str):
        return _VARIABLE.sub(look_up, value)
    if isinstance(value, list):
        return [substitute(item, (*keys, str(index)), path, secrets) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {name: substitute(item, (*keys, name), path, secrets) for name, item in value.items()}
    return value


def parse_store_url(text: str, folder: Path) -> URL:
    """Raises ValueError for anything but an SQLite file or PostgreSQL."""
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        if url.password and "@" in f"{url.host}{url.database}":  # errors would leak part of the password
            raise ValueError("write an @ in the password as %40")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:" and not url.host:
        return URL.create("sqlite", database=str(_beside(folder, url.database)))
    raise ValueError('expected "sqlite:///FILE" or "postgresql://USER:PASSWORD@HOST/DATABASE"')


def _beside(folder: Path, path: str) -> Path:
    try:
        return folder / Path(path).expanduser()
    except RuntimeError as error:
        raise ValueError(str(error)) from None


def store_url(path: Path | None) -> URL:
    """Read only `store`, so that history works without the plugins or the other secrets."""
    text = substitute(read_toml(path).get("store", Settings().store), ("store",), path, Secrets())
    try:
        return parse_store_url(str(text), folder_of(path))
    except ValueError as error:
        raise ConfigError(path, f"store: {error}") from None


def plugin_folder(path: Path | None) -> Path | None:
    """Read only `plugins`, so that plugins can be listed while the config is incomplete."""
    folder = substitute(read_toml(path).get("plugins"), ("plugins",), path, Secrets())
    try:
        return None if folder is None else _beside(folder_of(path), str(folder))
    except ValueError as error:
        raise ConfigError(path, f"plugins: {error}") from None
