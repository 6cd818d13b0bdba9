"""What each step of shaping makes of some rows."""

import random
from itertools import pairwise

import pytest

from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.shaping.assembly import Misshapen
from tests.shaping.shaped import shaped, take, with_restarts

PIVOT = {"names": "tag", "values": "value"}
HOUR, DAY = 3_600, 86_400


def long(*readings):
    return [(time, {"tag": tag, "value": value}) for time, tag, value in readings]


def column(rows, name):
    return [values.get(name) for _, values in rows]


def test_pivot_joins_the_lines_of_one_time_in_any_order_and_loses_no_repeat():
    lines = long((0, "a", 1.0), (60, "a", 2.0), (0, "b", 3.0), (60, "b", 4.0), (60, "b", 5.0))
    assert shaped(lines, pivot=PIVOT) == [(0, {"a": 1, "b": 3}), (60, {"a": 2, "b": 4}), (60, {"b": 5})]


def test_pivot_takes_a_word_as_an_empty_cell_and_a_line_without_a_name_as_bad():
    lines = long((0, "a", 1.0), (0, "b", "I/O Timeout"), (0, None, 3.0), (0, "x" * 600, 1.0))
    intake = take(lines, pivot=PIVOT)
    assert intake.pieces[""].rows.names == ("a",)
    assert ['nothing under "tag"' in intake.bad[0].reason, "500 characters" in intake.bad[1].reason] == [
        True
    ] * 2


def test_pivot_keeps_a_state_that_stands_beside_each_line():
    lines = [
        (t, {"tag": tag, "value": 1.0, "state": state})
        for t, state in ((0, "RUN"), (1, "OFF"))
        for tag in "ab"
    ]
    assert shaped(lines, pivot=PIVOT, only_when="state = 'RUN'") == [
        (0, {"a": 1, "b": 1}),
        (1, {"a": 1, "b": 1, "left out": True}),
    ]


def test_pivot_on_a_column_of_unique_names_stops_at_the_limit():
    intake = take(long(*((n, f"n{n}", 1.0) for n in range(5_010))), pivot=PIVOT)
    assert len(intake.bad) == 10
    assert "5000 features" in str(intake.past_limit)


def test_a_step_has_the_mean_of_its_readings_but_the_last_of_a_counter_or_a_label():
    rows = [
        (t, {"x": x, "sent_total": x, "mode": m})
        for t, x, m in [(2, 1.0, "a"), (50, 3.0, "b"), (61, 7.0, "b")]
    ]
    assert shaped(rows, every="1m", counters=["*_total"], label="mode") == [
        (0, {"x": 2, "sent_total": 3, "label": "b"}),
        (60, {"x": 7, "sent_total": 7, "label": "b"}),
    ]


def test_a_sensor_holds_its_last_reading_for_the_silence_time():
    lines = long((0, "valve", 0.0), (30, "valve", 1.0), *((60 * n, "flow", 1.0 * n) for n in range(15)))
    rows = shaped(lines, pivot=PIVOT, every="1m", silence="10m")
    assert column(rows, "valve") == [0.5, *[1] * 10, *[None] * 4]


def test_by_default_a_setpoint_holds_for_days_and_a_regular_sensor_that_stops_for_minutes():
    steady = [(60 * n, "flow", 1.0) for n in range(3_000)]
    lines = long((0, "setpoint", 5.0), *steady, *((60 * n, "heat", 2.0) for n in range(100)))
    rows = shaped(lines, pivot=PIVOT, every="1m")
    assert column(rows, "setpoint") == [5] * 3_000
    assert column(rows, "heat") == [2] * 105 + [None] * 2_895


def test_an_outage_is_filled_with_too_few_rows_to_look_frozen():
    rows = shaped([(time, {"x": 1.0}) for time in (*range(100), 10_000)], every="1s")
    assert len(rows) == 101 + 5


def test_outages_of_regular_sensors_are_not_filled_however_often_they_come():
    times = [day * DAY + 60 * minute for day in range(6) for minute in range(100)]
    rows = shaped([(0, {"setpoint": 1.0}), *((time, {"flow": 1.0}) for time in times)], every="1m")
    assert len(rows) == 600 + 5 * 5
    assert all(values == {"flow": 1, "setpoint": 1} for _, values in rows)


