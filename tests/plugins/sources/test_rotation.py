"""Rows that a rotation took away are read where they can be found, and else reported."""

import bz2
import gzip
import lzma
import os
import random

import pytest

from oddwatch.plugins import Context
from oddwatch.plugins.sources.file import neighbours as file_neighbours
from tests.plugins.files import HEADER, Follower, lines, rows
from tests.project import Project, metrics

PACK = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}
ZSTD = b"\x28\xb5\x2f\xfd" + random.Random(0).randbytes(200)
GAP = "rows after 2024-03-13T10:04:00+00:00 may be lost"


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def file(request, tmp_path):
    file = Follower(tmp_path / "pump.csv", restarts=request.param)
    assert file.write(HEADER + lines(0, 5)).poll() == rows(0, 5)
    return file


def put(file, name, start, stop, spoil=bytes):
    """Write a file after the one that was read, packed as its name says."""
    path = file.path.parent / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(spoil(PACK.get(path.suffix, bytes)((HEADER + lines(start, stop)).encode())))
    # Files that are written within one tick of the clock would have the same time.
    written = 1 + max(other.stat().st_mtime_ns for other in file.path.parent.rglob("*"))
    os.utime(path, ns=(written, written))


def test_the_command_reads_a_rotated_log_and_reports_a_deleted_one(tmp_path):
    project, frame, log = Project(tmp_path), metrics(50), tmp_path / "pump.csv"
    project.watch_file()
    project.append(frame[:10])
    project.run_once()
    project.append(frame[10:20])
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "pump.csv.1.xz").write_bytes(lzma.compress(log.read_bytes()))
    log.unlink()
    project.append(frame[20:30])
    project.run_once()
    assert (project.count("verdicts"), project.count("bad_rows")) == (30, 0)
    log.unlink()
    project.append(frame[40:])
    assert "rows after 2024-03-01T00:29:00+00:00 may be lost" in project.run("run", "--once").stderr
    assert (project.count("verdicts"), project.count("bad_rows")) == (40, 1)


@pytest.mark.parametrize(
    "names",
    [
        ["pump.csv.3.xz", "pump.csv.2.bz2", "pump.csv.1.gz"],
        ["old/pump.csv.3.bz2", "old/pump.csv.2.xz", "old/pump.csv.1"],
        ["old/pump.csv.3.gz", "old/pump.csv.2.gz", "pump.csv.1"],
        ["pump.csv.1", "pump.csv.2", "pump.csv.3"],
        ["2024-03-13/pump.csv", "2024-03-14/pump.csv.xz", "2024-03-15/pump.csv"],
        ["old/2023/12/31/pump.csv", "old/2024/01/01/pump.csv", "old/2024/01/02/pump.csv"],
    ],
    ids=lambda names: names[0],
)
@pytest.mark.parametrize("order", [1, -1], ids=["oldest written first", "oldest written last"])
def test_rotated_files_are_read_in_order_and_once(file, names, order):
    for name, span in list(zip(names, [(0, 7), (7, 9), (9, 11)], strict=True))[::order]:
        put(file, name, *span)
    assert file.write(HEADER + lines(11, 13)).poll() == rows(5, 13)
    assert file.poll() == file.bad == []


@pytest.mark.parametrize("found", [False, True])
def test_the_files_of_another_log_are_left_alone(file, found):
    if found:
        put(file, "old/pump.csv.2", 0, 5)
    for name in "site2/pump.csv", "site2/pump.csv.1", "site3/pump.csv", "pump2.csv", "pump-2.csv":
        put(file, name, 100, 102)
    assert file.write(HEADER + lines(7, 9)).poll() == rows(7, 9)


