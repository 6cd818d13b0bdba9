"""A stream's state, its stored forms, and the monitor settings that bear on paging."""

import logging

import numpy as np
import pandas as pd
import pytest

from oddwatch.clock import Clock
from oddwatch.detect.model import Model
from oddwatch.detect.policy import DAY, FeatureRule, Policy
from oddwatch.detect.stream import Stream, advance
from oddwatch.engine.engine import score_batch
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Piece
from oddwatch.engine.refits import Refits
from tests.detect.shop import Outcome, StrictPool, day, during, run_engine, shop, to_rows, watch


def eventful(rng):
    frame = shop(rng, 6)
    frame["sold"] = frame.orders.cumsum()
    frame.loc[during(frame, 2, 1), "wait"] += 30
    frame.loc[during(frame, 3), "heap"] += 200
    frame.loc[during(frame, 5, 6), "queries"] = 1500.0
    return to_rows(frame.mask(rng.random(frame.shape) < 0.03))


@pytest.mark.parametrize("batch", [1, 7, 100])
def test_batches_and_restarts_make_no_difference(rng, batch):
    rows = eventful(rng)
    whole, parts = run_engine(rows), run_engine(rows, batch=batch, restart=True)
    assert len(whole.changes) >= 6
    assert parts.refits == whole.refits
    assert parts.chi2 == pytest.approx(whole.chi2, rel=1e-3, nan_ok=True)
    assert (parts.incident == whole.incident).all()
    assert parts.features == whole.features


def test_a_refit_that_fails_fails_the_test(rng, monkeypatch):
    monkeypatch.setattr("oddwatch.engine.pool.fit_models", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        watch(shop(rng, 1))


def test_an_entitys_verdicts_do_not_depend_on_which_others_are_fitted_and_scored_with_it(rng):
    frames = [shop(rng, 5) for _ in range(7)]
    frames[1]["heap"] += 200 * (np.arange(len(frames[1])) // 25 % 2)
    frames[2]["mode"] = rng.choice(["a", "b"], len(frames[2]))
    frames[3].loc[during(frames[3], 0.8, 3), "wait"] += 40
    frames[4] = frames[4].mask(rng.random(frames[4].shape) < 0.05)
    frames[5]["queries"], frames[5]["retries"] = frames[5].heap.cumsum(), 0.0
    frames[6].loc[during(frames[6], 2), "heap"] += 300
    rows, pool = [to_rows(frame) for frame in frames], StrictPool()
    work = [
        (Entity("", {}, Stream(Policy(), None, None)), Piece({}, own, np.arange(len(own)))) for own in rows
    ]
    score_batch(work, Refits(Policy(), pool, logging.getLogger(), Clock()), catching_up=True)
    for (entity, _), own in zip(work, rows, strict=True):
        together, alone = Outcome(entity, []), run_engine(own)
        assert together.chi2 == pytest.approx(alone.chi2, rel=1e-3, nan_ok=True)
        assert (together.incident == alone.incident).all()
        assert together.features == alone.features


def test_refits_come_early_and_then_daily(rng):
    refits = run_engine(to_rows(shop(rng, 8))).refits
    assert refits[:2] == [60, 84]
    assert np.diff(refits)[-4:] == pytest.approx(144, abs=3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:4], "cut short"),
        (lambda data: data[:-9], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        (lambda data: b"\x63" + data[1:], "format 99"),
    ],
)
def test_spoilt_bytes_are_refused(rng, spoil, message):
    stream = run_engine(to_rows(shop(rng, 1))).stream
    with pytest.raises(ValueError, match=message):
        Model.from_bytes(spoil(stream.model.to_bytes()))
    with pytest.raises(ValueError, match=message):
        Stream(Policy(), spoil(stream.dump()), None)


def test_a_direction_that_does_not_matter_is_flagged_and_does_not_page(rng):
    frame = shop(rng, 8)
    frame.loc[during(frame, 5, 1), "heap"] -= 150
    frame.loc[during(frame, 7, 1), "heap"] += 150
    seen = watch(frame, features={"heap": FeatureRule(direction="up")})
    assert seen.out.anomaly[during(frame, 5, 1)].all()
    assert (seen.blamed(5, 6), seen.blamed(7, 1)) == (None, "heap")


def test_a_change_too_small_to_matter_does_not_page_nor_hide_another(rng):
    frame = shop(rng, 8)
    frame.loc[during(frame, 5, 1) | during(frame, 6, 1), "heap"] += 150
    frame.loc[during(frame, 6, 1), "wait"] += 20
    frame.loc[during(frame, 7, 1), "heap"] += 400
    seen = watch(frame, features={"heap": FeatureRule(min_change=300)})
    assert [seen.blamed(start, 1) for start in (5, 6, 7)] == [None, "wait", "heap"]


def test_a_monitor_may_alert_on_every_row_outside_the_envelope(rng):
    out = watch(shop(rng, 12), alert_on="rows", false_alarm_rate=0.02).out
    assert out.anomaly.sum() > 5
    assert (out.anomaly == (out.incident > 0)).all()


def test_a_higher_ceiling_pages_on_less(rng):
    frame = shop(rng, 12)
    frame["wait"] = 20 + rng.standard_t(3, len(frame))
    counts = [len(watch(frame, false_incident_every=days * DAY).incidents(0)) for days in (0.05, 7, 3650)]
    assert counts[0] > max(counts[1:])
    assert counts[2] <= counts[1] <= 2


def test_health_says_when_more_is_flagged_than_promised(rng):
    frame = shop(rng, 12)
    assert watch(frame[:30]).out.stream.health()["state"] == "warming up"
    stream = watch(frame[day(frame) < 6], false_alarm_rate=0.02).out.stream
    assert stream.health() == {"flagged": pytest.approx(0.02, abs=0.02), "promised": 0.02, "state": "ok"}
    frame["heap"] += rng.normal(0, 20, len(frame))
    advance([stream], [to_rows(frame[day(frame) >= 6])])
    assert stream.health()["state"] == "noisy"


@pytest.mark.parametrize("shift_at", [300, 320, 340])
def test_a_refit_that_brings_another_is_the_same_in_any_batches(rng, shift_at):
    """The step grows, so a new model has less patience with the open incident than the old one had."""
    frame = shop(rng, 1, "1min")[:500][["heap", "wait"]]
    frame.index = frame.index[0] + pd.to_timedelta(np.cumsum([1] * 200 + [15] * 300), "min")
    frame.iloc[shift_at:, 0] += 400
    whole, parts = (run_engine(to_rows(frame), batch=batch) for batch in (None, 1))
    assert parts.chi2 == pytest.approx(whole.chi2, rel=1e-3, nan_ok=True)


@pytest.mark.parametrize(("min_change", "pages"), [(5, True), (300, False)])
def test_a_frozen_feature_pages_only_if_it_usually_moves_by_its_min_change(rng, min_change, pages):
    frame = shop(rng, 4)
    frame.loc[during(frame, 3, 5), "heap"] = 700
    seen = watch(frame, features={"heap": FeatureRule(min_change=min_change)})
    assert any(one.blame[0].frozen for one in seen.incidents(3, 5)) == pages
