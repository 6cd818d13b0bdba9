"""The `oddwatch` command. It wires the other parts together.

Each command imports what it needs when it runs, so that help and history start quickly.
"""

import io
import os
import sys
from typing import Any

import click

from oddwatch.cli import (
    backtest,
    check,
    demo,
    feedback,
    history,
    init,
    models,
    plugins,
    run,
    scan,
    series,
    service,
    show,
    status,
    stores,
)
from oddwatch.errors import OddwatchError

# The matrices are small, so BLAS threads would only slow each other down.
for _library in ("OPENBLAS", "OMP", "MKL"):
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Names may hold any character. Files get UTF-8; a terminal gets escapes for what it cannot show.
            sys.stdout.reconfigure(
                encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
            )
        try:
            return super().invoke(ctx)
        except OddwatchError as error:
            click.echo(f"oddwatch: {error}", err=True)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="oddwatch")
def main() -> None:
    """Learn what normal looks like across many metrics, and say when and why it stops."""


for _command in (run.run, scan.scan, history.history, init.init, check.check, demo.demo, plugins.plugins):
    main.add_command(_command)
for _command in (
    backtest.backtest,
    feedback.commands,
    series.series,
    show.show,
    status.status,
    models.models,
):
    main.add_command(_command)
for _command in (service.service, stores.backup, stores.copy):
    main.add_command(_command)
