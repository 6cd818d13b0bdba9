"""Reads many files as one table, in the order of their rows' times."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from oddwatch.plugins import BATCH_ROWS, BadRow, Batch, Context, Row, SourceError
from oddwatch.plugins.columns import Columns
from oddwatch.plugins.formats.reader import FLEET_BATCHES, Portion
from oddwatch.plugins.source import LATE_SHARE
from oddwatch.plugins.sources.file.changes import QUIET, Changes
from oddwatch.plugins.sources.file.cursor import Cursor, OpenFiles
from oddwatch.plugins.sources.file.ledger import DIGITS, PROGRESS, TEXT_FORMATS, Cursors, Entry, is_ledger
from oddwatch.plugins.sources.file.listing import Listing
from oddwatch.plugins.sources.file.repeats import Ints, Part, drop_repeats, hashes_of, times_of, with_rows

MAX_MERGED = 1_000  # files in one batch
MAX_CELLS = 20_000_000  # that are held in order to merge them
ABANDONED = 86_400  # seconds without a change, after which any file is taken to be finished
RETRY = timedelta(minutes=5)  # for a file that cannot be read and has not changed


@dataclass
class Loaded:
    """The portion that holds a file's next row."""

    key: tuple[int, str, bool]  # the file's stamp, the mark before the portion, and whether it is finished
    portion: Portion
    fingerprint: str
    status: os.stat_result
    state: Any  # the entry's, once the portion has been taken
    due: Ints  # for each row, the newest time up to it, since a file's rows are taken in their order
    merge_times: Ints  # for each row, the time by which it is placed among other files' rows

    def taken(self, entry: Entry, rows: Sequence[Row], series: Sequence[str]) -> Entry:
        """The file's entry after these rows of the portion."""
        entry = with_rows(entry, rows, series)._replace(
            state="waiting", mark=self.key[1], error="", reported=False
        )
        entry = entry._replace(inode=self.status.st_ino, modified=self.status.st_mtime_ns)
        place = self.portion.progress.place
        entry = entry._replace(format=place.format, offset=place.offset, line=max(place.line, entry.line))
        entry = entry._replace(fingerprint=self.fingerprint[:DIGITS])
        if entry.rows - entry.marked < len(self.due):
            return entry
        mark, ended = PROGRESS.dump_json(self.portion.progress).decode(), entry.ended or not self.portion.more
        return entry._replace(state=self.state, mark=mark, marked=entry.rows, ended=ended)

    def bad_rows(self, name: str, entry: Entry) -> list[BadRow]:
        """Those that have not been given yet. The last line read is among them only if it has grown since."""
        last = entry.line - (
            entry.rows > 0 and entry.offset == PROGRESS.validate_json(self.key[1]).place.offset
        )
        found = (row for line, row in self.portion.bad.items() if line > last)
        return [row._replace(reason=f"{Path(name).name}: {row.reason}") for row in found]


@dataclass
class Hashed:
    cursor: Cursor
    times: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    hashes: Ints = field(default_factory=lambda: np.empty(0, np.int64))


