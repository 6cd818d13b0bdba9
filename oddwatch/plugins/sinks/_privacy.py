"""Keeps secrets out of other libraries' logs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_withheld: ContextVar[list[logging.LogRecord] | None] = ContextVar("withheld", default=None)


def _withhold(record: logging.LogRecord) -> bool:
    if (records := _withheld.get()) is not None:
        records.append(record)
    return records is None


@contextmanager
def unlogged(*packages: str) -> Iterator[list[logging.LogRecord]]:
    """Collect what this thread writes to the loggers of these imported packages, instead of logging it.

    HTTP clients log whole URLs, and a webhook's URL is its password. Other threads log as ever.
    """
    for name in list(logging.root.manager.loggerDict):  # a filter does not reach a logger's children
        if name.partition(".")[0] in packages:
            logging.getLogger(name).addFilter(_withhold)  # adding it again does nothing
    records: list[logging.LogRecord] = []
    token = _withheld.set(records)
    try:
        yield records
    finally:
        _withheld.reset(token)
