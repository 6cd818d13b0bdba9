"""Options that several commands share."""

from pathlib import Path

import click

DEFAULT_CONFIG = Path("oddwatch.toml")


def _default_config(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """None stands for the built-in config, which watches this machine."""
    return path or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


config_option = click.option(
    "--config",
    "-c",
    "path",
    type=click.Path(path_type=Path),
    envvar="ODDWATCH_CONFIG",
    callback=_default_config,
    help=f"The config file. Default: $ODDWATCH_CONFIG, else ./{DEFAULT_CONFIG}, else watch this machine.",
)

format_option = click.option(
    "--format", "style", type=click.Choice(["table", "csv", "json"]), default="table", help="Default: table."
)
report_format_option = click.option(
    "--format", "style", type=click.Choice(["table", "json"]), default="table", help="Default: table."
)
monitor_option = click.option("--monitor", "-m", metavar="NAME", help="Only this monitor.")
entity_option = click.option(
    "--entity", "-e", metavar="NAME", help="Only entities with these labels, as in host=web1, or just web1."
)
since_option = click.option(
    "--since", metavar="WHEN", help="An age such as 7d, or a time such as 2026-03-01T14:00 (UTC)."
)
until_option = click.option("--until", metavar="WHEN", help="Up to, but without, this age or time.")
