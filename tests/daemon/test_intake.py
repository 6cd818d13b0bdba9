import random
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import take_in
from oddwatch.plugins import Row
from oddwatch.plugins.columns import from_cells

NOW = datetime(2024, 1, 1, tzinfo=UTC)


def take(rows, **settings):
    return take_in(rows, MonitorSettings(source={}, **settings), lambda name, time: True)


def test_numbers_of_any_type_are_features_and_order_does_not_matter():
    rows = [
        Row(NOW, {"b": np.float32(2), "a": 1, "c": Decimal("0.5"), "d": True}),
        Row(NOW, {"d": float("inf"), "c": None, "a": float("nan"), "b": np.int8(3)}),
    ]
    taken = take(rows).pieces[""].rows
    assert taken.names == ("a", "b", "c", "d")
    np.testing.assert_array_equal(taken.values, [[1, 2, 0.5, 1], [np.nan, 3, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (Row(NOW.replace(tzinfo=None), {"a": 1.0}), "time zone"),
        (Row(1_700_000_000, {"a": 1.0}), "datetime"),
        (Row(datetime.max.replace(tzinfo=UTC), {"a": 1.0}), "thousands of years"),
        (Row(NOW, {"a": [1.0]}), '"a" is a list'),
        (Row(NOW, {"a": 10**400}), "too large"),
        (Row(NOW, {"a\0": 1.0}), "name"),
        (Row(NOW, {"\ud800": 1.0}), "name"),
        (Row(NOW, {3: 1.0}), "name"),
        (Row(NOW, {f"f{n}": 1.0 for n in range(5001)}), "5000 features"),
        (Row(NOW, {"a": 1.0, "host": "x" * 600}), "500 characters"),
        (None, "unpack"),
    ],
)
def test_what_cannot_be_taken_is_a_bad_row_and_the_rest_go_on(row, reason):
    intake = take([row, Row(NOW, {"a": 2.0})], by=["host"])
    assert reason in intake.bad[0].reason
    assert [piece.rows.values.tolist() for piece in intake.pieces.values()] == [[[2.0]]]


def test_different_labels_never_share_an_entity():
    labels = [("x,b=y", "z"), ("x", "y,b=z"), ("x\\", "y"), (7, None), (7.0, ""), ("7", float("nan"))]
    intake = take([Row(NOW, {"a": a, "b": b, "v": 1.0}) for a, b in labels], by=["a", "b"])
    assert [len(piece.rows) for piece in intake.pieces.values()] == [1, 1, 1, 3]


def test_label_by_and_ignored_columns_are_not_features():
    values = {"mode": 2.0, "host": 5.0, "id": 9.0, "v": 1.0, "note": "text"}
    intake = take([Row(NOW, values)], by=["host"], label="mode", ignore=["id"])
    rows = intake.pieces["host=5"].rows
    assert (rows.names, rows.labels.tolist(), intake.text_columns) == (("v",), ["2"], {"note"})


@pytest.mark.parametrize("seed", range(40))
def test_columns_are_taken_as_their_rows_would_be(seed):
    rng = random.Random(seed)
    kinds = [[1.5, -2.0], [1.5, None, float("inf")], [None], [1.5, 7.0], ["a", "12", None]]
    names = rng.sample(["b", "a", "mode", "skip", "c", "x" * 600], rng.randint(0, 4))
    columns, _ = from_cells([0] * 5, {name: rng.choices(rng.choice(kinds), k=5) for name in names})
    quick, slow = (take(rows, label="mode", ignore=["skip"]) for rows in (columns, list(columns)))
    assert repr(quick) == repr(slow)
    assert columns[1:3] == [columns[1], columns[2]]
