import pytest

from oddwatch.plugins import SourceError
from oddwatch.plugins.formats.numbers import to_number
from tests.plugins.files import Follower, at, scan


def table(cells, start=0, delimiter=";"):
    body = "".join(f'{at(n).isoformat()};{n};"{cell}"\n' for n, cell in enumerate(cells, start))
    return (("" if start else "time;n;x\n") + body).replace(";", delimiter)


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *[
            (cell, 1234.5)
            for cell in ("1,234.5", "1.234,5", "1 234,5", "1\u202f234,5", "1'234.5", "1.2345E3")
        ],
        *[(cell, -2.5) for cell in ("\u22122.5", "(2.5)", "2.5-", "-$2.50", " -2,5 % ")],
        *[(cell, None) for cell in ("", "NA", "#N/A", "null", "-", "NaN", "inf", "-Infinity", "1e999")],
        ("-nan(ind)", None),
        ("\u0661\u0662", 12),
        *[(cell, cell) for cell in ("1_000", "192.168.100.200", "1.2.3", "12 kilos", "#DIV/0!", "0x1f")],
        ("12,34,567", 1234567),
        ("\uff11\uff12", 12),
        ("TRUE", 1),
    ],
)
def test_a_cell(cell, number):
    assert to_number(cell, ".") == to_number(cell, ",") == number


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1", "inf", "nan"], [1, None, None]),
        (["", "", "3"], [None, None, 3]),
        (["on", "7", "off", "off"], ["on", "7", "off", "off"]),
    ],
)
def test_a_column(tmp_path, cells, numbers):
    assert scan(tmp_path, table(cells)).column("x") == numbers


@pytest.mark.parametrize(("cells", "mark"), [(["1,234", "987"], "."), (["1.234", "987"], ",")])
def test_an_ambiguous_mark_is_not_guessed(tmp_path, cells, mark):
    with pytest.raises(SourceError, match=r"ambiguous.*--decimal"):
        scan(tmp_path, table(cells))
    assert scan(tmp_path, table(cells), decimal=mark).column("x") == [1234, 987]


def test_the_mark_is_settled_by_a_neighbour_or_a_much_later_row(tmp_path):
    assert scan(tmp_path, "time;a;x\n2024-03-13;0,5;1.234\n").column("x") == [1234]
    assert scan(tmp_path, table(["1,234"] * 6000 + ["0,5"])).column("x")[0] == 1.234


def test_a_mark_that_shows_late_is_remembered(tmp_path):
    file = Follower(tmp_path / "a.csv", restarts=True)
    for n, cell in enumerate(["", "1", "1,5", "1,250"]):
        file.append(table([cell], n)).poll()
    assert file.column("x") == [None, 1, 1.5, 1.25]


def test_an_odd_first_cell_does_not_make_a_text_column(tmp_path):
    file = scan(tmp_path, table(["warming", "1", "2"]))
    assert (file.column("x"), file.reasons) == ([1, 2], ['line 2: x is "warming", not a number'])
    live = Follower(tmp_path / "live.csv", restarts=True)
    for n, cell in enumerate(["warming", "1", "2"]):
        live.append(table([cell], n)).poll()
    assert live.column("x")[1:] == [1, 2]


def test_a_failed_sensor_does_not_blind_the_others(tmp_path, caplog):
    cells = ["1"] * 20 + ["ERR"] * 50 + ["2"]
    whole, live = scan(tmp_path, table(cells)), Follower(tmp_path / "live.csv", restarts=True)
    for n, cell in enumerate(cells):
        live.append(table([cell], n)).poll()
    assert whole.column("x") == [1] * 20 + [None] * 31 + [2]
    assert (len(whole.bad), live.rows, live.bad) == (19, whole.rows, whole.bad)
    assert "count as empty" in caplog.text
