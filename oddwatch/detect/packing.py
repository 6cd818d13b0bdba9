"""Dataclasses of arrays as bytes: a JSON outline, then the arrays' raw data. Reading runs no code."""

import json
import struct
import zlib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

HEADER = struct.Struct("<HII")  # format version, checksum of the rest, length of the outline


class OldFormat(ValueError):
    """An earlier release stored these bytes."""


def pack(value: Any, version: int) -> bytes:
    data = bytearray()

    def outline(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            start = len(data)
            data.extend(part.tobytes())
            return {"array": [part.dtype.str, part.shape, start]}
        if isinstance(part, np.generic):
            return part.item()
        if is_dataclass(part):
            return {type(part).__name__: [getattr(part, field.name) for field in fields(part)]}
        raise TypeError(f"cannot store a {type(part).__name__}")

    text = json.dumps(value, default=outline, separators=(",", ":")).encode()
    body = text + data
    return HEADER.pack(version, zlib.crc32(body), len(text)) + body


def unpack(packed: bytes, version: int, classes: Iterable[type]) -> Any:
    """The inverse of `pack`, building only `classes`. Raises ValueError on anything else."""
    known = {cls.__name__: cls for cls in classes}
    body = packed[HEADER.size :]
    if not body:
        raise ValueError("the stored bytes are cut short")
    found, checksum, length = HEADER.unpack_from(packed)
    if found != version:
        error = OldFormat if 0 < found < version else ValueError
        raise error(f"the stored bytes have format {found}; this release reads format {version}")
    if zlib.crc32(body) != checksum:
        raise ValueError("the stored bytes are damaged")

    def build(part: Any) -> Any:
        if isinstance(part, list):
            return tuple(map(build, part))
        if not isinstance(part, dict):
            return part
        [(kind, content)] = part.items()
        if kind == "array":
            dtype, shape, start = content
            return np.ndarray(shape, dtype, body, length + start).copy()
        return known[kind](*build(content))

    try:
        return build(json.loads(body[:length]))
    except (KeyError, TypeError) as error:
        raise ValueError("the stored bytes are damaged") from error
