"""Reloading, waking and closing, with the daemon in this process."""

import threading

from oddwatch.cli.run import _reload
from oddwatch.plugins.sources.file import FileSource
from tests.project import metrics, webhook
from tests.receiver import Answer

PLUGIN = """
import numpy as np
from oddwatch import plugins

class Odd(plugins.Source):
    def read(self, cursor):
        return plugins.Batch([plugins.Row(self.context.now(), {np.str_("value"): 1.0})])

class Fussy(Odd):
    class Options(plugins.Options):
        def model_post_init(self, context):
            raise KeyError("oops")

@plugins.hookimpl
def register_sources(register):
    register("odd", Odd)
    register("fussy", Fussy)
"""


def test_a_reload_does_not_disturb_an_unchanged_sink(project, receiver):
    project.append(metrics(120, faults=[110], start="2099-01-01"))  # still going on, or it would be backlog
    project.watch_file("", webhook(receiver))
    receiver.queue(Answer(429, headers={"Retry-After": "100"}))
    with project.daemon() as daemon:
        project.tick(daemon)
        project.config.write_text('public_url = "http://new.invalid"\n' + project.config.read_text())
        _reload(daemon)
        project.tick(daemon, 50)
        assert len(receiver.requests) == 1
        project.tick(daemon, 60)
    assert b"new.invalid" in receiver.accepted[0].body


def test_a_plugin_that_raises_on_its_options_does_not_end_a_reload(project, caplog):
    project.plugin("odd.py", PLUGIN)
    project.watch_file()
    with project.daemon() as daemon:
        project.configure('[monitors.other]\nsource.type = "fussy"')
        _reload(daemon)
        assert list(daemon.monitors) == ["pump"]
    assert "monitors.other.source: KeyError: 'oops'" in caplog.text


def test_a_features_name_may_be_any_kind_of_text(project):
    project.plugin("odd.py", PLUGIN)
    project.configure('[monitors.other]\nsource.type = "odd"')
    assert project.run_once()
    assert project.sql("SELECT features FROM verdicts") == [('{"value":1.0}',)]


def test_a_wake_up_that_the_scheduler_dropped_is_repeated(project, monkeypatch):
    project.append(metrics(3))
    project.watch_file('poll = "1h"')
    with project.daemon() as daemon:
        project.tick(daemon)
        monitor, woken = daemon.monitors["pump"], []
        monitor.wake()  # as if a poll had been about to end
        monkeypatch.setattr(daemon._shared, "wake", woken.append)
        monitor.watch()
        project.tick(daemon)
    assert woken == ["poll pump"]


def test_plugins_that_are_slow_to_close_are_waited_for_together(project, monkeypatch):
    together, met = threading.Barrier(3, timeout=30), []
    project.append(metrics(3))
    project.configure(
        "".join(f'[monitors.{n}]\nsource = {{ type = "file", path = "pump.csv" }}\n' for n in "abc")
    )
    with project.daemon() as daemon:
        project.tick(daemon)
        monkeypatch.setattr(FileSource, "close", lambda _: met.append(together.wait()))
    assert sorted(met) == [0, 1, 2]


def test_warm_up_is_logged_only_when_it_has_moved(project, caplog):
    caplog.set_level("INFO")
    project.append(metrics(6))
    project.watch_file()
    with project.daemon() as daemon:
        for _ in range(3):
            project.tick(daemon, 60)
    assert caplog.text.count("warming up") == 1
