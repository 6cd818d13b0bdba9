"""A file's bytes, by offset, whether or not it is compressed."""

import io
import os
import re
import stat
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from oddwatch.plugins import SourceError

BLOCK = 1 << 20
"""Bytes read at a time, and so the limit on a line's length."""

TAIL = 1 << 14
"""A file is recognised by this many bytes before the cursor's offset."""

Signature = tuple[int, int, int, int]

# Magic bytes by module. Modules are imported on demand, since Python can be built without them.
_MAGIC = {"gzip": rb"\x1f\x8b", "lzma": rb"\xfd7zXZ\x00", "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)"}

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Damaged(SourceError):
    """The bytes cannot be unpacked, and no option would change that."""


def signature(status: os.stat_result) -> Signature:
    """What changes whenever a file is written to or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Stream:
    """Caches the bytes around the last read, because seeking back restarts decompression."""

    def __init__(self, path: Path) -> None:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for its writer
            raise SourceError("it is a folder, pipe or device; name a regular file")
        self.path = path
        self.file = path.open("rb")
        self.status = os.fstat(self.file.fileno())
        head = self.file.read(10)
        self.file.seek(0)
        module = next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
        self.workbook = head.startswith(WORKBOOKS)
        self.compressed = module is not None or self.workbook
        self.convert: Callable[[], bytes] | None = None  # gives the bytes that stand for the file's own
        try:
            self._bytes: io.BufferedIOBase = import_module(module).open(self.file) if module else self.file
        except ImportError as error:
            self.close()
            raise Damaged(f"it is compressed, and this Python was built without {module}") from error
        self._start, self._window, self._ended = 0, b"", False

    def read(self, offset: int, size: int = BLOCK) -> bytes:
        if self.convert:
            self._bytes, self.convert = io.BytesIO(self.convert()), None
        end = self._start + len(self._window)
        if not self._start <= offset <= end:
            self._start, self._window, self._ended, end = offset, b"", False, offset
        if offset + size > end and not self._ended:
            # Read a block ahead, so that the fingerprint and the next rows come from the same read.
            wanted = offset + size + BLOCK - end
            try:
                self._bytes.seek(end)
                fresh = self._bytes.read(wanted)
            except Exception as error:  # each module has errors of its own
                if not self.compressed:
                    raise
                raise Damaged(f"its compressed data is damaged or not yet complete ({error})") from error
            start = max(self._start, offset - TAIL)
            self._window = self._window[start - self._start :] + fresh
            self._start, self._ended = start, len(fresh) < wanted
        return self._window[offset - self._start : offset - self._start + size]

    def before(self, offset: int, size: int = TAIL) -> bytes:
        return self.read(max(offset - size, 0), min(offset, size))

    def close(self) -> None:
        self.file.close()
