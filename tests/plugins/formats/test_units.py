"""Cells with units, in wide and in long tables."""

import random

import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.formats.numbers import to_number
from oddwatch.plugins.formats.options import FileOptions
from oddwatch.plugins.formats.reader import Progress, Reader
from oddwatch.plugins.formats.records import to_values
from oddwatch.plugins.formats.stream import Stream
from oddwatch.plugins.source import Pivot
from tests.plugins.files import Follower, at, scan
from tests.plugins.formats.test_cells import table

LONG = {"pivot": Pivot("tag", "value")}
CELLS = {
    "33.09 W": (33.09, "W"),
    "230V": (230, "V"),
    "45 %": (45, "%"),
    "45%": (45, "%"),
    "-21.5 °C": (-21.5, "°C"),
    "70°F": (70, "°F"),
    "980 MiB": (980 * 2**20, "B"),
    "1.5GB": (1.5e9, "B"),
    "3.5 kB/s": (3500, "B/s"),
    "12 Mbps": (12e6, "bit/s"),
    "33 ms": (0.033, "s"),
    "250\u00a0\u00b5s": (0.00025, "s"),
    "2 mins": (120, "s"),
    "1.5 hour": (5400, "s"),
    "1410 MHz": (1.41e9, "Hz"),
    "1,5 kW": (1500, "W"),
    "1.234,5 kWh": (1_234_500, "Wh"),
    "1e3 mA": (1, "A"),
    "12 m": (12, "m"),
    "4 m³/h": (4, "m³/h"),
    "1.5K req/s": (1500, "req/s"),
    "1.5 K req/s": (1500, "req/s"),
    "1.5 Mil": (1.5e6, None),
    "12k": (12_000, None),
    "$1.5M": (1.5e6, None),
    "[N/A]": (None, None),
}
TEXTS = ["12A", "3rd", "5G", "4K", "1080p", "1.2.3", "1.2.3 W", "v2", "1 Main St", "1h30m", "1.2B", "3 of 5"]


def portion(folder, content, **context):
    (path := folder / "data.csv").write_text(content)
    reader = Reader(Stream(path), FileOptions(path=path), Context(**context), set())
    try:
        return reader.read(Progress(), True)
    finally:
        reader.stream.close()


@pytest.mark.parametrize("cell", [*CELLS, *TEXTS])
def test_a_cell_reads_the_same_in_a_message_and_a_file(tmp_path, cell):
    value, unit = CELLS.get(cell, (cell, None))
    found = portion(tmp_path, table([cell] * 3))
    assert to_values({"x": cell}, Context())["x"] == found.rows[0].values["x"] == value
    assert found.units.get("x") == unit


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["980 MiB", "1.5 GiB", "0", "", "0 B"], [980 * 2**20, 1.5 * 2**30, 0, None, 0]),
        (["980", "1.5 K", "2 Mil"], [980, 1500, 2e6]),
        (["60B", "12k", "0", "3G"], [60, 12e3, 0, 3e9]),
        (["12A", "11.5A"], [12, 11.5]),
        (["45", "46%"], [45, 46]),
        (["1,234 kW", "0,5 kW"], [1234, 500]),
        (["12A", "12B", "3V", "14C"], ["12A", "12B", "3V", "14C"]),
    ],
)
def test_a_column(tmp_path, cells, numbers):
    file = scan(tmp_path, table(cells))
    assert (file.column("x"), file.bad) == (numbers, [])


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("20 °C", "68 °F"),
        ("1.5 GiB", "980"),
        ("980", "1.5 GiB"),
        ("45s", "2m"),
        ("250m", "1"),
        ("5 W", "5 V"),
    ],
)
def test_a_unit_that_does_not_fit_costs_its_row(tmp_path, usual, odd):
    cells = [usual] * 12 + [odd, usual]
    whole, live = scan(tmp_path, table(cells)), Follower(tmp_path / "live.csv", restarts=True)
    for n, cell in enumerate(cells):
        live.append(table([cell], n)).poll()
    assert whole.column("x") == live.column("x") == [to_number(usual)] * 13
    assert whole.reasons == live.reasons
    assert whole.reasons[0].startswith(f'line 14: x is "{odd}", but its other cells are')


