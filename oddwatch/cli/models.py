"""`oddwatch models`."""

import sys
from pathlib import Path

import click

from oddwatch.cli.options import config_option, entity_option, format_option, monitor_option


@click.command()
@click.argument("model_id", metavar="[ID]", type=int, required=False)
@config_option
@format_option
@monitor_option
@entity_option
@click.option(
    "--limit", "-n", type=click.IntRange(1, 1_000_000), default=20, metavar="N", help="Default: 20."
)
def models(
    model_id: int | None, path: Path | None, style: str, monitor: str | None, entity: str | None, limit: int
) -> None:
    """List the latest versions of the models, newest first, or say what model ID has learnt."""
    from oddwatch.cli import output
    from oddwatch.display import export, model_words
    from oddwatch.display.values import number, when
    from oddwatch.history import History

    with History(path) as history:
        found = list(
            history.models(monitor, entity, limit=limit) if model_id is None else [history.model(model_id)]
        )
    if style == "csv":
        sys.stdout.writelines(export.models_csv(found))
    elif style == "json":
        records = [model.model_dump(mode="json") for model in found]
        output.print_json(records if model_id is None else records[0])
    elif model_id is not None:
        [model] = found
        print(f"Model {model.id}{' (current)' if model.current else ''}\n")
        window = f"{when(model.window_start)} to {when(model.window_end)}"
        facts = {"monitor": f"{model.monitor} {model.entity}", "fitted on": f"{model.rows:,} rows, {window}"}
        output.print_fields(facts | model_words.learnt(model.summary))
    elif not found:
        click.echo("oddwatch: no model is fitted yet; `oddwatch status` shows the warm-up", err=True)
    else:
        lines = (
            [
                str(model.id),
                f"{model.monitor} {model.entity}".strip(),
                "yes" if model.current else "",
                *map(output.to_second, (model.window_start, model.window_end)),
                f"{model.rows:,}",
                *(str(len(model.summary.get(key, ()))) for key in ("features", "regimes")),
                number(model.limit),
            ]
            for model in found
        )
        header = ["id", "monitor", "current", "from", "to", "rows", "features", "regimes", "limit"]
        output.print_table(header, lines)
