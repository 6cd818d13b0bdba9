"""`oddwatch init`."""

from importlib.resources import files
from pathlib import Path

import click

from oddwatch.cli.options import DEFAULT_CONFIG
from oddwatch.errors import OddwatchError


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path), default=DEFAULT_CONFIG)
def init(path: Path) -> None:
    """Write a commented starter config to PATH (default: oddwatch.toml)."""
    try:
        path.touch(0o600, exist_ok=False)  # passwords and tokens will go into it
        path.write_bytes((files("oddwatch.config") / "starter.toml").read_bytes())
    except FileExistsError:
        raise OddwatchError(f"{path} exists already, and was left as it is") from None
    except OSError as error:
        raise OddwatchError(f"cannot write {path}: {error.strerror}") from None
    flag = "" if path == DEFAULT_CONFIG else f" --config {path}"
    click.echo(f"Wrote {path}. Edit it, try it with `oddwatch check{flag}`, then `oddwatch run{flag}`.")
