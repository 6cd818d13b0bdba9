"""The stored form of models and streams: a JSON outline, then arrays' raw data. Reading runs no code."""

import struct
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any, cast

HEADER = struct.Struct("<HII")  # format version, checksum of the rest, length of the outline
WITH_NAN: Any = {"ser_json_inf_nan": "constants"}  # the `__pydantic_config__` of an outline


class OldFormat(ValueError):
    """The bytes are sound, but an earlier release wrote them."""


def pack(version: int, outline: Any, data: Iterable[bytes]) -> bytes:
    """`outline` is a dataclass of plain values. They are stored under their fields' names."""
    text = _adapter(outline.__class__).serializer.to_json(outline)
    body = b"".join([text, *data])
    return HEADER.pack(version, zlib.crc32(body), len(text)) + body


def unpack[T](version: int, kind: type[T], packed: bytes) -> tuple[T, bytes]:
    """The outline and the data. Raises ValueError unless `pack` wrote them."""
    body = packed[HEADER.size :]
    if not body:
        raise ValueError("the stored bytes are cut short")
    found, checksum, length = HEADER.unpack_from(packed)
    if found != version:
        error = OldFormat if found < version else ValueError
        raise error(f"the stored bytes have format {found}; this release reads format {version}")
    if zlib.crc32(body) != checksum:
        raise ValueError("the stored bytes are damaged")
    return _adapter(cast(Any, kind)).validate_json(body[:length]), body[length:]


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
