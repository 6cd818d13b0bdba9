import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from oddwatch import Detector
from tests.detect.shop import day, during, shop


@pytest.fixture
def normal(rng):
    """Training rows and later ones, of six features that move together."""
    mixing = rng.normal(size=(2, 6))
    return np.split(rng.normal(size=(12_000, 2)) @ mixing + rng.normal(size=(12_000, 6)), [3000])


both_orders = pytest.mark.parametrize("ordered", [True, False])


@both_orders
def test_the_share_flagged_is_the_share_asked_for(normal, ordered):
    train, test = normal
    scores = Detector(0.02, ordered).fit(train).score(test)
    assert 0.01 < scores.anomaly.mean() < 0.03
    assert (scores.anomaly == (scores.p_value < 0.02)).all()
    assert scores.p_value == pytest.approx(stats.chi2.sf(scores.chi2, 6), abs=0.01)
    assert scores.contributions is None


@both_orders
def test_further_out_is_always_odder_and_finite(normal, ordered):
    detector, sizes = Detector(ordered=ordered).fit(normal[0]), [10, 30, 1e3, 1e6, 1e15, 1e40, 1e99]
    chi2 = [detector.score([[size, 0, 0, 0, 0, 0]]).chi2[0] for size in [*sizes, 1e308]]
    assert np.isfinite(chi2).all()
    assert (np.diff(chi2) > 0).all()


@both_orders
def test_units_never_matter(normal, ordered):
    train, test = normal[0], normal[1][:200]
    scale, offset = np.array([1e-9, 1, -3, 1e12, 7, 1e-3]), np.array([0, 1e6, 5, 0, -40, 1])
    plain = Detector(ordered=ordered).fit(train).score(test)
    scaled = Detector(ordered=ordered).fit(train * scale + offset).score(test * scale + offset)
    assert scaled.chi2 == pytest.approx(plain.chi2, rel=1e-4)


@both_orders
def test_float32_agrees_with_float64_also_far_out(normal, rng, ordered, monkeypatch):
    train, test = normal
    test[::300, 0] = np.geomspace(1, 1e17, 30) * rng.choice([-1, 1], 30)
    test[::7, 3] = np.nan
    detector = Detector(ordered=ordered).fit(train)
    fast = detector.score(test, explain=True)
    monkeypatch.setattr("oddwatch.detect.detector.BULK", np.inf)
    exact = detector.score(test, explain=True)
    assert (fast.chi2 != exact.chi2).any()
    assert fast.chi2 == pytest.approx(exact.chi2, rel=1e-3, abs=1e-3)
    assert fast.contributions == pytest.approx(exact.contributions, abs=1e-3)


def test_a_value_too_large_for_float32_is_scored_in_bulk_too(normal):
    train, test = normal
    test[5000, 0] = 1e200
    chi2 = Detector().fit(train).score(test).chi2
    assert np.isfinite(chi2).all()
    assert chi2.argmax() == 5000


def test_scoring_changes_nothing_and_fits_repeat(normal):
    train, test = normal
    given, detector = test.copy(), Detector().fit(train)
    first = detector.score(test).chi2
    detector.score(test + 50)
    assert (detector.score(test).chi2 == first).all()
    assert (Detector().fit(train).score(test).chi2 == first).all()
    assert (test == given).all()


def test_a_score_does_not_depend_on_later_rows(normal):
    train, test = normal
    detector = Detector().fit(train)
    assert detector.score(test[:50]).chi2 == pytest.approx(detector.score(test[:900]).chi2[:50])


def test_unordered_rows_are_scored_each_by_itself(normal, rng):
    detector, test, order = Detector(ordered=False).fit(normal[0]), normal[1][:300], rng.permutation(300)
    assert detector.score(test[order]).chi2 == pytest.approx(detector.score(test).chi2[order])


def test_a_sorted_table_is_calibrated_like_a_shuffled_one(normal):
    train, test = normal
    flagged = Detector(0.02, ordered=False).fit(train[train[:, 0].argsort()]).score(test).anomaly
    assert 0.01 < flagged.mean() < 0.03


@both_orders
def test_contributions_sum_to_one_and_point_at_the_fault(normal, ordered):
    train, test = normal[0], normal[1][:20]
    test[10, 4] += 25
    shares = Detector(ordered=ordered).fit(train).score(test, explain=True).contributions
    assert shares.sum(axis=1) == pytest.approx(1)
    assert shares.min() >= 0
    assert shares[10].argmax() == 4


