"""Brings the ledger up to date with files that are new, changed, renamed or gone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oddwatch.clock import to_micros
from oddwatch.plugins import BadRow, Context, SourceError
from oddwatch.plugins.formats.reader import Portion, Reader
from oddwatch.plugins.sources.file.cursor import OpenFiles, portions_from
from oddwatch.plugins.sources.file.ledger import Entry, Ledger, former_name
from oddwatch.plugins.sources.file.neighbours import Neighbours
from oddwatch.plugins.sources.file.repeats import relate, survey, with_rows

QUIET = 5  # seconds without a change, after which a file is taken not to be in the middle of a copy
MAX_LOOKS = 500  # files, or thousands of rows, that one read takes a first look at
KEPT_GONE = 1_000


class Changes:
    """The work of one read."""

    def __init__(self, ledger: Ledger, stamps: dict[str, int], files: OpenFiles, context: Context) -> None:
        self.ledger, self.stamps, self.files, self.context = ledger, stamps, files, context
        self.bad: list[BadRow] = []
        self._entries = ledger.entries
        self._looks = 0.0

    def apply(self) -> bool:
        """Returns whether every change has been looked at."""
        entries, count = self._entries, len(self._entries)
        changed = sorted(
            n for n, stamp in self.stamps.items() if n not in entries or entries[n].stamp != stamp
        )
        new = [name for name in changed if name not in entries or not entries[name].rows]
        for name in changed:
            if name in entries and entries[name].rows:
                with self.reading(name):
                    if not self._go_on(name):
                        new.append(name)
        complete = self._admit_all(new)
        if complete:
            for name in sorted(entries.keys() - self.stamps.keys()):
                complete &= not self._follow(name)
        # No more are forgotten than were added, so a folder that is away for a while loses none.
        if len(entries) > count:
            gone = sorted((e.newest, name) for name, e in entries.items() if name not in self.stamps)
            for _, name in gone[:-KEPT_GONE][: len(entries) - count]:
                del entries[name]
        return complete

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """An error stops only this file."""
        try:
            yield
        except FileNotFoundError:
            pass  # the next read finds where it went
        except (OSError, SourceError) as error:
            entry = self._entries.get(name, Entry())
            why = str(getattr(error, "strerror", None) or error)[:1000]
            self._entries[name] = entry._replace(state="failed", stamp=self.stamps[name], error=why)

    def quiet_for(self, name: str) -> float:
        """The seconds since the file was written to. A time far ahead shows only a wrong clock."""
        try:
            return abs(to_micros(self.context.now()) / 1e6 - Path(name).stat().st_mtime)
        except OSError:
            return 0

    def report(self, name: str, problem: str) -> None:
        self.bad.append(BadRow(Path(name).name, f"{Path(name).name}: {problem}"))

    def _go_on(self, name: str) -> bool:
        """Whether a changed file still holds what was read from it."""
        entry, reader = self._entries[name], self.files.reader(Path(name))
        if same := entry.is_in(reader):
            self._entries[name] = entry.resumed(reader, self.stamps[name])
        else:
            self._entries[former_name(name, entry)] = entry
            self._entries[name] = Entry(rotated=entry.rotated)
        return same

    def _admit_all(self, names: list[str]) -> bool:
        if not names:
            return True
        known = {name: entry for name, entry in self._entries.items() if entry.rows}
        family = max((entry.family for entry in self._entries.values()), default=0)
        for number, name in enumerate(names, 1):
            if self._looks >= MAX_LOOKS:
                return False
            with self.reading(name):
                self._admit(name, family + number, known)
        return True

    def _admit(self, name: str, family: int, known: dict[str, Entry]) -> None:
        """Find when a file begins, and whether it is one that was read under another name."""
        self._looks += 1
        reader, entries = self.files.reader(Path(name)), self._entries
        portion = reader.read(self.ledger.start, True, True)
        self._looks += len(portion.rows) / 1000
        look = with_rows(Entry(), portion.rows, self.ledger.series)
        stamp, old = self.stamps[name], entries.get(name, Entry())
        if portion.rows:
            self.ledger.start = portion.progress.for_next_file()
            first = with_rows(Entry(), portion.rows[:1], self.ledger.series)
            if same := [n for n, entry in known.items() if entry.overlaps(first) and entry.is_in(reader)]:
                for other in set(same) - self.stamps.keys():
                    entries.pop(other, None)
                furthest = max((known[other] for other in same), key=lambda entry: entry.rows)
                entries[name] = furthest.resumed(reader, stamp)._replace(rotated=old.rotated)
                return
        # `line` is kept, so that bad lines above the first row are reported once.
        entries[name] = look._replace(stamp=stamp, family=family, rows=0, line=old.line, rotated=old.rotated)
        if portion.rows:
            self._relate_to_gone(name, reader, portion, known)

    def _relate_to_gone(self, name: str, reader: Reader, portion: Portion, known: dict[str, Entry]) -> None:
        """Find the files, now gone, of which this is a later export."""
        entries, look = self._entries, self._entries[name]
        gone = {
            other: entry
            for other, entry in known.items()
            if other not in self.stamps and other in entries and (portion.more or entry.overlaps(look))
        }
        if not gone:
            return
        related, inside, newest = survey((each.rows for each in portions_from(reader, portion, True)), gone)
        overlapped = {other: entry for other, entry in gone.items() if inside[other]}
        for other, entry in overlapped.items():
            if other == former_name(name, entry) and entry.same_series(look):
                related.add(other)
                entries[name] = look._replace(line=entry.line)
        # A half-copied file may yet reach the row that it shares with a gone one, and may lack some entities.
        short = not related and any(newest < entry.newest for entry in overlapped.values())
        if short and not self.context.once and self.quiet_for(name) < QUIET:
            entries[name] = Entry("done", rotated=look.rotated)
            return
        relate(entries, {name, *related})
        entries.update({other: entries[other]._replace(modified=0) for other in related})
        # Earlier exports lacked what later ones had, so only the last one counts.
        last = max(related, key=lambda other: (gone[other].newest, gone[other].rows), default=None)
        if last and (late := inside[last] - gone[last].rows + gone[last].ties) > 0:
            why = "which cannot be told from those read before and are skipped; add late rows at the end"
            self.report(name, f"it has {late:,} more row{'s' * (late > 1)} among the old ones, {why}")

    def _follow(self, key: str) -> bool:
        """Look, once, for a file that went while it was being followed. Returns whether it was rotated."""
        entry, name = self._entries[key], key.partition("\0")[0]
        if not entry.rows:
            del self._entries[key]
        if not (entry.rows and entry.modified) or os.path.lexists(key):  # if it exists, `path` has changed
            return False
        self._entries[key] = entry._replace(inode=0, modified=0)
        neighbours = Neighbours(Path(name), entry.inode)
        for path in neighbours.former(entry.modified):
            with suppress(OSError, SourceError):
                if str(path) not in self._entries and entry.is_in(self.files.reader(path)):
                    del self._entries[key]
                    self._entries[str(path)] = entry._replace(stamp=0, rotated=True)
                    for later in neighbours.series(path, entry.modified):
                        self._entries.setdefault(str(later.path), Entry(rotated=True))
                    return True
        if entry.state == "waiting":
            self.report(name, "it went before it was read to its end, so rows may be lost")
        return False
