"""Features that wander: what is followed, what pages, and what happens when they come back."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from oddwatch import Detector
from tests.detect.shop import day, during, shop, watch


def with_temperature(rng, days, wander=2.0):
    frame = shop(rng, days)
    drift = lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], rng.normal(size=len(frame)))
    return frame.assign(temperature=80 + wander * drift + rng.normal(0, 0.3, len(frame)))


@pytest.mark.parametrize("wander", [0, 2])
@pytest.mark.parametrize("hours", [0.1, 3, 24])
def test_a_slow_fall_pages_until_it_rests_and_its_recovery_does_not(rng, wander, hours):
    frame = with_temperature(rng, 24, wander)
    frame["temperature"] -= np.interp(day(frame), [15, 17, 20, 20 + hours / 24], [0, 50, 50, 0])
    seen = watch(frame)
    assert seen.blamed(15, 24) == "temperature"
    assert seen.out.incident[during(frame, 16, 24)].all()
    assert seen.incidents(16, 24)[-1].reason == "accepted"
    assert not seen.incidents(19.5)


@pytest.mark.parametrize("seed", [6, 7, 9])
def test_a_refit_during_the_recovery_of_a_wandering_feature_does_not_page(seed):
    frame = with_temperature(np.random.default_rng(seed), 22)
    frame["temperature"] -= np.interp(day(frame), [15, 17, 20, 21], [0, 50, 50, 0])
    assert not watch(frame).incidents(19.5)


def test_a_step_in_a_wandering_feature_is_one_incident_for_as_long_as_it_lasts(rng):
    frame = with_temperature(rng, 18)
    fault = during(frame, 15.3, 5)
    frame.loc[fault, "temperature"] += 14
    seen = watch(frame)
    assert seen.out.incident[fault].all()
    assert len(seen.incidents(15, 48)) == 1


def test_a_change_that_was_accepted_and_undone_pages_when_it_comes_again(rng):
    frame = shop(rng, 18)
    frame.loc[during(frame, 9.2, 30) | during(frame, 14.5, 3), "heap"] += 200
    seen = watch(frame)
    assert seen.calm(10.2, 14.5)
    assert seen.blamed(14.5, 3) == "heap"


def test_a_real_machines_two_day_fall_pages_and_its_recovery_does_not(data):
    frame = pd.read_csv(data / "files" / "nab-machine-temperature.csv", index_col=0, parse_dates=True)
    incident = watch(frame).out.incident
    assert incident[(frame.index >= "2014-02-07") & (frame.index < "2014-02-09")].any()
    assert not incident[(frame.index >= "2014-02-09 11:00") & (frame.index < "2014-02-11")].any()


def test_a_slow_fall_in_daily_traffic_is_not_accepted_on_the_way(rng):
    frame = shop(rng, 16)
    frame[["orders", "queries"]] *= np.interp(day(frame), [12, 15], [1, 0.1])[:, None]
    seen = watch(frame)
    assert seen.out.incident[during(frame, 13, 48)].all()


def test_a_recovery_that_spans_a_refit_does_not_page(rng):
    frame = shop(rng, 18)
    frame["heap"] += 300 * np.interp(day(frame), [12, 13, 14.5, 15.5], [0, 1, 1, 0])
    assert not watch(frame).incidents(14.5)


@pytest.mark.parametrize("seed", range(3))
def test_a_refit_during_an_incident_upsets_no_other_feature(seed):
    frame = with_temperature(np.random.default_rng(seed), 21, wander=4)
    frame["heap"] += 600 * np.interp(day(frame), [12, 20, 20.001], [0, 1, 0])
    incidents = watch(frame).incidents(12)
    assert {incident.blame[0].feature for incident in incidents} == {"heap"}


def test_a_quiet_day_expects_nothing_below_the_floor(rng):
    frame = shop(rng, 15)
    hour = frame.index.hour
    working = (hour >= 8) & (hour < 18) & (hour != 12)
    load = np.interp(day(frame) // 1, np.arange(15), [*rng.uniform(40, 100, 14), 0])
    frame["power"] = 3 + rng.uniform(0, 0.5, len(frame)) + working * load
    detector = Detector().fit(frame[day(frame) < 14])
    expected = detector.score(frame[day(frame) >= 14], explain=True).expected[:, -1]
    assert expected.min() == pytest.approx(3, abs=0.01)
