"""Everything that a plugin imports."""

from oddwatch.plugins.hooks import RegisterSink, RegisterSource, hookimpl
from oddwatch.plugins.message import Message, compose, one_line
from oddwatch.plugins.options import ConfigPath, Delay, Duration, Options, require
from oddwatch.plugins.sink import Notification, Sink, SinkError
from oddwatch.plugins.source import BATCH_ROWS, BadRow, Batch, Context, Row, Source, SourceError
from oddwatch.records import Blame, Incident

__all__ = [
    "BATCH_ROWS",
    "BadRow",
    "Batch",
    "Blame",
    "ConfigPath",
    "Context",
    "Delay",
    "Duration",
    "Incident",
    "Message",
    "Notification",
    "Options",
    "RegisterSink",
    "RegisterSource",
    "Row",
    "Sink",
    "SinkError",
    "Source",
    "SourceError",
    "compose",
    "hookimpl",
    "one_line",
    "require",
]