@pytest.mark.parametrize(
    ("ordered", "selection"),
    [
        (False, "rule"),
        (False, "likelihood"),
        pytest.param(True, "likelihood", marks=pytest.mark.xfail(reason="sums over rows blur the ring")),
    ],
)
def test_the_kernel_sees_the_hole_in_a_ring(rng, ordered, selection):
    angle = rng.uniform(0, 2 * np.pi, 1500)
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.03, (1500, 2))
    detector = Detector(0.01, ordered, selection=selection).fit(ring)
    assert detector.score([[0, 0]]).anomaly[0]
    assert detector.score(ring).anomaly.mean() < 0.03


def test_times_bring_habits(rng):
    frame = shop(rng, 8)[["orders", "heap"]]
    train, test = frame[day(frame) < 7], frame[day(frame) >= 7][:3].assign(orders=400.0)
    assert Detector().fit(train, train.index).score(test, test.index).anomaly.all()


def test_classes_say_which_regime_a_row_should_be_in(rng):
    classes = np.tile([0, 1], 20).repeat(30)
    detector = Detector().fit(rng.normal(size=(1200, 3)) + 12 * classes[:, None], classes=classes)
    flagged = [detector.score([[12, 12, 12]], classes=[label]).anomaly[0] for label in (0, 1, 1.0, None, 7)]
    assert flagged == [True, False, False, False, False]


def test_an_outage_among_the_training_rows_does_not_hide_the_next(normal):
    train, test = normal[0], normal[1][:30]
    train[1000:1040, 2] += 30
    test[10:, 2] += 30
    assert Detector().fit(train).score(test).anomaly[15:].all()


