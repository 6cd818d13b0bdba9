"""What refits must learn as normal, and what they must not."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from oddwatch.detect.score import score_all
from tests.detect.shop import day, during, shop, to_rows, watch
from tests.project import metrics


def test_a_lasting_change_pages_once_and_is_accepted(rng):
    frame = shop(rng)
    frame.loc[during(frame, 8.3), "heap"] += 160
    frame.loc[during(frame, 11, 1), "heap"] += 100
    seen = watch(frame)
    assert [incident.reason for incident in seen.incidents(8.3, 48)] == ["accepted"]
    assert seen.blamed(11, 1) == "heap"
    assert seen.calm(11.3)


def test_going_back_on_a_change_is_no_news(rng):
    frame = shop(rng)
    frame.loc[during(frame, 8.3, 72), "heap"] += 160
    assert watch(frame).calm(9.5)


def test_a_change_of_noise_is_accepted(rng):
    frame = shop(rng, 20)
    later = during(frame, 10)
    frame.loc[later, "heap"] = rng.normal(700, 60, later.sum())
    seen = watch(frame)
    assert seen.blamed(10, 3) == "heap"
    assert seen.calm(12)


def test_a_changed_relation_is_accepted(rng):
    frame = shop(rng, 20)
    frame.loc[during(frame, 10), "queries"] *= 1.5
    seen = watch(frame)
    assert seen.blamed(10, 3) == "queries"
    assert seen.calm(12)


def test_an_outage_is_not_learnt_and_its_repeats_page_too(rng):
    frame, starts = shop(rng), (6.1, 8.5, 12.3, 14.9)
    for start in starts:
        frame.loc[during(frame, start, 8), "wait"] += 18
    seen = watch(frame)
    assert [seen.blamed(start + 7 / 24, 1) for start in starts] == ["wait"] * 4
    assert [incident.reason for start in starts for incident in seen.incidents(start, 8)] == ["recovered"] * 4


def test_an_outage_before_the_first_model_does_not_hide_the_next(rng):
    frame = shop(rng, 10)
    frame.loc[during(frame, 0.1, 3) | during(frame, 8, 2), "wait"] += 25
    assert watch(frame).blamed(8, 2) == "wait"


@pytest.mark.parametrize(("late", "learnt"), [(0, 4), (20, 11)])
def test_a_nightly_job_is_normal_at_night_only(rng, late, learnt):
    frame = shop(rng, 20)
    for night in range(20):
        start = night + 3 / 24 + rng.uniform(0, late) / 1440
        frame.loc[during(frame, start, 0.5), "heap"] += 130 * rng.uniform(0.9, 1.1)
    frame.loc[during(frame, 19.6, 0.5), "heap"] += 130
    seen = watch(frame)
    assert seen.calm(learnt, 19.6)
    assert seen.blamed(19.6, 0.5) == "heap"


def test_a_weekly_job_is_learnt(rng):
    frame = shop(rng, 42, "30min")
    for week in range(6):
        frame.loc[during(frame, 7 * week + 5.1, 2), "heap"] += 130
    seen = watch(frame)
    assert seen.incidents(5.1, 2)
    assert not seen.incidents(26.1, 3) + seen.incidents(33.1, 3) + seen.incidents(40.1, 3)


def test_a_spike_that_keeps_coming_is_learnt_and_a_far_larger_one_is_not(rng):
    frame = shop(rng, 20)
    for start in rng.uniform(0, 19, 40):
        frame.loc[during(frame, start, 1 / 6), "wait"] = 20 + 40 * rng.uniform(0.8, 1.2)
    frame.loc[during(frame, 19.5, 0.5), "wait"] += 250
    seen = watch(frame)
    assert seen.calm(9, 19.5)
    assert seen.blamed(19.5, 0.5) == "wait"


def test_a_quiet_weekend_is_normal_and_a_quiet_wednesday_is_not(rng):
    frame = shop(rng, 32, "30min")
    quiet = (frame.index.day_of_week >= 5) | during(frame, 30.4, 5)
    frame.loc[quiet, "orders"] = rng.normal(180, 20, quiet.sum())
    frame["queries"] = 5 * frame.orders + rng.normal(0, 12, len(frame))
    seen = watch(frame)
    assert seen.calm(15, 30.4)
    assert seen.blamed(30.4, 5) in {"orders", "queries"}


def test_habits_follow_the_local_clock_into_summer_time(rng):
    frame = shop(rng, 25, "20min")[["heap", "wait"]]
    frame.loc[frame.index.tz_convert("Europe/Berlin").hour == 5, "heap"] += 200
    assert not watch(frame, timezone="Europe/Berlin").incidents(20, 72)
    assert watch(frame).incidents(20, 24)


def test_steady_growth_is_normal_and_hides_no_step(rng):
    frame = shop(rng)
    frame["heap"] += 30 * day(frame)
    frame.loc[during(frame, 15, 2), "heap"] += 90
    seen = watch(frame)
    assert seen.calm(5, 15)
    assert seen.blamed(15, 2) == "heap"


@pytest.mark.parametrize("jitter", [0, 3])
def test_a_disk_that_fills_pages_only_when_it_fills_faster(rng, jitter):
    frame = shop(rng)
    written = rng.gamma(4, 0.25, len(frame)) + 15 * during(frame, 15, 2)
    frame["disk"] = 4000 + written.cumsum() + jitter * rng.normal(size=len(frame))
    seen = watch(frame)
    assert seen.calm(3, 15)
    assert seen.blamed(15, 2) == "disk"


SHAPES = {
    "a random walk": lambda frame, rng: rng.normal(size=len(frame)).cumsum(),
    "slow wandering": lambda frame, rng: lfilter([1], [1, -0.98], rng.normal(size=len(frame))),
    "a sawtooth": lambda frame, rng: rng.gamma(4, 1, len(frame)).cumsum() % 200,
    "a noisy sawtooth": lambda frame, rng: day(frame) * 1.7 % 1 * 100 + rng.normal(0, 2, len(frame)),
    "zero all night": lambda frame, rng: rng.poisson((frame.orders - 260).clip(0) / 4),
    "pinned at its limit": lambda frame, rng: (frame.orders / 3.5 + rng.normal(0, 3, len(frame))).clip(
        0, 100
    ),
    "noise that grows with load": lambda frame, rng: rng.lognormal(frame.orders / 100, 0.15),
    "an on and off switch": lambda frame, rng: (rng.random(len(frame)) < 0.04).cumsum() % 2,
    "coarse steps": lambda frame, rng: np.round(20 + 0.6 * np.sin(2 * np.pi * day(frame)) + frame.heap / 100),
    "a copy of another": lambda frame, rng: frame.heap * 1024,
    "one row in six": lambda frame, rng: (
        frame.wait.sample(frac=1, random_state=0).values * np.where(frame.index.minute, np.nan, 1)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_awkward_feature_neither_pages_nor_hides_a_fault(rng, shape):
    frame = shop(rng)
    frame["awkward"] = SHAPES[shape](frame, rng)
    frame.loc[during(frame, 15, 1), "wait"] += 20
    seen = watch(frame)
    assert seen.calm(5, 15)
    assert seen.blamed(15, 1) == "wait"


def test_a_gap_in_time_is_no_fault(rng):
    frame = shop(rng)
    frame["sold"] = frame.orders.cumsum()
    frame.loc[during(frame, 12, 1), "heap"] += 100
    seen = watch(frame[~during(frame, 8.2, 80)], counters=("sold",))
    assert not seen.incidents(11.5, 11)
    assert seen.blamed(12, 1) == "heap"


def test_features_may_come_and_go(rng):
    frame = shop(rng)
    frame.loc[during(frame, 6), "orders"] = np.nan
    frame["cache"] = np.where(during(frame, 8), rng.normal(5000, 50, len(frame)), np.nan)
    frame.loc[during(frame, 11, 1), "cache"] -= 600
    seen = watch(frame)
    [gone] = seen.incidents(3, 8 * 24)
    assert (gone.kind, gone.reason, [blame.feature for blame in gone.blame]) == (
        "missing",
        "accepted",
        ["orders"],
    )
    assert "orders" not in seen.summary["features"]
    assert seen.blamed(11, 1) == "cache"


@pytest.mark.parametrize("before", range(1, 12, 2))
def test_a_refit_just_after_a_fault_does_not_call_it_accepted(rng, before):
    frame = shop(rng, 3)
    refit = next(row for row in watch(frame).out.refits if row > 250)
    frame.iloc[refit - before - 6 : refit - before, frame.columns.get_loc("wait")] += 25
    assert [incident.reason for incident in watch(frame).incidents(day(frame)[refit - before - 1], 1)] == [
        "recovered"
    ]


@pytest.mark.parametrize(("step", "hours"), [("10min", 11), ("30min", 8), ("1h", 6)])
def test_an_outage_is_not_accepted_for_the_length_of_its_echo(rng, step, hours):
    frame = shop(rng, 20, step)
    frame.loc[during(frame, 12, hours) | during(frame, 17.4, hours), "heap"] += 400
    seen = watch(frame)
    assert [incident.reason for incident in seen.incidents(12)] == ["recovered"] * 2
    assert seen.blamed(17.4, 1) == "heap"


@pytest.mark.parametrize(("step", "hours"), [("1h", 6), ("10min", 3)])
def test_an_outage_that_keeps_returning_pages_each_time(rng, step, hours):
    frame, starts = shop(rng, 30, step), (8.1, 10.6, 13.3, 15.8, 18.45, 21.2, 24.9, 27.55)
    for start in starts:
        frame.loc[during(frame, start, hours), "heap"] += 400
    seen = watch(frame)
    assert [seen.blamed(start, hours) for start in starts] == ["heap"] * len(starts)


def test_young_models_seldom_page_for_features_that_wander_together(rng):
    paged = 0
    for _ in range(40):
        loads = lfilter([0.4], [1, -0.9], rng.normal(size=(150, 4)), axis=0)
        values = loads @ rng.normal(size=(4, 20)) + rng.normal(size=(150, 20))
        frame = pd.DataFrame(values, shop(rng, 1, "1min").index[:150]).add_prefix("m")
        paged += bool(watch(frame).incidents(0))
    assert paged <= 1


def test_one_fault_in_the_first_hours_does_not_hide_the_next(rng):
    frame = metrics(360, faults=[200, 300], seed=rng.integers(1_000))
    out = watch(frame).out
    assert any(212 < end < 300 for end in out.refits)
    assert 0 < out.incident[205] < out.incident[305]


def test_a_spike_that_has_paged_does_not_widen_the_band(rng):
    frame = metrics(2_000, seed=rng.integers(1_000))
    frame.iloc[900:912, 1] += 40
    model = watch(frame).out.stream.model
    assert model.origin.end > 912
    [(_, scoring, _)] = score_all([model], [to_rows(metrics(1, start=frame.index[-1]))])
    low, high = scoring.band(slice(1))[2:, 0, model.names.index("temperature"), 0]
    assert 65 < low < high < 75
