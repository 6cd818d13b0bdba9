"""Notifications to send, and ways to send them."""

import traceback
from datetime import UTC, datetime, timedelta

import pytest

from oddwatch.plugins import Blame, Incident, Notification, SinkError

START = datetime(2024, 3, 9, 14, 5, tzinfo=UTC)
PUBLIC_URL = "https://oddwatch.example"
SECRET = "s3cr3t-T0ken"
AWKWARD = "<!channel> *a&b* @everyone\r\nBcc: x@example.com\u2028\x1b[2J\x00 %s é"


def incident(**changes):
    fields = {
        "id": 7,
        "monitor": "pump",
        "start": START,
        "chi2": 48.2,
        "p_value": 2.4e-6,
        "blame": (
            Blame(feature="flow", seen=12.5, expected=32.04, share=0.7),
            Blame(feature="pressure", seen=0.91, expected=0.38, share=0.2),
        ),
    }
    return Incident(**fields | changes)


def awkward(text=AWKWARD, **changes):
    """An incident with `text` wherever a user's words can be."""
    numbers = {"seen": -1.2345e-300, "expected": -1e14, "low": -1e14 / 3, "high": -1e14 / 3 + 1}
    blame = [Blame(feature=text, unit=text, time=START, share=0.01, **numbers)] * 20
    words = {"monitor": text, "entity": {text: text}, "detail": text, "looks_like": text}
    return incident(**words | {"blame": blame} | changes)


def fleet(count, **changes):
    return [incident(id=n, entity={"host": f"web{n}"}, chi2=30 + n, **changes) for n in range(1, count + 1)]


def opened(*incidents, id="n1", key="k1", public_url=PUBLIC_URL):
    return Notification(id, key, "opened", incidents or (incident(),), public_url=public_url)


def resolved(*incidents, id="n2", key="k1", reason="recovered", still_open=0):
    ended = tuple(
        each.model_copy(update={"end": each.end or each.start + timedelta(minutes=12), "reason": reason})
        for each in incidents or (incident(),)
    )
    return Notification(id, key, "resolved", ended, still_open, PUBLIC_URL)


def build(sink, **options):
    return sink(sink.Options(**options))


def failure(sink, notification=None):
    """The error that sending gives, which must not show the secret even in a traceback."""
    with pytest.raises(SinkError) as caught:
        sink.send(notification or opened())
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value