AWKWARD = {
    "ten rows": lambda rng: rng.normal(size=(10, 3)),
    "one feature": lambda rng: rng.normal(size=(200, 1)),
    "more features than rows": lambda rng: rng.normal(size=(20, 80)),
    "all constant": lambda rng: np.ones((100, 3)),
    "an empty column": lambda rng: rng.normal(size=(100, 3)) * [1, np.nan, 1],
    "flags": lambda rng: rng.random((300, 4)) < 0.1,
    "a nullable frame": lambda rng: pd.DataFrame(rng.poisson(9, (100, 2)), dtype="Int64").replace(9, pd.NA),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", AWKWARD)
@both_orders
def test_awkward_tables_get_finite_scores(rng, kind, ordered):
    X = AWKWARD[kind](rng)
    detector = Detector(ordered=ordered).fit(X)
    scores = detector.score(X, explain=True)
    assert np.isfinite(scores.chi2).all()
    assert scores.contributions.sum(axis=1) == pytest.approx(1)
    assert len(detector.score(X[:0]).chi2) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: Detector().score(X), "call fit"),
        (lambda X: Detector().fit(X[:, 0]), "rows x features"),
        (lambda X: Detector().fit(X[:5]), "at least 10 values"),
        (lambda X: Detector().fit(X[:0]), "at least 10 values"),
        (lambda X: Detector(false_alarm_rate=5).fit(X), "between 0 and 1"),
        (lambda X: Detector(selection="best").fit(X), "selection must be"),
        (lambda X: Detector(timezone="Mars").fit(X), "no time zone"),
        (lambda X: Detector().fit(X).score(X[:, :2]), "2 features, but 3"),
        (lambda X: Detector().fit(X, times=["2025-01-01"]), "one valid time"),
        (lambda X: Detector().fit(X, times=np.arange(100)), "datetime64"),
        (lambda X: Detector().fit(X, classes=[1, 2]), "one label"),
    ],
)
def test_mistakes_are_named(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(rng.normal(size=(100, 3)))


def test_a_plain_fit_loads_no_solver():
    code = (
        "import sys, numpy, oddwatch; oddwatch.Detector().fit(numpy.eye(20)); print('cvxpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_arrays_need_no_pandas():
    code = "import sys; sys.modules['pandas'] = None; import numpy, oddwatch; X = numpy.eye(20); "
    subprocess.run(
        [sys.executable, "-c", code + "oddwatch.Detector().fit(X).score(X, explain=True)"], check=True
    )


def band(scores):
    return np.stack([scores.expected, scores.low, scores.high])


@both_orders
def test_the_band_is_in_each_features_units(rng, ordered, monkeypatch):
    X = rng.normal([1000, np.nan, -5], [10, 1, 0.1], (2300, 3))
    detector = Detector(ordered=ordered).fit(X[:2000])
    plain, scores = detector.score(X[2000:]), detector.score(X[2000:], explain=True)
    assert plain.expected is plain.low is plain.high is None
    assert (plain.envelope, plain.page_at) == (detector.model_.limit, detector.model_.page_at)
    assert (plain.anomaly == (plain.chi2 > plain.envelope)).all()
    assert scores.expected.mean(axis=0) == pytest.approx([1000, np.nan, -5], rel=0.01, nan_ok=True)
    assert np.isnan(band(scores)[..., 1]).all()
    assert ((scores.low < scores.expected) & (scores.expected < scores.high))[:, [0, 2]].all()
    monkeypatch.setattr("oddwatch.detect.detector.CELLS", 14)
    assert band(detector.score(X[2000:], explain=True)) == pytest.approx(band(scores), rel=1e-4, nan_ok=True)


def normal_history(kind, rng):
    """Sixteen days to learn from, and four to score. The feature of that kind is `x`."""
    frame = shop(rng, 20)
    count, noise = len(frame), rng.normal(size=len(frame))
    frame = frame[["heap", "wait"]].assign(x=frame.orders)
    if kind == "trend":
        frame["x"] = 100 + 5 * day(frame) + noise
    elif kind == "regimes":
        high = (np.arange(count) % 2).repeat(rng.integers(20, 70, count))[:count]
        frame += np.outer(high, [200, 40, 0])
        frame["x"] = 50 + 20 * high + noise
    elif kind == "noise that grows with load":
        frame["x"] = (550 - 450 * np.cos(2 * np.pi * day(frame))) * (1 + 0.05 * noise)
    elif kind == "autocorrelated":
        frame["x"] = 100 + signal.lfilter([1], [1, -0.95], noise)
    elif kind == "related":
        frame["wait"] = frame.x**2 / 1000 + noise
    elif kind == "counter":
        frame["x"] = frame.x.cumsum()
    return frame[day(frame) < 16], frame[day(frame) >= 16].copy()


KINDS = ["daily habit", "trend", "regimes", "noise that grows with load", "autocorrelated"]
three_seeds = pytest.mark.parametrize("seed", range(3))


@three_seeds
@pytest.mark.parametrize("kind", [*KINDS, "counter", "related", "unordered"])
def test_a_cell_has_no_say_in_its_own_band(kind, seed):
    rng = np.random.default_rng(seed)
    train, test = normal_history(kind, rng)
    detector, test = Detector(ordered=kind != "unordered").fit(train), test[:150]
    if kind == "regimes":
        assert len(detector.summary_["regimes"]) == 2
    before = band(detector.score(test, explain=True))
    for column in range(test.shape[1]):
        for change in (0.5, -3, 20, -20, 200, -200, 1e7, -1e7, np.nan):
            row, changed = rng.integers(len(test)), test.copy()
            changed.iloc[row, column] += change
            after = band(detector.score(changed, explain=True))
            assert after[:, row, column] == pytest.approx(before[:, row, column], rel=1e-6), (
                row,
                column,
                change,
            )


@three_seeds
@pytest.mark.parametrize("kind", KINDS)
def test_the_band_holds_normal_values(kind, seed):
    train, test = normal_history(kind, np.random.default_rng(seed))
    scores = Detector().fit(train).score(test, explain=True)
    assert ((scores.low <= test) & (test <= scores.high)).mean().min() >= 0.99
    # A band as wide as the feature's whole range would hold them too.
    assert np.median((scores.high - scores.low)[:, 2]) < np.ptp(train.x)


@three_seeds
@pytest.mark.parametrize("kind", KINDS)
def test_the_band_does_not_chase_a_fault(kind, seed):
    train, test = normal_history(kind, np.random.default_rng(seed))
    detector, fault = Detector().fit(train), during(test, 17.25, 4)
    _, low, high = band(detector.score(test, explain=True))[:, fault, 2]
    size = 3 * (high - low).max()
    test.loc[fault, "x"] += size
    expected, _, raised = band(detector.score(test, explain=True))[:, fault, 2]
    assert (test.x[fault] > raised).all()
    assert (expected < high.max() + size / 10).all()


@pytest.fixture
def frames(rng):
    frame = shop(rng, 8)
    return frame[day(frame) < 7], frame[day(frame) >= 7].copy()


@pytest.mark.parametrize(
    "names", [list("abcde"), [4, 2, 0, 1, 3], pd.MultiIndex.from_product([["a"], range(5)])]
)
def test_columns_are_matched_by_name(frames, names):
    train, test = (frame.set_axis(names, axis=1) for frame in frames)
    detector, order = Detector().fit(train), [2, 0, 4, 1, 3]
    straight, mixed = (detector.score(X, explain=True) for X in (test, test.iloc[:, order]))
    assert list(detector.feature_names_in_) == list(names)
    assert mixed.chi2 == pytest.approx(straight.chi2)
    assert mixed.contributions == pytest.approx(straight.contributions[:, order])
    assert band(mixed) == pytest.approx(band(straight)[..., order])
    pd.testing.assert_frame_equal(mixed.to_frame(), straight.to_frame(), check_like=True)


def test_arrays_go_by_position(frames):
    train, test = frames
    detector = Detector().fit(train)
    chi2 = detector.score(test).chi2
    assert detector.score(test.to_numpy(), test.index).chi2 == pytest.approx(chi2)
    detector.fit(train.to_numpy(), train.index)
    assert not hasattr(detector, "feature_names_in_")
    assert detector.score(test.add_prefix("new_")).chi2 == pytest.approx(chi2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.drop(columns="heap"), "missing 'heap'$"),
        (lambda X: X.assign(disk=1), ": unknown 'disk'$"),
        (lambda X: X.rename(columns={"heap": "disk"}), "missing 'heap'; unknown 'disk'"),
        (lambda X: X.rename(columns={"heap": "wait"}), "duplicate columns: 'wait'"),
        (lambda X: X.assign(heap="full", wait=X.index), "not numeric: 'wait', 'heap'"),
        (lambda X: X.set_axis([pd.NaT, *X.index[1:]]), "one valid time"),
        (lambda X: X.heap, "rows x features"),
    ],
)
def test_mistakes_in_frames_are_named(frames, spoil, message):
    with pytest.raises(ValueError, match=message):
        Detector().fit(frames[0]).score(spoil(frames[1]))


