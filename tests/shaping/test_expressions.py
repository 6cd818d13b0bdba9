import pytest

from oddwatch.config.expression import parse
from tests.shaping.shaped import shaped

ROW = {
    "a": 6.0,
    "b": 4.0,
    "zero": 0.0,
    "power [W]": 1500.0,
    "disk.used": 7.5,
    "state": "RUN",
    "failed": "ERR",
}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a / b", 1.5),
        ("1 / 2 * a", 3),
        ("a / zero", None),
        ("a % zero", None),
        ("disk.used % 2", 1.5),
        ('"power [W]" / 1000', 1.5),
        ("sqrt(b) + b ^ 2 + log10(100) + abs(-a)", 26),
        ("sqrt(-b)", None),
        ("exp(a * 1000)", None),
        ("a * 1e308 * 10", None),
        ("greatest(a, b, 5) - least(a, b)", 2),
        ("coalesce(a / zero, -1)", -1),
        ("state = 'RUN' and a > b", 1),
        ("lower(state) in ('idle', 'off')", 0),
        ("case state when 'RUN' then a else b end", 6),
        ("failed * 2", None),
        ("absent + a", None),
        ("a -- a remark", 6),
    ],
)
def test_an_expression_gives_its_value_or_an_empty_cell(text, value):
    [(_, row)] = shaped([(0, ROW)], derive={"result": text})
    assert row.get("result") == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("avg(a)", "the functions are"),
        ("lag(a) over ()", "not allowed"),
        ("a + (select 1)", "not allowed"),
        ("a in (select name from sqlite_master)", "not allowed"),
        ("a) union select (1", "not allowed"),
        ("read_csv('secret.csv')", "not allowed"),
        ("load_extension(a)", "not allowed"),
        ("__import__('os').getcwd()", "not allowed"),
        ("a; drop table rows", "not a SQL expression"),
        ("power [W] * 2", "double quotes"),
        ("'a' = 'b'", "names no column"),
        ("(" * 900 + "a" + ")" * 900, "not a SQL expression"),
        ("a + " * 600 + "a", "2,000 characters"),
    ],
)
def test_an_expression_reaches_nothing_but_its_row(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


def test_later_expressions_see_earlier_ones_and_columns_that_are_then_ignored():
    derive = {"a": "a * 2", "sum": "a + b"}
    assert shaped([(0, {"a": 1.0, "b": 2.0})], derive=derive, ignore=["b"]) == [(0, {"a": 2, "sum": 4})]


def test_a_short_name_serves_where_it_is_not_ambiguous():
    row = {"value{topic=p/+/heat}": 6.0, "flow{line=1}": 2.0, "n{code=200}": 1.0, "n{code=500}": 1.0}
    [(_, found)] = shaped([(0, row)], derive={"ratio": "heat / flow", "doubt": "n"}, only=["ratio", "doubt"])
    assert found == {"ratio": 3}