@pytest.mark.parametrize("seed", range(5))
def test_readings_sent_only_on_change_give_back_the_table(seed):
    rng, now, table, lines = random.Random(seed), {}, [], []
    for minute in range(2_000):
        for name, chance in (("flow", 0.9), ("level", 0.3), ("valve", 0.02), ("setpoint", 0.001)):
            if not minute or rng.random() < chance or (name, minute) == ("flow", 1_999):
                now[name] = rng.random()
                lines.append((60 * minute + rng.uniform(0, 59), name, now[name]))
        table.append((60 * minute, dict(now)))
    assert shaped(long(*lines), pivot=PIVOT, every="1m") == table


def test_days_follow_the_local_clock_through_a_change_of_time():
    rows = shaped(
        [(n * HOUR, {"x": 1.0}) for n in range(28 * 24, 33 * 24)], every="1d", timezone="Europe/Berlin"
    )
    assert rows[0][0] == 28 * DAY - HOUR
    assert [(b - a) / HOUR for (a, _), (b, _) in pairwise(rows)] == [24, 24, 23, 24, 24]


def test_a_backfill_and_a_row_from_the_future_get_rows_of_their_own_and_stop_nothing():
    def minutes(*numbers):
        return [(60 * n, {"x": float(n)}) for n in numbers]

    batches = [
        minutes(*range(100, 110)),
        minutes(1, 2, 3),
        minutes(110, 111),
        minutes(10**7),
        minutes(120, 122),
    ]
    found = {time / 60: values["x"] for time, values in with_restarts(batches, every="1m")}
    assert all(found[n] == n for n in (1, 2, 3, *range(100, 112), 10**7, 120, 122))
    assert found[121] == 120
    assert len(found) == len(with_restarts(batches, every="1m"))
    assert not found.keys() & set(range(4, 100))


@pytest.mark.parametrize("grid", [{}, {"every": "1m"}])
def test_a_late_reading_rewinds_no_value_and_no_state(grid):
    def flow(*minutes):
        return long(*((60 * n, "flow", 1.0) for n in minutes))

    first = long((0, "setpoint", 50.0), (0, "state", "OFF"), (600, "setpoint", 80.0), (600, "state", "RUN"))
    batches = [
        first + flow(*range(20)),
        long((60, "setpoint", 55.0), (60, "state", "OFF")),
        flow(*range(20, 30)),
    ]
    rows = with_restarts(batches, pivot=PIVOT, only_when="state = 'RUN'", settle="2m", **grid)
    later = [(time, values) for time, values in rows if time >= 720]
    assert later == [(60 * n, {"flow": 1, **({"setpoint": 80} if grid else {})}) for n in range(12, 30)]
    assert (60, {"setpoint": 55, "left out": True}) in rows


@pytest.mark.parametrize("declared", [["sent"], []])
def test_a_counter_is_not_held_over_a_missed_reading(declared):
    rows = [(60 * n, {"sent": 10.0 * n, "x": 1.0}) for n in range(50) if n != 40]
    assert shaped(rows, every="1m", counters=declared)[40] == (2_400, {"x": 1})


def test_a_state_that_is_a_number_is_not_averaged():
    rows = [(0, {"state": 3.0, "speed": 1.0}), (30, {"state": 1.0, "speed": 3.0})]
    found = shaped(rows, every="1m", only_when="state = 2 and speed > 0")
    assert found == [(0, {"state": 1, "speed": 2, "left out": True})]


def test_a_word_erases_no_reading_of_its_step_but_ends_the_hold():
    lines = long((0, "a", 3.0), (30, "a", "Bad"), (60, "b", 1.0))
    assert shaped(lines, pivot=PIVOT, every="1m") == [(0, {"a": 3}), (60, {"b": 1})]


def test_a_step_far_shorter_than_the_gaps_is_refused(monkeypatch):
    monkeypatch.setattr("oddwatch.engine.shaping.assembly.SPARE_ROWS", 1_000)
    with pytest.raises(Misshapen, match="far too short"):
        shaped([(n * DAY, {"x": 1.0}) for n in range(5)], every="10s")


