"""A reading's unit, range and time, and whether it is frozen, from the file to the terminal and the sinks."""

import pytest
from click.testing import CliRunner

from oddwatch.cli import main
from oddwatch.detect.policy import Policy
from oddwatch.display import wording
from oddwatch.engine.declared import Declared
from oddwatch.records import Blame
from tests.plugins.sinks.samples import incident
from tests.project import metrics, webhook


def test_a_frozen_feature_says_so_everywhere_also_after_its_state_was_lost(any_project, receiver):
    project, frame = any_project, metrics(350)
    frame["heap_bytes"] = frame.pop("flow") * 4e7
    frame.iloc[300:, -1] = 1.2e9
    project.watch_file("notify_backlog = true\nalert_on_silence = false", webhook(receiver))
    project.append(frame[:340])
    project.run_once()
    project.sql("UPDATE entities SET state = NULL")
    project.append(frame[340:])
    project.run_once()

    def run(*arguments):
        return " ".join(CliRunner().invoke(main, arguments).stdout.split())

    sent, config = receiver.requests[0].json, str(project.config)
    assert sent["incident"]["blame"][0]["frozen"]
    assert "heap_bytes was frozen (not moving as usual) and read 1.2 GB, usual range" in sent["text"]
    for text in run("history", "-c", config), run("scan", str(project.folder / "pump.csv")):
        assert "heap_bytes 1.2 GB (frozen) at 2024-03-01 05:" in text
        assert " UTC, usual range 9" in text
    shown = run("show", "1", "-c", config)
    assert "Incident 1: heap_bytes frozen" in shown
    assert "heap_bytes 1.2 GB (frozen) to move" in shown


@pytest.mark.parametrize(("seen", "words"), [(61, "frozen"), (0, "low and frozen"), (99, "high and frozen")])
def test_a_frozen_feature_has_a_side_only_outside_its_range(seen, words):
    part = Blame(feature="x", seen=seen, expected=60, low=55, high=65, share=1, frozen=True)
    assert wording.headline(incident(blame=[part])) == f"x {words}"


def test_a_name_gives_the_unit_where_the_source_does_not():
    unit = Declared({"disk_bytes": "%"}).unit_for(Policy(counters=("*_total",)))
    units = {
        "disk_bytes{path=/}": "%",
        "heap_bytes{pod=a_seconds}": "B",
        "jvm.heap.Bytes": "B",
        "sent_bytes_total": "B/s",
        "read_bytes_per_s": "B/s",
        "energy_joules_total": "W",
        "requests_total": "/s",
        "bytes_ratio": None,
    }
    assert {name: unit(name) for name in units} == units
