"""The score decides: what opens an incident, what ends it, and what several at once do."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tests.detect.shop import day, during, shop, watch


def test_only_the_score_opens_an_incident_and_it_always_does(rng):
    frame = shop(rng, 20)
    frame["wait"] += rng.standard_t(2, len(frame))
    for start in rng.uniform(2, 19, 25):
        frame.loc[during(frame, start, rng.uniform(0.2, 5)), rng.choice(frame.columns)] *= rng.uniform(1, 1.4)
    out = watch(frame).out
    scored, opened = ~np.isnan(out.chi2), [row for row, event, _ in out.changes if event == "opened"]
    lasting = pd.Series(out.anomaly).rolling(12).sum().to_numpy() == 12
    assert len(opened) > 5
    assert (out.anomaly == (out.chi2 > out.envelope)).all()
    assert (out.page_at >= out.envelope)[scored].all()
    assert ((out.chi2 >= out.page_at) | lasting)[opened].all()
    assert out.incident[(out.chi2 >= out.page_at) | lasting].all()


def test_blame_gives_the_band_and_the_time_of_the_furthest_reading(rng):
    frame = shop(rng, 8)
    frame.loc[during(frame, 7, 1), "heap"] += [100, 150, 400, 150, 100, 100]
    [incident] = watch(frame).incidents(7, 1)
    blame = incident.blame[0]
    assert pd.Timestamp(blame.time, unit="us", tz="UTC") == frame.heap.idxmax()
    assert blame.seen == frame.heap.max()
    assert (blame.low, blame.expected, blame.high) == pytest.approx((670, 700, 730), abs=8)


def test_heavy_tails_in_one_feature_do_not_flatten_the_score_of_another(rng):
    frame = shop(rng).assign(queue=lambda frame: rng.standard_t(2, len(frame)))
    frame.loc[during(frame, 15, 0.1), "heap"] += 200
    assert watch(frame).out.p_value[during(frame, 15, 0.1)] < 1e-6


def test_a_second_fault_is_accepted_on_its_own_clock(rng):
    frame = shop(rng)
    frame.loc[during(frame, 10), "heap"] += 200
    frame.loc[during(frame, 10.25), "wait"] += 40
    first, second = watch(frame).incidents(10, 24)
    assert [(one.blame[0].feature, one.reason) for one in (first, second)] == [
        ("heap", "accepted"),
        ("wait", "accepted"),
    ]
    assert [(one.end - one.start) / 3.6e9 for one in (first, second)] == pytest.approx([13, 13], abs=1)


def test_a_fault_that_keeps_spreading_is_one_incident(rng):
    frame = shop(rng)
    for name, minutes, size in (("heap", 0, 300), ("wait", 40, 60), ("retries", 150, 80)):
        frame.loc[during(frame, 10 + minutes / 1440, 5 - minutes / 60), name] += size
    assert len(watch(frame).incidents(10, 6)) == 1


def test_a_slow_fall_pages_on_the_way_is_not_accepted_while_it_moves_and_recovers_quietly(rng):
    frame = shop(rng, 20)
    frame["heat"] = 90 + lfilter([0.5], [1, -0.97], rng.normal(size=len(frame)))
    frame["heat"] -= np.interp(day(frame), [12, 14, 17, 17.01], [0, 60, 60, 0])
    seen = watch(frame)
    [incident] = [one for one in seen.incidents(12) if one.blame[0].feature == "heat"]
    assert seen.blamed(12, 24) == seen.blamed(13.9, 1) == "heat"
    assert incident.reason == "accepted"


def test_an_outage_that_keeps_returning_does_not_become_a_regime(rng):
    frame, starts = shop(rng, 22), (4.2, 6.6, 8.1, 10.9, 13.4, 15.0, 17.7, 20.3)
    for start in starts:
        frame.loc[during(frame, start, 8), ["wait", "heap"]] += [40, 200]
    seen = watch(frame)
    assert all(seen.blamed(start + 7 / 24, 1) for start in starts)
    assert len(seen.summary["regimes"]) == 1


@pytest.mark.parametrize("minutes", [70, 170, 1870])
def test_a_cycle_of_any_length_is_learnt_and_a_skipped_turn_pages(rng, minutes):
    frame = shop(rng, 24)
    turn, phase = np.divmod(np.arange(len(frame)) * 10, minutes)
    busy = phase < max(20, minutes / 8)
    skipped = busy & (turn == turn[-1] - 1)
    frame["written"] = rng.normal(10, 1, len(frame)) + 30 * (busy & ~skipped)
    seen, start = watch(frame), day(frame)[skipped][0]
    assert seen.calm(10, start)
    assert seen.blamed(start, 1) == "written"


def test_a_sawtooth_that_stops_coming_down_pages(rng):
    frame = shop(rng)
    climb = rng.gamma(4, 0.75, len(frame)).cumsum()
    frame["cache"] = np.where(during(frame, 14, 24), 72 + climb % 8, 30 + climb % 50)
    seen = watch(frame)
    assert seen.calm(5, 14)
    assert seen.blamed(14, 16) == "cache"
    assert [one.blame[0].frozen for one in seen.incidents(14, 16)][-1]


def test_features_that_vanish_together_make_one_incident(rng):
    frame = shop(rng, 8)
    frame.loc[during(frame, 6, 6), ["heap", "wait"]] = np.nan
    frame.loc[during(frame, 6.02, 5), "retries"] = np.nan
    [incident] = watch(frame).incidents(5)
    assert (incident.kind, incident.reason) == ("missing", "recovered")
    assert {blame.feature for blame in incident.blame} == {"heap", "retries", "wait"}


def test_pods_that_come_and_go_neither_page_nor_grow_the_model_nor_force_refits(rng):
    frame = shop(rng, 14)
    pods = {
        f"pod{i}": np.where(during(frame, i / 4, 24), rng.normal(size=len(frame)), np.nan) for i in range(56)
    }
    seen = watch(frame.assign(sparse=frame.heap.where(rng.random(len(frame)) < 0.05), **pods))
    assert not [incident for incident in seen.incidents(3) if incident.kind == "missing"]
    assert len(seen.summary["features"]) < 20
    assert sum(row > 4 * 144 for row in seen.out.refits) <= 12
