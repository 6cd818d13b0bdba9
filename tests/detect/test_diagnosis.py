import numpy as np
import pytest

from oddwatch.detect.incidents.diagnosis import Casebook
from oddwatch.detect.incidents.trace import make_trace, repeats
from oddwatch.detect.rows import Rows

NAMES = tuple("abcdefgh")


def incident(rng, rows=40, names=NAMES, shake="", change=lambda values: values, **offsets):
    """Eight noisy features, of which some move by `offsets` and those in `shake` swing."""
    values = rng.normal(50, 1, (200 + rows, len(names)))
    values[200:] += [offsets.get(name, 0) for name in names]
    values[200:] += rng.normal(size=(rows, len(names))) * [10 * (name in shake) for name in names]
    every = Rows(np.arange(len(values)) * 10**6, names, change(values), np.full(len(values), None))
    return make_trace(every[:200], every[200:])


FAULTS = {"up": {"a": 15}, "down": {"a": -15}, "pair": {"a": 15, "b": 15}, "swing": {"shake": "c"}}


@pytest.mark.parametrize("seed", range(5))
def test_taught_faults_get_their_own_name_and_others_none(seed):
    rng = np.random.default_rng(seed)
    book = Casebook(NAMES, [(name, incident(rng, **fault)) for name, fault in FAULTS.items()])
    assert [book.looks_like(incident(rng, 90, **fault)) for fault in FAULTS.values()] == list(FAULTS)
    assert book.looks_like(incident(rng, 1, a=-20)) == "down"
    for other in [{"d": 15}, {"shake": "d"}, {"c": 15}, {"a": 15, "e": 30, "f": 30}, {}]:
        assert book.looks_like(incident(rng, **other)) is None


def test_one_row_is_enough_to_teach_a_name():
    rng = np.random.default_rng(0)
    cases = [("up", incident(rng, 1, a=15)), ("other", incident(rng, 1, b=15))]
    for book in Casebook(NAMES, cases[:1]), Casebook(NAMES, cases):
        assert book.looks_like(incident(rng, a=30)) == "up"
        assert book.looks_like(incident(rng, c=15)) is None
    assert Casebook(NAMES, []).looks_like(incident(rng, a=15)) is None


def test_two_names_for_one_fault_give_neither_and_spoil_no_other():
    rng = np.random.default_rng(0)
    twice = incident(rng, a=15)
    others = [("b", incident(rng, b=15)), ("c", incident(rng, c=15))]
    book = Casebook(NAMES, [("one", twice), ("same", twice), *others])
    assert [book.looks_like(incident(rng, **{name: 15})) for name in "abc"] == [None, "b", "c"]


def test_a_name_carries_over_only_where_features_agree():
    rng = np.random.default_rng(0)
    cases = [("up", incident(rng, a=15))]
    for names, expected in [((*NAMES, "z"), "up"), (tuple("axyz"), None)]:
        assert Casebook(names, cases).looks_like(incident(rng, names=names, a=15)) == expected


def counter(values):
    return values.cumsum(axis=0)


def gaps(values):
    return np.where(np.random.default_rng(1).random(values.shape) < 0.2, np.nan, values)


def steady(values):
    return np.where(np.abs(values - 50) < 6, 50, values)


@pytest.mark.parametrize("change", [counter, gaps, steady, lambda values: values * 1e-12])
def test_awkward_features_are_compared_as_plain_ones_are(change):
    rng = np.random.default_rng(0)
    first, again, other = (
        incident(rng, change=change, **fault) for fault in ({"a": 15}, {"a": 18}, {"b": 15})
    )
    book = Casebook(NAMES, [("up", first)])
    assert (book.looks_like(again), book.looks_like(other)) == ("up", None)
    assert (repeats(first, again, "a"), repeats(first, other, "b")) == (True, False)


@pytest.mark.parametrize("seed", range(5))
def test_a_pattern_covers_its_smaller_self_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    pattern = incident(rng, a=30, b=30)
    for size in 10, 30, 45:
        assert repeats(pattern, incident(rng, a=size, b=size), "a")
    for other in [{"a": 90, "b": 90}, {"a": 30}, {"a": -4}, {"a": 30, "b": 30, "c": 8}]:
        assert not repeats(pattern, incident(rng, **other), "a")
