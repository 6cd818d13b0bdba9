"""`oddwatch plugins`."""

from pathlib import Path

import click

from oddwatch.cli.options import config_option
from oddwatch.display.escaping import printable
from oddwatch.errors import OddwatchError, suggest


@click.command()
@click.argument("name", required=False)
@config_option
@click.option("--reference", is_flag=True, help="Print all config keys and options as Markdown.")
def plugins(name: str | None, path: Path | None, reference: bool) -> None:
    """List the sources and sinks with their options, or just NAME."""
    from oddwatch.config.file import plugin_folder
    from oddwatch.config.reference import markdown, plugin_entries
    from oddwatch.plugins.registry import load_plugins

    registry = load_plugins(plugin_folder(path))
    for origin, problem in registry.failures.items():
        click.echo(printable(f"oddwatch: the plugin {origin} failed to load: {problem}"), err=True)
    if reference:
        click.echo(markdown(registry))
        return
    entries = [entry for entry in plugin_entries(registry) if name in (None, entry.name)]
    if name and not entries:
        raise OddwatchError(
            f'no plugin is named "{name}"; {suggest(name, {*registry.sources, *registry.sinks})}'
        )
    page = click.HelpFormatter(max_width=110)
    for entry in entries:
        with page.section(f"{entry.kind} {entry.name}"):
            page.write_text(entry.summary)
            if entry.keys:
                page.write_dl([(k.name, k.meaning + (k.default and f" [{k.default}]")) for k in entry.keys])
    click.echo(page.getvalue(), nl=False)
