"""`oddwatch service`."""

from pathlib import Path

import click

from oddwatch.cli.options import config_option


@click.command()
@config_option
@click.option("--user", help="Who runs the daemon. Default: the config's owner or, for root, oddwatch.")
def service(path: Path | None, user: str | None) -> None:
    """Print a systemd unit for this install and this config.

    \b
    oddwatch service | sudo tee /etc/systemd/system/oddwatch.service
    sudo systemctl enable --now oddwatch
    """
    from oddwatch.cli.service_needs import find_needs
    from oddwatch.cli.service_unit import Account, preparations, unit

    needs = find_needs(path)
    account = Account.choose(user, needs)
    click.echo(unit(needs, account), nl=False)
    for step in preparations(needs, account):
        click.echo(f"oddwatch: {step}", err=True)
