"""What a file says about its times outside their cells."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from oddwatch.plugins import SourceError
from tests.plugins.files import Follower, scan

BERLIN = {"timezone": ZoneInfo("Europe/Berlin")}
DSTAT = """"Dstat 0.7.4 CSV output"
"Host:","web1",,,,"User:","root"
"Cmdline:","dstat -tl --output a.csv",,,,"Date:","{:%d %b %Y %T} UTC"
"system","load avg",,
"time","1m","5m","15m"
"""


def times(file):
    return [f"{row.time:%F %R}" for row in file.rows]


def table(name, cells, delimiter=","):
    return "".join(f'"{cell}"{delimiter}"{"n" if n == 0 else n}"\n' for n, cell in enumerate([name, *cells]))


@pytest.mark.parametrize(
    ("name", "utc"),
    [
        *[(name, "12:00") for name in ("Time (UTC)", "time_utc", "TimeGenerated [UTC]", "DateTimeUtc")],
        ("Timestamp (UTC+01:00)", "11:00"),
        ("Date Time, GMT-05:00", "17:00"),
        ("time (+05:30)", "06:30"),
        ("time UTC+5.5", "06:30"),
        ("time [America/New_York]", "16:00"),
        ("Date-Time (PDT)", "19:00"),
        *[(name, "10:00") for name in ("Time (CET)", "Date/Time", "outcome time", "TEST TIME")],
    ],
)
def test_a_zone_in_the_header_overrides_the_monitors(tmp_path, name, utc):
    assert times(scan(tmp_path, table(name, ["2024-07-01 12:00"]), BERLIN)) == [f"2024-07-01 {utc}"]


def test_a_cells_own_offset_wins(tmp_path):
    assert times(scan(tmp_path, table("Time (UTC+3)", ["2024-07-01T12:00Z"]))) == ["2024-07-01 12:00"]


def test_an_abbreviation_of_several_zones_is_not_guessed(tmp_path):
    text = table("Time (IST)", ["2024-07-01 12:00"])
    with pytest.raises(SourceError, match="--timezone"):
        scan(tmp_path, text)
    assert times(scan(tmp_path, text, {"timezone": ZoneInfo("Asia/Kolkata")})) == ["2024-07-01 06:30"]


@pytest.mark.parametrize(
    ("name", "delimiter", "context"),
    [
        ("(PDH-CSV 4.0) (W. Europe Daylight Time)(-120)", ",", {}),
        ("(PDH-TSV 4.0) (Mitteleuropäische Sommerzeit)(-120)", "\t", BERLIN),
    ],
)
def test_perfmon_follows_daylight_saving(tmp_path, name, delimiter, context):
    moments = [datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(minutes=20 * n) for n in range(15)]
    cells = [f"{moment.astimezone(BERLIN['timezone']):%m/%d/%Y %T}.000" for moment in moments]
    assert [row.time for row in scan(tmp_path, table(name, cells, delimiter), context).rows] == moments


def test_perfmon_keeps_its_offset_where_no_zone_has_it_and_puts_the_month_first(tmp_path):
    text = table("(PDH-CSV 4.0) (Eastern Standard Time)(300)", ["07/01/2024 12:00:00.000"])
    assert times(scan(tmp_path, text, BERLIN)) == ["2024-07-01 17:00"]


@pytest.mark.parametrize("start", ["2023-12-31 20:00", "2024-03-03 10:00", "2024-04-05", "2024-02-28"])
def test_dstat(tmp_path, start):
    moments = [datetime.fromisoformat(f"{start}").replace(tzinfo=UTC) + timedelta(n / 4) for n in range(9)]
    live = Follower(tmp_path / "live.csv", restarts=True).write(DSTAT.format(moments[0]))
    for moment in moments:
        live.append(f"{moment:%d-%m %T},0.5,0.25,1\n").poll()
    assert live.rows == [(moment, {"1m": 0.5, "5m": 0.25, "15m": 1}) for moment in moments]
    assert scan(tmp_path, live.path.read_text()).rows == live.rows


@pytest.mark.parametrize("form", ["%b %e %T", "%d %b %R", "%b-%d %T", "%m/%d %T.000", "%a %b %d %T"])
def test_times_without_a_year(tmp_path, form):
    text = table("time", [f"{datetime(2023, 12, 31, 23, tzinfo=UTC) + timedelta(n):{form}}" for n in (0, 1)])
    with pytest.raises(SourceError, match=r"have no year.*--year"):
        scan(tmp_path, text)
    stated, titled = scan(tmp_path, text, year=2023), scan(tmp_path, "# Exported 2024-01-02\n" + text)
    assert times(stated) == times(titled) == ["2023-12-31 23:00", "2024-01-01 23:00"]


def test_the_year_carries_on_through_rotation_and_saving_anew(tmp_path):
    months = ["Jan 14 10:00", "May 14 10:00", "Sep 14 10:00", "Dec 31 10:00"]
    file = Follower(tmp_path / "a.csv", restarts=True, year=2023)
    file.write(table("time", months[:3])).poll()
    file.write(table("Time", months)).poll()
    file.path.rename(tmp_path / "a.csv.1")
    file.write(table("time", ["Jan 1 10:00", "Feb 30 10:00"])).poll()
    assert [time[:7] for time in times(file)] == ["2023-01", "2023-05", "2023-09", "2023-12", "2024-01"]
    assert len(file.bad) == 1


def test_a_column_with_years_is_preferred(tmp_path):
    assert times(scan(tmp_path, "time,epoch,n\n13-03 11:00:00,1710324000,1\n")) == ["2024-03-13 10:00"]


def test_a_date_of_export_comes_after_the_rows(tmp_path):
    text = "Exported: 1 Dec 2024\n" + table("time", ["Feb 14 10:00"])
    assert times(scan(tmp_path, text)) == ["2024-02-14 10:00"]
    with pytest.raises(SourceError, match="no year"):
        scan(tmp_path, "Calibrated: 2019-05-01\n" + text)
