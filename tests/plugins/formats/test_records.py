import json

import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.formats.records import MAX_COLUMNS, MAX_DEPTH, to_row
from tests.plugins.files import START, Follower, at, rows, scan

RECORD = {
    "ts": "2024-03-13T10:00:00Z",
    "host": 7,
    "disk": {"used": "0.5", "ok": True},
    "note": "fine",
    "gap": None,
    "tags": [1],
    "debug": {"a": 1},
}
SETTINGS = {"by": ("host",), "ignore": frozenset({"debug"})}
VALUES = {"host": "7", "disk.used": 0.5, "disk.ok": 1, "note": "fine", "gap": None, "tags": "(list)"}


def jsonl(start, stop):
    return "".join(
        json.dumps({"time": row.time.timestamp(), **row.values}) + "\n" for row in rows(start, stop)
    )


def test_an_object_is_the_same_row_pushed_or_in_a_file(tmp_path):
    assert to_row(RECORD, Context(**SETTINGS)) == (START, VALUES)
    assert scan(tmp_path, json.dumps(RECORD), SETTINGS).rows == [(START, VALUES)]


def test_a_missing_time_takes_the_default():
    assert to_row({"a": 1}, Context(), START) == (START, {"a": 1})
    with pytest.raises(ValueError, match="no time"):
        to_row({"a": 1}, Context())


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ([1], "expected an object"),
        ({"a.b": 1, "a": {"b": 2}}, "two values"),
        (json.loads('{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1)), "nested"),
        (dict.fromkeys(map(str, range(MAX_COLUMNS + 1))), "more than 10,000"),
    ],
)
def test_what_is_no_row(record, message):
    with pytest.raises(ValueError, match=message):
        to_row(record, Context(), START)


def test_json_lines_are_followed(tmp_path):
    file = Follower(tmp_path / "a.log", restarts=True)
    assert file.write(jsonl(0, 3)[:-5]).poll() == rows(0, 2)
    assert file.append(jsonl(2, 3)[-5:] + jsonl(3, 4)).poll() == rows(2, 4)


def test_keys_may_come_and_go_and_bad_lines_are_kept(tmp_path):
    odd = (
        '{"time": "2024-03-13T10:03Z", "new": NaN}\n{"n": 1}\n[1]\n{oops\n{"time": "2024-03-13", "n": "x"}\n'
    )
    file = scan(tmp_path, jsonl(0, 3) + odd + "[" * 5000 + "\n" + jsonl(4, 6))
    assert file.rows == [*rows(0, 3), (at(3), {"new": None}), *rows(4, 6)]
    assert [reason.partition(":")[0] for reason in file.reasons] == [f"line {n}" for n in range(5, 10)]


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_document_is_named_as_such(tmp_path, indent):
    with pytest.raises(SourceError, match="one object to a line"):
        scan(tmp_path, json.dumps([RECORD, RECORD], indent=indent))


def test_a_long_key_is_refused_before_it_multiplies():
    with pytest.raises(ValueError, match="longer than 1,000"):
        to_row({"k" * 100_000: {str(n): 1 for n in range(5_000)}}, Context())


@pytest.mark.parametrize(
    ("cell", "value"),
    [("45 %", 45.0), ("1,234.5", 1234.5), ("1.234", 1.234), ("1,234", "1,234"), ("1_2", "1_2")],
)
def test_a_number_in_a_message_is_read_as_in_a_file_unless_its_mark_is_in_doubt(cell, value):
    assert to_row({"time": 1_700_000_000, "a": cell}, Context()).values == {"a": value}
