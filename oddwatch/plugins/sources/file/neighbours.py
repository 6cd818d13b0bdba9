"""Where a file may have gone when it was rotated, and which files were rotated after it."""

import heapq
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAX_DEPTH = 4  # as in old/2024/03/13
MAX_ENTRIES = 20_000
"""The most directory entries that are searched in subfolders."""

PACKED = re.compile(r"\.(gz|xz|bz2|zst|lz4|lz|lzma|lzo|br|Z|zip|7z)$")

_MAX_TRIES = 100
_SLACK_NS = 2 * 10**9  # compressing or copying a file may round its time
_DATE = r"\d{4}([-_./]?\d\d){2}[-_.T\d]*"


class Neighbour(NamedTuple):
    path: Path
    status: os.stat_result


class Neighbours:
    """The files in and below a path's folder that have its stem or the inode that it had."""

    def __init__(self, path: Path, inode: int) -> None:
        self._path = path = path.parent.resolve() / path.name
        self._inode = inode
        stem = path.name.partition(".")[0]
        current = {path, path.resolve()}  # the path may be a link to the current file
        found = {}
        for folder in {file.parent for file in current}:
            for entry in _walk(folder):
                with suppress(OSError):
                    if (entry.name.startswith(stem) or entry.inode() == inode) and entry.is_file():
                        found[Path(entry.path)] = entry.stat()
        self._files = [Neighbour(*item) for item in found.items() if item[0] not in current]

    def former(self, modified: int) -> list[Path]:
        """The files that may be the old file, renamed or copied, likeliest first."""
        found = [
            (status.st_ino != self._inode, status.st_mtime_ns, path)
            for path, status in self._files
            if status.st_ino == self._inode or status.st_mtime_ns > modified - _SLACK_NS
        ]
        paths = {file.path for file in self._files}

        def doubt(other_inode: bool, written: int, path: Path) -> tuple[bool, bool, bool, int]:
            # Rank backups and half-compressed files last, since they may hold only the file's start.
            return other_inode, _being_packed(path, paths), path.parent != self._path.parent, -written

        return [path for *_, path in sorted(sorted(found)[:_MAX_TRIES], key=lambda each: doubt(*each))]

    def series(self, former: Path | None, since: int) -> list[Neighbour]:
        """The other rotated files that were written since a time: those named like `former`, if known."""
        paths = {file.path for file in self._files}
        return [
            file
            for file in self._files
            if file.status.st_mtime_ns > since - _SLACK_NS
            and file.path.name.startswith(self._path.stem)
            and (self._alike(file.path, former, paths) if former else self._looks_rotated(file.path, paths))
            and not _being_packed(file.path, paths)
            and not (former and _unpacked(file.path) == _unpacked(former))
        ]

    def _alike(self, file: Path, former: Path, paths: set[Path]) -> bool:
        def name(of: Path) -> str:
            return _shape(_unpacked(of).name.removeprefix(self._path.stem))

        beside = file.parent == self._path.parent or _shape(str(file.parent)) == _shape(str(former.parent))
        ours = beside or self._looks_rotated(file, paths)
        return ours and former.name.startswith(self._path.stem) and name(file) == name(former)

    def _looks_rotated(self, file: Path, paths: set[Path]) -> bool:
        """Whether the name is a usual one for a rotated file. Strict, as there is no example to compare."""
        path, name = self._path, _unpacked(file).name
        if name == path.name:
            return re.search(f"(^|/){_DATE}$", os.path.relpath(file.parent, path.parent)) is not None
        whole, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
        usual = re.fullmatch(rf"{whole}[-_.]\d[-_.T\d]*|{stem}([-_.]{_DATE}|\.\d+){suffix}", name)
        return usual is not None and file.with_name(path.name) not in paths  # else it belongs to that log


def _unpacked(file: Path) -> Path:
    return file.with_suffix("") if PACKED.fullmatch(file.suffix) else file


def _being_packed(file: Path, paths: set[Path]) -> bool:
    return _unpacked(file) != file and _unpacked(file) in paths


def _shape(text: str) -> str:
    return re.sub("[0-9]+", "0", text)


def _walk(top: Path) -> Iterator[os.DirEntry[str]]:
    """All that is in a folder, and some of what is below it. Folders that changed last come first."""
    folders, left = [(0, 0, str(top))], MAX_ENTRIES
    while folders and left:
        _, depth, folder = heapq.heappop(folders)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if depth < MAX_DEPTH and entry.is_dir(follow_symlinks=False):
                        heapq.heappush(folders, (-entry.stat().st_mtime_ns, depth + 1, entry.path))
                yield entry
                if depth and not (left := left - 1):
                    return
