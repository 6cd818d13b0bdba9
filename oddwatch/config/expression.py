"""The SQL expressions of `derive` and `only_when`.

sqlglot parses one, and only the listed operations pass. An empty SQLite database then works it out from one
row's cells, which are bound as parameters.
"""

import math
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, NamedTuple

Value = float | str | None

MAX_LENGTH = 2_000

_OPERATIONS = (
    "Column Identifier Literal Boolean Null Paren Neg Add Sub Mul Div Mod Pow "
    "EQ NEQ GT GTE LT LTE And Or Not In Between Like Is Case If"
)
_FUNCTIONS = "Abs Ceil Coalesce Exp Floor Greatest Least Ln Log Lower Nullif Round Sqrt Upper"
_QUOTING = "put a name with spaces or signs in double quotes, and text in single quotes"

# Many builds of SQLite lack these, and its own % takes only whole numbers.
_MATH: dict[str, Callable[..., float]] = {
    "ceil": math.ceil,
    "exp": math.exp,
    "floor": math.floor,
    "greatest": max,
    "least": min,
    "ln": math.log,
    "log": lambda *numbers: math.log10(numbers[-1]) / math.log10(numbers[0] if numbers[1:] else 10),
    "mod": math.fmod,
    "power": math.pow,
    "sqrt": math.sqrt,
}


class Input(NamedTuple):
    name: str
    text: bool  # it is compared with text; otherwise a word in it is an empty cell
    code: bool  # it is tested for being one of several values, or for being true


class Expression(NamedTuple):
    sql: str
    inputs: tuple[Input, ...]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(one.name for one in self.inputs)

    def evaluate(self, columns: Sequence[Sequence[Value]]) -> list[Value]:
        """A value for each row. `columns` holds the cells of each of `inputs`."""
        keys = [f"c{index}" for index in range(len(columns))]
        with closing(sqlite3.connect(":memory:")) as database:
            for name, function in _MATH.items():
                database.create_function(name, -1, _or_empty(function))
            run, rows = database.cursor().execute, zip(*columns, strict=True)
            return [run(self.sql, dict(zip(keys, row, strict=True))).fetchone()[0] for row in rows]


@lru_cache(1024)
def parse(text: str) -> Expression:
    """Raises ValueError, with a message for the user."""
    import sqlglot
    from sqlglot import exp

    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have {MAX_LENGTH:,} characters at most")
    allowed, inputs = {getattr(exp, name) for name in f"{_OPERATIONS} {_FUNCTIONS}".split()}, list[Input]()
    try:
        # This dialect divides 1 by 2 as people do, and has ^ for powers.
        tree = exp.Paren(this=sqlglot.parse_one(f"({text}\n)", dialect="duckdb"))
        for node in tree.walk():
            if type(node) not in allowed:
                hint = f"the functions are {', '.join(_FUNCTIONS.lower().split())}"
                called = isinstance(node, exp.Func)
                raise ValueError(f"{node.sql('duckdb'):.60} is not allowed; {hint if called else _QUOTING}")
        for column in list(tree.find_all(exp.Column)):
            inputs.append(Input(".".join(part.name for part in column.parts), *_uses(column)))
            column.replace(exp.Placeholder(this=f"c{len(inputs) - 1}"))
        for node in reversed(list(tree.find_all(exp.Mod, exp.Greatest, exp.Least))):
            node.replace(exp.Anonymous(this=node.key, expressions=list(node.iter_expressions())))
        expression = Expression(f"SELECT {tree.sql('sqlite', comments=False)}", tuple(inputs))
        expression.evaluate([[None]] * len(inputs))
    except sqlglot.errors.SqlglotError, sqlite3.Error, RecursionError:
        raise ValueError(f"it is not a SQL expression, such as state = 'RUN'; {_QUOTING}") from None
    if not inputs:
        raise ValueError(f"it names no column; {_QUOTING}")
    return expression


def _uses(column: Any) -> tuple[bool, bool]:
    """Whether the column is taken as text, and whether as a code."""
    from sqlglot import exp

    while isinstance(column.parent, exp.Paren | exp.Lower | exp.Upper | exp.Coalesce):
        column = column.parent
    if isinstance(parent := column.parent, exp.Case) and column is parent.this:
        return any(branch.this.is_string for branch in parent.args["ifs"]), True
    text = isinstance(parent, exp.Predicate) and any(other.is_string for other in parent.iter_expressions())
    return text, parent is None or isinstance(parent, exp.EQ | exp.NEQ | exp.In | exp.Connector | exp.Not)


def _or_empty(function: Callable[..., float]) -> Callable[..., float | None]:
    def call(*numbers: float) -> float | None:
        try:
            return float(function(*numbers))
        except ArithmeticError, TypeError, ValueError:
            return None

    return call