def test_rows_are_left_out_while_off_and_while_settling():
    states = ["RUN", "RUN", "OFF", None, "RUN", None, "RUN", "RUN"]
    rows = [(60 * n, {"x": 1.0, "state": state}) for n, state in enumerate(states)]
    found = shaped(rows, only_when="state = 'RUN'", settle="2m")
    assert column(found, "left out") == [None, None, True, True, True, True, None, None]


def test_a_state_that_comes_alone_holds_for_its_entity_as_condition_and_as_label():
    def state(time, pump, word):
        return time, {"pump": pump, "value{sensor=state}": word}

    def heat(time, pump):
        return time, {"pump": pump, "x": 1.0}

    rows = [state(0, "a", "FAST"), state(0, "b", "OFF"), heat(1, "a"), heat(1, "b"), state(2, "a", "SLOW")]
    intake = take([*rows, heat(3, "a")], by=["pump"], label="state", only_when="state <> 'OFF'")
    assert intake.pieces["pump=a"].rows.labels.tolist() == ["FAST", "SLOW"]
    assert intake.left_out[intake.pieces["pump=b"].order].all()
    assert not intake.left_out[intake.pieces["pump=a"].order].any()
    assert not intake.text_columns


def test_a_label_among_the_readings_is_only_its_own_rows():
    rows = [(0, {"x": 1.0, "mode": "cleaning"}), (1, {"x": 1.0})]
    for more in ({}, {"only_when": "x > 0"}):
        assert column(shaped(rows, label="mode", **more), "label") == ["cleaning", None]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"ignore": ["power [W]"]}, ["cpu0", "cpu1", "disk{mount=/}"]),
        ({"ignore": ["cpu?", "*{*"]}, ["power [W]"]),
        ({"only": ["power [W]", "disk"]}, ["disk{mount=/}", "power [W]"]),
        ({"only": ["cpu*"], "ignore": ["cpu[1-9]"]}, ["cpu0"]),
    ],
)
def test_only_and_ignore_take_globs_and_exact_names(settings, kept):
    [(_, values)] = shaped(
        [(0, dict.fromkeys(["cpu0", "cpu1", "disk{mount=/}", "power [W]"], 1.0))], **settings
    )
    assert sorted(values) == kept


@pytest.mark.parametrize("seed", range(12))
def test_restarts_at_any_line_change_no_row(seed):
    rng, lines, time = random.Random(seed), [], 0
    for _ in range(600):
        time += rng.choice([0, 0, 0, 1, 7, 30, 60]) + 3_000 * (rng.random() < 0.01)
        tag = rng.choice(["a", "a", "b", "b", "c", "state"])
        value = rng.choice(["RUN", "RUN", "IDLE", "OFF"]) if tag == "state" else rng.random()
        lines.append((time, {"tag": tag, "value": value, "pump": rng.choice("xy")}))
    settings = {"pivot": PIVOT, "by": ["pump"], "label": "state", "derive": {"ratio": "a / b"}}
    settings |= {"only_when": "state <> 'OFF'", "settle": "3m", **({"every": "1m"} if seed % 2 else {})}
    edges = [0, *sorted(rng.sample(range(1, 600), 40)), 600]
    found, whole = (
        with_restarts([lines[a:b] for a, b in pairwise(edges)], **settings),
        shaped(lines, **settings),
    )
    assert any(column(whole, "ratio"))
    assert sorted(found, key=lambda row: row[1]["pump"]) == sorted(whole, key=lambda row: row[1]["pump"])


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"only": ["disk{path=/var}"]}, True),
        ({"only": ["*/var*"]}, True),
        ({"only": ["full"], "derive": {"full": '"disk{path=/var}" > 90'}}, True),
        ({"only": ["cpu*", "diskless"]}, False),
        ({"only": ["*"], "ignore": ["disk"]}, False),
    ],
)
def test_a_source_skips_a_query_only_if_none_of_its_series_could_be_kept(settings, wanted):
    assert MonitorSettings(source={}, **settings).columns.wants_some("disk") == wanted
