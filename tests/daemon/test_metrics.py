import subprocess
import threading
from contextlib import suppress

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from oddwatch.clock import SECOND
from oddwatch.daemon.health import metrics as module
from oddwatch.daemon.health.metrics import exposition
from oddwatch.records import entity_name
from oddwatch.store.database import StoreAway
from tests.postgres import postgres
from tests.project import metrics, webhook
from tests.receiver import Answer
from tests.servers import program


def scrape(daemon):
    """Values by name and label values, the labels sorted by their names."""
    families = text_string_to_metric_families(exposition(daemon)[0].decode())
    return {
        (sample.name.removeprefix("oddwatch_"), *dict(sorted(sample.labels.items())).values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_agree_with_the_store_and_pass_promtool(any_project, receiver):
    project, odd = any_project, 'a "b" \\ é'
    receiver.answer = Answer(503)
    sinks = f'[sinks.ops]\ntype = "webhook"\nurl = "{receiver.url}"'
    project.watch_file('by = "host"\nnotify_backlog = true', sinks)
    faulty = metrics(300, faults=[292])
    project.append(pd.concat([faulty.assign(host=odd), metrics(5).assign(host="new")]).sort_index())
    with (project.folder / "pump.csv").open("a") as file:
        file.write("never,1,2,3,new\n")
    with project.daemon() as daemon:
        for _ in range(3):
            project.tick(daemon)
        found, (body, content_type) = scrape(daemon), exposition(daemon)
    [(chi2,)] = project.sql("SELECT chi2 FROM rows WHERE position = 299")
    [(seconds,)] = project.sql("SELECT seconds FROM models ORDER BY id DESC LIMIT 1")
    assert (
        found["chi2", entity_name({"host": odd}), "pump"]
        == chi2
        > found["chi2_limit", entity_name({"host": odd}), "pump"]
    )
    assert found["refit_seconds", "pump"] == seconds
    assert found["lag_seconds", "pump"] == pytest.approx(
        project.clock.now() / SECOND - faulty.index[-1].timestamp(), abs=1e-3
    )
    expected = {
        ("healthy",): 1,
        ("store_up",): 1,
        ("monitor_up", "pump"): 1,
        ("rows_stored_total", "pump"): 305,
        ("bad_rows_total", "pump"): 1,
        ("entities", "pump"): 2,
        ("entities_warming_up", "pump"): 1,
        ("open_incidents", "anomaly", "pump"): 1,
        ("open_incidents", "silence", "pump"): 0,
        ("outbox_depth", "ops"): 1,
    }
    assert {key: found[key] for key in expected} == expected
    assert content_type.startswith("text/plain; version=0.0.4")
    check = subprocess.run([program("promtool"), "check", "metrics"], input=body, capture_output=True)
    assert check.returncode == 0, check.stderr


def test_an_alert_that_a_sink_refused_for_good_shows_for_a_week(any_project, receiver):
    project = any_project
    receiver.answer = Answer(410)
    project.watch_file("alert_on_silence = false", webhook(receiver))
    project.append(metrics(300, faults=[295]))
    with project.daemon() as daemon:
        assert scrape(daemon)["outbox_refused", "ops"] == 0
        project.tick(daemon)
        assert (scrape(daemon)["outbox_refused", "ops"], scrape(daemon)["outbox_depth", "ops"]) == (1, 0)
        project.tick(daemon, 8 * 86_400)
        assert scrape(daemon)["outbox_refused", "ops"] == 0


def test_metrics_answer_while_the_store_is_down(project):
    with postgres() as server:
        project.store = server.database()
        project.watch_file()
        project.append(metrics(10))
        with project.daemon() as daemon:
            project.tick(daemon)
            server.stop()
            project.append(metrics(10, start="2024-03-02"))
            with suppress(StoreAway):
                project.tick(daemon, 60)
            found = scrape(daemon)
    assert (found["store_up",], found["healthy",], found["monitor_up", "pump"]) == (0, 0, 0)
    assert found["rows_stored_total", "pump"] == 10


def test_a_store_that_hangs_holds_up_no_scrape_and_is_asked_once(project, monkeypatch):
    asked, release = [], threading.Event()
    monkeypatch.setattr(module, "STORE_SECONDS", 0.05)
    monkeypatch.setattr(module, "load_figures", lambda *_: asked.append(1) or release.wait())
    project.watch_file()
    with project.daemon() as daemon:
        assert [scrape(daemon)["store_up",] for _ in range(3)] == [0, 0, 0]
        release.set()
    assert asked == [1]
