"""Layouts that loggers and dashboards write."""

from zoneinfo import ZoneInfo

import pytest

from oddwatch.plugins import SourceError
from tests.plugins.files import HEADER, Follower, at, lines, rows, scan


def test_minutes_and_seconds_without_leading_zeros(tmp_path):
    file = scan(tmp_path, "Date,Time,n\n13.3.2024,10:0:0.000,1\n13.3.2024,10:5:0,2\n13.3.2024,10:10:0,3\n")
    assert [row.time for row in file.rows] == [at(0), at(5), at(10)]


def test_a_header_in_a_comment_may_come_again_or_change(tmp_path):
    header = "# hostname;timestamp;user;idle\n"
    text = f"{header}a;{at(0)};1;2\n{header}a;{at(1)};3;4\n# hostname;timestamp;free\na;{at(2)};5\n"
    file = scan(tmp_path, text, {"by": ("hostname",)})
    assert (file.column("hostname"), file.rows[-1].values["free"], file.bad) == (["a"] * 3, 5, [])


def test_units_below_a_repeated_header_are_no_new_header(tmp_path):
    header = "TIMESTAMP,n,load\nTS,RN,Volts\n,,Avg\n"
    file = Follower(tmp_path / "a.csv", restarts=True)
    for start in 0, 3:
        file.append(header + lines(start, start + 3)).poll()
    assert file.rows == scan(tmp_path, file.path.read_text()).rows == rows(0, 6)


def test_a_row_of_types_is_not_the_header(tmp_path):
    text = '"#NAMES"\n"t_stamp","n","load"\n"#TYPES"\n"date","I","D"\n"#ROWS","3"\n' + lines(0, 3)
    assert scan(tmp_path, text).rows == rows(0, 3)


@pytest.mark.parametrize("header", ["Time,a,Time,b", "a Time,a ValueY,b Time,b ValueY"])
def test_series_with_times_of_their_own_are_not_joined_by_position(tmp_path, header):
    def table(lag):
        return f"{header}\n" + "".join(f"{at(n)},1,{at(n + lag)},2\n" for n in range(3))

    with pytest.raises(SourceError, match="times of their own"):
        scan(tmp_path, table(7))
    assert len(scan(tmp_path, table(0)).rows) == 3
    assert len(scan(tmp_path, table(7), time=header.split(",")[0]).rows) == 3


@pytest.mark.parametrize(
    "top",
    [f"Time zone: UTC+01:00\n{HEADER}", f"Timezone,Europe/Berlin\n{HEADER}", f"{HEADER}(UTC+1),%,W\n"],
)
def test_a_zone_beside_the_header_counts_unless_the_monitor_has_one(tmp_path, top):
    assert scan(tmp_path, top + lines(60, 63)).rows[0].time == at(0)
    assert scan(tmp_path, top + lines(60, 63), {"timezone": ZoneInfo("Europe/Athens")}).rows[0].time == at(
        -60
    )


def test_thousands_are_not_taken_for_kelvins(tmp_path):
    cells = ["950", "960", "1.5 K", "undefined"]
    text = "".join(f"{at(n)},{cell}\n" for n, cell in enumerate(cells))
    assert scan(tmp_path, f"time,temp_files\n{text}").column("temp_files") == [950, 960, 1500, None]
    assert scan(tmp_path, f"time,temp\n{text}").column("temp") == [950, 960, None]
