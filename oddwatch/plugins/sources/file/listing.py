"""Which files a folder, a glob or a list of paths stands for."""

# Paths are plain text here, which is several times quicker with thousands of files.
# ruff: noqa: PTH112, PTH116, PTH118

import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zlib import crc32

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.formats.stream import signature
from oddwatch.plugins.patterns import is_glob

MAX_FILES = 50_000
STATS_PER_SECOND = 500  # files that are not being written to are looked at no faster than this

_DATA = re.compile(
    r"\.(csv|tsv|tab|txt|dat|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods)([-_.]\d+)*(\.(gz|xz|bz2))?$", re.I
)
_NOT_DATA = re.compile(
    r"^([.~#]|(readme|license)\b|_success$)|(~|-wal|-shm|-journal)$"
    r"|\.(part|partial|filepart|crdownload|download|te?mp|swp|lock|db|sqlite3?|toml|html?|md)$",
    re.I,
)


def above_globs(path: Path) -> Path | None:
    """The folder above a path's first glob, if it has one. What exists is never a glob, whatever its name."""
    globs = [at for at in (path, *path.parents) if is_glob(at.name) and not os.path.lexists(at)]
    return globs[-1].parent if globs else None


def names_many(path: Path) -> bool:
    return os.path.isdir(path) or above_globs(path) is not None


def stamp_of(status: os.stat_result) -> int:
    """A number above 0 that changes whenever the file does."""
    return crc32(repr(signature(status)).encode()) or 1


class Listing:
    def __init__(self, paths: Sequence[Path], context: Context) -> None:
        self._paths, self._context = paths, context
        self._files: dict[str, int] = {}
        self._folders: dict[str, int | None] = {}
        self._listed: datetime | None = None
        self._said: set[str] = set()

    @property
    def has_folder(self) -> bool:
        """Whether there is a folder in which files could appear."""
        return any(self._folders.values())

    def stamps(self, active: Iterable[str], also: Iterable[str]) -> dict[str, int]:
        """The files' stamps, by name. Those of `active` files are fresh. Files in `also` need not match."""
        now = self._context.now()
        pause = len(self._files) // STATS_PER_SECOND
        if (
            self._listed is None
            or not 0 <= (now - self._listed).total_seconds() < pause
            or any(_stamp(folder) != stamp for folder, stamp in self._folders.items())
        ):
            self._list()
            self._listed = now
        found = dict(self._files)
        for name in (*(name for name in active if name in found), *also):
            if stamp := _stamp(name):
                found[name] = self._files[name] = stamp
            else:
                found.pop(name, None)
        return found

    def _list(self) -> None:
        self._listed, self._folders, self._files = None, {}, {}
        for path in map(Path.absolute, self._paths):
            for name in self._matches(path.anchor, path.parts[1:], named=True):
                with suppress(OSError):
                    if stat.S_ISREG((status := os.stat(name)).st_mode):
                        self._files[name] = stamp_of(status)
                if len(self._files) > MAX_FILES:
                    raise SourceError(f"it matches over {MAX_FILES:,} files; move the older ones elsewhere")

    def _matches(self, at: str, parts: Sequence[str], named: bool = False) -> Iterator[str]:
        """What `parts` match below `at`, which is `named` if no glob led to it."""
        if not parts:
            if named and os.path.isdir(at):
                for entry in self._entries(at, "*"):
                    if _DATA.search(entry.name):
                        yield entry.path
                    elif at not in self._said:
                        self._say(at, f"only data files directly in it are read, so not {entry.name}")
            else:
                yield at
            return
        part, rest = parts[0], parts[1:]
        if os.path.lexists(literal := os.path.join(at, part)) or not is_glob(part):
            yield from self._matches(literal, rest, named)
        elif part == "**":
            yield from self._matches(at, rest, named=not rest)
            for entry in self._entries(at, "*"):
                if entry.is_dir(follow_symlinks=False):
                    yield from self._matches(entry.path, parts)
        else:
            for entry in self._entries(at, part):
                yield from self._matches(entry.path, rest)

    def _entries(self, folder: str, pattern: str) -> list[os.DirEntry[str]]:
        """Hidden and temporary files, and oddwatch's own, match only a pattern that spells them out."""
        self._folders[folder] = _stamp(folder)
        fits = re.compile(fnmatch.translate(pattern), re.I if os.name == "nt" else 0).match
        spelt_out = _NOT_DATA.search(pattern)
        try:
            with os.scandir(folder) as entries:
                return [e for e in entries if fits(e.name) and (spelt_out or not _NOT_DATA.search(e.name))]
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError as error:
            if len(self._paths) == len(self._folders) == 1:
                raise SourceError(f"the folder cannot be listed: {error.strerror}") from error
            self._say(folder, f"it cannot be listed: {error.strerror}")
        return []

    def _say(self, folder: str, notice: str) -> None:
        if folder not in self._said and len(self._said) < 20:
            self._said.add(folder)
            self._context.log.warning("%s: %s", folder, notice)


def _stamp(name: str) -> int | None:
    try:
        return stamp_of(os.stat(name))
    except OSError:
        return None
