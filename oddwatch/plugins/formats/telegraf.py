"""The JSON that Telegraf's `http`, `mqtt` and `kafka` outputs write."""

from collections.abc import Iterable, Iterator

from oddwatch.plugins import Context
from oddwatch.plugins.formats.influx import Point, ignored
from oddwatch.plugins.formats.numbers import as_text, to_number
from oddwatch.plugins.formats.times import parse_time

_KEYS = {"name", "tags", "fields", "timestamp"}


def unbatched(records: Iterable[object]) -> Iterator[object]:
    """The records, with each `{"metrics": [...]}` batch replaced by its metrics."""
    for record in records:
        metrics = record.get("metrics") if isinstance(record, dict) and len(record) == 1 else None
        yield from metrics if isinstance(metrics, list) else [record]


def point(record: object, context: Context) -> Point | None:
    """A Telegraf metric as a line-protocol point without its ignored fields. None for other records."""
    if not isinstance(record, dict) or record.keys() != _KEYS:
        return None
    name, tags, fields = record["name"], record["tags"], record["fields"]
    if not (isinstance(name, str) and isinstance(tags, dict) and isinstance(fields, dict)):
        return None
    watched = {key: cell for key, cell in fields.items() if not ignored(name, key, context.ignore)}
    return Point(
        name,
        {key: text for key, cell in tags.items() if (text := as_text(cell))},
        {key: cell if isinstance(cell, str) else to_number(cell) for key, cell in watched.items()},
        parse_time(record["timestamp"], context.timezone),
    )
