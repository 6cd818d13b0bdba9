from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.formats.times import parse_time, time_key
from tests.plugins.files import START, Follower, at, scan

BERLIN = ZoneInfo("Europe/Berlin")
SECONDS = int(START.timestamp())
TIMES = [at(minute) for minute in range(-2000, 2000, 170)]


def table(stamps, header="time;n"):
    return header + "\n" + "".join(f"{stamp};{n}\n" for n, stamp in enumerate(stamps))


def times(file):
    return [row.time for row in file.rows]


@pytest.mark.parametrize(
    "value",
    [
        *(SECONDS, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9, SECONDS * 1e9, Decimal(SECONDS)),
        *(f"{SECONDS}.0", "2024-03-13T10:00:00Z", "2024-03-13 11:00", "2024-03-13 10:00:00 UTC"),
        *("20240313110000", START, datetime.fromisoformat("2024-03-13T11:00")),
    ],
)
def test_one_value(value):
    assert parse_time(value, BERLIN) == START


def test_a_date_is_its_local_midnight():
    assert parse_time(date(2024, 3, 13), BERLIN) == at(-11 * 60)


@pytest.mark.parametrize("value", [True, None, "", "03/04/2024", "soon", -1, float("nan"), 1e30, [1]])
def test_what_is_no_time(value):
    with pytest.raises(ValueError, match="not a time"):
        parse_time(value, UTC)


def test_the_usual_name():
    assert time_key(["date", "uptime", "@timestamp"]) == "@timestamp"
    assert time_key(["uptime", "response_time"]) is None