def test_numbers_in_an_object_column_are_numbers(frames):
    train, test = frames
    detector, cells = Detector().fit(train), [pd.NA, None, *test.heap[2:]]
    test.loc[test.index[:2], "heap"] = np.nan
    assert detector.score(test.assign(heap=cells)).chi2 == pytest.approx(detector.score(test).chi2)


@pytest.mark.filterwarnings("error")
def test_times_come_from_the_index_and_in_any_zone(frames):
    train, test = frames[0], frames[1][50:]
    chi2 = (
        Detector()
        .fit(train.to_numpy(), train.index.tz_localize(None).to_numpy())
        .score(test.to_numpy(), test.index.tz_localize(None).to_numpy())
        .chi2
    )
    detector, tokyo = Detector().fit(train.tz_convert("America/Lima")), test.index.tz_convert("Asia/Tokyo")
    for X in (test, test.tz_localize(None), test.set_axis(tokyo)):
        assert detector.score(X).chi2 == pytest.approx(chi2)
    for times in (tokyo, pd.Series(tokyo), list(tokyo), tokyo.to_pydatetime()):
        assert detector.score(test.shift(freq="5h"), times).chi2 == pytest.approx(chi2)


@both_orders
def test_the_index_is_ignored_by_a_model_without_times(frames, ordered):
    train, test = (frame.assign(sold=frame.orders.cumsum()) for frame in frames)
    chi2 = Detector(ordered=ordered).fit(train.to_numpy()).score(test.to_numpy()).chi2
    detector = Detector(ordered=ordered).fit(train.reset_index(drop=True) if ordered else train)
    assert detector.score(test).chi2 == pytest.approx(chi2)


def test_scores_make_a_frame(frames):
    train, test = frames[0], frames[1].tz_convert("Asia/Tokyo")
    test.loc[test.index[9], "heap"] += 500
    detector = Detector().fit(train)
    plain, scores = detector.score(test).to_frame(), detector.score(test, explain=True)
    assert list(plain) == ["chi2", "p_value", "anomaly", "envelope", "page_at"]
    pd.testing.assert_index_equal(plain.index, test.index)
    assert (plain.anomaly == (plain.chi2 > plain.envelope)).all()
    line = scores.to_frame().iloc[9]
    assert (line.blamed, line.anomaly, len(line)) == ("heap", True, 6 + 3 * 5)
    assert [line.heap_expected, line.heap_low, line.heap_high] == list(band(scores)[:, 9, 3])
    assert list(detector.score(test.to_numpy(), test.index).to_frame().index) == list(test.index)
    assert list(detector.score(test.to_numpy()).to_frame().index) == list(range(len(test)))
    assert detector.score(test[:0], explain=True).to_frame().shape == (0, 21)
