import gzip
import os
import random
import shutil
import tracemalloc

import psutil
import pytest

from oddwatch.plugins import BATCH_ROWS, Context, Row, SourceError
from oddwatch.plugins.formats.stream import BLOCK
from oddwatch.plugins.sources.file import FileSource, register_sources
from tests.plugins.files import HEADER, Follower, at, lines, rows


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def file(request, tmp_path):
    return Follower(tmp_path / "pump.csv", restarts=request.param)


@pytest.fixture
def started(file):
    assert file.write(HEADER + lines(0, 5)).poll() == rows(0, 5)
    return file


@pytest.fixture
def once(tmp_path):
    return Follower(tmp_path / "pump.csv", Context(once=True), restarts=True)


def test_it_registers_as_file():
    found = {}
    register_sources(found.__setitem__)
    assert found == {"file": FileSource}


def test_a_file_is_followed_from_before_it_exists(file):
    with pytest.raises(SourceError, match=r"pump\.csv does not exist"):
        file.poll()
    assert file.write("").poll() == []
    assert file.append(HEADER).poll() == []
    assert file.append(lines(0, 2)[:-3]).poll() == rows(0, 1)
    assert file.append(".5\n").poll() == rows(1, 2)
    assert file.poll() == file.bad == []


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SourceError, match="regular file"):
        Follower(tmp_path / "pipe").poll()


def test_a_batch_that_was_not_stored_comes_again(started):
    started.append(lines(5, 8))
    assert started.source.read(started.cursor).rows == started.source.read(started.cursor).rows == rows(5, 8)


def test_an_idle_poll_opens_nothing_and_no_file_stays_open(started, monkeypatch):
    started.poll()
    assert str(started.path) not in [file.path for file in psutil.Process().open_files()]
    monkeypatch.delattr("oddwatch.plugins.sources.file.cursor.Stream")
    assert started.source.read(started.cursor).cursor is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_long_file_comes_in_batches_and_only_once(file, pack):
    assert file.write(pack((HEADER + lines(0, 11_000)).encode())).poll() == rows(0, 11_000)
    assert max(file.sizes) == BATCH_ROWS
    assert file.poll() == []


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(count):
        file = Follower(tmp_path / "wide.csv").write("time,n,note\n" + f"2024-03-13,1,{'x' * 5000}\n" * count)
        file.restart()
        tracemalloc.start()
        batch = file.source.read(None)
        while batch.more:
            batch = file.source.read(batch.cursor)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(6000) < 1.5 * peak(1500)


def test_an_unfinished_gzip_waits(file):
    packed = gzip.compress((HEADER + lines(0, 50)).encode())
    with pytest.raises(SourceError, match="not yet complete"):
        file.write(packed[:-20]).poll()
    assert file.append(packed[-20:]).poll() == rows(0, 50)


@pytest.mark.parametrize("name", ["pump.csv.1", "pump-20240313.csv", "archived"])
def test_a_renamed_file_is_finished_first(started, name):
    started.append(lines(5, 7)).path.rename(started.path.with_name(name))
    assert started.write(HEADER + lines(7, 9)).poll() == rows(5, 9)
    assert started.append(lines(9, 10)).poll() == rows(9, 10)


def test_the_writer_may_go_on_with_the_renamed_file(started):
    old = Follower(started.path.rename(started.path.with_name("pump.csv.1")))
    old.append(lines(5, 7)[:-4])
    assert started.write("").poll() == rows(5, 6)
    assert started.poll() == []
    old.append("6.5\n2024-03-13 10:0")
    assert started.poll() == rows(6, 7)
    assert started.write(HEADER + lines(8, 9)).poll() == rows(8, 9)
    assert [bad.text for bad in started.bad] == ["2024-03-13 10:0"]


