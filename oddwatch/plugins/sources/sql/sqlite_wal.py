"""Reading another program's SQLite database in WAL mode without making files beside it.

Even a read-only connection makes the -wal and -shm files if they are missing, and leaves them. Its owner
may be unable to write to those. So a database without them is read as a plain file instead.
"""

import os
import struct
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oddwatch.plugins import SourceError

if sys.platform == "linux":
    import fcntl

_READERS = (2**30 + 2, 510)  # the bytes of a database on which SQLite's readers hold a lock

# Closing a descriptor drops every lock that SQLite holds on that file in this process, the store's too.
# So descriptors are kept for as long as their file is in place.
_idle: defaultdict[Path, list[int]] = defaultdict(list)


def at_rest(file: Path) -> bool:
    """Whether the file holds all that was committed, and no program has it open."""
    try:
        size = Path(f"{file}-wal").stat().st_size
    except FileNotFoundError:
        return True
    if Path(f"{file}-shm").exists():
        return False
    # SQLite gives the files that root makes to the database's owner.
    if size and os.geteuid() not in (0, file.stat().st_uid):
        raise SourceError(f"cannot read {file} until its owner opens it: it has a -wal file but no -shm file")
    return not size


@contextmanager
def pinned(file: Path, timeout: float) -> Iterator[bool]:
    """Yield whether this is a WAL database, and keep its -wal and -shm files from being deleted.

    So if it is `at_rest` when the block ends, nothing wrote to it meanwhile. Writers are not blocked.
    """
    if sys.platform != "linux":
        yield False
        return
    descriptor = _open(file)
    try:
        deadline = time.monotonic() + timeout
        while not _lock(descriptor, fcntl.F_RDLCK):
            if time.monotonic() > deadline:
                raise SourceError("cannot read from sqlite: database is locked")
            time.sleep(0.005)
        if not (wal := os.pread(descriptor, 1, 19) == b"\2"):
            _lock(descriptor, fcntl.F_UNLCK)  # with a rollback journal, writers would wait
        yield wal
    finally:
        _lock(descriptor, fcntl.F_UNLCK)
        _idle[file].append(descriptor)


def _open(file: Path) -> int:
    while True:
        try:
            descriptor = _idle[file].pop()
        except IndexError:
            return os.open(file, os.O_RDONLY)
        if os.path.samestat(os.fstat(descriptor), file.stat()):
            return descriptor
        os.close(descriptor)


def _lock(descriptor: int, kind: int) -> bool:
    """Use an open-file-description lock, which is independent of SQLite's own locks in this process."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, *_READERS, 0))
    except BlockingIOError:
        return False
    return True
