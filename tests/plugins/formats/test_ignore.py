"""What a column in `ignore` holds gets into no bad row, log line, error or cursor."""

import json
import random
from contextlib import suppress

import pandas as pd
import pytest

from oddwatch.plugins import Context, SourceError
from oddwatch.plugins.patterns import Patterns
from oddwatch.plugins.source import WITHHELD
from tests.plugins.files import Follower, at, scan
from tests.project import Project, metrics

IGNORE = {"ignore": frozenset({"user"})}
TABLE = "time,user,load\n" + "".join(f"{at(n):%F %R},secret,{n}\n" for n in range(12))
OBJECTS = "".join(f'{{"time": "{at(n):%F %R}", "user": "secret", "load": {n}}}\n' for n in range(12))


def told(file, caplog):
    return repr([file.rows, file.bad, file.cursor, caplog.text])


def test_the_store_holds_nothing_of_it(tmp_path):
    project, frame = Project(tmp_path), metrics(30).assign(user="secret").astype({"flow": object})
    frame.iloc[20, 2] = "high"
    project.watch_file('ignore = ["user"]')
    project.append(frame)
    Follower(tmp_path / "pump.csv").append("2024-03-02,secret\n")
    project.run_once()
    assert project.count("bad_rows") == 2
    assert b"secret" not in b"".join(path.read_bytes() for path in tmp_path.glob("test.db*"))


@pytest.mark.parametrize(
    ("content", "text", "reason"),
    [
        (
            TABLE + '2024-03-14,"secret\nsecret, too","a, b"',
            "time=2024-03-14, load=a, b",
            'load is "a, b", not',
        ),
        (TABLE.replace(",", ";") + "soon;secret;1", WITHHELD, "its time cannot be read"),
        (TABLE + "2024-03-14,secret", WITHHELD, "it has 2 cells"),
        (TABLE + "2024-03-14,my,secret,1", WITHHELD, "it has 4 cells"),
        (TABLE + '2024-03-14,"secret,1', WITHHELD, "a quote is opened"),
        (TABLE + "2024-03-14,secret" + "t" * 2**20, WITHHELD, "it is longer"),
        (OBJECTS + '{"time": "soon", "user": {"id": "secret"}}', "time=soon", '"soon" is not a time'),
        (OBJECTS + '{"user": "secret", "load": 1}', "load=1", "it has no time"),
        (OBJECTS + '{"time": "2024-03-14", "user": secret}', WITHHELD, "it is not JSON"),
        (OBJECTS + '["secret"]', WITHHELD, "expected an object"),
    ],
    ids=range(10),
)
def test_a_bad_row_keeps_what_is_certainly_not_ignored(tmp_path, caplog, content, text, reason):
    file = scan(tmp_path, content + "\n", IGNORE)
    assert [bad.text for bad in file.bad] == [text]
    assert file.reasons[0].startswith(f"line {13 + content.startswith('time')}: {reason}")
    assert "secret" not in told(file, caplog)


def test_the_lines_of_a_cell_that_is_never_closed(tmp_path, caplog):
    file = scan(tmp_path, TABLE + '2024-03-14,"a\nsecret,secret,secret\n2024-03-15,x,high\n', IGNORE)
    assert [bad.text for bad in file.bad] == [WITHHELD, WITHHELD, "time=2024-03-15, load=high"]
    assert "secret" not in told(file, caplog)


def test_the_rest_of_a_line_that_was_read_early(tmp_path, caplog):
    file = scan(tmp_path, "time,load,user\n2024-03-13,1,a\n2024-03-14,2,my", IGNORE)
    file.append("secret,secret,\n").poll()
    assert [bad.text for bad in file.bad] == [WITHHELD]


def test_parquet(tmp_path, caplog):
    frame = pd.DataFrame({"time": ["2024-03-13", "2024-03-14", "soon"], "load": [1, 2, 3]})
    file = scan(tmp_path, frame.assign(user=[{"id": "secret"}] * 3).to_parquet(), IGNORE)
    assert (file.column("load"), [bad.text for bad in file.bad]) == ([1, 2], ["time=soon, load=3"])
    assert "secret" not in told(file, caplog)


@pytest.mark.parametrize("content", ["user,a,b\nsecret,1,2\nsecret,3,4\n", '{"user": "secret", "a": 1}\n'])
def test_the_error_for_a_file_without_times(tmp_path, content):
    with pytest.raises(SourceError, match="no column holds a date") as error:
        scan(tmp_path, content, IGNORE)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("clean", [TABLE, OBJECTS], ids=["csv", "jsonl"])
def test_no_damage_to_a_line_shows_it(tmp_path, caplog, clean):
    rng, bad = random.Random(0), 0
    for _ in range(150):
        # One mark: two can move a cell into another column, and no reader could tell.
        spot = rng.randrange(200, len(clean))
        file = Follower(tmp_path / "a", Context(once=True, **IGNORE))
        with suppress(SourceError):
            file.write(clean[:spot] + rng.choice('",\n{}x') + clean[spot:]).poll()
        shown = json.dumps([file.bad, file.cursor])
        assert "secr" not in shown + caplog.text
        bad += len(file.bad)
    assert bad > 75


@pytest.mark.parametrize("pattern", ["User", "us*", "US*"])
@pytest.mark.parametrize(
    "content",
    [TABLE + "2024-03-14,secret,high\n", OBJECTS + '{"time": "soon", "user": {"id": "secret"}}\n'],
    ids=["csv", "jsonl"],
)
def test_a_glob_or_another_case_hides_it_too(tmp_path, caplog, content, pattern):
    file = scan(tmp_path, content, {"ignore": Patterns([pattern])})
    assert (len(file.rows), len(file.bad)) == (12, 1)
    assert "secret" not in told(file, caplog)
    assert "no column" not in caplog.text


def test_case_counts_where_a_column_has_the_very_name(tmp_path, caplog):
    file = scan(tmp_path, "time,t,T\n2024-03-13,1,2\n", {"ignore": Patterns(["t", "disk*"])})
    assert file.rows[0].values == {"T": 2}
    assert 'ignore: there is no column "disk*"' in caplog.text
