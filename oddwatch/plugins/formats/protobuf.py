"""Protobuf messages: classes for those that no package has, and parsing within a limit."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory  # type: ignore[import-untyped]

from oddwatch.plugins.formats.series import MAX_PARTS, check_count

MAX_DEPTH = 100  # as in protobuf itself


def message_types(messages: Mapping[str, Mapping[int, str]]) -> dict[str, Any]:
    """A class for each message, from its fields by number: `{"Label": {1: "string name"}}`."""
    file = descriptor_pb2.FileDescriptorProto(name="oddwatch.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field = declaration.split()
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label=label, **typed)
    return dict(message_factory.GetMessages([file]))


_SHALLOW = message_types({"Shallow": {n: f"repeated bytes field{n}" for n in range(1, 17)}})["Shallow"]


def parse(kind: Any, body: bytes) -> Any:
    """A part takes as little as two bytes, but hundreds once it is parsed. So the parts are counted first."""
    level, count = {kind.DESCRIPTOR: [body]} if len(body) > 2 * MAX_PARTS else {}, 0
    for _ in range(MAX_DEPTH):
        below: dict[Any, list[bytes]] = defaultdict(list)
        for message, parts in level.items():
            # Messages laid end to end read as one, whose lists hold all their items.
            for field, items in _SHALLOW.FromString(b"".join(parts)).ListFields():
                known = message.fields_by_number.get(field.number)
                if known and (known.message_type or known.type == known.TYPE_BYTES):
                    check_count(count := count + len(items), MAX_PARTS, "parts")
                    if known.message_type:
                        below[known.message_type] += items
        if not (level := below):
            break
    return kind.FromString(body)
