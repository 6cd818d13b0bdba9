"""A folder or a glob of files, read as one table."""

import gzip
import json
import os
import random
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.conformance import check_source
from oddwatch.plugins.sources.file import FileSource
from oddwatch.plugins.sources.file import changes as file_changes
from oddwatch.plugins.sources.file import folder as file_folder
from oddwatch.plugins.sources.file import listing as file_listing
from tests.plugins.files import HEADER, Follower, at, lines, rows


class Exports(Follower):
    """Follows a folder on a clock that `wait` moves."""

    def __init__(self, folder, pattern="*", restarts=False, **context):
        self.folder, self.ahead = folder, timedelta()
        context = Context(now=lambda: datetime.now(UTC) + self.ahead, **context)
        super().__init__(folder / pattern, context, restarts)

    def put(self, name, content, mode="w"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open(mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def table(self, name, start, stop):
        self.put(name, HEADER + lines(start, stop))

    def pack(self, name):
        self.put(name + ".gz", gzip.compress((self.folder / name).read_bytes()))
        (self.folder / name).unlink()

    def wait(self, seconds=10):
        self.ahead += timedelta(seconds=seconds)
        return self.poll()

    def watch(self, pattern):
        self.path = self.folder / pattern
        self.restart()
        return self.poll()


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def exports(tmp_path, request):
    exports = Exports(tmp_path, restarts=request.param)
    yield exports
    exports.source.close()


def host_lines(host, start, stop):
    return "".join(f"{at(n):%FT%T},{host},{n}\n" for n in range(start, stop))


def test_files_come_in_the_order_of_their_rows_and_fill_one_batch(exports):
    for day in range(12):
        exports.table(f"{(day * 5) % 12}.csv", day * 10, day * 10 + 10)
    assert exports.poll() == rows(0, 120)
    assert exports.sizes == [120]
    assert exports.poll() == exports.bad == []


def test_growing_new_and_late_files(exports):
    for day in 0, 2, 3, 4:
        exports.table(f"{day}.csv", day * 10, day * 10 + 8)
    exports.poll()
    exports.table("5.csv", 50, 55)
    exports.put("4.csv", lines(48, 50), "a")
    assert exports.poll() == rows(48, 55)
    exports.table("1.csv", 10, 20)
    exports.put("0.csv", lines(8, 10), "a")
    assert exports.poll() == rows(8, 20)


def test_an_old_file_that_grows_repeats_neither_rows_nor_bad_rows(exports):
    exports.put("a.csv", HEADER + lines(0, 3) + "oops\n" + lines(3, 5))
    exports.table("b.csv", 100, 105)
    exports.poll()
    exports.put("a.csv", lines(5, 7), "a")
    assert exports.poll() == rows(5, 7)
    assert exports.reasons == ["a.csv: line 5: it has 1 cell, and the header 3"]


def test_a_backlog_of_hosts_is_merged_by_time(tmp_path, monkeypatch):
    monkeypatch.setattr(file_folder, "BATCH_ROWS", 100)
    exports = Exports(tmp_path, restarts=True, by=("host",))
    for host in "abc":
        exports.put(f"{host}.csv", "time,host,n\n" + host_lines(host, 0, 600))
    assert [row.time for row in exports.poll()] == [at(n) for n in range(600) for _ in "abc"]
    assert max(exports.sizes) < 510


def test_files_with_the_same_times_and_other_values_lose_nothing(exports):
    exports.table("a.csv", 0, 10)
    exports.put("b.csv", HEADER.replace("load", "heat") + lines(0, 10))
    assert len(exports.poll()) == 20
    (exports.folder / "a.csv").unlink()
    exports.put("c.csv", HEADER + lines(0, 10).replace(".5", ".25"))
    assert len(exports.poll()) == 10


@pytest.mark.parametrize("change", ["rename", "copy", "pack", "touch", "link", "parquet"])
def test_a_file_under_another_name_gives_only_what_is_new(exports, change):
    exports.table("a.csv", 0, 10)
    exports.poll()
    exports.put("a.csv", lines(10, 12), "a")
    old, new = exports.folder / "a.csv", exports.folder / "b.csv"
    {
        "rename": lambda: old.rename(new),
        "copy": lambda: shutil.copy(old, new),
        "pack": lambda: exports.pack("a.csv"),
        "touch": old.touch,
        "link": lambda: new.symlink_to(old),
        "parquet": lambda: (pd.read_csv(old).to_parquet(new), old.unlink()),
    }[change]()
    assert exports.poll() == rows(10, 12)
    assert exports.wait() == exports.bad == []


@pytest.mark.parametrize("old", ["kept", "deleted", "overwritten", "backlog"])
def test_exports_that_overlap(exports, old):
    for day in range(5):
        name = "week.csv" if old == "overwritten" else f"{day}.csv"
        if old == "deleted" and day:
            (exports.folder / f"{day - 1}.csv").unlink()
        text = HEADER + lines(day * 10, day * 10 + 70)
        for part in text[:300], text:  # half copied, and then whole
            exports.put(name, part)
            if old != "backlog":
                exports.poll()
    exports.poll()
    assert exports.rows == rows(0, 110)
    assert not exports.bad


def test_an_overlapping_export_gives_the_rows_that_others_lacked(exports):
    exports.put("a.csv", HEADER + lines(10, 14) + lines(16, 20))
    exports.poll()
    exports.put(
        "b.jsonl", "".join(json.dumps({**r.values, "t": str(r.time)}) + "\n" for r in rows(5, 18)[::-1])
    )
    assert exports.poll() == rows(5, 10) + rows(14, 16)


def test_a_row_that_one_file_has_twice_is_read_twice(exports):
    exports.put("a.csv", HEADER + lines(0, 2) + lines(1, 3))
    exports.put("b.csv", HEADER + lines(1, 2) + lines(1, 4))
    assert exports.poll() == rows(0, 2) + rows(1, 4)


def test_a_file_saved_anew(exports):
    exports.put("a.csv", HEADER + lines(0, 4) + lines(6, 10))
    exports.poll()
    exports.put("a.csv", (HEADER + lines(0, 12)).replace(".5", ".75"))
    assert [row.time for row in exports.poll()] == [at(10), at(11)]
    [reason] = exports.reasons
    assert reason.startswith("a.csv: it has 2 more rows among the old ones")
    exports.put("a.csv", lines(4, 6), "a")
    assert exports.poll() == rows(4, 6)
    exports.table("a.csv", 50, 55)
    assert exports.poll() == rows(50, 55)


def test_files_rotated_out_of_the_glob_are_finished(exports):
    exports.table("a.csv", 0, 5)
    exports.watch("*.csv")
    exports.put("a.csv", lines(5, 10), "a")
    (exports.folder / "a.csv").rename(exports.folder / "a.csv.2")
    exports.table("a.csv.1", 10, 15)
    exports.table("a.csv", 15, 20)
    assert exports.poll() == rows(5, 20)


def test_a_last_line_without_newline_waits_until_its_file_is_finished(exports):
    exports.put("a.csv", HEADER + lines(0, 5)[:-3])
    assert exports.poll() + exports.wait(600) == rows(0, 4)
    exports.put("a.csv", ".5", "a")
    exports.table("b.csv", 5, 7)
    assert exports.poll() == rows(4, 7)
    exports.put("a.csv", "\n", "a")
    assert exports.poll() == exports.bad == []


def test_what_is_not_data_is_left_alone(exports):
    exports.table("a.csv", 0, 5)
    exports.put("empty.csv", "")
    exports.put("header.csv", HEADER)
    for name in ".b.csv", "~$b.xlsx", "b.csv.part", "b.tmp", "README.txt", "x.db-wal", "x.toml", "old/b.csv":
        exports.table(name, 10, 15)
    assert exports.wait() == rows(0, 5)
    exports.table("oddwatch.log", 10, 15)
    assert exports.watch("") == exports.bad == []
    exports.put("header.csv", lines(5, 7), "a")
    assert exports.poll() == rows(5, 7)
    assert exports.watch("**/*.csv") == rows(10, 15)


def test_an_unreadable_file_is_reported_once_and_read_when_mended(exports):
    exports.table("a.csv", 0, 5)
    exports.put("b.csv.gz", (packed := gzip.compress((HEADER + lines(5, 10)).encode()))[:50])
    exports.table("c.csv", 10, 15)
    assert exports.poll() == rows(0, 5) + rows(10, 15)
    assert not exports.bad  # it may still be being copied
    assert exports.wait() + exports.wait(1000) == []
    [reason] = exports.reasons
    assert reason.startswith("b.csv.gz: its compressed data is damaged")
    exports.put("b.csv.gz", packed)
    assert exports.poll() == rows(5, 10)


def test_formats_are_settled_by_neighbours(exports):
    exports.put("1.csv", "time;load\n03/04/2024 10:00;1,234\n")
    with pytest.raises(SourceError, match=r"1\.csv: dates such as 03/04/2024 are ambiguous"):
        exports.poll()
    exports.put("2.csv", "time;load\n13/04/2024 10:00;1,5\n")
    exports.poll()
    exports.put("3.csv", "time;load\n01/05/2024 10:00;2,345\n")
    exports.poll()
    found = [(f"{row.time:%b %d}", row.values["load"]) for row in exports.rows]
    assert found == [("Apr 03", 1.234), ("Apr 13", 1.5), ("May 01", 2.345)]
    assert not exports.bad


def test_hourly_files_through_the_hour_that_repeats(tmp_path):
    exports = Exports(tmp_path, timezone=ZoneInfo("Europe/Berlin"))
    for number, hour in enumerate((1, 2, 2, 3)):
        exports.put(f"{number}.csv", "time,n\n" + "".join(f"2024-10-27 0{hour}:{m}0,1\n" for m in range(6)))
    start = datetime(2024, 10, 26, 23, tzinfo=UTC)
    assert [row.time for row in exports.poll()] == [start + timedelta(minutes=10 * n) for n in range(24)]


@pytest.mark.parametrize(("pattern", "message"), [("*.csv", "matches no file"), ("", "has no data file yet")])
def test_no_file_yet_is_told_as_an_absent_source(exports, pattern, message):
    with pytest.raises(SourceError, match=message) as raised:
        exports.watch(pattern)
    assert isinstance(raised.value.__cause__, FileNotFoundError)
    exports.table("a.csv", 0, 5)
    assert exports.poll() == rows(0, 5)
    (exports.folder / "a.csv").unlink()
    assert exports.poll() == []


def test_a_path_that_exists_is_not_a_glob(exports):
    exports.table("site [1]/a[1].csv", 0, 5)
    exports.table("site [1]/a1.csv", 5, 10)
    exports.table("site 1/a1.csv", 10, 15)
    assert exports.watch("site [1]/a[1].csv") == rows(0, 5)
    assert exports.watch("site [1]/*.csv") == rows(5, 10)


def test_changing_path_between_a_file_and_a_glob_doubles_nothing(exports):
    exports.table("a.csv", 0, 5)
    exports.table("b.csv", 10, 15)
    assert exports.watch("b.csv") == rows(10, 15)
    exports.put("b.csv", lines(15, 17), "a")
    assert exports.watch("*.csv") == rows(0, 5) + rows(15, 17)
    exports.put("a.csv", lines(5, 7), "a")
    exports.put("b.csv", lines(17, 19), "a")
    assert exports.watch("b.csv") == rows(17, 19)
    assert exports.watch("") == rows(5, 7)
    assert not exports.bad


def test_a_folder_that_was_away_doubles_nothing(exports):
    exports.table("in/a.csv", 0, 5)
    exports.watch("in/*.csv")
    (exports.folder / "in").rename(exports.folder / "away")
    with pytest.raises(SourceError, match="matches no file"):
        exports.poll()
    (exports.folder / "away").rename(exports.folder / "in")
    assert exports.poll() == []


def test_several_paths_and_names_that_are_not_text(tmp_path):
    exports, odd = Exports(tmp_path), os.fsdecode(b"\xe4.csv")
    exports.table("a.csv", 5, 10)
    exports.table(odd, 0, 5)
    source = FileSource(FileSource.Options(path=tmp_path / "a.csv"), Context(once=True), [tmp_path / odd])
    batch = source.read(None)
    assert batch.rows == rows(0, 10)
    assert json.dumps(batch.cursor, ensure_ascii=False).isascii()


def test_many_files_keep_the_cursor_small_and_an_idle_poll_opens_none(tmp_path, monkeypatch):
    monkeypatch.setattr(file_changes, "MAX_LOOKS", 100)
    exports = Exports(tmp_path)
    for number in range(300):
        exports.table(f"{number}.csv", 3 * number, 3 * number + 3)
    assert FileSource(FileSource.Options(path=tmp_path), Context(once=True, trial=True)).read(None).rows
    assert exports.poll() == rows(0, 900)
    assert len(json.dumps(exports.cursor)) < 300 * 70
    monkeypatch.setattr("oddwatch.plugins.formats.stream.Stream.__init__", None)
    assert exports.wait() == []
    monkeypatch.setattr(file_listing, "MAX_FILES", 299)
    with pytest.raises(SourceError, match="over 299 files"):
        exports.wait()


def test_conformance(tmp_path):
    for day in range(3):
        Exports(tmp_path).table(f"{day}.csv", day * 3000, day * 3000 + 4000)
    check_source(FileSource, {"path": tmp_path})


@pytest.mark.parametrize("seed", range(int(os.environ.get("ODDWATCH_SEEDS", "1")) * 12))
def test_random_changes_lose_and_double_nothing(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(file_folder, "BATCH_ROWS", rng.choice([1, 3, 1000]))
    monkeypatch.setattr("oddwatch.plugins.formats.lines.BATCH_ROWS", rng.choice([2, 1000]))
    exports = Exports(tmp_path, by=("host",))
    header, written, current, unwritten = "time,host,n\n", Counter[str](), {}, {}
    exports.put("empty.csv", "")

    def write(host, half):
        """The rest of a line that was cut, and a few more."""
        start, written[host] = written[host], written[host] + rng.randint(1, 12)
        text = unwritten.pop(host, "") + host_lines(host, start, written[host])
        if half:
            cut = len(text) - rng.randint(1, 9)
            text, unwritten[host] = text[:cut], text[cut:]
        exports.put(current[host], text, "a")

    for step in range(60):
        host, new, action = rng.choice("abc"), f"{rng.random()}.csv", rng.random()
        closed = sorted({path.name for path in tmp_path.glob("0*")} - set(current.values()))
        if host not in current or action < 0.12:
            if host in current:
                write(host, False)
            current[host] = new
            exports.put(
                new, header + host_lines(host, max(written[host] - rng.choice([0, 0, 7]), 0), written[host])
            )
        elif action < 0.6:
            write(host, rng.random() < 0.3)
        elif action < 0.7:
            (tmp_path / current[host]).rename(tmp_path / new)
            current[host] = new
        elif action < 0.78 and host not in unwritten:
            shutil.copy(tmp_path / current[host], tmp_path / new)
        elif closed and action < 0.85:
            (tmp_path / rng.choice(closed)).rename(tmp_path / new)
        elif closed and action < 0.93 and not (name := rng.choice(closed)).endswith(".gz"):
            if (tmp_path / name).read_bytes().startswith(b"time"):
                exports.pack(name)
        elif closed:
            exports.poll()
            (tmp_path / rng.choice(closed)).unlink()
        if step and rng.random() < 0.15:
            exports.restart()
        if rng.random() < 0.4:
            exports.source or exports.restart()
            batch = exports.source.read(exports.cursor)
            if rng.random() < 0.7:  # else the batch was not stored
                exports.cursor = batch.cursor or exports.cursor
                exports.rows += batch.rows
                exports.bad += batch.bad
    for host in current:
        write(host, False)
    exports.wait()
    found = sorted((row.values["host"], row.values["n"]) for row in exports.rows)
    assert found == [(host, n) for host in sorted(written) for n in range(written[host])]
    assert not exports.bad


def test_files_without_years_keep_their_order_and_their_units(exports):
    exports.options["year"] = 2023
    for number, month in enumerate(("Jan", "Apr", "Jul", "Oct", "Jan")):
        exports.put(f"{number}.csv", f"time,power\n{month} {14 + number} 10:00:00,{number} W\n")
    exports.restart()
    batch = exports.source.read(None)
    assert [f"{row.time:%y-%m}" for row in batch.rows] == ["23-01", "23-04", "23-07", "23-10", "24-01"]
    assert batch.units == {"power": "W"}


def test_an_export_that_gains_a_series_doubles_none_of_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(file_folder, "BATCH_ROWS", 100)
    exports = Exports(tmp_path, restarts=True, by=("host",))
    exports.put("old.csv", "time,host,n\n" + host_lines("b", 0, 1500))
    exports.poll()
    exports.put("new.csv", "time,host,n\n" + host_lines("a", 0, 1500))
    exports.poll()
    exports.put("new.csv", host_lines("b", 0, 1600), "a")
    exports.poll()
    assert Counter(exports.column("host")) == {"a": 1500, "b": 1600}


@pytest.mark.parametrize("hosts", ["abc", "bca", "cab"])
def test_a_half_copied_export_that_shows_only_one_host_waits_for_the_rest(tmp_path, hosts):
    exports = Exports(tmp_path, by=("host",))
    exports.put("old.csv", "time,host,n\n" + "".join(host_lines(host, 0, 10) for host in hosts))
    exports.poll()
    (tmp_path / "old.csv").unlink()
    text = "time,host,n\n" + "".join(host_lines(host, 3, 12) for host in hosts)
    for part in text[:60], text[60:]:
        exports.put("new.csv", part, "a")
        exports.poll()
    assert sorted(exports.column("n")) == sorted([*range(12)] * 3)