@pytest.mark.parametrize(
    "pattern",
    [
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M", "%d-%m-%Y, %H:%M", "%H:%M %d/%m/%Y"),
        *("%Y/%m/%d %H:%M:%S.%f", "%Y-%m-%d %H:%M:%S,000", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M"),
        *("%d %b %Y %H:%M", "%d-%b-%y %H:%M", "%B %d, %Y at %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT"),
        *("%a %b %d %H:%M:%S UTC %Y", "%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%d_%H:%M", "%Y-%m-%d %H:%M:%S +00:00"),
    ],
)
def test_spellings(tmp_path, pattern):
    assert times(scan(tmp_path, table(f"{time:{pattern}}" for time in TIMES))) == TIMES


@pytest.mark.parametrize("scale", [1, 1.0, 10**3, 10**6, 10**9])
def test_epoch_times(tmp_path, scale):
    assert times(scan(tmp_path, table(int(time.timestamp()) * scale for time in TIMES))) == TIMES


def test_a_spreadsheets_day_numbers(tmp_path):
    days = (f"{time.timestamp() / 86_400 + 25_569:.6f}".replace(".", ",") for time in TIMES)
    assert times(scan(tmp_path, table(days))) == TIMES


@pytest.mark.parametrize("option", [None, "Date", "Time"])
@pytest.mark.parametrize(("header", "pattern"), [("Date;Time;n", "%d/%m/%Y;%T"), ("Time;Date;n", "%R;%F")])
def test_date_and_time_in_two_columns(tmp_path, header, pattern, option):
    file = scan(tmp_path, table((f"{time:{pattern}}" for time in TIMES), header), time=option)
    assert (times(file), list(file.rows[0].values)) == (TIMES, ["n"])


def test_the_column_is_chosen_by_name_and_cells(tmp_path):
    text = f"bytes,built,time,seen_at\n{SECONDS - 99},2020-01-01,0.25,2024-03-13 10:00\n"
    assert times(scan(tmp_path, text)) == [START]
    assert times(scan(tmp_path, text, time="built"))[0].year == 2020
    with pytest.raises(SourceError, match='did you mean "seen_at"'):
        scan(tmp_path, text, time="seen")


@pytest.mark.parametrize(
    ("stamps", "message", "options", "first"),
    [
        (
            ["03/04/2024", "03/05/2024"],
            "ambiguous.*--dayfirst.*--monthfirst",
            {"dayfirst": False},
            "2024-03-04",
        ),
        (["03/04/2024", "04/04/2024"], "ambiguous", {"dayfirst": True}, "2024-04-03"),
        (["13/04/2024", "04/13/2024"] * 2, "2 dates have the day first", {"dayfirst": True}, "2024-04-13"),
        (["24/03/01", "24/03/02"], "two-digit years", {"time_format": "%y/%m/%d"}, "2024-03-01"),
        (["0", "1", "2"], "count from 1970", {"time_format": "s"}, "1970-01-01"),
        (["2024 day 73", "2024 day 74"], "--time-format", {"time_format": "%Y day %j"}, "2024-03-13"),
    ],
)
def test_doubt_names_the_option_that_settles_it(tmp_path, stamps, message, options, first):
    with pytest.raises(SourceError, match=message):
        scan(tmp_path, table(stamps))
    assert f"{times(scan(tmp_path, table(stamps), **options))[0]:%F}" == first


def test_the_whole_column_settles_the_order(tmp_path):
    file = scan(tmp_path, table(["03/04/2024"] * 6000 + ["03/13/2024"]))
    assert f"{file.rows[0].time:%F}" == "2024-03-04"


def test_the_order_outlives_restart_and_rotation(tmp_path):
    file = Follower(tmp_path / "a.csv", restarts=True)
    file.write(table(["31/03/2024"])).poll()
    file.append("01/04/2024;1\n").poll()
    file.write(table(["02/04/2024"])).poll()
    assert [f"{time:%m-%d}" for time in times(file)] == ["03-31", "04-01", "04-02"]


def test_rows_wait_while_the_order_is_in_doubt(tmp_path):
    file = Follower(tmp_path / "a.csv", restarts=True)
    assert len(file.write(table(["01/01/2024"])).poll()) == 1
    with pytest.raises(SourceError, match="ambiguous"):
        file.append("02/01/2024;1\n").poll()
    file.options["dayfirst"] = True
    assert f"{file.poll()[0].time:%F}" == "2024-01-02"


def test_one_typed_date_does_not_stop_a_file(tmp_path):
    file = scan(tmp_path, table([*TIMES, "03/04/2024", "0001-01-01 00:00+01:00", TIMES[0]]))
    assert (times(file), len(file.bad)) == ([*TIMES, TIMES[0]], 2)


@pytest.mark.parametrize("minutes", [10, 30, 45, 60, -30, -60])
@pytest.mark.parametrize("hosts", ["a", "ab"])
@pytest.mark.parametrize("night", ["2024-10-27", "2024-03-31"])
def test_daylight_saving_across_batches(tmp_path, minutes, hosts, night):
    middle, reach = (
        datetime.fromisoformat(f"{night}T00:30Z" if minutes == 45 else f"{night}T01:00Z"),
        120 // abs(minutes) + 1,
    )
    wanted = [(middle + timedelta(minutes=n * minutes), host) for n in range(-reach, reach) for host in hosts]
    texts = ["time,host,n\n"] + [f"{time.astimezone(BERLIN):%F %R},{host},1\n" for time, host in wanted]
    live = Follower(tmp_path / "live.csv", Context(timezone=BERLIN, by=("host",)), restarts=True)
    for text in texts:
        live.append(text).poll()
    whole = scan(tmp_path, "".join(texts), {"timezone": BERLIN, "by": ("host",)})
    assert times(live) == times(whole) == [time for time, _ in wanted]


def test_rows_slightly_out_of_order_stay_in_their_hour(tmp_path):
    stamps = [
        f"2024-10-27 {clock}" for clock in ("01:59", "02:20", "02:19", "02:19", "02:59", "02:01", "02:00")
    ]
    found = times(scan(tmp_path, table(stamps), {"timezone": BERLIN}))
    assert [f"{time:%R}" for time in found] == ["23:59", "00:20", "00:19", "00:19", "00:59", "01:01", "01:00"]


def test_a_zones_name_must_be_the_monitors(tmp_path):
    text = table(["2024-10-27 02:30 CET", "2024-10-27 02:30 CEST"])
    assert [time.hour for time in times(scan(tmp_path, text, {"timezone": BERLIN}))] == [1, 0]
    assert "--timezone" in scan(tmp_path, text).reasons[0]


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("Date;Time;n", "13.03.24;10.00.00"),
        ("date;time;n", "20240313;100000"),
        ("date;hour;n", "2024-03-13;10"),
        ("Date;Time;n", "2024-03-13 00:00:00;10:00"),
        ("time;n", "2024-03-13 11:00:00 +0100 CET"),
        ("time;n", "Wed Mar 13 2024 11:00:00 GMT+0100 (Central European Standard Time)"),
    ],
)
def test_rarer_spellings(tmp_path, header, stamp):
    assert scan(tmp_path, table([stamp], header)).rows == [(START, {"n": 0})]


def test_epoch_times_that_a_spreadsheet_rounded_are_refused(tmp_path):
    with pytest.raises(SourceError, match="rounded"):
        scan(tmp_path, table(["1.71032E+12"] * 3))