def test_a_name_tells_kelvins_from_thousands_and_a_header_converts_nothing(tmp_path):
    found = portion(tmp_path, "time,temp,attempts,power [kW]\n2024-03-13,293 K,293 K,2\n")
    assert found.rows[0].values == {"temp": 293, "attempts": 293_000, "power [kW]": 2}
    assert found.units == {"temp": "K"}


def test_a_column_agrees_with_its_cells(tmp_path):
    rng = random.Random(0)
    for _ in range(40):
        units = rng.choice([["ms", "s", "min"], ["B", "KiB", "MB"], ["W", "kW", "mW"], ["%"], ["", "k", "M"]])
        mark = rng.choice(".,")
        numbers = (f"{rng.uniform(-99, 99):.2{rng.choice('fe')}}".replace(".", mark) for _ in range(30))
        cells = [rng.choice([f"{number} {rng.choice(units)}"] * 9 + ["", "[N/A]"]) for number in numbers]
        assert scan(tmp_path, table(cells)).column("x") == [to_number(cell, mark) for cell in cells]


def test_each_value_of_a_long_table_stands_alone(tmp_path, caplog):
    cells = [("power", "1.5 kW"), ("state", "RUN"), ("temp", "293 K"), ("power", "I/O Timeout"), ("n", "3")]
    cells += [("state", "5G"), ("n", "")]
    text = "time,tag,value\n" + "".join(f"{at(0)},{tag},{value}\n" for tag, value in cells * 9)
    found = portion(tmp_path, text, label="state", ignore={"n"}, **LONG)
    assert [row.values["value"] for row in found.rows] == [1500, "RUN", 293, "I/O Timeout", 3, "5G", None] * 9
    assert (found.units, found.bad, caplog.text) == ({"power": "W", "temp": "K"}, {}, "")
    assert "value" in found.rows.names
    assert "value" in found.rows.texts
    portion(tmp_path, f"{text}{at(1)},power,3 V\n", **LONG)
    assert '"power" are in units that do not go together' in caplog.text


def test_the_columns_of_a_long_table_must_exist(tmp_path):
    with pytest.raises(SourceError, match='pivot: there is no column "value"; did you mean "Value"'):
        scan(tmp_path, "time,tag,Value\n2024-03-13,a,1\n", LONG)


def flux(number, field, kind, values, tags=()):
    extra, span = len(tags), "2024-01-01T00:00:00Z,2025-01-01T00:00:00Z"
    lines = [
        "#group,false,false,true,true,false,false,true" + ",true" * extra,
        f"#datatype,string,long,{'dateTime:RFC3339,' * 3}{kind},string" + ",string" * extra,
        "#default,_result,,,,,," + "," * extra,
        ",".join([",result,table,_start,_stop,_time,_value,_field", *tags]),
        *(f",,{number},{span},{at(n):%FT%TZ},{v},{field}" + ",a" * extra for n, v in enumerate(values)),
    ]
    return "\r\n".join([*lines, "", ""])


def test_influxdb_tables(tmp_path):
    text = flux(0, "state", "string", ["RUN", "OFF"]) + flux(1, "load", "double", [0.5, 1.5])
    text += flux(2, "n", "long", [7, 8], ["host"]) + flux(3, "mode", "string", ["eco", "max"])
    file = scan(tmp_path, text, {"pivot": Pivot("_field", "_value")})
    assert (file.column("_value"), file.bad) == (["RUN", "OFF", 0.5, 1.5, 7, 8, "eco", "max"], [])
    assert [row.time for row in file.rows] == [at(0), at(1)] * 4
    assert {name for row in file.rows for name in row.values} == {"_field", "_value", "host"}


def test_an_ambiguous_mark_before_a_unit_is_not_guessed(tmp_path):
    with pytest.raises(SourceError, match="ambiguous"):
        scan(tmp_path, table(["1.234 kW", "987 kW"]))
