import json
import random

import pytest

from oddwatch.plugins import Context
from oddwatch.plugins.formats.messages import Decoder, MessageOptions
from oddwatch.plugins.sources import _joining
from oddwatch.plugins.sources._joining import MEMORY, Joiner
from tests.plugins.sources.driver import at, nanos


class Stream:
    def __init__(self, **context):
        self.now = 0
        self.context = Context(now=lambda: at(self.now), **context)
        self.joiner = Joiner(MessageOptions(), self.context)

    def send(self, *lines):
        payload = Decoder(MessageOptions(), self.context).decode("\n".join(lines).encode(), at(self.now), {})
        assert not payload.bad
        self.joiner.add(payload.parts)
        return self.joiner.take()

    def restart(self):
        self.joiner = Joiner(MessageOptions(), self.context, json.loads(json.dumps(self.joiner.held())))


def tick(second, *names):
    return [f"{name} v={second} {nanos(second)}" for name in names]


@pytest.mark.parametrize("seed", range(30))
def test_rows_do_not_depend_on_where_requests_and_restarts_cut_the_lines(seed):
    rng = random.Random(seed)
    interval = rng.choice([1, 10])
    lines = []
    for number in range(40):
        some = tick(number * interval, *(f"{m},host={h}" for h in "ab" for m in ("cpu", "mem", "disk")))
        lines += rng.sample(some, len(some))
    stream, rows = Stream(by=("host",)), []
    while lines:
        count = rng.choice([1, 2, 5, 50])
        rows += stream.send(*lines[:count])
        lines = lines[count:]
        if rng.random() < 0.2:
            stream.restart()
    rows += stream.joiner.take(everything=True)
    for host in "ab":
        assert [row for row in rows if row.values["host"] == host] == [
            (at(second), {"host": host, "cpu.v": second, "mem.v": second, "disk.v": second})
            for second in range(0, 40 * interval, interval)
        ]


def test_a_row_goes_as_soon_as_it_has_its_usual_features():
    stream = Stream()
    assert stream.send(*tick(0, "cpu", "mem")) == []
    assert [row.time for row in stream.send(*tick(10, "cpu"))] == [at(0)]
    assert stream.send(*tick(10, "mem")) == [(at(10), {"cpu.v": 10, "mem.v": 10})]


@pytest.mark.parametrize("later", [30, -3600])
def test_an_unfinished_row_goes_after_the_wait_or_when_the_clock_is_set_back(later):
    stream = Stream()
    stream.send(*tick(0, "cpu"))
    stream.now = 29
    assert stream.send() == []
    stream.restart()
    stream.now = later
    assert stream.send() == [(at(0), {"cpu.v": 0})]


def test_a_feature_that_vanishes_stops_being_waited_for():
    stream = Stream()
    stream.send(*tick(0, "cpu", "gone"))
    rows = [row for n in range(1, MEMORY + 1) for row in stream.send(*tick(10 * n, "cpu"))]
    assert len(rows) == MEMORY + 1


def test_a_slow_input_stamped_a_second_later_joins_its_tick():
    rows = Stream().send(*(line for n in (0, 10, 20) for line in [*tick(n, "cpu"), *tick(n + 1, "ping")]))
    assert rows == [(at(n), {"cpu.v": n, "ping.v": n + 1}) for n in (0, 10, 20)]


def test_a_missing_value_does_not_pull_in_the_next_ticks():
    stream = Stream()
    lines = [*tick(0, "a", "b"), *tick(1, "a", "b"), *tick(2, "b"), *tick(3, "a", "b"), *tick(4, "a", "b")]
    rows = [row for line in lines for row in stream.send(line)]
    assert [(row.values.get("a.v"), row.values["b.v"]) for row in rows] == [
        (0, 0),
        (1, 1),
        (None, 2),
        (3, 3),
        (4, 4),
    ]


def test_a_second_value_for_the_same_time_makes_a_second_row():
    rows = Stream().send(f"cpu v=1 {nanos(0)}", f"cpu v=2 {nanos(0)}")
    assert [row.values for row in rows] == [{"cpu.v": 1}, {"cpu.v": 2}]


def test_lines_sorted_by_series_rather_than_time_are_joined():
    rows = Stream().send(*(tick(n, name)[0] for name in ("cpu", "mem") for n in range(100)))
    assert rows == [(at(n), {"cpu.v": n, "mem.v": n}) for n in range(100)]


@pytest.mark.parametrize("limit", ["MAX_HELD", "MAX_ENTITIES"])
def test_past_a_limit_rows_go_unfinished_rather_than_pile_up(monkeypatch, limit):
    monkeypatch.setattr(_joining, limit, 10)
    stream = Stream(by=("host",))
    rows = stream.send(*tick(0, *(f"cpu,host={n}" for n in range(100))))
    assert len(stream.joiner.held()) <= 10
    assert len(rows) + len(stream.joiner.held()) == 100


def test_rows_do_not_wait_long_for_a_text_that_is_sent_only_when_it_changes():
    stream = Stream()
    stream.send(*tick(0, "cpu"), f'machine state="RUN" {nanos(0)}')
    stream.send(*tick(10, "cpu"))
    stream.send(*tick(20, "cpu"))
    assert stream.joiner.held() == []
    assert stream.send(*tick(30, "cpu")) == [(at(30), {"cpu.v": 30})]
