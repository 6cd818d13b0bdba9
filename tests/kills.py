"""Kills the daemon at random moments, and checks the store and the notifications afterwards."""

import time
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np
import psutil

from tests.project import INCIDENTS, VERDICTS, assert_same_verdicts, fleet, webhook
from tests.receiver import Answer, Receiver
from tests.servers import wait_for

FRAME = fleet(2_400, {"a": [500, 1_900], "b": [1_200, 2_200]})
SETTINGS = 'by = ["host"]\nnotify_backlog = true\nrefit = "6h"\npoll = "20ms"\n'

# The file source with small batches, so that many kills land in or near a commit.
PAGED = """
from oddwatch import plugins
from oddwatch.plugins.sources.file import FileSource

class Paged(FileSource):
    rows = None

    def read(self, cursor):
        self.rows = self.rows or super().read(None).rows
        start = cursor or 0
        page = self.rows[start : start + 40]
        return plugins.Batch(page, start + len(page), more=bool(page))

@plugins.hookimpl
def register_sources(register):
    register("paged", Paged)
"""


def kill_once_runs(project, undisturbed, kills, seed):
    """`run --once`, killed and restarted. Returns how many kills fell in each phase."""
    rng, phases = np.random.default_rng(seed), Counter()
    with Receiver() as receiver:
        for each in (undisturbed, project):
            each.append(FRAME)
            each.plugin("paged.py", PAGED)
            source = 'source = { type = "paged", path = "pump.csv" }'
            each.configure(f"[monitors.pump]\n{source}\n{SETTINGS}{webhook(receiver)}")
        undisturbed.run_once()
        receiver.requests.clear()
        for rows in np.sort(rng.integers(0, 0.9 * len(FRAME), kills - 1)):
            with project.process("--once") as run:
                target = max(rows, project.count("rows") + 1)
                wait_for(lambda: project.count("rows") >= target or run.poll() is not None)  # noqa: B023
                phases[_kill_soon(run, rng)] += 1
        with project.process("--once") as run:
            fatal = rng.integers(0, 4)

            def kill_before_answering(request):
                if len(receiver.requests) == fatal:
                    run.kill()
                return Answer()

            receiver.answer = kill_before_answering
            run.wait(120)
            phases["delivery" if run.returncode < 0 else "too late"] += 1
        receiver.answer = Answer()
        project.run("run", "--once")
        assert_same_verdicts(project.sql(VERDICTS), undisturbed.sql(VERDICTS))
        assert project.sql(INCIDENTS) == undisturbed.sql(INCIDENTS)
        _assert_all_told(project, receiver)
    return phases


def kill_live_runs(project, kills, seed):
    """The daemon, killed and restarted while its file grows."""
    rng, phases = np.random.default_rng(seed), Counter()
    with Receiver(Answer(delay=0.1)) as receiver:
        project.watch_file(SETTINGS, webhook(receiver))
        for share in np.array_split(np.arange(len(FRAME)), kills):
            with project.process() as run:
                *settled, last = np.array_split(share, 8)
                for part in settled:
                    project.append(FRAME.iloc[part])
                    wait_for(lambda: project.count("rows") > part[-1])  # noqa: B023
                project.append(FRAME.iloc[last])
                phases[_kill_soon(run, rng)] += 1
        project.run("run", "--once")
        stored = project.sql("SELECT time_us, entity FROM verdicts")
        expected = zip(FRAME.index.as_unit("us").asi8.tolist(), "host=" + FRAME.host, strict=True)
        assert sorted(stored) == sorted(expected)
        _assert_all_told(project, receiver)
    return phases


def _kill_soon(run, rng):
    time.sleep(rng.uniform(0, 0.15))
    if run.poll() is not None:
        return "too late"
    children = psutil.Process(run.pid).children(recursive=True)
    refitting = any(_status(child) == psutil.STATUS_RUNNING for child in children)
    run.kill()
    run.wait()
    wait_for(lambda: all(_status(child) in (None, psutil.STATUS_ZOMBIE) for child in children))
    return "refit" if refitting else "ingest"


def _status(process):
    with suppress(psutil.NoSuchProcess):
        return process.status()


def _assert_all_told(project, receiver):
    ids = defaultdict(set)
    for request in receiver.requests:
        ids[request.json["incident"]["id"], request.json["event"]].add(request.json["id"])
    opened = {(number, "opened") for (number,) in project.sql("SELECT id FROM incidents")}
    resolved = {
        (number, "resolved") for (number,) in project.sql("SELECT id FROM incidents WHERE reason <> ''")
    }
    assert len(opened) >= 3
    assert ids.keys() == opened | resolved
    assert all(len(seen) == 1 for seen in ids.values())
