"""`oddwatch backup` and `oddwatch copy`."""

from pathlib import Path

import click

from oddwatch.cli.options import config_option
from oddwatch.errors import OddwatchError


@click.command()
@config_option
@click.argument("file", type=click.Path(path_type=Path))
def backup(path: Path | None, file: Path) -> None:
    """Copy an SQLite store to a new FILE. The daemon can go on running."""
    from oddwatch.config.file import store_url
    from oddwatch.store.database import Database
    from oddwatch.store.maintenance.backup import back_up

    with Database(store_url(path)) as database:
        back_up(database, file)
    click.echo(f"Backed up {database} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@click.command()
@config_option
@click.argument("url")
def copy(path: Path | None, url: str) -> None:
    """Copy the whole store to an empty PostgreSQL database. Stop the daemon first.

    URL is postgresql://USER@HOST/DATABASE. Give the password in $PGPASSWORD, where other users cannot see it.
    """
    from oddwatch.cli.output import progress
    from oddwatch.config.file import parse_store_url, store_url
    from oddwatch.store.database import Database
    from oddwatch.store.maintenance.transfer import copy_store

    try:
        target_url = parse_store_url(url, Path())
    except ValueError:
        raise OddwatchError('expected a URL such as "postgresql://USER@HOST/DATABASE"') from None
    with Database(store_url(path)) as source, Database(target_url) as target, progress("Copying") as advance:
        counts = copy_store(source, target, advance)
    held = ", ".join(f"{name}: {counts[name]:,}" for name in ("rows", "models", "incidents"))
    click.echo(f"Copied {source} to {target}, and checked it ({held}).")
    click.echo("Now set `store` in the config to that URL, and start the daemon. The old store is unchanged.")
