import numpy as np
import pytest

from tests.shaping.shaped import take

LEVELS = {"flow": 30, "heat": 70, "pressure": 5}


def noise():
    return np.random.default_rng(0).normal


def test_names_beside_one_column_of_values_ask_for_pivot():
    draw = noise()
    rows = [
        (t, {"tag": n, "value": draw(), "quality": 192.0, "site": "x"}) for t in range(50) for n in LEVELS
    ]
    assert 'pivot = { names = "tag", values = "value" }' in take(rows).misfit
    assert take(rows, pivot={"names": "tag", "values": "value"}).misfit is None
    assert take(rows, by=["tag"]).misfit is None
    assert take(rows, ignore=["tag"]).misfit is None


@pytest.mark.parametrize(
    ("column", "names"), [("host", "abc"), ("sensor_id", [1.0, 2.0]), ("itemid", [7.0, 9.0])]
)
def test_several_columns_of_values_ask_for_by(column, names):
    draw = noise()
    message = take([(t, {column: n, "cpu": draw(), "load": draw()}) for t in range(50) for n in names]).misfit
    assert f'by = ["{column}"]' in message
    assert "pivot" not in message


def test_hosts_in_a_long_table_ask_for_both_and_then_for_by():
    draw = noise()
    rows = [(t, {"host": h, "_field": n, "_value": draw()}) for h in "ab" for n in LEVELS for t in range(50)]
    assert '--pivot "_field:_value" --by "host"' in take(rows).misfit
    assert 'Add by = ["host"]' in take(rows, pivot={"names": "_field", "values": "_value"}).misfit


def test_series_with_times_of_their_own_are_told_by_their_levels():
    draw, names = noise(), np.random.default_rng(1).choice(list(LEVELS), 200).tolist()
    rows = [(t, {"Sensor": name, "Wert": draw(LEVELS[name])}) for t, name in enumerate(names)]
    assert '--pivot "Sensor:Wert"' in take(rows).misfit


def test_hosts_that_report_a_few_seconds_apart_ask_for_by():
    draw = noise()
    rows = [
        (60 * n + at, {"host": h, "a": draw(), "b": draw()}) for n in range(50) for at, h in enumerate("xyz")
    ]
    assert 'by = ["host"]' in take(rows).misfit


def test_one_series_whose_level_follows_a_text_passes():
    draw = noise()
    assert (
        take([(n, {"weekday": str(n % 7) + "d", "sales": draw(100 * (n % 7))}) for n in range(200)]).misfit
        is None
    )


@pytest.mark.parametrize("rows_a_second", [1, 2, 10])
def test_one_series_with_text_beside_it_passes(rows_a_second):
    rng = np.random.default_rng(0)
    rows = [
        (
            n // rows_a_second,
            {
                "load": rng.normal(n // 50 % 2 * 100),
                "sample": float(n % rows_a_second),
                "shift name": "AB"[n // 50 % 2],
                "path": f"/page/{rng.integers(12)}",
                "request_id": f"r{n}",
            },
        )
        for n in range(1_000)
    ]
    assert take(rows).misfit is None