@pytest.mark.parametrize("fate", ["deleted", "truncated", "zstd", "damaged"])
def test_a_file_that_cannot_be_finished_is_reported_once(file, caplog, fate):
    if fate == "deleted":
        file.path.unlink()
    elif fate == "zstd":
        put(file, "pump.csv.1.zst", 0, 7, lambda _: ZSTD)
    elif fate == "damaged":
        put(file, "pump.csv.1.xz", 0, 7, lambda packed: packed[:-30])
    assert file.write("").poll() == []
    assert file.append(HEADER + lines(7, 9)).poll() == rows(7, 9)
    assert file.append(lines(9, 10)).poll() == rows(9, 10)
    assert [reason[: len(GAP)] for reason in file.reasons] == [GAP]
    assert caplog.text.count(GAP) == 1


@pytest.mark.parametrize("folder", ["", "old/"])
def test_later_files_are_read_although_the_first_is_gone(file, folder):
    put(file, f"{folder}pump.csv.2.gz", 7, 9)
    put(file, f"{folder}pump.csv.1", 9, 11)
    assert file.write(HEADER + lines(11, 13)).poll() == rows(7, 13)
    assert [reason[: len(GAP)] for reason in file.reasons] == [GAP]


@pytest.mark.parametrize("name", ["pump.csv.2.zst", "pump.csv.2.gz"])
def test_an_unreadable_file_between_two_others_is_named(file, name):
    put(file, "pump.csv.3", 0, 7)
    put(file, name, 7, 9, lambda packed: ZSTD if "zst" in name else packed[:-12])
    put(file, "pump.csv.1", 9, 11)
    assert file.write(HEADER + lines(11, 13)).poll() == rows(5, 7) + rows(9, 13)
    assert [name in reason and "10:06:00" in reason for reason in file.reasons] == [True]


def test_damage_deep_in_a_rotated_file_does_not_stop_reading(file, monkeypatch):
    monkeypatch.setattr("oddwatch.plugins.formats.stream.BLOCK", 0)
    put(file, "pump.csv.1.gz", 0, 50_000, lambda packed: packed[:-12])
    found = file.write(HEADER + lines(50_000, 50_002)).poll()
    assert len(found) > 2
    assert found == rows(5, len(found) + 3) + rows(50_000, 50_002)
    assert ["may be lost" in reason for reason in file.reasons] == [True]


def test_a_file_that_is_being_compressed_is_no_gap(file):
    put(file, "pump.csv.1", 0, 7)
    put(file, "pump.csv.1.xz", 0, 7, lambda packed: packed[:40])
    assert (file.write(HEADER + lines(7, 9)).poll(), file.bad) == (rows(5, 9), [])


def test_a_file_that_is_saved_anew_is_no_gap(file):
    assert (file.write((HEADER + lines(2, 8)).replace("\n", "\r\n")).poll(), file.bad) == (rows(5, 8), [])


def test_a_writer_that_is_slow_to_leave_the_rotated_file_loses_nothing(file):
    old = Follower(file.path.rename(file.path.with_name("pump.csv.1")))
    assert file.write(HEADER + lines(6, 8)).poll() == rows(6, 8)
    assert file.poll() == []
    old.append(lines(5, 6))
    assert file.poll() == rows(5, 6)
    old.append(lines(8, 9))
    assert file.append(lines(9, 10)).poll() == rows(8, 10)
    old.path.unlink()
    assert file.poll() == file.bad == []


def test_a_late_row_amid_a_file_saved_anew_is_reported_and_doubles_nothing(file):
    late = "2024-03-13 10:01:30,99,1\n"
    assert file.write(HEADER + lines(0, 2) + late + late + lines(2, 7)).poll() == rows(5, 7)
    assert ["2 more rows up to 2024-03-13T10:04:00" in reason for reason in file.reasons] == [True]


def test_a_late_row_at_the_end_of_a_file_saved_anew_is_read(file):
    saved = HEADER + lines(0, 5) + lines(-1, 0) + lines(5, 6)
    assert (file.write(saved.replace("\n", "\r\n")).poll(), file.bad) == (rows(-1, 0) + rows(5, 6), [])


