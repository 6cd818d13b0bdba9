"""Log lines on standard error: plain or JSON, and never with a secret."""

import json
import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime

from oddwatch.display.escaping import printable

_MONITOR = "oddwatch.monitor."


class Lines(logging.Handler):
    def __init__(self, style: str, hide: Callable[[str], str]) -> None:
        super().__init__()
        self._style = style
        self._hide = hide

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # sys.stderr is looked up each time, because a progress bar replaces it.
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        level, message = record.levelname.lower(), self._hide(record.getMessage())
        monitor = record.name.removeprefix(_MONITOR) if record.name.startswith(_MONITOR) else ""
        trace = self._hide(logging.Formatter().formatException(record.exc_info)) if record.exc_info else ""
        if self._style == "json":
            fields = {
                "time": time,
                "level": level,
                "monitor": monitor,
                "message": message,
                "traceback": trace,
            }
            return json.dumps({key: value for key, value in fields.items() if value})
        line = printable(f"{monitor}: {message}" if monitor else message)
        head = "oddwatch:" if self._style == "bare" else f"{time} {level:<7}"
        return f"{head} {line}\n{trace}".rstrip()


def set_up_logs(style: str = "bare", hide: Callable[[str], str] = str) -> None:
    """`style` is plain, json, or bare for commands that end by themselves."""
    logging.basicConfig(handlers=[Lines(style, hide)], level=logging.WARNING, force=True)
    logging.getLogger("oddwatch").setLevel(logging.INFO)
    logging.captureWarnings(True)
