"""A user's folder with a config and data in it, and the daemon that runs there."""

import csv
import io
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
from sqlalchemy import text

from oddwatch.config.file import store_url
from oddwatch.config.load import load_config
from oddwatch.daemon.service import Daemon
from oddwatch.engine.pool import Pool
from oddwatch.store.database import Database
from tests.clock import FakeClock

ODDWATCH = [sys.executable, "-m", "oddwatch"]
VERDICTS = "SELECT entity, time_us, chi2, anomaly, incident FROM verdicts ORDER BY time_us, entity"
INCIDENTS = """SELECT id, entity, i.start_time, i.end_time, i.reason, feature
    FROM incident_history JOIN incidents i USING (id) ORDER BY id"""


def metrics(rows, faults=(), seed=0, start="2024-03-01", step="1min"):
    """Three steady features. `temperature` is far too high for 12 rows from each row in `faults`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        rng.normal([5, 70, 30], [0.2, 1, 2], (rows, 3)).round(4),
        columns=["pressure", "temperature", "flow"],
        index=pd.date_range(start, periods=rows, freq=step, tz="UTC", name="time"),
    )
    for row in faults:
        frame.iloc[row : row + 12, 1] += 40
    return frame


def fleet(rows, faults, **options):
    """`faults` gives each host's."""
    hosts = [
        metrics(rows, at, seed, **options).assign(host=host) for seed, (host, at) in enumerate(faults.items())
    ]
    return pd.concat(hosts).sort_index(kind="stable")


def assert_same_verdicts(found, expected):
    assert [(*row[:2], *row[3:]) for row in found] == [(*row[:2], *row[3:]) for row in expected]
    chi2 = (np.array([row[2] for row in rows], dtype=float) for rows in (found, expected))
    np.testing.assert_allclose(*chi2, rtol=1e-3)


def webhook(receiver, name="ops"):
    return f'[sinks.{name}]\ntype = "webhook"\nurl = "{receiver.url}"\n'


def parse(output):
    return list(csv.DictReader(io.StringIO(output)))


class Project:
    def __init__(self, folder, store="sqlite:///test.db"):
        self.folder, self.store = folder, store
        self.config = folder / "oddwatch.toml"
        self.log = folder / "daemon.log"
        self.clock = FakeClock()

    def configure(self, body, listen="off"):
        plugins = (
            'plugins = "plugins"\n' if (self.folder / "plugins").exists() and "plugins =" not in body else ""
        )
        self.config.write_text(f'store = "{self.store}"\nlisten = "{listen}"\n{plugins}{body}')

    def watch_file(self, settings="", sinks="", listen="off"):
        """One monitor, `pump`, on pump.csv."""
        source = 'source = { type = "file", path = "pump.csv" }'
        self.configure(f"[monitors.pump]\n{source}\n{settings}\n{sinks}", listen)

    def append(self, frame, name="pump.csv"):
        path = self.folder / name
        frame.to_csv(path, mode="a", header=not path.exists())

    def plugin(self, name, source):
        """Call it before `configure`."""
        (self.folder / "plugins").mkdir(exist_ok=True)
        (self.folder / "plugins" / name).write_text(source)

    def run(self, *arguments, status=0):
        done = subprocess.run([*ODDWATCH, *arguments], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    @contextmanager
    def process(self, *arguments, **options):
        """`oddwatch run` as a process, which logs to `self.log`."""
        command = [*ODDWATCH, "run", *arguments]
        with (
            self.log.open("a") as log,
            subprocess.Popen(command, cwd=self.folder, stderr=log, **options) as run,
        ):
            try:
                yield run
            finally:
                run.send_signal(signal.SIGCONT)
                run.terminate()
                with suppress(subprocess.TimeoutExpired):
                    run.wait(60)
                run.kill()
                print(self.log.read_text())

    @contextmanager
    def daemon(self, once=False, pool=None):
        """The daemon in this process, on `self.clock`. Its scheduler is not started: see `tick`."""
        daemon = Daemon(load_config(self.config), once, self.clock, pool or Pool())
        try:
            daemon.open()
            yield daemon
        finally:
            daemon.close()

    def tick(self, daemon, seconds=1):
        """Let time pass, then run each of the daemon's jobs once."""
        self.clock.sleep(seconds)
        daemon.renew()
        for monitor in daemon.monitors.values():
            monitor.poll()
            monitor.refit()
            monitor.watch()
        for delivery in daemon.deliveries.values():
            delivery.deliver()

    def run_once(self):
        """`run --once`, in this process."""
        with self.daemon(once=True) as daemon:
            return daemon.run_once()

    def sql(self, query, **values):
        with Database(store_url(self.config)) as database:
            if not database.revision():
                return []
            reads = query.lstrip().upper().startswith("SELECT")
            with database.read() if reads else database.write() as connection:
                result = connection.execute(text(query), values)
                return [tuple(row) for row in result] if result.returns_rows else []

    def count(self, table):
        """`table` may go on with a WHERE clause."""
        return sum(count for (count,) in self.sql(f"SELECT count(*) FROM {table}"))