class Folder:
    def __init__(self, paths: Sequence[Path], files: OpenFiles, context: Context) -> None:
        self._files, self._context = files, context
        self._listing = Listing(paths, context)
        self._series = [*context.by, *(context.pivot or ())[:1]]
        self._cursors = Cursors(self._series)
        self._size = BATCH_ROWS * (FLEET_BATCHES if context.by else 1)
        self._retried: tuple[Any, Any] = None, context.now()
        # These only save reading a file again.
        self._loaded: dict[str, Loaded] = {}
        self._hashed: dict[str, Hashed] = {}

    def read(self, cursor: Any) -> Batch:
        ledger = self._cursors.load(cursor)
        entries, before = ledger.entries, dict(ledger.entries)
        active = [
            name for name, entry in entries.items() if entry.mark or entry.state != "done" or not entry.rows
        ]
        stamps = self._listing.stamps(active, [name for name in active if entries[name].rotated])
        # A folder may well be emptied, as when files are moved on once they are read.
        if not stamps and not (
            is_ledger(cursor) and self._listing.has_folder and any(e.rows for e in entries.values())
        ):
            raise FileNotFoundError
        changes, batch = Changes(ledger, stamps, self._files, self._context), Batch(more=True)
        self._retry(changes)
        complete = changes.apply()
        if complete and self._retry(changes):
            complete = changes.apply()
        if complete or self._context.one_read:
            batch = self._merge(changes)
            self._report_failures(changes)
        if entries == before:
            return Batch()
        if not batch.more:
            self._loaded.clear()
        more = batch.more or not complete
        return replace(batch, cursor=self._cursors.dump(ledger), more=more, bad=[*changes.bad, *batch.bad])

    def _retry(self, changes: Changes) -> bool:
        """Try failed files again at the start, now and then, and when another file has settled a doubt."""
        start, entries, now = changes.ledger.start, changes.ledger.entries, self._context.now()
        formats = start.dayfirst, start.features.decimal
        if self._retried[0] == formats and now < self._retried[1] + RETRY:
            return False
        self._retried = formats, now
        failed = {name: entry._replace(stamp=0) for name, entry in entries.items() if entry.state == "failed"}
        entries.update(failed)
        return bool(failed)

    def _report_failures(self, changes: Changes) -> None:
        entries = changes.ledger.entries
        failed = [name for name, e in entries.items() if e.state == "failed" and name in changes.stamps]
        if failed and not any(entry.rows or entry.state == "waiting" for entry in entries.values()):
            raise SourceError(f"{Path(failed[0]).name}: {entries[failed[0]].error}")
        for name in failed:
            if not entries[name].reported and (self._context.once or changes.quiet_for(name) >= QUIET):
                changes.report(name, entries[name].error)
                entries[name] = entries[name]._replace(reported=True)

    def _merge(self, changes: Changes) -> Batch:
        entries = changes.ledger.entries
        waiting = sorted(
            (entry.newest if entry.rows else entry.oldest, name)
            for name, entry in entries.items()
            if entry.state in ("waiting", "unended")
            and name in changes.stamps
            and (entry.state == "waiting" or self._finished(name, changes))
        )
        loaded, horizon = self._load_earliest(waiting, changes)
        parts, times, after, bad, units = [], [], {}, list[BadRow](), dict[str, str]()
        for name, own in loaded.items():
            entry, portion = entries[name], own.portion
            start, stop = entry.rows - entry.marked, int(own.due.searchsorted(horizon, "right"))
            if rows := portion.rows[start:stop]:
                span = with_rows(Entry(), rows, self._series)
                parts.append(Part(name, rows, entry, span, np.ones(len(rows), bool)))
                times.append(own.merge_times[start:stop])
                changes.ledger.start = portion.progress.for_next_file()
            if rows or start >= len(own.due):
                after[name] = own.taken(entry, rows, self._series)
                bad += own.bad_rows(name, entry) if portion.bad else []
                units |= portion.units
        if parts:
            kept, self._hashed = self._hashed, {}
            drop_repeats(parts, entries, changes.stamps, lambda name: self._read_before(name, changes, kept))
            self._hashed = self._hashed or kept
        if after:
            entries.update({n: entry._replace(family=entries[n].family) for n, entry in after.items()})
            _drop_marks(entries)
        self._loaded = loaded
        more = any(name not in after or after[name].state == "waiting" for _, name in waiting)
        return Batch(_joined(parts, times), more=more, bad=bad, units=units)

    def _load_earliest(
        self, waiting: list[tuple[int, str]], changes: Changes
    ) -> tuple[dict[str, Loaded], int]:
        """The files that the next batch draws on, and the time up to which it does."""
        loaded, horizon, cells, due = dict[str, Loaded](), 2**62, 0, np.empty(0, np.int64)
        for time, name in waiting:
            if time > horizon or cells > MAX_CELLS or len(loaded) >= MAX_MERGED:
                break
            with changes.reading(name):
                if (own := self._load(name, changes)) is None:
                    continue
                loaded[name], rows = own, own.portion.rows
                cells += rows.values.size if isinstance(rows, Columns) else 100 * len(rows)
                entry = changes.ledger.entries[name]
                left = own.due[entry.rows - entry.marked :]
                if own.portion.more:
                    horizon = min(horizon, int(left[-1]) if len(left) else time)
                due = np.concatenate([due, left[left <= horizon]])
                if len(due) > self._size:
                    horizon = min(horizon, int(np.partition(due, self._size - 1)[self._size - 1]))
                    due = due[due <= horizon]
        return loaded, horizon

    def _load(self, name: str, changes: Changes) -> Loaded | None:
        entries, path, final = changes.ledger.entries, Path(name), self._finished(name, changes)
        entry = entries[name]
        if (own := self._loaded.get(name)) and own.key == (entry.stamp, entry.mark, final):
            return own
        reader, start = self._files.reader(path), changes.ledger.start_of(entry)
        if not entry.is_in(reader):  # it was replaced just now
            entries[name] = entry._replace(stamp=0)
            return None
        if entry.mark:
            start = PROGRESS.validate_json(entry.mark)
        elif entry.rows:
            start = self._files.progress_at(path, entry.offset, start)
        portion = reader.read(start, final)
        place, status = portion.progress.place, reader.stream.status
        cut = place.format in TEXT_FORMATS and not reader.stream.compressed and place.offset < status.st_size
        state = "waiting" if portion.more else "unended" if cut and not final else "done"
        key = entry.stamp, entry.mark or PROGRESS.dump_json(start).decode(), final
        times = times_of(portion.rows)
        due = np.maximum.accumulate(times)
        return Loaded(key, portion, reader.fingerprint(place), status, state, due, _merge_times(times))

    def _finished(self, name: str, changes: Changes) -> bool:
        """Whether a last line needs no newline. Age alone says little: a buffered writer stops mid-line."""
        entry = changes.ledger.entries[name]
        if self._context.once or (quiet := changes.quiet_for(name)) > ABANDONED:
            return True
        others = reversed(changes.ledger.entries.values())
        return quiet >= QUIET and any(e.oldest > entry.newest and e.same_series(entry) for e in others)

    def _read_before(self, name: str, changes: Changes, kept: dict[str, Hashed]) -> tuple[Ints, Ints] | None:
        entry, path = changes.ledger.entries[name], Path(name)
        with suppress(OSError, SourceError):
            reader = self._files.reader(path)
            if not entry.is_in(reader):
                return None
            own = kept.get(name)
            if not (own and self._files.holds(path, own.cursor)):
                own = Hashed(Cursor(changes.ledger.start_of(entry)))
            self._hashed[name] = own
            while len(own.times) < entry.rows:
                portion = reader.read(own.cursor.progress, False)
                if not (
                    portion.rows or portion.more or (portion := reader.read(portion.progress, True)).rows
                ):
                    break
                own.cursor = Cursor(portion.progress, reader.fingerprint(portion.progress.place))
                own.times = np.concatenate([own.times, times_of(portion.rows)])
                own.hashes = np.concatenate([own.hashes, hashes_of(portion.rows)])
            return own.times[: entry.rows], own.hashes[: entry.rows]
        return None