def test_several_rotations_while_the_daemon_was_down(started):
    files = {
        "pump.csv.4.gz": gzip.compress((HEADER + lines(-5, 0)).encode()),
        "pump.csv.3.gz": gzip.compress((HEADER + lines(0, 7)).encode()),
        "pump.csv.2.gz": gzip.compress((HEADER + lines(7, 9)).encode()),
        "pump.csv.1": HEADER + lines(9, 11),
        "pump2.csv": HEADER + lines(100, 102),
        "pump.csv": HEADER + lines(11, 13),
    }
    for name, content in files.items():
        Follower(started.path.with_name(name)).write(content)
    assert started.poll() == rows(5, 13)


def test_a_link_moves_on_to_the_next_day(file, tmp_path):
    (tmp_path / "days").mkdir()
    monday = Follower(tmp_path / "days" / "monday.csv").write(HEADER + lines(0, 3))
    file.path.symlink_to(monday.path)
    file.poll()
    monday.append(lines(3, 4))
    file.path.unlink()
    file.path.symlink_to(Follower(tmp_path / "days" / "tuesday.csv").write(HEADER + lines(4, 6)).path)
    assert file.poll() == rows(3, 6)


@pytest.mark.parametrize("start", [HEADER, "", "\0" * 163], ids=["header", "none", "hole"])
def test_copytruncate(started, start):
    shutil.copy(started.append(lines(5, 7)).path, started.path.with_name("pump.csv.1"))
    assert started.write(start + lines(7, 20)).poll() == rows(5, 20)
    assert started.bad == []


@pytest.mark.parametrize("stop", [6, 10, 30])
def test_truncation_is_noticed_whatever_the_new_size(started, stop):
    assert started.write(HEADER + lines(5, stop)).poll() == rows(5, stop)


def test_a_new_file_may_begin_with_late_rows(started):
    late = started.write(HEADER + "2024-03-13 10:03:00,30,1\n2024-03-13 10:04:00,40,1\n").poll()
    assert [row.values["n"] for row in late] == [30, 40]


@pytest.mark.parametrize(
    "saved",
    [
        HEADER + lines(0, 8),
        (HEADER + lines(0, 8)).replace("\n", "\r\n"),
        (HEADER + lines(0, 8)).replace(",", ";").replace(".", ",").encode("utf-16"),
        (HEADER + lines(0, 8)).replace(",0,0.5", ",0,100.25"),
        HEADER + lines(0, 2) + lines(3, 8),
        HEADER + lines(2, 8),
    ],
    ids=["same", "crlf", "spreadsheet", "edited", "row deleted", "sliding window"],
)
@pytest.mark.parametrize("backup", [False, True])
def test_a_file_saved_anew_doubles_nothing(started, saved, backup):
    if backup:
        started.path.rename(started.path.with_name("pump.csv~"))
    Follower(started.path.with_name("new")).write(saved).path.replace(started.path)
    assert started.poll() == rows(5, 8)
    assert started.poll() == []


def test_an_export_with_the_newest_row_first(file):
    def export(stop):
        return HEADER + "".join(lines(n, n + 1) for n in reversed(range(stop)))

    file.write(export(5)).poll()
    assert file.write(export(7)).poll() == rows(5, 7)[::-1]


def test_a_file_caught_half_rewritten(started):
    assert started.write(HEADER + lines(0, 2)).poll() == []
    assert started.write(HEADER + lines(0, 1)).poll() == []
    assert started.append(lines(1, 7)).poll() == rows(5, 7)
    assert started.append(lines(2, 3)).poll() == rows(2, 3)  # a late row, now that the repeat is over


def test_mending_a_date_in_the_future_hides_no_later_rows(started):
    started.append(lines(5, 6).replace("2024", "2042") + "oops\n").poll()
    assert started.write(HEADER + lines(0, 6) + "oops\n" + lines(6, 8)).poll() == rows(6, 8)
    assert len(started.bad) == 1


