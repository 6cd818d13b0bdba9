"""Plugins, refits and the clock fail under a running daemon. Other monitors go on, and each recovers."""

import json
import signal

from tests.project import metrics, webhook
from tests.receiver import Answer, Receiver
from tests.servers import wait_for

FAULTY = """
import sys, time
from pathlib import Path
from oddwatch import plugins

class Faulty(plugins.Source):
    poll = 0.1

    class Options(plugins.Options):
        fault: str

    def read(self, cursor):
        if Path("mended").exists():
            return plugins.Batch([plugins.Row(self.context.now(), {"value": 1.0})])
        if self.options.fault == "raises":
            raise ConnectionError("the far side is down")
        if self.options.fault == "exits":
            sys.exit(3)
        if self.options.fault == "hangs":
            time.sleep(3600)
        return "nonsense" if self.options.fault == "nonsense" else plugins.Batch(cursor=object())

@plugins.hookimpl
def register_sources(register):
    register("faulty", Faulty)
"""
SAID = {
    "raises": "ConnectionError: the far side is down",
    "exits": "SystemExit(3)",
    "hangs": "has not answered for 3s",
    "nonsense": "must return a Batch",
    "cursor": "must be a JSON value",
}

# Takes the place of the refit that the daemon sends to its pool's processes.
BAD_REFIT = """
import os, time
from pathlib import Path
from oddwatch.engine.pool import refit as real

def refit(*work):
    for flag in sorted(Path().glob("refit-*"))[:1]:
        flag.unlink()
        if flag.name == "refit-dies":
            os._exit(1)
        if flag.name == "refit-hangs":
            time.sleep(3600)
        raise ArithmeticError("no model")
    return real(*work)
"""
USE_BAD_REFIT = """
import bad_refit
from oddwatch.engine import pool

pool.refit, pool.Pool.seconds = bad_refit.refit, 8
"""
JUMPS = """
import threading, time, time_machine
from pathlib import Path

def jump():
    for flag, days in (("jump1", -2), ("jump2", 400)):
        while not Path(flag).exists():
            time.sleep(0.05)
        time_machine.travel(time.time() + days * 86400).start()

threading.Thread(target=jump, daemon=True).start()
"""


def errors(project):
    return dict(project.sql("SELECT name, error FROM monitors WHERE error IS NOT NULL"))


def test_a_failing_plugin_stops_only_its_own_monitor_or_sink(any_project, receiver):
    project = any_project
    project.plugin("faulty.py", FAULTY)
    project.plugin("unloadable.py", "import no_such_module")
    faulty = "".join(
        f'[monitors.{fault}]\nsource = {{ type = "faulty", fault = "{fault}" }}\ntimeout = "3s"\n'
        for fault in SAID
    )
    with Receiver(Answer(delay=3600)) as slow, Receiver(Answer(None)) as dead:
        sinks = webhook(slow, "a_slow") + webhook(dead, "b_dead") + webhook(receiver)
        project.watch_file("notify_backlog = true", f'{faulty}[monitors.lost]\nsource.type = "lost"\n{sinks}')
        project.append(metrics(400, faults=[300]))
        with project.process() as daemon:
            wait_for(lambda: len(errors(project)) == 6)
            said = errors(project)
            (project.folder / "mended").touch()
            assert [fault for fault in SAID if SAID[fault] not in said[fault]] == []
            assert "unloadable.py: ModuleNotFoundError" in said["lost"]
            receiver.wait(2)
            wait_for(lambda: dead.requests)
            dead.answer = Answer()
            dead.wait(2)
            wait_for(lambda: list(errors(project)) == ["lost"])
        assert daemon.returncode == 0
    assert project.sql("SELECT count(DISTINCT monitor) FROM verdicts") == [(6,)]
    assert "Traceback" not in project.log.read_text()


def test_once_goes_on_with_the_other_monitors_and_exits_1(project):
    project.append(metrics(10))
    project.watch_file("", '[monitors.lost]\nsource = { type = "file", path = "lost.csv" }')
    assert "lost.csv" in project.run("run", "--once", status=1).stderr
    assert project.count("rows") == 10


def test_a_refit_that_raises_dies_or_never_ends_leaves_the_old_model(any_project):
    project, frame = any_project, metrics(900)
    (project.folder / "bad_refit.py").write_text(BAD_REFIT)
    project.plugin("use_bad_refit.py", USE_BAD_REFIT)
    project.watch_file('refit = "1h"')
    project.append(frame[:200])
    project.run("run", "--once")
    models = project.count("models")
    for fault in ("dies", "hangs", "raises"):
        (project.folder / f"refit-{fault}").touch()
    project.append(frame[200:])
    said = project.run("run", "--once").stderr
    assert said.count("refit failed") == 3
    assert "it took over 8s" in said
    assert project.count("models") > models
    assert project.count("rows WHERE position >= 200 AND chi2 IS NOT NULL") == 700


def test_the_daemon_keeps_working_when_the_clock_jumps(any_project):
    project, frame = any_project, metrics(30)
    project.plugin("jumps.py", JUMPS)
    project.watch_file()
    project.append(frame[:10])
    with project.process():
        wait_for(lambda: project.count("rows") == 10)
        for jumps in (1, 2):
            (project.folder / f"jump{jumps}").touch()
            wait_for(lambda: project.log.read_text().count("the clock jumped") >= jumps)  # noqa: B023
            project.append(frame[10 * jumps : 10 * jumps + 10])
            wait_for(lambda: project.count("rows") == 10 * jumps + 10)  # noqa: B023
    assert project.count("incidents") == 0


def test_sighup_reloads_the_config_and_a_bad_one_changes_nothing(project):
    def reload(expected):
        daemon.send_signal(signal.SIGHUP)
        wait_for(lambda: expected in project.log.read_text())

    def monitors(*names):
        tables = (f'[monitors.{name}]\nsource = {{ type = "file", path = "pump.csv" }}\n' for name in names)
        project.configure('log_format = "json"\n' + "".join(tables))

    monitors("old", "kept")
    project.append(metrics(10))
    with project.process() as daemon:
        wait_for(lambda: project.count("rows") == 20)
        project.configure("[monitors.typo]")
        reload("the old config stays in force")
        project.append(metrics(10, start="2024-04-01"))
        wait_for(lambda: project.count("rows") == 40)
        monitors("kept", "new")
        reload("reloaded the config")
        project.append(metrics(10, start="2024-05-01"))
        wait_for(lambda: project.count("rows") == 80)
    counts = project.sql("SELECT monitor, count(*) FROM verdicts GROUP BY monitor")
    assert dict(counts) == {"old": 20, "kept": 30, "new": 30}
    assert {json.loads(line)["level"] for line in project.log.read_text().splitlines()} == {"info", "error"}
