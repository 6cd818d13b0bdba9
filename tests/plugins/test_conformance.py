import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from oddwatch.plugins import Batch, Row, Source
from oddwatch.plugins.conformance import check_source
from oddwatch.plugins.sources.file import FileSource
from oddwatch.plugins.sources.host import HostSource
from tests.project import metrics

ROWS = [Row(datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=n), {"value": n}) for n in range(10)]


class Sound(Source):
    def read(self, cursor):
        start = cursor or 0
        return Batch(ROWS[start : start + 4], min(start + 4, 10), more=start + 4 < 10)


def altered(change):
    return type("Altered", (Sound,), {"read": lambda self, cursor: change(self, Sound.read, cursor)})


def counts_in_memory(source, read, _):
    batch = read(source, getattr(source, "position", None))
    source.position = batch.cursor
    return batch


def skips_on_start(source, read, cursor):
    fresh, source.started = not hasattr(source, "started"), True
    return read(source, cursor + 1 if fresh and cursor else cursor)


def test_sound_sources_pass(tmp_path):
    metrics(6_000).to_csv(tmp_path / "rows.csv")
    for source, options in [(Sound, {}), (HostSource, {}), (FileSource, {"path": tmp_path / "rows.csv"})]:
        assert check_source(source, options) is None


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda s, read, cursor: read(s, cursor and cursor - 1), "read again"),
        (counts_in_memory, "read again"),
        (skips_on_start, "a restart changes the rows"),
        (lambda s, read, cursor: Batch(ROWS), "come again"),
        (lambda s, read, cursor: Batch(ROWS, cursor=ROWS[-1].time), "JSON"),
        (lambda s, read, cursor: replace(read(s, cursor), more=True), "`more` is still set"),
        (lambda s, read, cursor: Batch([Row(datetime.min, {})]), "time zone"),  # noqa: DTZ901
        (lambda s, read, cursor: Batch([Row(ROWS[0].time, {"value": [1]})]), "a value is"),
        (lambda s, read, cursor: Batch(ROWS * 6_000), "keep a batch"),
        (lambda s, read, cursor: Batch(), "no rows"),
        (lambda s, read, cursor: ROWS, "must return a Batch"),
        (lambda s, read, cursor: threading.Event().wait(), "did not return"),
    ],
)
def test_a_broken_promise_is_named(change, said):
    with pytest.raises(AssertionError, match=said):
        check_source(altered(change), {}, seconds=1)


def test_a_queue_that_lets_go_of_rows_before_the_ack_fails():
    queue = list(ROWS)

    class Hasty(Source):
        def read(self, cursor):
            return Batch([queue.pop(0)], more=bool(queue))

        def ack(self):
            pass

    with pytest.raises(AssertionError, match="gone after a restart"):
        check_source(Hasty, {})
