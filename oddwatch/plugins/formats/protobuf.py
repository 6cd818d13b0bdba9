"""Protobuf messages for which no package has the classes."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory  # type: ignore[import-untyped]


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