def _drop_marks(entries: dict[str, Entry]) -> None:
    """Marks are large. A file that lags the newest row by more than its own length is unlikely to grow."""
    newest = max((entry.newest for entry in entries.values() if entry.rows), default=0)
    for name, entry in entries.items():
        if entry.mark and entry.state == "done" and newest - entry.newest > entry.newest - entry.oldest:
            entries[name] = entry._replace(mark="", inode=0, modified=0, rotated=False)


def _merge_times(times: Ints) -> Ints:
    """In a log, a late or misdated row stays beside its neighbours, as in a file that is read alone."""
    rising: Ints = np.maximum.accumulate(np.minimum(times, np.append(times[1:], times[-1:])))
    return rising if np.count_nonzero(rising != times) <= LATE_SHARE * len(times) else times


def _joined(parts: Sequence[Part], merge_times: Sequence[Ints]) -> Sequence[Row]:
    """The fresh rows in order of time."""
    if not parts:
        return []
    times, fresh = np.concatenate([times_of(p.rows) for p in parts]), np.concatenate([p.fresh for p in parts])
    order = np.concatenate(merge_times).argsort(kind="stable")
    order = order[fresh[order]]
    tables = [part.rows for part in parts if isinstance(part.rows, Columns)]
    if len(tables) == len(parts) and len({(table.names, *table.texts) for table in tables}) == 1:
        texts = {name: [cell for table in tables for cell in table.texts[name]] for name in tables[0].texts}
        return Columns(times, tables[0].names, np.concatenate([t.values for t in tables]), texts).only(order)
    rows = [row for part in parts for row in part.rows]
    return [rows[at] for at in order.tolist()]
