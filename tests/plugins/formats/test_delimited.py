import io
import random
import zipfile

import pytest
from pydantic import ValidationError

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.sources.file import FileSource
from tests.plugins.files import HEADER, Follower, at, lines, rows, scan

CLEAN = HEADER + lines(0, 12)


def each(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def numbered(header):
    return header + "".join(f'"{n + 1}",{lines(n, n + 1)}' for n in range(12))


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(" ", "T").replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": each(lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big end": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "title": "Pump 3, March\n\n" + CLEAN,
    "padded title": "Pump 3,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-03-14 08:00\nSerial,1700000000\nSite,North,Hall\n" + CLEAN,
    "groups": ",Pump,Pump\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# written by logger 2\n#" + HEADER + lines(0, 5) + "# restarted\n" + lines(5, 12),
    "empty rows": HEADER + "\n" + lines(0, 5) + "  \n,,\n" + lines(5, 12) + "\n\n",
    "trailing separator": each(lambda line: line + ","),
    "trailing separator in rows": HEADER + each(lambda line: line + ",", lines(0, 12)),
    "R": numbered(HEADER),
    "pandas": numbered("," + HEADER),
    "pandas, twice": numbered("Unnamed: 0," + HEADER),
    "pandas, time as index": CLEAN.removeprefix("time"),
    "unusual name": CLEAN.replace("time", "Messzeitpunkt"),
    "power cut": HEADER + lines(0, 5) + "\0" * 4096 + lines(5, 12),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_saved_reads_like_the_clean_one(tmp_path, name):
    file = scan(tmp_path, SAVED[name])
    assert (file.rows, file.bad) == (rows(0, 12), [])


@pytest.mark.parametrize(
    ("name", "count", "first", "width"),
    [
        ("skab-valve1-0.csv", 1147, "2020-03-09 10:14", 10),
        ("nab-nyc-taxi.csv", 10_320, "2014-07-01 00:00", 1),
        ("nab-machine-temperature.csv", 22_695, "2013-12-02 21:15", 1),
        ("steel-plant.csv", 8064, "2018-01-01 00:15", 10),
        ("office-sensors.txt", 2665, "2015-02-02 14:19", 6),
    ],
)
def test_published_files(data, name, count, first, width):
    file = Follower(data / "files" / name, Context(once=True))
    assert (len(file.poll()), file.bad) == (count, [])
    assert (f"{file.rows[0].time:%F %R}", len(file.rows[0].values)) == (first, width)


def test_bad_rows_are_kept_with_line_and_reason(tmp_path):
    odd = "s,count,%\n" + lines(0, 4) + "2024-03-13,1\n2024-13-45,1,2\n2024-03-13,1,high\n,1,2\n"
    file = scan(tmp_path, HEADER + odd + lines(4, 6) + "Total,15,18\n")
    assert file.rows == rows(0, 6)
    assert file.reasons == [
        'line 2: "s" is not a time',
        "line 7: it has 2 cells, and the header 3",
        'line 8: "2024-13-45" is not a time',
        'line 9: load is "high", not a number',
        "line 10: it has no time",
        'line 13: "Total" is not a time',
    ]
    assert file.bad[3].text == "2024-03-13,1,high"


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_stray_quote_costs_one_line(tmp_path, quote):
    after = each(lambda line: quote + line.replace(",", quote + ",", 1), lines(3, 6))
    file = Follower(tmp_path / "a.csv").write(HEADER + lines(0, 3) + '2024-03-13,1,"2\n' + after)
    assert file.poll() == rows(0, 6)
    assert file.reasons == ["line 5: a quote is opened and not closed"]


def test_names_are_made_distinct(tmp_path):
    file = scan(tmp_path, "time,a, a ,,b\xa0c,\n2024-03-13,1,2,3,4,\n")
    assert file.rows[0].values == {"a": 1, "a (2)": 2, "column 4": 3, "b c": 4}


def test_names_may_be_numbers_or_absent(tmp_path):
    assert scan(tmp_path, "time,1,2\n" + lines(0, 3)).column("1") == [0, 1, 2]
    assert scan(tmp_path, ",0,1\n" + lines(0, 3)).column("0") == [0, 1, 2]
    assert scan(tmp_path, lines(0, 3)).column("column 2") == [0, 1, 2]


def test_encodings(tmp_path):
    assert scan(tmp_path, CLEAN.replace("load", "Größe °C").encode("cp1252")).column("Größe °C")[0] == 0.5
    russian = CLEAN.replace("load", "вес").encode("cp1251")
    assert scan(tmp_path, russian, encoding="cp1251").column("вес")[0] == 0.5


def test_another_delimiter_can_be_named(tmp_path):
    with pytest.raises(SourceError, match="--delimiter"):
        scan(tmp_path, CLEAN.replace(",", "^"))
    assert scan(tmp_path, CLEAN.replace(",", "^"), delimiter="^").rows == rows(0, 12)


def test_by_label_and_ignore(tmp_path, caplog):
    text = "time,host,load,note\n2024-03-13 10:00,007,1,2\n2024-03-13 10:01,NA,2,oops\n"
    file = scan(tmp_path, text, {"by": ("host",), "ignore": frozenset({"note", "lod"})})
    assert file.rows == [(at(0), {"host": "007", "load": 1}), (at(1), {"host": "NA", "load": 2})]
    assert 'ignore: there is no column "lod"; did you mean "load"?' in caplog.text
    with pytest.raises(SourceError, match='by: there is no column "Host"; did you mean "host"'):
        scan(tmp_path, text, {"by": ("Host",)})
    with pytest.raises(SourceError, match=r"label: .* the columns are time, host, load, note"):
        scan(tmp_path, text, {"label": "regime"})


def workbook():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return packed.getvalue()


REFUSED = {
    "save the sheet as CSV": workbook(),
    "not text": random.Random(0).randbytes(5000),
    "no header above rows": "Dear diary\n" * 30,
    "no column holds a date": "a,b\n1,2\n3,4\n",
    "header in line 1 has 3 cells, but line 2 has 4": HEADER + lines(0, 5).replace(".", ","),
    "limit of 1 MiB": "x" * 2**21,
    "limit is 10,000": "time" + ",a" * 10_000 + "\n2024-03-13" + ",1" * 10_000 + "\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_named(tmp_path, message):
    with pytest.raises(SourceError, match=message):
        scan(tmp_path, REFUSED[message])


@pytest.mark.parametrize(
    "option",
    [{"encoding": "hex"}, {"delimiter": ";;"}, {"decimal": "x"}, {"time_format": "dd/mm/yyyy"}],
    ids=str,
)
def test_unusable_options_are_refused(option):
    with pytest.raises(ValidationError):
        FileSource.Options(path="a.csv", **option)


def test_damage_costs_few_rows_and_never_crashes(tmp_path):
    rng = random.Random(0)
    for _ in range(150):
        content = bytearray((HEADER + lines(0, 30)).encode())
        for _ in range(3):
            content[rng.randrange(100, len(content))] = rng.choice(b'",;\n\r\0\xff-e:9 T')
        found = scan(tmp_path, bytes(content)).rows
        assert sum(row in found for row in rows(0, 30)) >= 24


def test_a_table_without_numbers_still_yields_its_text(tmp_path):
    assert scan(tmp_path, "time,power\n2024-03-13,high\n").column("power") == ["high"]


def test_a_broken_first_row_is_not_taken_for_the_header(tmp_path):
    file = scan(tmp_path, "when,n,load\n2024-13-45,1,2\n" + lines(0, 3))
    assert (file.rows, len(file.bad)) == (rows(0, 3), 1)


def test_a_line_of_units_is_not_taken_for_the_header(tmp_path):
    assert scan(tmp_path, "TIMESTAMP,n,load\nTS,RN,kW\n" + lines(0, 3)).rows == rows(0, 3)


@pytest.mark.parametrize("name", ["time", "Date"])
@pytest.mark.parametrize(
    "footer", ["Date,March", "Date,March,", "Date,March\nPrinted,2024-04-01", "Date,March,By,Ann,Page,one"]
)
def test_a_footer_in_mid_file_is_no_new_header(tmp_path, name, footer):
    file = Follower(tmp_path / "a.csv", restarts=True).write(f"{name},n,load\n{lines(0, 3)}{footer}\n")
    file.poll()
    file.append(lines(3, 6)).poll()
    assert file.rows == rows(0, 6)
    assert scan(tmp_path, file.path.read_text()).rows == rows(0, 6)


def test_a_new_header_is_followed_and_reported(tmp_path, caplog):
    file = scan(tmp_path, HEADER + lines(0, 3) + "time,heat\ns,K\n2024-03-14,7\n")
    assert (file.rows[-1].values, len(file.bad)) == ({"heat": 7}, 1)
    assert "new header: time, heat" in caplog.text


def test_a_row_without_its_time_is_no_new_header(tmp_path):
    file = scan(tmp_path, "when,kind,a\n2024-03-13,x,1\n,time,2\n2024-03-15,x,3\n")
    assert (file.column("a"), file.reasons) == ([1, 3], ["line 3: it has no time"])


@pytest.mark.parametrize(
    ("name", "footer"),
    [
        ("Date", "Date,March,North"),
        ("Date", "North,Date,today"),
        ("time", "Date:,last week,North"),
        ("time", "Total,Sum,Avg"),
    ],
)
def test_a_footer_as_wide_as_the_table_is_no_header(tmp_path, name, footer):
    file = Follower(tmp_path / "a.csv", restarts=True).write(f"{name},n,load\n{lines(0, 3)}{footer}\n")
    file.poll()
    file.append(f"{lines(3, 6)}{footer}\n").poll()
    file.path.rename(tmp_path / "a.csv.1")
    file.write(lines(6, 9)).poll()
    assert file.rows == rows(0, 9)
