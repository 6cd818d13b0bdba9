"""What a plugin needs to declare its options and its dependencies."""

from datetime import timedelta
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from oddwatch.clock import parse_duration


class Options(BaseModel):
    """A plugin's options. The docstring under each field is its entry in `oddwatch plugins`.

    Give secrets the type `SecretStr`: the daemon then keeps them out of logs and stored errors.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True
    )


def _duration(value: object) -> timedelta:
    # A bare number is refused: 5 could as well be minutes as seconds.
    seconds = value.total_seconds() if isinstance(value, timedelta) else parse_duration(str(value))
    if seconds > 100 * 365 * 86_400:
        raise ValueError("must be under 100 years")
    return timedelta(seconds=seconds)


def _positive(span: timedelta) -> timedelta:
    if span <= timedelta(0):
        raise ValueError("must be longer than zero")
    return span


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


Delay = Annotated[timedelta, BeforeValidator(_duration)]
"""A length of time such as "30s"; it may be "0s"."""

Duration = Annotated[Delay, AfterValidator(_positive)]
"""A length of time above zero."""

ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path; a relative one starts at the config file's folder."""


class MissingPackage(ImportError):
    """An optional dependency is not installed."""


def require(module: str, package: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingPackage(
            f"this needs a package that is not installed: pip install '{package}'"
        ) from error
