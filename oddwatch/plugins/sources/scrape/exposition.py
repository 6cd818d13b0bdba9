"""The text of a /metrics page: Prometheus's format, or OpenMetrics.

prometheus_client's parsers are several times slower, give up at the first bad line, and rename counters.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from oddwatch.plugins import BadRow

_NAME = r"[a-zA-Z_:][\w:.]*+"
_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_SAMPLE = re.compile(
    rf'({_NAME})?+[ \t]*+(?:\{{((?:[^"}}]++|{_QUOTED})*+)\}})?+[ \t]*+'
    r"([^\s#]++)(?:[ \t]++([^\s#]++))?+[ \t]*+(?:#.*)?",  # an exemplar may follow
    re.ASCII,
)
_LABEL = re.compile(rf"\s*+({_NAME}|{_QUOTED})\s*+=\s*+({_QUOTED})\s*+(?:,|$)", re.ASCII)
_QUOTED_NAME = re.compile(rf"\s*+({_QUOTED})\s*+(?:,|$)")
_DECLARATION = re.compile(rf"#\s*+(TYPE|UNIT)\s++({_NAME}|{_QUOTED})\s++(\S++)")
_DAMAGE = re.compile("[\0\ufffd]")

Role = Literal["gauge", "counter", "count", "sum"]

# By a family's type: what follows its name in a sample's, and that sample's role. None is not watched.
_ROLES: dict[str, dict[str, Role | None]] = {
    "gauge": {"": "gauge"},
    "counter": {"": "counter", "_total": "counter", "_created": None},
    "histogram": {"_count": "count", "_sum": "sum", "_bucket": None, "_created": None},
    "summary": {"_count": "count", "_sum": "sum", "": None, "_created": None},
    "gaugehistogram": {"_bucket": None},
    "info": {"": None, "_info": None},
}


class Sample(NamedTuple):
    text: str  # the line
    name: str
    labels: str  # as written; see `read_labels`
    value: float
    time: float | None  # in seconds, if the page gives one


@dataclass
class Page:
    samples: list[Sample] = field(default_factory=list)  # without buckets, quantiles and start times
    roles: dict[str, Role | None] = field(default_factory=dict)  # by sample name, where declared
    units: dict[str, str] = field(default_factory=dict)  # from UNIT lines, by sample name
    bad: list[BadRow] = field(default_factory=list)


def read_page(body: bytes, open_metrics: bool) -> Page:
    page, ticks = Page(), 1 if open_metrics else 1000
    for line in body.decode("utf-8-sig", "replace").split("\n"):
        if not (line := line.strip()):
            continue
        if line[0] == "#":
            if declared := _DECLARATION.match(line):
                _declare(page, declared[1], _unquoted(declared[2]), declared[3])
        elif page.roles.get(line.partition("{")[0], "") is not None:  # most lines are buckets
            try:
                sample = _sample(line, ticks)
            except ValueError:
                page.bad.append(BadRow(line, 'expected a sample, such as name{label="text"} 1.5'))
            else:
                if page.roles.get(sample.name, "") is not None:
                    page.samples.append(sample)
    return page


def read_labels(text: str) -> dict[str, str]:
    """An empty label is no label, as in Prometheus."""
    labels, at, text = dict[str, str](), 0, text.strip()
    if _DAMAGE.search(text):
        raise ValueError("a label is not text in UTF-8")
    while at < len(text):
        if not (pair := _LABEL.match(text, at)) or (name := _unquoted(pair[1])) in labels:
            raise ValueError('expected labels such as {code="200",path="/"}, each once')
        labels[name], at = _unquoted(pair[2]), pair.end()
    return {name: value for name, value in labels.items() if value}


def _declare(page: Page, what: str, family: str, word: str) -> None:
    if what == "UNIT":
        page.units |= {family + ending: word for ending in ("", "_total", "_sum")}
        return
    for ending, role in _ROLES.get(word.lower(), {}).items():
        name = (family.removesuffix("_total") if ending == "_created" else family) + ending
        # A gauge may share its name with a counter's family. `_created` is declared again, as a gauge.
        if name not in page.roles or (role == "gauge" and page.roles[name]):
            page.roles[name] = role


def _sample(line: str, ticks: int) -> Sample:
    if not (match := _SAMPLE.fullmatch(line)):
        raise ValueError
    name, labels, value, time = match.groups()
    if not name:
        if not (quoted := _QUOTED_NAME.match(labels or "")) or _DAMAGE.search(quoted[1]):
            raise ValueError
        name, labels = _unquoted(quoted[1]), labels[quoted.end() :]
    elif labels is None and line[len(name)] not in " \t":
        raise ValueError  # `a-1` is not the metric `a`
    if time and not math.isfinite(float(time)):
        raise ValueError
    return Sample(line, name, labels or "", float(value), float(time) / ticks if time else None)


def _unquoted(text: str) -> str:
    if text[0] != '"':
        return text
    if "\\" not in text:
        return text[1:-1]
    return re.sub(r'\\([n"\\])', lambda escape: "\n" if escape[1] == "n" else escape[1], text[1:-1])
