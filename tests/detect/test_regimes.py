"""Operating regimes, from a label or found without one."""

import pandas as pd
import pytest

from benchmarks.ablation import machine
from tests.detect.shop import during, shop, watch

CENTRES = {"rinse": [0] * 8, "wash": [8, 0, -8] + [0] * 5, "spin": [35] * 8}


def washer(rng, days=14):
    """Eight sensors, and a new programme every three hours. It rinses as day 12 begins."""
    frame = shop(rng, days)[[]]
    mode = rng.choice(list(CENTRES), len(frame) // 18).repeat(18)
    mode[during(frame, 12, 3)] = "rinse"
    values = rng.normal([CENTRES[name] for name in mode])
    return pd.DataFrame(values, frame.index).add_prefix("s").assign(mode=mode)


def test_regimes_are_found_and_the_space_between_them_is_not_normal(rng):
    frame = washer(rng).drop(columns="mode")
    frame.loc[during(frame, 12.02, 2), ["s0", "s2"]] += [4, -4]
    seen = watch(frame)
    assert (len(seen.summary["regimes"]), seen.summary["wlda_components"]) == (3, 2)
    assert seen.calm(4, 12)
    assert seen.blamed(12.02, 2) in {"s0", "s2"}


def test_an_hour_halfway_between_two_close_regimes_pages(rng):
    values, fault = machine(rng)
    frame = pd.DataFrame(values, shop(rng, 21, "5min").index).add_prefix("s")
    assert watch(frame).out.incident[fault].reshape(3, -1).any(axis=1).sum() >= 2


def test_readings_that_belong_to_another_label(rng):
    frame = washer(rng)
    frame.loc[during(frame, 12.02, 1), ["s0", "s2"]] += [8, -8]
    seen = watch(frame)
    assert seen.summary["regimes"] == sorted(CENTRES)
    assert seen.calm(4, 12)
    assert seen.blamed(12.02, 1) in {"s0", "s2"}


@pytest.mark.parametrize("labelled", [True, False])
def test_a_regime_that_starts_late_is_learnt(rng, labelled):
    frame = washer(rng, 24)
    dry = during(frame, 8) & (frame["mode"] == "spin") & (rng.random(len(frame) // 18) < 0.6).repeat(18)
    frame.loc[dry, ["s6", "s7"]] -= 30
    frame.loc[dry, "mode"] = "dry"
    assert watch(frame if labelled else frame.drop(columns="mode")).calm(11 if labelled else 16)


def test_labels_that_tell_nothing_do_no_harm(rng):
    frame = shop(rng, 8)
    frame["mode"] = rng.choice(["a", "b"], len(frame))
    frame.loc[during(frame, 7, 1), "heap"] += 100
    seen = watch(frame)
    assert seen.calm(0, 7)
    assert seen.blamed(7, 1) == "heap"
