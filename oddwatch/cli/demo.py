"""`oddwatch demo`: the real daemon, on a made-up web shop."""

import csv
import math
import random
import tempfile
import time
from pathlib import Path

import click

from oddwatch.cli.run import run_daemon

CONFIG = """\
[monitors.shop]
source = { type = "file", path = "shop.csv" }
by = ["host"]
notify_backlog = true
"""
HOSTS = ("web1", "web2")
HISTORY_SECONDS = 1_800
FAULT_SECONDS = 20
# Each fault's start in seconds, its host, its feature, and the factor on that feature.
FAULTS = (
    (900, "web1", "latency_ms", 3.0),
    (1_250, "web2", "cpu_percent", 1.5),
    (1_550, "web1", "memory_mb", 1.2),
    (HISTORY_SECONDS + 20, "web2", "errors", 12.0),
    (HISTORY_SECONDS + 90, "web1", "requests", 0.2),
)


class Shop:
    """Appends a row a second for each host, after half an hour of history."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._random = random.Random(0)
        self._start = int(time.time()) - HISTORY_SECONDS
        self._seconds = 0

    def write_until_now(self) -> None:
        due = range(self._seconds, int(time.time()) - self._start + 1)
        rows = [self._row(second, host) for second in due for host in HOSTS]
        if rows:
            with self._path.open("a", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                if not self._seconds:
                    writer.writeheader()
                writer.writerows(rows)
            self._seconds = due.stop

    def _row(self, second: int, host: str) -> dict[str, object]:
        noise = self._random.gauss
        requests = 200 + 40 * math.sin(second / 10) + noise(0, 8)
        values = {
            "requests": requests,
            "cpu_percent": 0.2 * requests + noise(0, 1),
            "latency_ms": 40 * math.exp(noise(0, 0.08)),
            "memory_mb": noise(3_000, 20),
            "errors": noise(4, 0.8),
        }
        for start, where, feature, factor in FAULTS:
            if where == host and start <= second < start + FAULT_SECONDS:
                values[feature] *= factor
        rounded = {name: round(value, 2) for name, value in values.items()}
        return {"time": self._start + second, "host": host, **rounded}


@click.command()
@click.option("--seconds", type=click.FloatRange(min=0), help="Stop after this long. Default: at Ctrl-C.")
def demo(seconds: float | None) -> None:
    """Run the daemon on generated data with a few planted faults. Nothing is kept."""
    with tempfile.TemporaryDirectory(prefix="oddwatch-demo-") as folder:
        config, shop = Path(folder, "oddwatch.toml"), Shop(Path(folder, "shop.csv"))
        config.write_text(CONFIG)
        shop.write_until_now()
        click.echo("A made-up shop sends a row a second from each of two hosts. These faults are planted:")
        for start, host, feature, factor in FAULTS:
            offset = start - HISTORY_SECONDS
            when = f"in {offset} s" if offset > 0 else f"{-offset // 60} minutes ago"
            click.echo(f"  {host}: {feature} x {factor:g}, {when}")
        click.echo(f"While it runs, try: oddwatch history --config {config}\nCtrl-C ends the demo.\n")
        end = math.inf if seconds is None else time.monotonic() + seconds

        def tick() -> bool:
            shop.write_until_now()
            return time.monotonic() < end

        run_daemon(config, tick=tick)