def test_the_search_stops_at_its_limit_and_tries_changed_folders_first(file, monkeypatch):
    monkeypatch.setattr(file_neighbours, "MAX_ENTRIES", 30)
    for n in range(200):
        (file.path.parent / f"tree{n % 10}" / str(n)).mkdir(parents=True)
    put(file, "old/pump.csv.1", 0, 7)
    later = file.path.stat().st_mtime + 60
    os.utime(file.path.parent / "old", (later, later))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert file.write(HEADER + lines(7, 9)).poll() == rows(5, 9)
    assert len(set(listed)) < 35


def test_a_cursor_of_the_first_release_is_read(file):
    file.cursor = {
        key: value for key, value in file.cursor.items() if key not in ("left", "left_path", "followed")
    }
    del file.cursor["seen"]["last_digest"]
    put(file, "old/pump.csv.1.xz", 0, 7)
    assert (file.write(HEADER + lines(7, 9)).poll(), file.bad) == (rows(5, 9), [])


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_rotations_rows_come_once_or_are_reported(tmp_path, seed):
    rng, count, kept = random.Random(seed), 2, []
    file = Follower(tmp_path / "pump.csv", Context(once=seed > 3), restarts=seed % 2)
    file.write(HEADER + lines(0, count)).poll()
    folder, most = tmp_path / rng.choice([".", "old"]), rng.choice([2, 99])
    folder.mkdir(exist_ok=True)
    for _ in range(15):
        for path in kept[most - 1 :]:
            path.unlink()
        kept = [file.path, *kept[: most - 1]]
        for number, path in reversed(list(enumerate(kept, 1))):
            packed = path.suffix if path.suffix in PACK else ""
            kept[number - 1] = path = path.rename(folder / f"pump.csv.{number}{packed}")
            if not packed and (suffix := rng.choice(["", *PACK])):
                kept[number - 1] = path.with_name(path.name + suffix)
                kept[number - 1].write_bytes(PACK[suffix](path.read_bytes()))
                path.unlink()
        file.write(HEADER)
        for _ in range(2):
            if rng.random() < 0.25:
                file.poll()
            file.append(lines(count, count := count + rng.randint(1, 3)))
    file.poll()
    numbers = file.column("n")
    assert numbers == sorted(set(numbers))
    assert numbers[-1] == count - 1
    for before, after in zip(file.rows, file.rows[1:], strict=False):
        if after.values["n"] != before.values["n"] + 1:
            assert any(f"after {before.time.isoformat()} may be lost" in reason for reason in file.reasons)
    assert most == 2 or file.bad == []


@pytest.mark.parametrize("name", ["pump.csv.1", "old/pump.csv.1.gz"])
def test_an_earlier_backup_is_not_taken_for_the_rotated_file(file, name):
    put(file, "backup/2024-03-13/pump.csv", 0, 6)
    put(file, name, 0, 8)
    assert (file.write(HEADER + lines(8, 9)).poll(), file.bad) == (rows(5, 9), [])


def test_a_later_file_is_found_in_another_folder(file):
    put(file, "pump-2024-03-13.csv", 0, 7)
    put(file, "archive/pump-2024-03-14.csv", 7, 9)
    assert (file.write(HEADER + lines(9, 11)).poll(), file.bad) == (rows(5, 11), [])


def test_appending_the_log_to_an_archive_doubles_nothing(file):
    for start in (5, 10, 15):
        Follower(file.path.with_name("pump.csv.old")).append(file.path.read_bytes())
        file.write(HEADER + lines(start, start + 5)).poll()
    assert (file.rows, file.bad) == (rows(0, 20), [])


@pytest.mark.parametrize("size", [1, 5])
def test_a_file_that_is_overwritten_with_the_next_rows_is_no_gap(file, size):
    for start in range(5, 20, size):
        file.write(HEADER + lines(start, start + size)).poll()
    assert (file.rows, file.bad) == (rows(0, 20), [])
