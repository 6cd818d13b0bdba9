"""Which reading of each feature an incident shows."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest

from oddwatch.detect.incidents.extremes import Extreme
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Blame
from tests.detect.shop import during, run_engine, shop, to_rows, watch


def when(part):
    return pd.Timestamp(part.time, unit="us", tz="UTC")


def test_each_feature_shows_its_own_extreme_across_batches_refits_and_restarts(rng):
    frame = shop(rng, 4)
    fault = frame.index[during(frame, 3.3, 8)]
    frame.loc[fault, ["heap", "wait"]] += [-300, 60]
    for row, name, size in (3, "heap", -150), (40, "wait", 30):
        frame.loc[fault[row], name] += size
    for batch in None, 7:
        out = run_engine(to_rows(frame), Policy(refit=4 * 3600), batch, restart=True)
        first = frame.index.get_loc(fault[0])
        assert any(first + 3 < end < first + 40 for end in out.refits)
        incident = [one for _, _, one in out.changes if one.position == first][-1]
        assert {part.feature: (part.seen, when(part)) for part in incident.blame} == {
            "heap": (frame.heap.min(), fault[3]),
            "wait": (frame.wait.max(), fault[40]),
        }


def test_a_feature_that_had_never_moved_shows_its_extreme(rng):
    frame = shop(rng, 4).assign(errors=0.0)
    frame.loc[during(frame, 3, 1), "errors"] = [2, 3, 9, 4, 3, 2]
    [incident] = watch(frame).incidents(3, 1)
    assert (incident.blame[0].feature, incident.blame[0].seen) == ("errors", 9)


def test_the_machine_temperature_shows_the_bottom_of_its_fall_and_not_the_rebound(data):
    frame = pd.read_csv(data / "files/nab-machine-temperature.csv", index_col=0, parse_dates=True)
    out = watch(frame[:4500].tz_localize("UTC")).out
    [part] = max((one for _, _, one in out.changes), key=lambda one: one.chi2).blame
    assert (round(part.seen, 2), when(part)) == (2.08, pd.Timestamp("2013-12-16 17:25Z"))
    assert part.low < part.seen < part.expected < 70 < part.long_run < 100
    # The rebound ends at a usual level, which would explain nothing.
    [part] = out.changes[-1][2].blame
    assert part.seen > part.high


@pytest.mark.parametrize(
    ("readings", "shown"),
    [
        ([(-10, -8), (-12, -10), (-14, -12)], -14),
        ([(-50, -48), (-40, -50), (-10, -40)], -50),
        ([(40, 0), (41, 40), (43, 41)], 40),
        ([(-10, -5), (-12, -10), (-30, -28)], -30),
        ([(-40, -50), (-41, -40)], -40),
    ],
    ids=["a slide", "a rebound", "a jump that is followed", "a slide after a jump", "noise after a rebound"],
)
def test_where_the_band_follows_the_feature(readings, shown):
    """Each reading is seen and expected. The baseline is 0, and the band reaches 3 each way."""
    found = [
        Extreme(Blame("x", seen, usual, 0, usual - 3, usual + 3, 1), seen * np.sign(seen - usual))
        for seen, usual in readings
    ]
    assert reduce(Extreme.after, found).reading.seen == shown


@pytest.mark.parametrize("value", [700, 0])
def test_a_feature_that_stands_still_is_frozen_and_stays_so_when_it_moves_again(rng, value):
    frame = shop(rng, 4)
    frame.loc[during(frame, 3, 5), "heap"] = value
    frame.loc[during(frame, 3 + 5 / 24, 0.1), "heap"] = 800
    part = watch(frame).incidents(3, 5)[-1].blame[0]
    assert (part.feature, part.seen, part.frozen) == ("heap", value, True)
