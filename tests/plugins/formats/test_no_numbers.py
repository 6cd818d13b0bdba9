"""When every sensor fails, each line still comes out: as a row without numbers, or as a bad row."""

import pytest

from oddwatch.plugins import Context
from tests.plugins.files import Follower, at

LAYOUTS = {
    "csv": ("time,a,b\n", "{0:%F %T},{1},{1}\n"),
    "one column": ("time;a\n", "{0:%F %T};{1}\n"),
    "time last": ("a,b,time\n", "{1},{1},{0:%F %T}\n"),
    "date and time": ("date,time,a,b\n", "{0:%d/%m/%Y,%T},{1},{1}\n"),
    "counts": ("ts,a,b\n", "{0:%s},{1},{1}\n"),
    "jsonl": ("", '{{"time": "{0:%F %T}", "a": "{1}", "b": "{1}"}}\n'),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("word", ["", "NaN", "ERR", "inf"])
@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("when", ["later", "after a rotation", "from the start"])
def test_each_line_is_a_row_or_a_bad_row(tmp_path, layout, word, count, when):
    header, line = LAYOUTS[layout]

    def lines(start, stop, cell):
        return "".join(line.format(at(n), cell) for n in range(start, stop))

    file = Follower(tmp_path / "a.csv", Context(), restarts=True).write(header)
    if when != "from the start":
        file.append(lines(0, 12, 1.5)).poll()
    if when == "after a rotation":
        file.path.rename(tmp_path / "a.csv.1")
        file.write(header)
    found = file.append(lines(12, 12 + count, word)).poll()
    if count == 30:  # a new file is not taken up for a few bad lines, since it may be half written
        assert len(found) + len(file.bad) == count
    assert not any(isinstance(value, float) for row in found for value in row.values.values())
    assert len(file.append(lines(50, 90, 2.5)).poll()) == 40
    assert len(found) + len(file.bad) == count
    assert set(file.rows[-1].values.values()) == {2.5}
    assert "a" in file.rows[-1].values
