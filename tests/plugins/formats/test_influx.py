import random
import re
from datetime import UTC, datetime

import pytest

from oddwatch.plugins.formats.influx import lines, parse

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


def test_every_kind_of_value():
    point = parse('m,a=1,b=x f=-1.5e3,i=-2i,u=3u,y=True,n=f,s="a, b=\\"c\\" \\\\" 1709294400000000000')
    assert point == (
        "m",
        {"a": "1", "b": "x"},
        {"f": -1500, "i": -2, "u": 3, "y": 1, "n": 0, "s": 'a, b="c" \\'},
        NOON,
    )


def test_a_backslash_before_anything_else_is_itself():
    assert parse(r"disk,path=C:\Users used=1").tags == {"path": r"C:\Users"}


@pytest.mark.parametrize(("precision", "stamp"), [("s", 1709294400), ("ms", 1709294400000), ("h", 474804)])
def test_precision(precision, stamp):
    assert parse(f"m v=1 {stamp}", precision).time == NOON


@pytest.mark.parametrize(("precision", "stamp"), [("ns", 1709294400), ("s", 1709294400000000000)])
def test_a_time_in_another_unit_names_the_option(precision, stamp):
    with pytest.raises(ValueError, match="precision"):
        parse(f"m v=1 {stamp}", precision)


@pytest.mark.parametrize(
    "line",
    [
        "m",
        "m,a=1",
        "m v=",
        "m v=1,",
        "m,a v=1",
        "m v=1 x",
        'm v="x',
        "m v=NaN",
        "m v=1e999",
        "m v=1.5i",
        "m v=1_0",
    ],
)
def test_what_is_not_line_protocol(line):
    with pytest.raises(ValueError, match=r"expected line protocol|is not a finite number"):
        parse(line)


def test_lines_skip_comments_keep_breaks_in_strings_and_outlast_an_open_quote():
    text = '# a v=1\r\n\r\n  a v=1\r\nb s="x\ny",v=2\nc s="open\nd s="shut"\n# end'
    assert list(lines(text)) == ["a v=1", 'b s="x\ny",v=2', 'c s="open', 'd s="shut"']


def test_escaped_names_and_strings_come_back_as_written():
    rng = random.Random(0)

    def word(letters='ab, ="é'):
        return "x" + "".join(rng.choices(letters, k=rng.randrange(6)))

    def escape(text, special=",= "):
        return re.sub(f"([{re.escape(special)}])", r"\\\1", text)

    for _ in range(500):
        name, tag, value, key, string = word(), word(), word(), word(), word('ab, ="\\\n')
        quoted = escape(string, '"\\')
        line = f'{escape(name, ", ")},{escape(tag)}={escape(value)} {escape(key)}="{quoted}",n=1'
        assert [parse(one) for one in lines(f"{line}\n{line}")] == 2 * [
            (name, {tag: value}, {key: string, "n": 1}, None)
        ]
