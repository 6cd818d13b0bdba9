import math
import random
from dataclasses import replace
from datetime import timedelta, timezone

import pytest

from oddwatch.plugins import Blame
from oddwatch.plugins.message import compose, one_line
from tests.plugins.sinks.samples import START, awkward, fleet, incident, opened, resolved

NO_SCORE = {"chi2": None, "p_value": None, "blame": ()}


def test_an_opening_says_what_when_how_odd_and_why():
    start = START.astimezone(timezone(timedelta(hours=-5)))
    message = compose(opened(incident(entity={"site": "north"}, looks_like="clog", start=start)))
    assert message.title == "pump (site=north) is behaving oddly: flow, pressure (looks like clog)"
    assert message.text.splitlines() == [
        "Incident 7 began at 2024-03-09 14:05:00 UTC.",
        "Of normal rows, about 1 in 400,000 would be this odd.",
        "Most to blame, each at its most extreme:",
        "- flow was 12.5, expected 32.04 (70%)",
        "- pressure was 0.91, expected 0.38 (20%)",
        "Looks like: clog",
        "https://oddwatch.example/incidents/7",
    ]


def test_no_link_without_a_public_url():
    message = compose(opened(public_url=None))
    assert (message.link, message.text) == (None, message.body)


@pytest.mark.parametrize(
    ("kind", "detail", "title", "words"),
    [
        ("silence", None, "pump is silent", "Rows have stopped arriving"),
        ("silence", "No row for 10m.", "pump is silent", "No row for 10m."),
        ("broken", "pump.csv: no such file", "pump is not being monitored", "pump.csv: no such file"),
        ("trial", None, "Trial alert from oddwatch", "Nothing is wrong"),
    ],
)
def test_other_kinds(kind, detail, title, words):
    message = compose(opened(incident(kind=kind, detail=detail, **NO_SCORE)))
    assert message.title == title
    assert words in message.body
    assert "odd." not in message.body


@pytest.mark.parametrize(
    ("kind", "reason", "title", "why"),
    [
        ("anomaly", "recovered", "recovered", "The metrics recovered"),
        ("anomaly", "accepted", "settled at a new normal", "new level was accepted as normal"),
        ("silence", "recovered", "recovered", "Rows are arriving again"),
        ("silence", "gone", "went away", "given up on"),
        ("broken", "recovered", "recovered", "working again"),
        ("anomaly", None, "ended", "is over"),
    ],
)
def test_a_resolution_says_why_and_how_long(kind, reason, title, why):
    message = compose(resolved(incident(kind=kind), reason=reason))
    assert message.title == f"Resolved: pump {title}"
    assert why in message.body.splitlines()[0]
    assert "lasted 12m" in message.body


@pytest.mark.parametrize(
    ("p_value", "words"),
    [(0.0, "under 1 in a billion"), (5e-324, "billion"), (0.00104, "1 in 1,000 "), (0.2, "1 in 5 ")],
)
def test_rarity(p_value, words):
    assert words in compose(opened(incident(p_value=p_value))).body


@pytest.mark.parametrize(
    ("seen", "expected", "words"),
    [
        (8_123_456_789.2, 1e6, "8.123 billion, expected 1 million"),
        (50.00012, 50.0, "50.0001, expected 50"),
        (9999.7, -0.0, "10,000, expected 0"),
        (1.23456e-7, 1e300, "1.235e-07, expected 1e+300"),
        (None, 3.0, "missing, expected 3"),
        (math.nan, None, "missing"),
        (2.0, None, "2"),
    ],
)
def test_readings(seen, expected, words):
    blame = [Blame(feature="x", seen=seen, expected=expected, share=1)]
    assert f"- x was {words} (100%)" in compose(opened(incident(blame=blame))).body


@pytest.mark.parametrize(
    ("frozen", "title", "words"),
    [
        (False, "sent", "sent was 1.2 GB/s, expected 300 kB/s"),
        (True, "sent frozen", "sent was frozen (not moving as usual) and read 1.2 GB/s"),
    ],
)
def test_every_kind_of_message_gives_the_unit_the_range_and_the_time(frozen, title, words):
    numbers = {"seen": 1.2e9, "expected": 3e5, "low": 1e5, "high": 2e6, "share": 1}
    blame = [Blame(feature="sent", unit="B/s", time=START + timedelta(minutes=3), frozen=frozen, **numbers)]
    alone, group = opened(incident(blame=blame)), opened(*fleet(2, blame=blame))
    assert compose(alone).title == f"pump is behaving oddly: {title}"
    for notification in alone, resolved(alone.incident), group, replace(group, summary=True):
        whole = f"{words}, usual range 100 kB/s to 2 MB/s, at 2024-03-09 14:08:00 UTC"
        assert whole in compose(notification).body