def test_a_repeated_or_changed_header(started):
    started.append("\ufeff" + HEADER + lines(5, 6) + "flow,time\n3,2024-03-13 10:06:00\n")
    assert started.poll() == [*rows(5, 6), Row(at(6), {"flow": 3})]
    assert started.append("timestamp,a\n").poll() == []
    assert started.append("2024-03-13 10:07:00,4\n").poll() == [Row(at(7), {"a": 4})]
    assert started.bad == []


@pytest.mark.parametrize("joint", ["\n", "\r\n", ""])
def test_once_takes_a_last_line_without_its_newline_just_once(once, joint):
    assert once.write(HEADER + lines(0, 3)[:-1]).poll() == rows(0, 3)
    assert once.poll() == []
    assert once.append(joint + lines(3, 5)).poll() == rows(3, 5)
    assert once.bad == []


def test_the_rest_of_an_accepted_line_is_no_row(once):
    once.write(HEADER + lines(0, 3)[:-1]).poll()
    assert once.append("25\n" + lines(3, 4) + "oops\n").poll() == rows(3, 4)
    assert [reason[:17] for reason in once.reasons] == ["line 4: more was ", "line 6: it has 1 "]


@pytest.mark.parametrize("whole", [1, 2])
@pytest.mark.parametrize("kept", [4, 19, 21, 22])
def test_once_leaves_a_line_that_is_cut_off(once, caplog, whole, kept):
    last = lines(whole, whole + 1)
    assert once.write(HEADER + lines(0, whole) + last[:kept]).poll() == rows(0, whole)
    assert "last line" in caplog.text
    assert once.append(last[kept:]).poll() == rows(whole, whole + 1)
    assert once.bad == []


def test_an_overlong_line_is_one_bad_row(started):
    assert started.append("x" * (2 * BLOCK + 5)).poll() == []
    assert started.append("x\n" + lines(5, 7) + "oops\n").poll() == rows(5, 7)
    assert started.reasons == [
        "line 7: it is longer than the limit of 1 MiB",
        "line 10: it has 1 cell, and the header 3",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_rows_do_not_depend_on_how_the_bytes_arrive(tmp_path, encoding, newline):
    rng = random.Random(encoding + newline)
    notes = ["plain", '"a, b"', '"two\nlines"', '"say ""hi"""', "Köln", ""]
    text = "Pump report\n\ntime,n,load,note\n"
    for n in range(30):
        text += f"{lines(n, n + 1)[:-1]},{rng.choice(notes)}\n"
        text += rng.choice(["", "", "", "\n", "oops\n"]) if n else ""
    content = text.replace("\n", newline).encode(encoding)
    whole = Follower(tmp_path / "whole.csv", Context(once=True)).write(content)
    live = Follower(tmp_path / "live.csv", restarts=True).write("")
    while content:
        size = rng.randint(1, 60)
        live.append(content[:size]).poll()
        content = content[size:]
    assert (live.rows, live.bad) == (whole.poll(), whole.bad)
    assert live.column("n") == list(range(30))


@pytest.mark.parametrize("seed", range(6))
def test_no_row_is_lost_or_doubled_whatever_happens_to_the_file(file, seed):
    rng, count, turn = random.Random(seed), 2, 0
    file.write(HEADER + lines(0, count)).poll()
    for _ in range(25):
        event, old = (
            rng.choice(["grow", "rename", "copy", "save"]),
            file.path.with_name(f"pump.csv.{10**6 + turn}"),
        )
        if event == "save":
            file.poll()
            file.write(
                file.path.read_bytes().replace(b"\r", b"").replace(b"\n", rng.choice([b"\n", b"\r\n"]))
            )
        elif event != "grow":
            (os.rename if event == "rename" else shutil.copy)(file.path, old)
            file.write(HEADER)
            turn += 1
        added = rng.randint(1, 4)
        file.append(lines(count, count + added))
        count += added
        if event == "save" or rng.random() < 0.6:
            file.poll()
    file.poll()
    assert file.rows == rows(0, count)
