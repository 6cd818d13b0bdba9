"""Dataclasses of arrays that serve many entities at once.

In every array, the entities' axis is the third from last: most are entities x features x rows. One entity's
share of such a dataclass is a `Record`, and records with the same layout can be stacked again.
"""

import json
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray


class Record(NamedTuple):
    layout: str  # as JSON: each array's path, type and shape
    data: bytes


def alike(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices of equal keys, together."""
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def stack_arrays(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """As np.stack, but a lone array is not copied."""
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)


def pick[T](tree: T, entities: Sequence[int]) -> T:
    """The tree with only these entities. Their indices must ascend."""
    run = entities[-1] - entities[0] + 1 == len(entities)
    index = slice(entities[0], entities[-1] + 1) if run else entities
    return _mapped(lambda array: array[..., index, :, :], tree)


def join[T](trees: Sequence[T]) -> T:
    """Concatenate trees of the same shapes along the entities' axis."""
    return _mapped(lambda *arrays: np.concatenate(arrays, axis=-3), *trees)


def split(tree: object, layout: str | None = None) -> list[Record]:
    """A record for each entity. The arrays are cast and broadcast to `layout`, if that is given."""
    arrays = {path: array.swapaxes(-3, 0) for path, array in _arrays(tree, "")}
    layout = layout or json.dumps([(path, a.dtype.str, a.shape[1:]) for path, a in arrays.items()])
    table = np.zeros(max(map(len, arrays.values())), _dtype(layout))
    for path, array in arrays.items():
        table[path] = array
    data, size, layout = table.tobytes(), table.itemsize, sys.intern(layout)
    return [Record(layout, data[start : start + size]) for start in range(0, len(data), size)]


def stack[T](kind: type[T], records: Sequence[Record]) -> T:
    """The inverse of `split`. The arrays are read-only."""
    layout = records[0].layout
    table = np.frombuffer(b"".join([record.data for record in records]), _dtype(layout))
    built: T = _builder(cast(Any, kind), layout, "")(table)
    return built


def record_size(layout: str) -> int:
    return _dtype(layout).itemsize


@lru_cache(1024)
def _dtype(layout: str) -> np.dtype[np.void]:
    return np.dtype([(path, kind, tuple(shape)) for path, kind, shape in json.loads(layout)], align=True)


def _parts(tree: Any) -> dict[str, Any]:
    if isinstance(tree, tuple):
        return {str(index): part for index, part in enumerate(tree)}
    return {field.name: getattr(tree, field.name) for field in fields(tree)} if is_dataclass(tree) else {}


def _arrays(tree: Any, path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(tree, np.ndarray):
        yield path, tree
    for name, part in _parts(tree).items():
        yield from _arrays(part, f"{path}/{name}")


def _mapped[T](change: Callable[..., NDArray[Any]], *trees: T) -> T:
    first: Any = trees[0]
    if first is None or isinstance(first, np.ndarray):
        made: Any = None if first is None else change(*trees)
    else:
        parts = [_mapped(change, *same) for same in zip(*(_parts(t).values() for t in trees), strict=True)]
        made = tuple(parts) if isinstance(first, tuple) else type(first)(*parts)
    return made  # type: ignore[no-any-return]


@lru_cache(8192)
def _builder(kind: Any, layout: str, path: str) -> Callable[[NDArray[np.void]], Any]:
    """Makes the part of this kind at `path` from a table of records. Type hints say what its parts are."""
    paths: Any = _dtype(layout).fields

    def exists(path: str) -> bool:
        return any(other.startswith(f"{path}/") for other in paths)

    if path in paths:
        deep = len(paths[path][0].shape) > 2
        return lambda table: table[path].swapaxes(0, 1) if deep else table[path]
    if get_origin(kind) is tuple:
        places = [f"{path}/{index}" for index in range(len(paths)) if exists(f"{path}/{index}")]
        items = [_builder(get_args(kind)[0], layout, place) for place in places]
        return lambda table: tuple(item(table) for item in items)
    if type(None) in get_args(kind):
        return _builder(get_args(kind)[0], layout, path) if exists(path) else lambda table: None
    if not is_dataclass(kind):
        raise ValueError(f"the stored arrays lack {path}")
    hints, make = get_type_hints(kind), kind
    parts = [_builder(hints[field.name], layout, f"{path}/{field.name}") for field in fields(kind)]
    return lambda table: make(*[part(table) for part in parts])  # type: ignore[operator]
