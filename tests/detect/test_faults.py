"""Kinds of fault that must page, and name the right feature."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.ablation import service
from tests.detect.shop import day, during, shop, watch


def test_a_quiet_shop_is_scored_from_its_first_day_and_pages_nobody(rng):
    seen = watch(shop(rng))
    assert np.isfinite(seen.out.chi2[during(seen.frame, 0.5)]).all()
    assert seen.calm(0)
    assert seen.summary["wlda"] == "identity"


def test_an_incident_says_what_was_seen_and_what_was_expected(rng):
    frame = shop(rng, 6)
    frame.loc[during(frame, 5, 1), "heap"] = 900
    [incident] = watch(frame).incidents(5, 1)
    [blame] = incident.blame
    assert (blame.feature, blame.seen, incident.reason) == ("heap", 900, "recovered")
    assert blame.expected == pytest.approx(700, abs=10)


def test_two_features_at_fault_are_both_named(rng):
    frame = shop(rng, 6)
    frame.loc[during(frame, 5, 1), ["heap", "wait"]] += [200, 30]
    [incident] = watch(frame).incidents(5, 1)
    assert {blame.feature for blame in incident.blame} == {"heap", "wait"}


def test_latency_that_is_off_its_curve_at_middling_load(rng):
    values, fault = service(rng)
    frame = pd.DataFrame(values, shop(rng, 21, "5min").index).add_prefix("s")
    assert watch(frame).out.incident[fault].reshape(3, -1).any(axis=1).sum() >= 2


def test_a_broken_relation_between_usual_values(rng):
    frame = shop(rng)
    frame.loc[during(frame, 12, 2), "queries"] += 110
    assert watch(frame).blamed(12, 2) in {"orders", "queries"}


@pytest.mark.parametrize("value", [1e12, -1e300])
def test_an_absurd_value_pages_at_once_and_blinds_nothing(rng, value):
    frame = shop(rng, 10)
    frame.loc[during(frame, 6, 0.1), "heap"] = value
    frame.loc[during(frame, 8, 1), "heap"] += 100
    seen = watch(frame)
    assert np.isfinite(seen.out.chi2[during(frame, 1)]).all()
    assert (seen.blamed(6, 0.1), seen.blamed(8, 1)) == ("heap", "heap")
    assert not seen.incidents(6.25, 12)


def test_a_spike_close_behind_another_is_flagged_too(rng):
    frame = shop(rng, 6)
    frame.iloc[[700, 702], frame.columns.get_loc("wait")] += 50
    assert watch(frame).out.anomaly[[700, 702]].all()


def test_a_small_shift_that_lasts(rng):
    frame = shop(rng)
    frame.loc[during(frame, 12, 6), "heap"] += 28
    assert watch(frame).blamed(12, 6) == "heap"


def test_a_leak_is_caught_while_it_grows(rng):
    frame = shop(rng)
    frame["heap"] += 100 * (day(frame) - 12).clip(0)
    assert watch(frame).blamed(12, 18) == "heap"


def test_a_rise_in_noise(rng):
    frame = shop(rng)
    fault = during(frame, 12, 6)
    frame.loc[fault, "heap"] = rng.normal(700, 45, fault.sum())
    seen = watch(frame)
    assert seen.blamed(12, 6) == "heap"
    assert len(seen.incidents(12, 6)) <= 2


def test_one_fault_among_a_hundred_features(rng):
    index = shop(rng, 8).index
    frame = pd.DataFrame(rng.normal(size=(len(index), 100)), index).add_prefix("f")
    frame.loc[during(frame, 7, 2), "f42"] += 7
    seen = watch(frame)
    assert not seen.incidents(7.25)
    assert seen.blamed(7, 2) == "f42"
    assert seen.calm(0, 7)


def test_the_first_move_of_a_constant(rng):
    frame = shop(rng, 10).assign(restarts=0.0, cores=8.0)
    frame.loc[during(frame, 9, 1), "restarts"] = 12
    seen = watch(frame)
    assert seen.blamed(9, 1) == "restarts"
    assert seen.calm(0, 9)


def test_a_burst_of_a_rare_count_pages_and_single_ones_do_not(rng):
    frame = shop(rng)
    frame["panics"] = rng.poisson(0.01, len(frame)).astype(float)
    frame.loc[during(frame, 15, 1), "panics"] = 9
    seen = watch(frame)
    assert seen.blamed(15, 1) == "panics"
    assert seen.calm(3, 15)


def test_a_sensor_frozen_at_its_usual_value(rng):
    frame = shop(rng, 10)
    frame.loc[during(frame, 8, 8), "heap"] = 700.0
    seen = watch(frame)
    assert seen.blamed(8, 8) == "heap"
    assert len(seen.incidents(8)) == 1


def test_a_counter_that_stalls_pages_and_its_reset_does_not(rng):
    frame = shop(rng, 10)
    sold = frame.orders * rng.normal(1, 0.02, len(frame)) * ~during(frame, 9, 2)
    frame["sold"] = sold.groupby(during(frame, 6)).cumsum()
    seen = watch(frame, counters=("sold",))
    assert not seen.incidents(6, 1)
    [incident] = seen.incidents(9, 2)
    assert (incident.blame[0].feature, incident.blame[0].seen) == ("sold", 0)


def test_a_fault_is_seen_through_empty_cells(rng):
    frame = shop(rng, 10)
    frame.loc[during(frame, 9, 2), "heap"] += 100
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    seen = watch(frame)
    assert np.isfinite(seen.out.chi2[during(frame, 1)]).all()
    assert seen.blamed(9, 2) == "heap"
    assert seen.calm(0, 9)


def test_a_fault_that_comes_and_goes_is_one_incident(rng):
    frame = shop(rng, 10)
    frame.loc[during(frame, 8, 8) & (frame.index.minute == 0), "wait"] += 40
    assert len(watch(frame).incidents(8, 9)) == 1


def test_flags_end_soon_after_a_fault(rng):
    frame = shop(rng, 10)
    frame.loc[during(frame, 9, 2), "heap"] += 200
    seen = watch(frame)
    assert not seen.incidents(9.25)
    assert seen.out.anomaly[during(frame, 9.25, 6)].sum() <= 1
    assert seen.out.stream.health()["state"] == "ok"


@pytest.mark.parametrize(("step", "days"), [("1s", 0.05), ("1h", 40), ("1D", 300)])
def test_the_step_makes_no_difference(rng, step, days):
    frame = shop(rng, days, step)
    frame.iloc[-20:-15, frame.columns.get_loc("heap")] += 120
    seen, fault = watch(frame), day(frame)[-20]
    assert seen.blamed(fault, np.inf) == "heap"
    assert seen.calm(0, fault)