def test_a_reading_is_told_apart_from_the_edge_of_its_range_and_from_a_band_that_followed_it():
    close = Blame(feature="mains", seen=50.034, expected=50.01, low=49.99, high=50.031, share=0.5, unit="Hz")
    slid = Blame(feature="heat", seen=2, expected=4, low=1, high=8, long_run=87, share=0.5)
    body = compose(opened(incident(blame=(close, slid)))).body
    assert "mains was 50.034 Hz, expected 50.01 Hz, usual range 49.99 Hz to 50.031 Hz" in body
    assert "usual range 1 to 8 just then, but about 87 in the long run" in body


def test_hundreds_are_summed_up_with_the_oddest_first():
    late = START + timedelta(seconds=40)
    silent = incident(entity={"host": "db"}, kind="silence", start=late, **NO_SCORE)
    message = compose(opened(silent, *fleet(300, looks_like="clog")))
    assert message.title == "pump: 300 entities behaving oddly, 1 silent"
    lines = message.body.splitlines()
    assert lines[0] == "Began between 2024-03-09 14:05:00 UTC and 2024-03-09 14:05:40 UTC."
    assert lines[2:5] == [
        "Most to blame: flow in 300",
        "Looks like: clog in 300",
        "- host=web300: flow was 12.5, expected 32.04",
    ]
    assert lines[-1] == "- and 291 more"
    assert message.link == "https://oddwatch.example"


@pytest.mark.parametrize(("count", "title"), [(1, "pump (host=web1)"), (40, "pump: 40 entities")])
def test_a_partial_resolution_does_not_read_as_the_all_clear(count, title):
    message = compose(resolved(*fleet(count), still_open=3))
    assert message.title == f"Partly resolved: {title} recovered"
    assert message.body.endswith("3 more from the same alert are still open.")


def test_an_entity_too_long_for_the_title_is_named_in_the_body():
    pod = "checkout-" * 10 + "x7k2p"
    assert pod in compose(opened(incident(entity={"pod": pod}))).body


def test_one_line():
    assert one_line(" a\r\n\u2028b\x00\u202ec\ud800 é ", 20) == "a b c é"
    assert (one_line("abcd", 4), one_line("abcde", 4)) == ("abcd", "abc…")


def test_any_names_keep_to_the_limits_and_to_their_lines():
    rng = random.Random(0)
    for _ in range(100):
        text = "".join(rng.choices("abc <&\n\r\x00\x85\u2028é😀", k=rng.choice([0, 5, 100, 1500])))
        kinds = rng.choices(["anomaly", "missing", "silence", "broken"], k=rng.choice([1, 1, 2, 12]))
        incidents = [awkward(f"{n}{text}\nFORGED", kind=kind) for n, kind in enumerate(kinds)]
        summary = replace(opened(*incidents), summary=True)
        for notification in opened(*incidents), resolved(*incidents, still_open=rng.randrange(2)), summary:
            title, body, _ = compose(notification)
            assert len(title) <= 150
            assert len(body) <= 2800
            assert all(line.isprintable() for line in [title, *body.split("\n")])
            assert "\nFORGED" not in body


def missing(*names, **changes):
    blame = [Blame(feature=name, seen=None, expected=None, share=1 / len(names)) for name in names]
    return incident(kind="missing", chi2=None, p_value=None, blame=blame, **changes)


@pytest.mark.parametrize(
    ("names", "opening", "ending"),
    [
        (["memory"], "memory has stopped arriving", "memory is arriving again"),
        (["a", "b", "c"], "a, b and c have stopped arriving", "a, b and c are arriving again"),
        (
            [f"pod{n}" for n in range(300)],
            "300 features have stopped arriving",
            "300 features are arriving again",
        ),
    ],
)
def test_missing_features_are_told_in_a_few_plain_words(names, opening, ending):
    message = compose(opened(missing(*names)))
    assert message.title == f"pump: {opening}"
    assert f"- {names[0]}" in message.body
    assert len(message.body) < 200
    assert compose(resolved(missing(*names))).title == f"Resolved: pump: {ending}"
    assert "did not come back" in compose(resolved(missing(*names), reason="accepted")).body
    group = compose(opened(*(missing(*names, entity={"host": host}) for host in "ab")))
    assert group.title == "pump: 2 entities missing features"
    assert f"- host=b: {opening}" in group.body
