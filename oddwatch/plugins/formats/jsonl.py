"""Records of JSON Lines."""

import json
from collections.abc import Sequence, Set
from typing import Any

import orjson

from oddwatch.plugins.formats.chunk import Chunk, Place, Table
from oddwatch.plugins.formats.lines import Lines
from oddwatch.plugins.formats.records import MAX_COLUMNS, flatten


def read_jsonl(lines: Lines, place: Place, ignore: Set[str]) -> Chunk:
    """The objects, in one table for each set of keys. Moves `place` past them."""
    chunk = Chunk(text=lines.text, more=lines.more, unended=lines.unended)
    tables: dict[tuple[str, ...], dict[int, Sequence[Any]]] = {}
    for line, text in enumerate(lines.texts, lines.first):
        # An array with one object to a line is as good as JSON Lines.
        text = text.strip().removesuffix(",")
        if text in ("", "[", "]") or text.startswith("```"):
            continue
        try:
            cells = _decode(text)
            if type(cells) is not dict or dict in map(type, cells.values()) or len(cells) > MAX_COLUMNS:
                cells = flatten(cells, ignore)
        except ValueError as error:
            chunk.bad[line] = str(error)
            continue
        tables.setdefault(tuple(cells), {})[line] = tuple(cells.values())
    chunk.tables = [Table.of(names, records) for names, records in tables.items()]
    lines.advance(place, len(lines.texts))
    return chunk


def _decode(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        problem = f"it is not JSON: {error.msg} at character {error.pos + 1}"
    try:
        # Python's json writes and reads NaN and Infinity. The pass through orjson rejects lone surrogates.
        return orjson.loads(orjson.dumps(json.loads(text, parse_int=float)))
    except ValueError, TypeError, RecursionError:
        raise ValueError(problem) from None
